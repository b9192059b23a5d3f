"""The kernels behind `features`: each writes an observation's non-zero features and counts them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._jit import ByType, kernel

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]


class Table(NamedTuple):
    """A CSR row for each state."""

    indptr: Ints
    indices: Ints
    data: Floats


class Tiles(NamedTuple):
    """`axes[d]` is (low, tiles per unit, tiles); `offsets[tiling, d]` is a share of a tile."""

    axes: Floats
    offsets: Floats


class Bumps(NamedTuple):
    """`axes[d]` is (first centre, spacing, centres, 1 / variance, wraps).

    The observation's further entries are passed through, as the first features.
    """

    axes: Floats
    threshold: float


class Part(NamedTuple):
    """The features `spec` of some `entries` of the observation, which are copied to `scratch`."""

    entries: Ints
    scratch: Floats
    spec: Any


def _table(table: Table, state: Any, indices: Ints, values: Floats) -> int:
    first = table.indptr[state]
    count = table.indptr[state + 1] - first
    for k in range(count):
        indices[k], values[k] = table.indices[first + k], table.data[first + k]
    return int(count)


def _tiles(tiles: Tiles, x: Any, indices: Ints, values: Floats) -> int:
    for t in range(len(tiles.offsets)):
        index = t
        for d in range(len(tiles.axes)):
            low, density, n = tiles.axes[d, 0], tiles.axes[d, 1], tiles.axes[d, 2]
            position = (x[d] - low) * density
            position = min(position, n) if position > 0 else 0.0  # NaN lands on 0.
            index = index * int(n + 1) + int(position + tiles.offsets[t, d])
        indices[t], values[t] = index, 1.0
    return len(tiles.offsets)


def _bumps(bumps: Bumps, x: Any, indices: Ints, values: Floats) -> int:
    """A bump is a product over axes, so grow the products axis by axis and drop the small ones."""
    n_axes = len(bumps.axes)
    count, indices[0], values[0] = min(n_axes, 1), 0, 1.0
    for d in range(n_axes):
        axis, grown = bumps.axes[d], count
        n, at = int(axis[2]), (x[d] - axis[0]) / axis[1]
        sharpness = 0.5 * axis[3] * axis[1] ** 2
        reach = math.sqrt(-math.log(bumps.threshold) / sharpness)
        if not abs(at) < 1e15:
            count = 0
            break
        if axis[4]:
            reach = min(reach, n / 2)
            first = math.ceil(at - reach)
            last = min(math.floor(at + reach), first + n - 1)
        else:
            first, last = max(math.ceil(at - reach), 0), min(math.floor(at + reach), n - 1)
        for centre in range(first, last + 1):
            factor, wrapped = math.exp(-sharpness * (at - centre) ** 2), centre % n
            for k in range(count):
                indices[grown], values[grown] = indices[k] * n + wrapped, values[k] * factor
                grown += values[grown] >= bumps.threshold
        for k in range(grown - count):
            indices[k], values[k] = indices[count + k], values[count + k]
        count = grown - count
    for k in range(count):
        indices[k] += len(x) - n_axes
    for d in range(n_axes, len(x)):
        indices[count], values[count] = d - n_axes, x[d]
        count += x[d] != 0
    return count


_whole = ByType({Table: _table, Tiles: _tiles, Bumps: _bumps})


def _part(part: Part, x: Any, indices: Ints, values: Floats) -> int:
    for k in range(len(part.entries)):
        part.scratch[k] = x[part.entries[k]]
    return int(_whole(part.spec, part.scratch, indices, values))


encode = ByType({**_whole.cases, Part: _part})
"""`encode(spec, x, indices, values)` writes the non-zero features of `x`, and returns how many."""


@kernel
def encode_one(spec: Any, x: Any, indices: Ints, values: Floats) -> int:
    """`encode`, for calls from Python."""
    return int(encode(spec, x, indices, values))
