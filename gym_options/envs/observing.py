"""What compiled dynamics' `observe` returns: checked for kernels, and as the env shows it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options._states import States

OUTSIDE = "the dynamics' observe returned something outside the env's observation space"


def _number(axes: Any, observed: Any) -> int:
    start, size = axes
    if not np.uint64(observed - start) < np.uint64(size):
        raise ValueError(OUTSIDE)
    return int(observed - start)


def _number_of_parts(axes: NDArray[np.int64], observed: Any) -> int:
    if len(observed) != len(axes):
        raise ValueError(OUTSIDE)
    state = 0
    for k in range(len(axes)):
        state += _number((axes[k, 0], axes[k, 1]), observed[k]) * axes[k, 2]
    return state


def _vector(scratch: NDArray[np.float64], observed: Any) -> NDArray[np.float64]:
    if len(observed) != len(scratch):
        raise ValueError(OUTSIDE)
    for k in range(len(scratch)):
        scratch[k] = observed[k]
    return scratch


class Reader(NamedTuple):
    """In a kernel, `read(layout, observed)` gives a state's number, or a Box's flat vector."""

    read: Callable[[Any, Any], Any]
    layout: Any


def reader_of(space: gym.Space[Any]) -> Reader:
    """Return the reader of a Box, or of a space that has only Discrete parts."""
    if isinstance(space, gym.spaces.Box):
        return Reader(_vector, np.zeros(space.low.size))
    if isinstance(space, gym.spaces.Discrete):
        return Reader(_number, (int(space.start), int(space.n)))
    return Reader(_number_of_parts, np.array(States(space).axes, dtype=np.int64))


def observation_from(space: gym.Space[Any], read: Any) -> Any:
    """Return the env's own form of what a `Reader` gave, or of an array of such."""
    if isinstance(space, gym.spaces.Box):
        return np.array(read, space.dtype).reshape(*np.shape(read)[:-1], *space.shape)
    return (
        read + int(space.start)
        if isinstance(space, gym.spaces.Discrete)
        else States(space).observation(read)
    )
