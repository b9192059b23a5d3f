"""Options as tables over a finite world. Import these from `gym_options.options`."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from gym_options import _checks as check
from gym_options._markov import MarkovOptions, side_by_side
from gym_options._option import Option, RandomPolicy, Tables
from gym_options._purity import Fixed
from gym_options._sparse import LocalColumn, LocalTables, absent

SPARSE_BELOW = 1 / 8
"""Options are kept sparsely if they live in less than this share of the states."""


class _Column(Fixed):
    """One option's column of a table, as a callable of the state. One row serves every state."""

    def __init__(self, values: Any, first_state: int) -> None:
        self.values, self.first_state = values, first_state
        self._seen: dict[Any, Any] = {}
        self._constant = self._convert(values[0]) if len(values) == 1 else None

    def _convert(self, row: Any) -> Any:
        return row.item()

    def _row(self, observation: Any) -> Any:
        if len(self.values) == 1:
            return self.values[0]
        last = self.first_state + len(self.values) - 1
        given = np.asarray(observation)[()]
        state = check.integer("the state given to a tabular option", given, self.first_state, last)
        return self.values[state - self.first_state]

    def read(self, observation: Any) -> Any:
        if self._constant is not None:
            return self._constant
        try:
            return self._seen[observation]
        except KeyError, TypeError:
            value = self._convert(self._row(observation))
            self._seen[int(observation)] = value
            return value


class _TablePolicy(_Column, RandomPolicy):
    def __init__(self, values: Any, first_state: int, first_action: int) -> None:
        super().__init__(values, first_state)
        self.first_action = first_action

    def _convert(self, row: Any) -> Any:
        sums = np.cumsum(row)
        return (sums / sums[-1]).tolist()

    def sample(self, observation: Any, uniform: Callable[[], float]) -> int:
        return self.first_action + bisect_right(self.read(observation), uniform())

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        return np.asarray(self._row(observation))


