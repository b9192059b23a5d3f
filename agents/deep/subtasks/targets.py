"""What `SubtaskDQN`'s two sets of values move towards, for some replayed runs."""

import torch
from torch import Tensor

from gym_options.agents.deep.heads import of_option
from gym_options.agents.deep.subtasks import losses
from gym_options.agents.deep.subtasks.losses import Batch
from gym_options.agents.deep.subtasks.network import Heads
from gym_options.agents.deep.subtasks.policy import SubtaskPolicy
from gym_options.agents.deep.subtasks.replay import Runs


@torch.no_grad()
def fixed_for(
    policy: SubtaskPolicy,
    runs: Runs,
    heads: Heads,
    *,
    options_learn: bool,
    subtask_gamma: float,
    trace: float,
) -> tuple[Batch, dict[str, Tensor]]:
    """Fix the targets. Each value is the lesser of the network's and of its average's.

    Returns:
        The batch, and the controller's `targets` and `errors` in reward units, for its scale.
    """
    n, scale = len(runs.real), policy.network.value_scale
    slow = policy.averaged(runs.states, represent=False)
    q = policy.network.capped(heads.q.minimum(slow.q), slow.subtask_q)
    subtask_q = heads.subtask_q.minimum(slow.subtask_q)
    status = runs.status if len(policy.calls) else losses.discovered_status(subtask_q.amax(2))
    subtask_target = subtask_q[:n, :, 0]
    if options_learn:
        subtask_target = losses.subtask_targets(
            runs,
            widened=subtask_q,
            rewards=_subtask_rewards(policy, runs, heads.f),
            done=status.done,
            gamma=subtask_gamma,
            trace=trace,
        )
    beta, allowed = losses.with_actions(
        status, termination=policy.termination, n_actions=subtask_q.shape[2]
    )
    agrees, values = losses.agreement(runs, slow.subtask_q), scale(q)
    errors = agrees * losses.controller_errors(
        runs.steps, widened=values, beta=beta, allowed=allowed, agrees=agrees, trace=trace
    )
    taken = of_option(errors, policy.n_subtasks + runs.steps.action)
    value, _ = losses.best_choice(values[:n], allowed[:n])
    # The scale follows after the step, so it knows nothing yet of the very first reward.
    unit = scale.scale.maximum(taken.square().mean().sqrt())
    batch = Batch(runs, subtask_target, target=q[:n] + errors / unit, agrees=agrees)
    return batch, {"targets": value[:, 0] + taken, "errors": taken}


def _subtask_rewards(policy: SubtaskPolicy, runs: Runs, f: Tensor) -> Tensor:
    """Return `[t, o]`. A given subtask's are divided by the largest that it has paid."""
    n = len(runs.real)
    if policy.laplacian is None:
        sizes = policy.reward_sizes
        sizes.copy_(sizes.maximum(runs.subtask_rewards.abs().amax(0)))
        return runs.subtask_rewards / sizes.where(sizes > 0, 1)
    next_f = f[runs.steps.next_row].where(runs.real.unsqueeze(1) > 0, f[:n])
    policy.laplacian.follow(f[:n], next_f=next_f, later_f=f[runs.later_row])
    return policy.laplacian.rewards(f[:n], next_f=next_f, n_options=policy.n_subtasks)
