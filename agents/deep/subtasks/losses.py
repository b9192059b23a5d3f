"""What the options' and the controller's values should be, on runs of replayed steps.

Values are learned `widened`, by advantage learning (Bellemare et al., 2016): the network holds
Q̃ = V + (Q - V) / (1 - α). A wasted step costs only 1 - γ of V, which noise would otherwise hide.
"""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gym_options.agents.deep import returns
from gym_options.agents.deep.returns import Steps
from gym_options.agents.deep.subtasks.calls import Status
from gym_options.agents.deep.subtasks.replay import Runs

CONTROLLER_WIDENING, OPTION_WIDENING = 0.8, 0.5
"""α."""


class Batch(NamedTuple):
    """What is fixed about some steps while the network changes. `t` counts them.

    Attributes:
        runs: the steps. Step `t` began in the state of row `t` of the heads.
        subtask_target: `[t, o]`, what the action taken should be worth to each subtask.
        target: `[t, o + a]`, what the controller's values should be, standardised like `Heads.q`.
        agrees: `[t, o + a]`, 1 for the action taken and for each option that would have taken it.
    """

    runs: Runs
    subtask_target: Tensor
    target: Tensor
    agrees: Tensor


def narrowed(widened: Tensor, *, value: Tensor, widening: float) -> Tensor:
    """Q = V + (1 - α) (Q̃ - V)."""
    return widened.lerp(value, widening)


def of_action(subtask_q: Tensor, action: Tensor) -> Tensor:
    """Return `subtask_q[t, :, action[t]]` for each step."""
    return subtask_q.gather(2, action.view(-1, 1, 1).expand(-1, subtask_q.shape[1], 1))[..., 0]


def discovered_status(best: Tensor | NDArray[Any]) -> Status:
    """A discovered option runs where going on is worth more than ending: max_a Q_o(s, a) > 0."""
    return Status(done=best <= 0, can_start=best > 0)


def subtask_targets(
    runs: Runs,
    *,
    widened: Tensor,
    rewards: Tensor,
    done: Tensor,
    gamma: float,
    trace: float,
) -> Tensor:
    """Watkins's Q(λ) for every subtask at once, as `[t, o]`.

    δ_o = r_o + γ (1 - done_o(s')) max_a Q_o(s', a) - Q_o(s, a), summed along the run for as long as
    the actions are those that the option would take.
    """
    steps, n = runs.steps, len(rewards)
    value, greedy = widened.max(2)
    taken = of_action(widened, steps.action)
    discount = gamma * ~(done[steps.next_row] | runs.terminated.unsqueeze(1))
    errors = (
        rewards
        + discount * value[steps.next_row]
        - narrowed(taken, value=value[:n], widening=OPTION_WIDENING)
    )
    agrees_next = (greedy[:n] == steps.action.unsqueeze(1)).roll(-steps.n_envs, 0)
    decay = trace * discount * (agrees_next & steps.goes_on.unsqueeze(1))
    return taken + returns.discounted_sums(errors, decay=decay, n_envs=steps.n_envs)


def agreement(runs: Runs, subtask_q: Tensor) -> Tensor:
    """Return `Batch.agrees`."""
    action = runs.steps.action
    options = subtask_q[: len(action)].argmax(2) == action.unsqueeze(1)
    actions = functional.one_hot(action, subtask_q.shape[2])
    return torch.cat([options, actions], dim=1) * runs.real.unsqueeze(1)


def with_actions(status: Status, *, termination: float, n_actions: int) -> tuple[Tensor, Tensor]:
    """Return β and where each choice can start. An action is an option that always ends."""
    beta = functional.pad(status.done.float().clamp(min=termination), (0, n_actions), value=1)
    return beta, functional.pad(status.can_start, (0, n_actions), value=True)


def best_choice(widened: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Return V(s) = max_o Q(s, o) over the choices that can start, and that choice, as columns."""
    value, best = widened.where(allowed, -torch.inf).max(1, keepdim=True)
    return value, best


def controller_errors(
    steps: Steps, *, widened: Tensor, beta: Tensor, allowed: Tensor, agrees: Tensor, trace: float
) -> Tensor:
    """Intra-option Q-learning with traces, as `[t, o + a]`: the return less Q(s, o).

    δ = r + γ [(1 - β) Q(s', o) + β V(s')] - Q(s, o), summed along the run for as long as the
    actions are those of the option, and then of the best choices. An option of k steps so gets γ^k.
    """
    value, best = best_choice(widened, allowed)
    q = narrowed(widened, value=value, widening=CONTROLLER_WIDENING)
    u = returns.arrival_values(q=q, beta=beta, value=value[:, 0], cost=0.0)
    greedy = torch.zeros_like(q).scatter_(1, best, 1)
    return returns.all_option_errors(
        steps, q=q, u=u, beta=beta, mu=greedy, weight=agrees, trace=trace
    )


def subtask_loss(subtask_q: Tensor, batch: Batch) -> Tensor:
    """Σ_o Huber(Q̃_o(s, a) - target), as a mean over the steps."""
    taken = of_action(subtask_q, batch.runs.steps.action)
    losses = functional.smooth_l1_loss(taken, batch.subtask_target, reduction="none")
    return (losses.sum(1) * batch.runs.real).mean()


def controller_loss(q: Tensor, batch: Batch) -> Tensor:
    """Huber(Q̃(s, a) - target), plus its mean over the options, with 0 for those that differ from a.

    The options together weigh as much as the action, since their targets move as they learn.
    """
    losses = batch.agrees * functional.smooth_l1_loss(q, batch.target, reduction="none")
    n = batch.subtask_target.shape[1]
    return (losses[:, n:].sum(1) + losses[:, :n].sum(1) / max(n, 1)).mean()
