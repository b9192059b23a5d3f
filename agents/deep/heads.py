"""What the network says about a batch of states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.distributions import Distribution

from gym_options.agents.deep.actions import Actions
from gym_options.agents.deep.scaling import ValueScale


def of_option(table: Tensor, option: Tensor) -> Tensor:
    """Return `table[i, option[i]]` for each row `i`."""
    return table.gather(1, option.unsqueeze(1)).squeeze(1)


@dataclass
class Heads:
    """The network's outputs, with gradients. `i` counts the states, and `o` the options.

    `q`, `beta` and `mu` are tensors `[i, o]`, `value` is `[i]`, and `policy` is a distribution.
    They are computed from these fields.

    Attributes:
        policy_rows: `[i, o, :]`, logits; for Box actions, means and then log standard deviations.
        termination_logits: `[i, o]`.
        standard_q: `[i, o]`, the values before `value_scale` gives them the rewards' units.
        mu_logits: `[i, o]`; about -1e9 for an option that cannot start.
    """

    policy_rows: Tensor
    termination_logits: Tensor
    standard_q: Tensor
    mu_logits: Tensor
    actions: Actions
    value_scale: ValueScale

    @property
    def policy(self) -> Distribution:
        """π(· | s, o), a torch distribution with the batch shape `[i, o]`."""
        return self.actions.distribution(self.policy_rows)

    @property
    def beta(self) -> Tensor:
        """β(s, o), the probability that the option ends on arrival in the state."""
        return self.termination_logits.sigmoid()

    @property
    def mu(self) -> Tensor:
        """μ(o | s), the policy over options."""
        return self.mu_logits.softmax(1)

    @property
    def log_mu(self) -> Tensor:
        """log μ(o | s)."""
        return self.mu_logits.log_softmax(1)

    @property
    def q(self) -> Tensor:
        """Q(s, o), in reward units."""
        q: Tensor = self.value_scale(self.standard_q)
        return q

    @property
    def value(self) -> Tensor:
        """V(s) = Σ_o μ(o | s) Q(s, o), in reward units."""
        return (self.mu * self.q).sum(1)

    @property
    def best_value(self) -> Tensor:
        """max_o Q(s, o) over the options that can start, in reward units."""
        return self.q.where(self.mu > 0, -torch.inf).amax(1)

    def policy_of(self, option: Tensor) -> Tensor:
        """Return `policy_rows[i, option[i]]` for each state."""
        index = option.view(-1, 1, 1).expand(-1, 1, self.policy_rows.shape[2])
        return self.policy_rows.gather(1, index).squeeze(1)

    def distances_from(self, option: Tensor) -> Tensor:
        """Return `[i, o]`, the total variation between each policy and that of `option[i]`."""
        return self.actions.distance(self.policy_rows, self.policy_of(option).unsqueeze(1))

    def rows(self, index: Tensor) -> Heads:
        """Return the heads of the states with these numbers."""
        return self._each(lambda field: field.index_select(0, index))

    def __getitem__(self, rows: Tensor | slice) -> Heads:
        return self._each(lambda field: field[rows])

    def _each(self, function: Callable[[Tensor], Tensor]) -> Heads:
        fields = self.policy_rows, self.termination_logits, self.standard_q, self.mu_logits
        return Heads(*map(function, fields), self.actions, self.value_scale)  # type: ignore[call-arg,arg-type]

    @staticmethod
    def joined(parts: Sequence[Heads]) -> Heads:
        """Return the heads of several batches as one."""
        return replace(
            parts[0],
            policy_rows=torch.cat([part.policy_rows for part in parts]),
            termination_logits=torch.cat([part.termination_logits for part in parts]),
            standard_q=torch.cat([part.standard_q for part in parts]),
            mu_logits=torch.cat([part.mu_logits for part in parts]),
        )
