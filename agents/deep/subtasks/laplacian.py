"""The smoothest eigenfunctions of the graph of the steps, by ALLO (Gomez et al., 2024)."""

import torch
from torch import Tensor, nn

from gym_options.agents.deep.scaling import Moments


def graph_loss(f: Tensor, later_f: Tensor) -> Tensor:
    """Σ_j E (f_j(s) - f_j(s'))², for states s' that soon follow s."""
    return (f - later_f).square().mean(0).sum()


def constraint_errors(f: Tensor) -> Tensor:
    """c_jk = E f_j f̄_k - δ_jk for 0 ≤ k ≤ j, where f_0 = 1 and the bar stops the gradient.

    Each function must so make way for those before it, which puts them in order.
    """
    earlier = nn.functional.pad(f.detach(), (1, 0), value=1)
    identity = torch.eye(earlier.shape[1], device=f.device)[1:]
    return (f.T @ earlier / len(f) - identity).tril(1)


class Laplacian(nn.Module):
    """What the representation's loss and the discovered subtasks' rewards carry between updates.

    Args:
        size: the number of functions f_j, without the constant one.

    Attributes:
        duals: λ_jk, the multipliers of the constraints.
        roughness: follows E (f_j(s) - f_j(s'))² / Var f_j, which is an eigenvalue in the end.
        changes: follows the square of a step's change in f_j.
    """

    BARRIER, DUAL_RATE = 2.0, 0.01
    MEMORY = 50
    """Roughly how many recent batches the running means cover."""
    REWARD_SIZE, STEP_COST = 0.3, 0.1

    duals: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("duals", torch.zeros(size, size + 1))
        self.roughness, self.changes = Moments((size,), self.MEMORY), Moments((size,), self.MEMORY)

    @torch.no_grad()
    def follow(self, f: Tensor, *, next_f: Tensor, later_f: Tensor) -> None:
        """Ascend the multipliers, and update the running means, on a batch of steps."""
        if not f.isfinite().all():  # The loss reports that.
            return
        self.duals.add_(constraint_errors(f), alpha=self.DUAL_RATE)
        variance = (f - f.mean(0)).square().mean(0).clamp(min=1e-12)
        self.roughness.update((f - later_f).square().mean(0, keepdim=True) / variance)
        self.changes.update((next_f - f).square().mean(0, keepdim=True))

    def loss_terms(self, f: Tensor, *, later_f: Tensor, n_runs: int) -> dict[str, Tensor]:
        """Return ALLO's Σ_j E (f_j(s) - f_j(s'))² and Σ λ̄_jk c_jk + b Σ c_jk².

        The first is measured in the functions' mean eigenvalue, so that one b suits worlds of any
        size. The square is the product of two halves of the runs, which makes it unbiased.
        """
        halves = f.unflatten(0, (-1, n_runs)).tensor_split(2, dim=1)
        first, second = (constraint_errors(half.flatten(0, 1)) for half in halves)
        constraints = self.duals * (first + second) / 2 + self.BARRIER * first * second
        return {
            "graph_loss": graph_loss(f, later_f) / self.roughness.mean.mean().clamp(min=1e-6),
            "orthogonality_loss": constraints.sum(),
        }

    def rewards(self, f: Tensor, *, next_f: Tensor, n_options: int) -> Tensor:
        """Return `[t, o]`: ±(f_j(s') - f_j(s)) in a fixed size, less a cost for the step.

        Option 2j climbs f_j, and option 2j + 1 descends it. The cost makes them end near the top.
        """
        rise = self.REWARD_SIZE * (next_f - f) * self.changes.mean.clamp(min=1e-12).rsqrt()
        return torch.stack([rise, -rise], dim=2).flatten(1)[:, :n_options] - self.STEP_COST
