"""The options of a `SubtaskDQN`, as `Option` objects and as tables."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from gym_options.agents.deep.batches import stack, to_numpy
from gym_options.agents.deep.learned_options import as_inputs
from gym_options.agents.deep.normalization import standardisations, standardised
from gym_options.agents.deep.subtasks.policy import SubtaskPolicy, option_tables, status_of
from gym_options.options import MarkovOptions, Option, Tables


class SubtaskOptions(MarkovOptions):
    """A copy of the subtasks' options, followed by the actions. Training does not change it.

    They take raw observations. With `option_inputs`, they work in any env that has those inputs.

    Args:
        policy: the trained policy.

    Attributes:
        names: one for each option.
    """

    def __init__(self, policy: SubtaskPolicy) -> None:
        self.network, self.calls = copy.deepcopy(policy.averaged).cpu(), copy.copy(policy.calls)
        self.standardisations = standardisations(policy.normalizer)
        self.termination, self.names = policy.termination, list(policy.names)
        self.first_action = int(self.network.actions.space.start)

    def __len__(self) -> int:
        return len(self.names)

    def check_observations(self, space: Any) -> None:
        self.network.check_seen(space)

    @torch.no_grad()
    def tables_at(self, observations: Sequence[Any]) -> Tables:
        network, raw = self.network, stack(observations)
        seen = network.cut(standardised(raw, self.standardisations))
        inputs = as_inputs(seen, (network.option_encoder or network.encoder).space)
        subtask_q = to_numpy(network.run_options(inputs)[0])
        status = status_of(self.calls, raw, subtask_q)
        return option_tables(subtask_q, status, termination=self.termination)

    def option(self, index: int) -> Option:
        return dataclasses.replace(super().option(index), name=self.names[index])
