"""The hallway options of Sutton, Precup and Singh (1999), for any grid map."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from gym_options import _checks as check
from gym_options.discovery.subgoals import Mask, reaching_policy, stacked
from gym_options.options import TabularOptions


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
    """Return the cells of a grid's hallways: gaps of up to `max_width` cells between rooms."""
    layout = _grid(env).layout
    return [layout.cell(s) for s in np.flatnonzero(_rooms_and_hallways(layout, max_width)[1])]


def hallway_options(env: gym.Env[Any, Any], max_width: int = 2) -> TabularOptions:
    """Return an option from each room to each of its hallways. They ignore the env's goal.

    An option ends outside its room. It can start in the room and in the room's other hallways.
    """
    grid = _grid(env)
    mdp, (room, hallway, pairs) = grid.model_with(()), _rooms_and_hallways(grid.layout, max_width)
    check.fits_in_memory("the table of hallway options", mdp.n_states, len(pairs), 4, itemsize=24)
    parts = []
    for r, h in pairs:
        inside, target = room == r, hallway == h
        starts = (inside | np.isin(hallway, pairs[pairs[:, 0] == r, 1])) & ~target
        policy = reaching_policy(mdp, starts, inside, target, inside.sum())
        parts.append(
            (policy, ~inside, starts, f"room {r - 1} to {grid.layout.cell(target.argmax())}")
        )
    return stacked(parts)
