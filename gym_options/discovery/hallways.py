"""The hallway options of Sutton, Precup and Singh (1999), for any grid map."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from gym_options import _checks as check
from gym_options.options import TabularOptions
from gym_options.planning.subtasks import Mask, TabularSubtask, arrival, plan_options


def _grid(env: gym.Env[Any, Any]) -> Any:
    grid = getattr(env, "unwrapped", None)
    if not hasattr(grid, "model_with"):
        raise ValueError(
            f"env must be a grid, got {env!r}; use bottleneck_options for other worlds"
        )
    return grid


def _gaps(floor: Mask, max_width: int) -> Mask:
    """Short runs of floor within a row that are open above and below, and widen on one side."""
    runs, count = ndimage.label(floor, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    width = np.bincount(runs.ravel())[runs] * floor
    padded = np.pad(width, ((1, 1), (0, 0)))
    above, below = padded[:-2], padded[2:]
    passes = (
        (width <= max_width)
        & (np.minimum(above, below) >= width)
        & (np.maximum(above, below) > width)
    )
    return np.asarray(floor & (np.bincount(runs[~passes], minlength=count + 1)[runs] == 0))


def _rooms_and_hallways(
    layout: Any, max_width: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return each state's room and hallway (0 for none), and the pairs of those that touch."""
    floor = ~layout.walls
    doors = np.zeros_like(floor)
    # Wider gaps count only inside what narrower ones leave as one room.
    for width in range(1, check.integer("max_width", max_width) + 1):
        near = ndimage.binary_dilation(doors, iterations=2)
        doors |= (_gaps(floor, width) | _gaps(floor.T, width).T) & ~near
    for _ in range(2):
        room, hallway = (ndimage.label(cells)[0][floor] for cells in (floor & ~doors, doors))
        pairs = np.stack([room[layout.moves].ravel(), hallway.repeat(4)], axis=1)
        pairs = np.unique(pairs[pairs.all(axis=1)], axis=0)
        # A gap with one room on both sides, as beside a pillar, is no hallway.
        doors[floor] &= np.bincount(pairs[:, 1], minlength=hallway.max() + 1)[hallway] > 1
    if not len(pairs):
        raise ValueError(
            f"the map has no hallway: no gap of at most max_width={max_width} joins two rooms"
        )
    return room, hallway, pairs


def hallways(env: gym.Env[Any, Any], max_width: int = 2) -> list[tuple[int, int]]:
    """Find a grid's hallways.

    Args:
        env: a grid.
        max_width: a hallway is a gap of up to this many cells between rooms.

    Returns:
        Their cells.
    """
    layout = _grid(env).layout
    return [layout.cell(s) for s in np.flatnonzero(_rooms_and_hallways(layout, max_width)[1])]


def hallway_options(env: gym.Env[Any, Any], max_width: int = 2) -> TabularOptions:
    """Make an option from each room to each of its hallways. They ignore the env's goal.

    Args:
        env: a grid.
        max_width: a hallway is a gap of up to this many cells between rooms.

    Returns:
        The options. Each ends outside its room, and can start in the room and in the room's other
        hallways. For many rooms they are `SparseOptions`.

    Example:
        >>> hallway_options(gym.make("FourRooms-v0"))
        TabularOptions(8 options, 104 states)
    """
    grid = _grid(env)
    room, hallway, pairs = _rooms_and_hallways(grid.layout, max_width)
    in_room, in_hallway = ndimage.value_indices(room), ndimage.value_indices(hallway)

    def subtasks() -> Iterator[TabularSubtask]:
        for r, (rows,) in ndimage.value_indices(pairs[:, 0]).items():
            (inside,), doors = in_room[r], [in_hallway[h][0] for h in pairs[rows, 1]]
            for door in doors:
                states = np.setdiff1d(np.concatenate([inside, *doors]), door)
                name = f"room {r - 1} to {grid.layout.cell(door[0])}"
                yield arrival(name, states, room[states] == r, door, depth=len(inside))

    return plan_options(grid.model_with(()), subtasks())
