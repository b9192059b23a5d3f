"""Tables of options, for observations that are not themselves the tables' rows."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options._purity import Fixed
from gym_options._states import States, is_finite
from gym_options.agents.option_inputs import OptionInputs, check_seen_states
from gym_options.options import MarkovOptions, Option, RandomPolicy, Tables, TabularOptions


class NumberedOptions(MarkovOptions, Fixed):
    """Options that number what they see of an observation, and look that up in tables.

    With `option_inputs`, they work in any env that has those inputs.

    Args:
        tables: with a row for each state of what the options see.
        space: a space of whole observations.
        option_inputs: the keys or indices that the options see, or None for all.
    """

    def __init__(
        self, tables: TabularOptions, space: gym.Space[Any], option_inputs: Any = None
    ) -> None:
        self.arguments = {"tables": tables, "space": space, "option_inputs": option_inputs}
        self.tables, self.first_action = tables, tables.first_action
        self.cut = None if option_inputs is None else OptionInputs(option_inputs, space)
        self.states = States(self.cut.space if self.cut else space)
        tables.check_fits(self.states.n, tables.n_actions)

    def __len__(self) -> int:
        return len(self.tables)

    @property
    def names(self) -> Sequence[str]:
        """The options' names."""
        return self.tables.names

    def check_observations(self, space: Any) -> None:
        check_seen_states(self.states.space, self.cut, space)

    def row(self, observation: Any) -> int:
        """Return the state under which `tables` know an observation."""
        seen = self.cut(observation) if self.cut else observation
        return int(self.tables.first_state + self.states.number(seen))

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        return self.tables.tables_at([self.row(observation) for observation in observations])

    def option(self, index: int) -> Option:
        member = _Member(self.row, inner := self.tables[index])
        initiation = None if inner.initiation is None else member.initiation
        return Option(member, member.termination, initiation, inner.name)


class _Member(RandomPolicy, Fixed):
    def __init__(self, row: Callable[[Any], int], option: Any) -> None:
        self._row, self._option = row, option

    def sample(self, observation: Any, uniform: Callable[[], float]) -> Any:
        return self._option.policy.sample(self._row(observation), uniform)

    def probabilities(self, observation: Any) -> Any:
        return self._option.policy.probabilities(self._row(observation))

    def termination(self, observation: Any) -> Any:
        return self._option.termination(self._row(observation))

    def initiation(self, observation: Any) -> Any:
        return self._option.initiation(self._row(observation))


def for_observations(
    tables: TabularOptions, space: gym.Space[Any], cut: OptionInputs | None
) -> MarkovOptions:
    """Return tables over what some options see, as options that take whole observations."""
    if tables.ignores_state or (cut is None and isinstance(space, gym.spaces.Discrete)):
        return tables
    return NumberedOptions(tables, space, cut.chosen if cut else None)


def unseen_part(space: Any, cut: OptionInputs) -> OptionInputs | None:
    """Return the rest of an observation, if there is one and it is made of Discrete parts."""
    is_dict, is_tuple = (isinstance(space, kind) for kind in (gym.spaces.Dict, gym.spaces.Tuple))
    parts = space.keys() if is_dict else range(len(space) if is_tuple else space.shape[0])
    rest = [part for part in parts if part not in cut.chosen]
    return unseen if rest and is_finite((unseen := OptionInputs(rest, space)).space) else None


def seen_states(states: States, cut: OptionInputs) -> Any:
    """Return, for each state, the number of what the options see of it."""
    return States(cut.space).numbers(cut(states.observation(np.arange(states.n))))
