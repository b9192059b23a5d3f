"""Options that each live in a few states: their rows, and how to pack them into a few columns.

Away from its states, an option cannot start, ends at once, and takes any action evenly.
"""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._option import Tables

if TYPE_CHECKING:
    from gym_options.options import TabularOptions

type Ints = NDArray[np.int64]


class LocalTables(NamedTuple):
    """One option's `policy[i, a]`, `termination[i]` and `initiation[i]` at its rising `states`."""

    states: Ints
    policy: NDArray[np.float64]
    termination: NDArray[np.float64]
    initiation: NDArray[np.bool_]


class LocalColumn:
    """Reads as an array with a row for each of `n` states: `values` at `states`, or `elsewhere`."""

    def __init__(self, n: int, states: Ints, values: NDArray[Any], elsewhere: Any) -> None:
        self.n, self.states, self.values, self.elsewhere = n, states, values, elsewhere

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, state: int) -> Any:
        i = self.states.searchsorted(state)
        found = i < len(self.states) and self.states[i] == state
        return self.values[i] if found else self.elsewhere


def absent(rows: int, n_options: int, n_actions: int) -> Tables:
    """Return the tables of options that are away from their states."""
    check.fits_in_memory("the table of options", rows, n_options, n_actions)
    shape = rows, n_options
    return Tables(
        np.full((*shape, n_actions), 1 / n_actions), np.ones(shape), np.zeros(shape, bool)
    )


class Packing(NamedTuple):
    """Options that never meet share a column, so that tables need few columns for many options.

    Attributes:
        member: `member[s, column]` is the option that has the column in that state.
        column: that of each option.
    """

    member: Ints
    column: Ints

    def spread(self, values: NDArray[Any], states: Any = ..., fill: Any = 0) -> NDArray[Any]:
        """Turn `[i, column, ...]` at some states into `[i, option, ...]`; `fill` the gaps."""
        shape = len(values), len(self.column), *values.shape[2:]
        check.fits_in_memory("a table with an entry for each state and option", *shape)
        out = np.full(shape, fill, values.dtype)
        out[np.arange(len(out))[:, None], self.member[states]] = values
        return out

    def gathered(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn `[s, option]` into `[s, column]`."""
        return np.take_along_axis(values, self.member, axis=1)


def pack(options: TabularOptions, neighbours: Any = None) -> tuple[Tables, Packing]:
    """Give each option the first column that is free in all of its states. Return the columns.

    With a sparse matrix of `neighbours`, it takes those of its states too. No step then leads from
    one option of a column straight into another, so the column can pass for a single option.
    """
    parts, free = [options.local(o) for o in range(len(options))], -1
    member, column = np.full((options.n_states, 1), free), np.zeros(len(parts), np.int64)
    for o, (states, *_) in enumerate(parts):
        claimed = states if neighbours is None else np.append(states, neighbours[states].indices)
        column[o] = np.append((member[claimed] == free).all(axis=0), True).argmax()
        if column[o] == member.shape[1]:
            member = np.hstack([member, np.full_like(member, free)])
        member[claimed, column[o]] = o
    first_members = np.unique(column, return_index=True)[1]
    member = member[:, : len(first_members)]
    tables = absent(*member.shape, options.n_actions)
    for k, (states, *rows) in zip(column, parts, strict=True):
        for table, values in zip(tables, rows, strict=True):
            table[states, k] = values
    return tables, Packing(np.where(member == free, first_members, member), column)
