"""Options that are fixed functions of the observation. Import them from `gym_options.options`."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from gym_options._option import Option, RandomPolicy, Tables
from gym_options._purity import Fixed


class MarkovOptions(Sequence[Option]):
    """The base of options that are known to be fixed functions of the observation.

    Planners and compiled learners turn these into tables unasked. That holds too for a slice, for
    a sum by `+`, and for a list of options picked out of them.

    A subclass defines `__len__` and `tables_at`. It may define `option` as well, to run single
    options faster, to name them, or to give them actions that are not Discrete.
    """

    first_action = 0
    """The action of the policies' first column: the `start` of the env's action space."""

    @abstractmethod
    def tables_at(self, observations: Sequence[Any]) -> Tables:
        """Evaluate all the options on a batch.

        Args:
            observations: single observations, perhaps as a `range`.

        Returns:
            Tables with one row for each observation.
        """

    def check_observations(self, space: Any) -> None:
        """Raise a `ValueError` if the options were made for other states. By default, any will do.

        Args:
            space: the observation space of the env in which they are to run.
        """

    def option(self, index: int) -> Option:
        """Build one option, for `options[index]`.

        Args:
            index: from 0 to `len(self) - 1`.

        Returns:
            Callables that agree with `tables_at`.
        """
        member = _FixedMember(self, index)
        return Option(member, member.termination, member.initiation)

    @overload
    def __getitem__(self, index: int) -> Option: ...
    @overload
    def __getitem__(self, index: slice) -> MarkovOptions: ...
    def __getitem__(self, index: int | slice) -> Option | MarkovOptions:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return _Picked([self[o] for o in chosen])
        option = self.option(chosen)
        if option.origin is None:
            object.__setattr__(option, "origin", (self, chosen))
        return option

    def __add__(self, other: Sequence[Option]) -> Sequence[Option]:
        joined = [*self, *other]
        return _Picked(joined) if isinstance(other, MarkovOptions) else joined

    def __radd__(self, other: Sequence[Option]) -> list[Option]:
        return [*other, *self]


class Member(RandomPolicy):
    """The policy, termination and initiation of one option, read through `tables_at`."""

    def __init__(self, options: MarkovOptions, index: int) -> None:
        self.options, self.index = options, index

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        return np.asarray(self.options.tables_at([observation]).policy[0, self.index])

    def sample(self, observation: Any, uniform: Callable[[], float]) -> int:
        sums = self.probabilities(observation).cumsum()
        return self.options.first_action + bisect_right(sums / sums[-1], uniform())

    def termination(self, observation: Any) -> float:
        return float(self.options.tables_at([observation]).termination[0, self.index])

    def initiation(self, observation: Any) -> bool:
        return bool(self.options.tables_at([observation]).initiation[0, self.index])


class _FixedMember(Member, Fixed):
    """Its parts stay known when they are put into another `Option`."""


class _Picked(MarkovOptions):
    """Options that each have an `origin`."""

    def __init__(self, options: list[Option]) -> None:
        self.options = options

    def __len__(self) -> int:
        return len(self.options)

    def option(self, index: int) -> Option:
        return self.options[index]

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        columns = columns_of(self.options, lambda source: source.tables_at(observations))
        return side_by_side(columns.values())


def _sources_of(options: Sequence[Option]) -> list[MarkovOptions]:
    """Return the collections from which some options were picked, once each."""
    return list({id(x.origin[0]): x.origin[0] for x in options if x.origin}.values())


def check_sources(options: Sequence[Option], observations: Any) -> None:
    """Refuse options that were picked from a collection made for another observation space."""
    for source in _sources_of(options):
        source.check_observations(observations)


def columns_of(
    options: Sequence[Option], tables_of: Callable[[MarkovOptions], Tables]
) -> dict[int, Tables]:
    """Return the column of each option that has an `origin`, reading each source once."""
    tables = {id(source): tables_of(source) for source in _sources_of(options)}
    return {
        o: Tables._make(table[:, [option.origin[1]]] for table in tables[id(option.origin[0])])
        for o, option in enumerate(options)
        if option.origin
    }


def side_by_side(parts: Collection[Tables]) -> Tables:
    """Join the options of several tables. A single row stands for all rows."""
    rows = max(len(part.policy) for part in parts)
    return Tables(
        *(
            np.concatenate([np.broadcast_to(t, (rows, *t.shape[1:])) for t in tables], axis=1)
            for tables in zip(*parts, strict=True)
        )
    )
