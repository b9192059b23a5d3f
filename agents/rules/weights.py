"""One set of operations for tables and for linear weights, so that a rule serves both.

Weights are `w[row, column]`. With `features=None`, a row is a state, and `state` is its number.
With `FeatureSlots`, a row is a feature, and `state` is the slot that holds a state's non-zero
features. numba compiles only the branch that applies.
"""

from typing import Any, NamedTuple

import numpy as np

from gym_options._encoding import Floats, Ints, encode
from gym_options._jit import ByType, accessor

u64: Any = np.uint64
"""Unsigned indices spare numba a test for negative ones."""


class FeatureSlots(NamedTuple):
    """Features, and slots for those of recent states: slot `x` holds `counts[x]` of them."""

    spec: Any
    indices: Ints
    values: Floats
    counts: Ints


_state_number = ByType({np.ndarray: lambda vector: 0, object: lambda number: number})


@accessor
def row_of(table: Any, observation: Any) -> Any:
    """The row of a table that has one for each state, or one for all."""
    return table[u64(_state_number(observation) if len(table) > 1 else 0)]


def locate(features: Any, observation: Any, previous: int) -> int:
    """Return the `state` of an observation. The one before it, `previous`, stays valid."""
    if features is None:
        return int(_state_number(observation))
    x = previous + 1 if previous + 1 < len(features.counts) else 0
    features.counts[x] = encode(features.spec, observation, features.indices[x], features.values[x])
    return x


def value(features: Any, weights: Floats, state: int, column: int) -> float:
    """Read one value.

    Args:
        features: `memory.features`, or None for a table.
        weights: `[state or feature, column]`.
        state: as a rule is given it.
        column: an action, say.

    Returns:
        φ(state) · weights[:, column].
    """
    if features is None:
        return float(weights[u64(state), u64(column)])
    total = 0.0
    for k in range(features.counts[state]):
        total += features.values[state, k] * weights[u64(features.indices[state, k]), u64(column)]
    return total


def values(features: Any, weights: Floats, state: int, out: Floats, first: int = 0) -> None:
    """Read the values of several columns.

    Args:
        features: `memory.features`, or None for a table.
        weights: `[state or feature, column]`.
        state: as a rule is given it.
        out: where the values go.
        first: the column of `out[0]`.
    """
    if features is None:
        for j in range(len(out)):
            out[j] = weights[u64(state), u64(first + j)]
        return
    for j in range(len(out)):
        out[j] = 0.0
    for k in range(features.counts[state]):
        phi, row = features.values[state, k], weights[u64(features.indices[state, k]), first:]
        for j in range(len(out)):
            out[j] += phi * row[j]


def add(features: Any, weights: Floats, state: int, column: int, step: float) -> None:
    """weights[:, column] += step φ(state)

    Args:
        features: `memory.features`, or None for a table.
        weights: `[state or feature, column]`.
        state: as a rule is given it.
        column: an action, say.
        step: the step size times the error.
    """
    if features is None:
        weights[u64(state), u64(column)] += step
        return
    for k in range(features.counts[state]):
        weights[u64(features.indices[state, k]), u64(column)] += step * features.values[state, k]


def add_each(
    features: FeatureSlots, weights: Floats, state: int, steps: Floats, rate: float, first: int
) -> None:
    """weights[:, first + j] += rate steps[j] φ(state), for each j."""
    for k in range(features.counts[state]):
        phi, row = (
            rate * features.values[state, k],
            weights[u64(features.indices[state, k]), first:],
        )
        for j in range(len(steps)):
            row[j] += phi * steps[j]
