"""From a rollout and the network's view of it to the `Batch` that the loss takes."""

import functools

import numpy as np
import torch
from torch import Tensor

from gym_options.agents.deep.batches import count, each, take, to_tensor
from gym_options.agents.deep.heads import Heads, of_option
from gym_options.agents.deep.losses import Batch, Others, take_steps
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.returns import Steps, arrival_values
from gym_options.agents.deep.rollout import TERMINAL, Rollout

CHUNK_BYTES = 2**23
"""Observations go through the network in chunks of about this size."""


class Experience:
    """A rollout on the device, with the network's estimates before the update.

    Args:
        rollout: the steps.
        policy: the policy that took them.
        gamma: the discount.
        options_learn: whether the standardisation of what the options see may move.

    Attributes:
        steps: the steps as tensors.
        q, beta, mu, value: the estimates, for the steps and then the states bootstrapped from.
            V(s) is Σ_o μ Q under a learned μ. Under an ε-greedy one, which only explores around
            the greedy choice, it is max_o Q.
        q_taken: Q(s, o) of each step's option.
    """

    @torch.no_grad()
    def __init__(
        self, rollout: Rollout, policy: OptionCriticPolicy, *, gamma: float, options_learn: bool
    ) -> None:
        self.network = network = policy.network
        as_tensor = functools.partial(to_tensor, device=policy.device)
        states, size = rollout.states(), rollout.rewards.size
        next_row = rollout.next_row.ravel()
        terminal = next_row == TERMINAL
        self.steps = Steps(
            action=as_tensor(rollout.actions.reshape(size, -1)),
            last_option=as_tensor(rollout.last_options.ravel()),
            option=as_tensor(rollout.options.ravel()),
            switched=as_tensor(rollout.switched.ravel()),
            reward=as_tensor(rollout.rewards.ravel()),
            next_row=as_tensor(np.maximum(next_row, 0)),
            discount=as_tensor(np.where(terminal, 0.0, gamma)),
            goes_on=as_tensor(~terminal & (next_row < size)),
            n_envs=rollout.n_envs,
        )
        self._real = None if rollout.real.all() else as_tensor(np.flatnonzero(rollout.real))
        allowed = policy.allowed(states)
        allowed_rows = None if allowed is None else as_tensor(allowed)
        self._allowed = None if allowed_rows is None else allowed_rows[:size]
        tensors = each(as_tensor, states)
        self.observations = take(tensors, slice(size))

        if policy.training:
            policy.set_training_mode(False)
        network.follow(self.real(self.observations), options_too=options_learn)
        self.heads = heads = _in_chunks(network, tensors, allowed_rows)
        self.q, self.beta, self.mu = heads.q, heads.beta, heads.mu
        self.value = heads.best_value if network.greedy else (self.mu * self.q).sum(1)
        self.q_taken = of_option(self.q, self.steps.option)

    def real(self, rows: Tensor) -> Tensor:
        """Leave out the rows in which an env only restarted."""
        return rows if self._real is None else take_steps(rows, self._real)

    def arrival_values(self, cost: Tensor | float) -> Tensor:
        """Return U(s, o), for a deliberation cost that counts in the values."""
        return arrival_values(q=self.q, beta=self.beta, value=self.value, cost=cost)

    def follow_values(self, errors: Tensor) -> None:
        """Let the standardisation of values follow the steps' targets."""
        self.network.value_scale.update(
            targets=self.real(self.q_taken + errors),
            errors=self.real(errors),
            layers=[self.network.value_layer()],
        )

    def explained_variance(self, errors: Tensor, unexplained: Tensor | None = None) -> Tensor:
        """Return R² = 1 - Var(G - Q) / Var(G) for the returns G; 0 if they are all alike.

        `unexplained` stands in for Var(G - Q), if it is given.
        """
        unexplained = self.real(errors).var(correction=0) if unexplained is None else unexplained
        total = self.real(self.q_taken + errors).var(correction=0)
        return (1 - unexplained / total).nan_to_num(0, 0, 0)

    def others(self) -> Others:
        """Return how likely each option was to take each step's action."""
        steps, heads = self.steps, self.heads
        log_prob, _ = heads.actions.log_prob_and_entropy(
            heads.policy_rows[: len(steps.option)], steps.action.unsqueeze(1)
        )
        weight = (log_prob - log_prob.gather(1, steps.option.unsqueeze(1))).clamp(max=0).exp()
        return Others(weight=weight, old_log_prob=log_prob)

    def batch(
        self,
        *,
        errors: Tensor,
        margin: Tensor | float,
        unit: Tensor | float,
        baseline: Tensor | float = 0.0,
        others: Others | None = None,
    ) -> Batch:
        """Return the real steps as the loss takes them.

        Args:
            errors: each step's return less Q(s, o), in reward units.
            margin: the deliberation cost η of the termination term.
            unit: what advantages are divided by.
            baseline: what is taken off the actions' advantages.
            others: for the terms that need them.
        """
        steps, size, n_options = self.steps, len(errors), self.q.shape[1]
        arrived = steps.last_option < n_options
        last_option = steps.last_option * arrived
        option_advantage = (self.q[:size] - self.value[:size, None]) / unit
        old_log_prob, _ = self.heads.actions.log_prob_and_entropy(
            self.heads.policy_of(steps.option), steps.action
        )
        if others is not None:
            others = others._replace(weight=others.weight.scatter(1, steps.option[:, None], 0))
        batch = Batch(
            observations=self.observations,
            allowed=self._allowed,
            action=steps.action,
            option=steps.option,
            last_option=last_option,
            arrived=arrived.float(),
            target=self.network.value_scale.standardised(self.q_taken + errors),
            advantage=(errors - baseline) / unit,
            ending_advantage=-(of_option(option_advantage, last_option) + margin / unit) * arrived,
            option_advantage=option_advantage,
            old_log_prob=old_log_prob,
            old_beta=of_option(self.beta, last_option).where(arrived, 1),
            old_mu=self.mu[:size],
            others=others,
        )
        return self.real(batch)  # type: ignore[arg-type,return-value]


def _in_chunks(network: torch.nn.Module, observations: Tensor, allowed: Tensor | None) -> Heads:
    """Run the network on many states, without holding a trunk's activations for them all."""
    parts = observations.values() if isinstance(observations, dict) else [observations]
    n, n_bytes = count(observations), sum(part.nbytes for part in parts)
    if n_bytes <= CHUNK_BYTES:
        return network(observations, allowed)
    size = max(n * CHUNK_BYTES // n_bytes, 1)
    chunks = [slice(first, first + size) for first in range(0, n, size)]
    return Heads.joined(
        [network(take(observations, x), None if allowed is None else allowed[x]) for x in chunks]
    )
