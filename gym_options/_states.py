"""Numbering the observations of a space that has only Discrete parts."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray


class Axis(NamedTuple):
    """One whole number of an observation. It adds `(value - start) * stride` to the state."""

    start: int
    size: int
    stride: int


def _keys(space: Any) -> Any:
    return sorted(space.keys(), key=str) if isinstance(space, spaces.Dict) else range(len(space))


def is_finite(space: spaces.Space[Any]) -> bool:
    """Whether `States` can number a space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return len(space) > 0 and all(is_finite(space[key]) for key in _keys(space))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _axes(space: Any) -> list[Axis]:
    if isinstance(space, spaces.Discrete):
        return [Axis(int(space.start), int(space.n), 1)]
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        parts = [[Axis(start, size, 1)] for start, size in pairs]
    elif isinstance(space, spaces.MultiBinary):
        parts = [[Axis(0, 2, 1)]] * math.prod(space.shape)
    else:
        parts = [_axes(space[key]) for key in _keys(space)]
    sizes = [math.prod(axis.size for axis in part) for part in parts]
    return [
        axis._replace(stride=axis.stride * math.prod(faster))
        for k, part in enumerate(parts)
        for faster in [sizes[:k] if isinstance(space, spaces.Dict) else sizes[k + 1 :]]
        for axis in part
    ]


def check_same_states(known: Any, given: Any, *, who: str, way_out: str = "") -> None:
    """Refuse a finite space of another size, in which the same numbers mean other states."""
    if is_finite(known) and is_finite(given) and _axes(known) != _axes(given):
        raise ValueError(f"{who} learned on {known}, but env observes {given}{way_out}")


def _by_parts(space: Any, observations: Any) -> Any:
    """Turn a list of a Dict's or Tuple's observations into a batch, which has a list per part."""
    kind = dict if isinstance(space, spaces.Dict) else tuple
    if not (isinstance(observations, list) and observations):
        return observations
    if not all(isinstance(x, kind) and len(x) >= len(space) for x in observations):
        return observations
    parts = {key: [x[key] for x in observations] for key in _keys(space)}
    return parts if kind is dict else tuple(parts.values())


def _columns(space: Any, observations: Any) -> list[Any]:
    """Return an observation's whole numbers, or for a batch an array of each."""
    if isinstance(space, spaces.Discrete):
        return [observations]
    if isinstance(space, spaces.Dict | spaces.Tuple):
        observations = _by_parts(space, observations)
        if isinstance(space, spaces.Tuple) and len(observations) != len(space):
            raise IndexError
        return [x for key in _keys(space) for x in _columns(space[key], observations[key])]
    given = np.asarray(observations)
    batched = given.shape != space.shape
    if given.shape[batched:] != space.shape:
        raise IndexError
    return list(given.reshape(len(given), -1).T) if batched else given.ravel().tolist()


def _assembled(space: Any, columns: Iterator[Any]) -> Any:
    """Undo `_columns`."""
    if isinstance(space, spaces.Discrete):
        return next(columns)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: _assembled(space[key], columns) for key in _keys(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    stacked = np.stack([next(columns) for _ in range(math.prod(space.shape))], axis=-1)
    return stacked.reshape(*stacked.shape[:-1], *space.shape).astype(space.dtype)


class States:
    """The observations of a finite space, numbered from 0.

    In a Tuple or a MultiDiscrete the last part varies fastest, as in numpy. In a Dict the first of
    the sorted keys does, so that the errands' states have the numbers that their model gives them.

    Args:
        space: a Discrete, MultiDiscrete or MultiBinary space, or a Dict or Tuple of such.

    Attributes:
        n: the number of states.
        axes: the whole numbers that make up an observation, with a Dict's keys sorted.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.axes = space, _axes(space)
        self.n = math.prod(axis.size for axis in self.axes)
        self._start = self.axes[0].start if isinstance(space, spaces.Discrete) else None

    def number(self, observation: Any) -> int:
        """Return the state of one observation."""
        if self._start is not None:
            if 0 <= (state := observation - self._start) < self.n:
                return state
        else:
            state = 0
            for axis, value in zip(self.axes, self.columns(observation), strict=True):
                if not 0 <= value - axis.start < axis.size:
                    break
                state += (int(value) - axis.start) * axis.stride
            else:
                return state
        raise ValueError(f"the observation {observation!r} is outside {self.space}")

    def numbers(self, observations: Any) -> NDArray[np.int64]:
        """Return the state of one observation as an array of no dimensions, or those of a batch."""
        states: Any = 0
        for axis, column in zip(self.axes, self.columns(observations), strict=True):
            given = np.asarray(column)
            numeric = given.ndim < 2 and given.dtype.kind in "biuf"
            offsets = np.asarray(given.astype(np.int64) - axis.start) if numeric else None
            if (
                offsets is None
                or np.count_nonzero(offsets.view(np.uint64) >= axis.size)  # Negatives wrap around.
                or (given.dtype.kind == "f" and (given % 1).any())
            ):
                shown = textwrap.shorten(str(observations), 80)
                raise ValueError(f"the observations {shown} are not all in {self.space}")
            states = offsets if self._start is not None else states + offsets * axis.stride
        return np.asarray(states)

    def columns(self, observations: Any) -> list[Any]:
        """Return an observation's number for each of `axes`, or for a batch an array of them."""
        try:
            return _columns(self.space, observations)
        except LookupError, TypeError:
            raise ValueError(f"the observation {observations!r} is outside {self.space}") from None

    def assembled(self, columns: Any) -> Any:
        """Undo `columns`."""
        return _assembled(self.space, iter(columns))

    def observation(self, state: Any) -> Any:
        """Return the observation of a state, or the batch of an array of states."""
        return self.assembled(state // x.stride % x.size + x.start for x in self.axes)


def unbatched(space: spaces.Space[Any], observations: Any) -> tuple[list[Any], bool]:
    """Return single observations, given one or a batch, and whether it was a batch."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        try:
            observations = _by_parts(space, observations)
            parts = {key: unbatched(space[key], observations[key]) for key in _keys(space)}
        except LookupError, TypeError:
            raise ValueError(f"the observation {observations!r} is outside {space}") from None
        if not any(batched for _, batched in parts.values()):
            return [observations], False
        rows = list(zip(*(singles for singles, _ in parts.values()), strict=True))
        if isinstance(space, spaces.Dict):
            return [dict(zip(parts, row, strict=True)) for row in rows], True
        return rows, True
    if space.shape is None:
        return [observations], False
    given = np.asarray(observations)
    batched = given.shape != space.shape
    if given.shape[batched:] != space.shape:
        raise ValueError(f"observations must have shape {space.shape}, got {given.shape}")
    return list(given if batched else given[None]), batched


def row_of(batch: Any, i: int) -> Any:
    """Return a copy of one entry of a vector env's batch, which may be a dict or a tuple."""
    if isinstance(batch, dict):
        return {key: row_of(part, i) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, i) for part in batch)
    return batch[i].copy() if isinstance(batch[i], np.ndarray) else batch[i]


def rows_of(batch: Any) -> list[Any]:
    """Return every `row_of` a batch."""
    first = batch
    while isinstance(first, dict | tuple):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    return [row_of(batch, i) for i in range(len(first))]