class TabularOptions(MarkovOptions, Fixed):
    """Markov options as tables. It is a sequence of `Option`, and `+` joins two of them.

    Args:
        policy: `policy[s, o, a]`. Tables with a single row ignore the state, and fit any env.
        termination: `termination[s, o]`, the probability of ending on arrival in `s`.
        initiation: `initiation[s, o]`; None means everywhere.
        names: one for each option.
        n_states: repeats single-row tables for this many states, at no cost in memory.
        first_state: the `start` of the env's observation space.
        first_action: the `start` of its action space.

    Example:
        >>> right = TabularOptions(policy=[[[0, 0, 0, 1]]], termination=[[0.25]], names=["right"])
        >>> right[0].name, right[0].termination(7)
        ('right', 0.25)
    """

    tables: Tables = check.set_once()
    n_states: int = check.set_once()
    n_actions: int = check.set_once()

    def __init__(
        self,
        policy: ArrayLike,
        termination: ArrayLike,
        initiation: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        *,
        n_states: int | None = None,
        first_state: int = 0,
        first_action: int = 0,
    ) -> None:
        pi = check.distribution("policy", policy, (None, None, None))
        rows, n_options, self.n_actions = pi.shape
        if not pi.size:
            raise ValueError(f"policy must hold at least one state and option, got {pi.shape}")
        beta = check.array("termination", termination, (rows, n_options), 0, 1)
        allowed = np.ones((rows, n_options)) if initiation is None else initiation
        allowed = check.array("initiation", allowed, (rows, n_options), 0, 1) > 0
        self.tables = Tables(check.frozen(pi), check.frozen(beta), check.frozen(allowed))
        self.n_states = (
            rows if n_states is None or rows > 1 else check.integer("n_states", n_states)
        )
        self._label(names, n_options, first_state, first_action)

    def _label(self, names: Iterable[str] | None, n: int, state: int, action: int) -> None:
        self.names = [""] * n if names is None else [str(name) for name in names]
        if len(self.names) != n:
            raise ValueError(f"names must have {n} entries, got {len(self.names)}")
        self.first_state, self.first_action = int(state), int(action)

    @property
    def sizes(self) -> dict[str, int]:
        """The keyword arguments `n_states`, `first_state` and `first_action`."""
        return {name: getattr(self, name) for name in ("n_states", "first_state", "first_action")}

    @property
    def ignores_state(self) -> bool:
        """Whether the tables have a single row."""
        return len(self.tables.policy) == 1

    def local(self, index: int) -> LocalTables:
        """Leave out the states where an option cannot start, ends at once and acts evenly.

        Args:
            index: the option's.

        Returns:
            The other states, and the option's rows there.
        """
        pi, beta, allowed = (self._full(table)[:, index] for table in self.tables)
        states = np.flatnonzero(allowed | (beta < 1) | (pi != 1 / self.n_actions).any(axis=1))
        return LocalTables(states, pi[states], beta[states], allowed[states])

    def _full(self, table: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(table, (self.n_states, *table.shape[1:]))

    @property
    def policy(self) -> NDArray[np.float64]:
        """`policy[s, o, a]`, read-only."""
        return self._full(self.tables.policy)

    @property
    def termination(self) -> NDArray[np.float64]:
        """`termination[s, o]`, read-only."""
        return self._full(self.tables.termination)

    @property
    def initiation(self) -> NDArray[np.bool_]:
        """`initiation[s, o]`, read-only."""
        return self._full(self.tables.initiation)

    def __len__(self) -> int:
        return len(self.names)

    def _rows(self, observations: Sequence[Any]) -> NDArray[np.int64]:
        rows = np.zeros(len(observations), dtype=np.int64)
        if not self.ignores_state:
            first, last = self.first_state, self.first_state + self.n_states - 1
            rows[:] = check.array("observations", observations, (None,), first, last) - first
        return rows

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        rows = self._rows(observations)
        return Tables._make(table[rows] for table in self.tables)

    def _option(self, index: int, columns: Iterable[Any], starts_anywhere: bool) -> Option:
        policy, termination, initiation = columns
        return Option(
            _TablePolicy(policy, self.first_state, self.first_action),
            _Column(termination, self.first_state).read,
            None if starts_anywhere else _Column(initiation, self.first_state).read,
            self.names[index],
        )

    def option(self, index: int) -> Option:
        columns = Tables._make(table[:, index] for table in self.tables)
        return self._option(index, columns, bool(columns.initiation.all()))

    def _slice(self, chosen: slice) -> TabularOptions:
        policy, termination, initiation = (table[:, chosen] for table in self.tables)
        return TabularOptions(policy, termination, initiation, self.names[chosen], **self.sizes)

    @overload
    def __getitem__(self, index: int) -> Option: ...
    @overload
    def __getitem__(self, index: slice) -> TabularOptions: ...
    def __getitem__(self, index: int | slice) -> Option | TabularOptions:
        return self._slice(index) if isinstance(index, slice) else super().__getitem__(index)

    @overload
    def __add__(self, other: TabularOptions) -> TabularOptions: ...
    @overload
    def __add__(self, other: Sequence[Option]) -> Sequence[Option]: ...
    def __add__(self, other: Sequence[Option]) -> Sequence[Option]:
        if not isinstance(other, TabularOptions):
            return super().__add__(other)
        n_states = max(self.n_states, other.n_states)
        for options in (self, other):
            options.check_fits(n_states, self.n_actions)
        firsts = {x.first_state for x in (self, other) if not x.ignores_state} or {self.first_state}
        if len(firsts) > 1:
            raise ValueError(
                f"these tables number their states from {min(firsts)} and {max(firsts)}"
            )
        sizes = self.sizes | {"n_states": n_states, "first_state": firsts.pop()}
        names = self.names + other.names
        if isinstance(self, SparseOptions) or isinstance(other, SparseOptions):
            both = [resized(options, sizes) for options in (self, other)]
            return from_local([x.local(o) for x in both for o in range(len(x))], names, **sizes)
        return TabularOptions(*side_by_side([self.tables, other.tables]), names, **sizes)

    def check_fits(self, n_states: int | None, n_actions: int) -> None:
        """Raise a `ValueError` unless the tables fit a world.

        Args:
            n_states: the world's, or None if it is not finite.
            n_actions: the world's.
        """
        if self.n_states not in (1, n_states) or self.n_actions != n_actions:
            raise ValueError(
                f"options are tables for {self.n_states} states and {self.n_actions} actions, but "
                f"need {n_states or 'one row, as there are no numbered'} states and "
                f"{n_actions} actions"
            )

    def check_observations(self, space: Any) -> None:
        own = spaces.Discrete(self.n_states, start=self.first_state)
        fits = isinstance(space, spaces.Discrete) and (space.n, space.start) == (own.n, own.start)
        if not (fits or self.ignores_state):
            raise ValueError(f"options are tables for the states {own}, but env observes {space}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} options, {self.n_states} states)"


class SparseOptions(TabularOptions):
    """`TabularOptions` that keep rows only for the states in which each option lives.

    Elsewhere an option cannot start, ends at once, and takes any action evenly. The solvers and
    tabular control work on these rows. Reading `policy`, `termination` or `initiation` builds the
    whole tables.

    Args:
        parts: for each option, its rising `states`, and `policy[i, a]`, `termination[i]` and
            `initiation[i]` there.
        names: one for each option.
        n_states: the world's.
        first_state: the `start` of the env's observation space.
        first_action: the `start` of its action space.
    """

    def __init__(
        self,
        parts: Iterable[Sequence[ArrayLike]],
        names: Iterable[str] | None = None,
        *,
        n_states: int,
        first_state: int = 0,
        first_action: int = 0,
    ) -> None:
        self.n_states = check.integer("n_states", n_states)
        self._parts = tuple(self._checked(*part) for part in parts)
        self._dense: Tables | None = None
        self._label(
            names, check.integer("the options", len(self._parts)), first_state, first_action
        )

    def _checked(self, states: Any, policy: Any, termination: Any, initiation: Any) -> LocalTables:
        states = check.array("states", states, (None,), 0, self.n_states - 1).astype(np.int64)
        if (np.diff(states) <= 0).any():
            raise ValueError(f"an option's states must rise, got {states}")
        policy = check.distribution("policy", policy, (len(states), vars(self).get("n_actions")))
        self.n_actions = policy.shape[1]
        termination = check.array("termination", termination, states.shape, 0, 1)
        initiation = check.array("initiation", initiation, states.shape, 0, 1) > 0
        return LocalTables._make(map(check.frozen, (states, policy, termination, initiation)))

    @property
    def tables(self) -> Tables:  # type: ignore[override]
        """The whole tables, which are built when they are first read."""
        if self._dense is None:
            self._dense = Tables._make(map(check.frozen, self._at(np.arange(self.n_states))))
        return self._dense

    @property
    def ignores_state(self) -> bool:
        return False

    def local(self, index: int) -> LocalTables:
        return LocalTables._make(array.view() for array in self._parts[index])

    def _at(self, states: NDArray[np.int64]) -> Tables:
        """Return the tables at some rising states."""
        tables = absent(len(states), len(self), self.n_actions)
        for o, (own, *rows) in enumerate(self._parts):
            wanted = np.isin(own, states)
            for table, values in zip(tables, rows, strict=True):
                table[states.searchsorted(own[wanted]), o] = values[wanted]
        return tables

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        states, order = np.unique(self._rows(observations), return_inverse=True)
        return Tables._make(table[order] for table in self._at(states))

    def option(self, index: int) -> Option:
        states, *rows = part = self._parts[index]
        columns = (
            LocalColumn(self.n_states, states, values, elsewhere[0, 0])
            for values, elsewhere in zip(rows, absent(1, 1, self.n_actions), strict=True)
        )
        return self._option(index, columns, part.initiation.sum() == self.n_states)

    def _slice(self, chosen: slice) -> TabularOptions:
        return from_local(self._parts[chosen], self.names[chosen], **self.sizes)


def from_local(parts: Sequence[LocalTables], names: list[str], **sizes: int) -> TabularOptions:
    """Join single options, as `SparseOptions` if that saves much room."""
    options = SparseOptions(parts, names, **sizes)
    if sum(len(part.states) for part in parts) < SPARSE_BELOW * len(parts) * options.n_states:
        return options
    return TabularOptions(*options.tables, names, **sizes)


def resized(options: TabularOptions, sizes: dict[str, int]) -> TabularOptions:
    """Return options that fit a world, with its `sizes`."""
    if sizes.items() <= options.sizes.items():
        return options
    if isinstance(options, SparseOptions):
        return SparseOptions(map(options.local, range(len(options))), options.names, **sizes)
    return TabularOptions(*options.tables, options.names, **sizes)
