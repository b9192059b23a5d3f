"""One set of operations for tables and for linear weights, so that a rule serves both.

Weights are `w[row, column]`. With `view=None`, a row is a state and `x` is that state. With a
`View`, a row is a feature and `x` is the slot that holds a state's non-zero features. numba
compiles only the branch that applies.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from gym_options._encoding import Floats, Ints, encode
from gym_options._jit import OPTIONS, accessor, inline

u64: Any = np.uint64
"""Unsigned indices spare numba a test for negative ones."""


class View(NamedTuple):
    """Features, and slots for those of recent states."""

    spec: Any
    indices: Ints
    values: Floats
    counts: Ints


def _state(observation: Any) -> int:
    raise NotImplementedError("only kernels can call this")


@overload(_state, strict=False, jit_options=OPTIONS | {"forceinline": True})
def _state_by_type(observation: Any) -> Any:
    return (lambda x: x) if isinstance(observation, types.Integer) else (lambda x: 0)


@accessor
def row_of(table: Any, observation: Any) -> Any:
    """The row of a table that has one for each state, or one for all."""
    return table[u64(_state(observation) if len(table) > 1 else 0)]


@inline
def look(view: Any, observation: Any, last: int) -> int:
    """Return `x` for an observation. The `x` before it, `last`, stays valid."""
    if view is None:
        return _state(observation)
    x = last + 1 if last + 1 < len(view.counts) else 0
    view.counts[x] = encode(view.spec, observation, view.indices[x], view.values[x])
    return x


@inline
def value(view: Any, w: Floats, x: int, column: int) -> float:
    """phi . w[:, column]"""
    if view is None:
        return float(w[u64(x), u64(column)])
    total = 0.0
    for k in range(view.counts[x]):
        total += view.values[x, k] * w[u64(view.indices[x, k]), u64(column)]
    return total


@inline
def values(view: Any, w: Floats, x: int, first: int, out: Floats) -> None:
    """Write `value` for the columns from `first` on."""
    if view is None:
        for j in range(len(out)):
            out[j] = w[u64(x), u64(first + j)]
        return
    for j in range(len(out)):
        out[j] = 0.0
    for k in range(view.counts[x]):
        phi, row = view.values[x, k], w[u64(view.indices[x, k]), first:]
        for j in range(len(out)):
            out[j] += phi * row[j]


@inline
def add(view: Any, w: Floats, x: int, column: int, step: float) -> None:
    """w[:, column] += step phi"""
    if view is None:
        w[u64(x), u64(column)] += step
        return
    for k in range(view.counts[x]):
        w[u64(view.indices[x, k]), u64(column)] += step * view.values[x, k]


class Trace(NamedTuple):
    """A sparse eligibility trace: `size[0]` entries, at the flat indices `cells` of the weights."""

    cells: Ints
    values: Floats
    size: Ints
    place: Ints
    """One more than the entry of each weight, or 0."""


@inline
def _mark_one(trace: Trace, cell: int, amount: float) -> None:
    if trace.place[cell] == 0:
        trace.cells[trace.size[0]], trace.values[trace.size[0]] = cell, 0.0
        trace.size[0] += 1
        trace.place[cell] = trace.size[0]
    trace.values[trace.place[cell] - 1] += amount


@inline
def mark(view: Any, trace: Any, x: int, column: int, columns: int) -> None:
    """e[:, column] += phi"""
    if trace is None:
        return
    if view is None:
        _mark_one(trace, x * columns + column, 1.0)
        return
    for k in range(view.counts[x]):
        _mark_one(trace, view.indices[x, k] * columns + column, view.values[x, k])


@inline
def fade(trace: Any, factor: float) -> None:
    """e *= factor, dropping entries below 1e-6."""
    if trace is None:
        return
    kept = 0
    for k in range(trace.size[0]):
        cell, amount = trace.cells[k], trace.values[k] * factor
        trace.cells[kept], trace.values[kept] = cell, amount
        kept += abs(amount) >= 1e-6
        trace.place[cell] = kept * (abs(amount) >= 1e-6)
    trace.size[0] = kept


@inline
def traced_value(view: Any, trace: Any, w: Floats, x: int, column: int) -> float:
    """e . w, where without a trace e is phi in `column`."""
    if trace is None:
        return value(view, w, x, column)
    total = 0.0
    for k in range(trace.size[0]):
        total += trace.values[k] * w.flat[trace.cells[k]]
    return total


@inline
def traced_add(view: Any, trace: Any, w: Floats, x: int, column: int, step: float) -> None:
    """w += step e"""
    if trace is None:
        add(view, w, x, column, step)
        return
    for k in range(trace.size[0]):
        w.flat[trace.cells[k]] += step * trace.values[k]
