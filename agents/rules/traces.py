"""Sparse eligibility traces. With `trace=None`, the trace is the last state's features alone."""

from typing import Any, NamedTuple

import numpy as np

from gym_options._encoding import Floats, Ints
from gym_options.agents.rules.weights import add, value

NEGLIGIBLE = 1e-6


class Trace(NamedTuple):
    """`size[0]` entries, at the flat indices `cells` of the weights.

    `place[cell]` is one more than that cell's entry, or 0 if it has none.
    """

    cells: Ints
    values: Floats
    size: Ints
    place: Ints


def is_consistent(trace: Trace) -> bool:
    """Whether `place` and `cells` agree, without which the trace could outgrow its arrays."""
    size = trace.size[0]
    listed = np.array_equal(trace.place[trace.cells[:size]], 1 + np.arange(size))
    return listed and np.count_nonzero(trace.place) == size


def _accumulate_one(trace: Trace, cell: int, amount: float) -> None:
    if trace.place[cell] == 0:
        trace.cells[trace.size[0]], trace.values[trace.size[0]] = cell, 0.0
        trace.size[0] += 1
        trace.place[cell] = trace.size[0]
    trace.values[trace.place[cell] - 1] += amount


def accumulate(features: Any, trace: Any, state: int, column: int, columns: int) -> None:
    """e[:, column] += φ"""
    if trace is None:
        return
    if features is None:
        _accumulate_one(trace, state * columns + column, 1.0)
        return
    for k in range(features.counts[state]):
        cell = features.indices[state, k] * columns + column
        _accumulate_one(trace, cell, features.values[state, k])


def decay(trace: Any, factor: float) -> None:
    """e *= factor, dropping the negligible entries."""
    if trace is None:
        return
    kept = 0
    for k in range(trace.size[0]):
        cell, amount = trace.cells[k], trace.values[k] * factor
        trace.cells[kept], trace.values[kept] = cell, amount
        kept += abs(amount) >= NEGLIGIBLE
        trace.place[cell] = kept * (abs(amount) >= NEGLIGIBLE)
    trace.size[0] = kept


def dot(features: Any, trace: Any, weights: Floats, state: int, column: int) -> float:
    """e · weights"""
    if trace is None:
        return value(features, weights, state, column)
    total = 0.0
    for k in range(trace.size[0]):
        total += trace.values[k] * weights.flat[trace.cells[k]]
    return total


def add_along(
    features: Any, trace: Any, weights: Floats, state: int, column: int, step: float
) -> None:
    """weights += step e"""
    if trace is None:
        add(features, weights, state, column, step)
        return
    for k in range(trace.size[0]):
        weights.flat[trace.cells[k]] += step * trace.values[k]
