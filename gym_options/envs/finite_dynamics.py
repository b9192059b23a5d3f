"""Compiled dynamics of a `FiniteMDP`, for the vector envs and the compiled learners.

Compiled dynamics are three kernels over a tuple of arrays that holds any number of copies `i`:
`begin(world, i, stream)`, `move(world, i, action, stream)` and `observe(world, i)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._jit import accessor, inline
from gym_options._sampling import Stream, uniform
from gym_options.mdp import FiniteMDP

if TYPE_CHECKING:
    from gym_options.envs.grid import GridWorld


class FiniteWorld(NamedTuple):
    """Models of one size, end to end. Copy `i` follows model 0, then `later_model[i]`.

    Nine rows in ten have at most `width` outcomes.
    """

    indptr: NDArray[np.int64]
    cumulative: NDArray[np.float64]
    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start_cumulative: NDArray[np.float64]
    cells: NDArray[np.int64]
    n_actions: int
    width: int
    change_after: int
    later_model: NDArray[np.int64]
    state: NDArray[np.int64]
    model: NDArray[np.int64]
    episodes: NDArray[np.int64]


def finite_world(
    models: Sequence[FiniteMDP],
    later_model: Any = (0,),
    change_after: int = 2**62,
    cells: Any = None,
) -> FiniteWorld:
    """Lay out models for the kernels, with one copy for each entry of `later_model`."""

    def joined(name: str) -> Any:
        arrays = [getattr(model, name) for model in models]
        return arrays[0] if len(arrays) == 1 else check.frozen(np.concatenate(arrays))

    offsets = np.cumsum([0] + [len(model.reward) for model in models])
    firsts = [model.indptr[:-1] + offset for model, offset in zip(models, offsets, strict=False)]
    state, model, episodes = np.zeros((3, len(later_model)), dtype=np.int64)
    return FiniteWorld(
        np.concatenate(firsts),
        joined("cumulative"),
        joined("next_state"),
        joined("reward"),
        joined("terminated"),
        joined("start_cumulative").reshape(len(models), -1),
        check.frozen(np.zeros((0, 2), dtype=np.int64)) if cells is None else cells,
        models[0].n_actions,
        int(np.quantile(np.diff(models[0].indptr), 0.9, method="higher")),
        change_after,
        np.array(later_model, dtype=np.int64),
        state,
        model,
        episodes,
    )


def grid_world(grid: GridWorld, copies: int = 0) -> tuple[FiniteWorld, list[tuple[int, ...]]]:
    """Return the world of a grid, or of independent copies of it, and the goals of each model."""
    move = grid.pending_move(copies)
    if move is None:
        return finite_world([grid.mdp], [0] * max(copies, 1), cells=grid.layout.cells), [
            grid.goal_states
        ]
    later, index = np.unique(move[1], return_inverse=True)
    check.fits_in_memory(
        "a model for each moved goal", len(later), len(grid.mdp.reward), itemsize=50,
        way_out="pass fewer goal_choices",
    )  # fmt: skip
    goals: list[tuple[int, ...]] = [(goal,) for goal in later.tolist()]
    models = [grid.mdp, *map(grid.model_with, goals)]
    return finite_world(models, index + 1, move[0], grid.layout.cells), [grid.goal_states, *goals]


@inline
def begin(world: FiniteWorld, i: int, stream: Stream) -> None:
    """Start an episode."""
    if world.episodes[i] >= world.change_after:
        world.model[i] = world.later_model[i]
    world.episodes[i] += 1
    sums, u = world.start_cumulative[world.model[i]], uniform(stream)
    low, size = 0, len(sums)
    while size > 1:
        half = size // 2
        low += half * (u >= sums[low + half - 1])
        size -= half
    world.state[i] = low


@inline
def move(world: FiniteWorld, i: int, action: int, stream: Stream) -> tuple[float, bool]:
    """Take a step; return the reward and whether the episode terminated."""
    state = world.model[i] * world.start_cumulative.shape[1] + world.state[i]
    k, u = np.uint64(world.indptr[np.uint64(state * world.n_actions + action)]), uniform(stream)
    # A row's sums end in 1, so the scan stops there by itself, with no branch to mispredict.
    for _ in range(world.width - 1):
        k += np.uint64(u >= world.cumulative[k])
    while u >= world.cumulative[k]:  # One of the few rows that are longer.
        k += np.uint64(1)
    world.state[i] = world.next_state[k]
    return world.reward[k], world.terminated[k]


@accessor
def observe(world: FiniteWorld, i: int) -> Any:
    """Return the state."""
    return world.state[i]


@accessor
def observe_cell(world: FiniteWorld, i: int) -> Any:
    """Return a grid state's row and column."""
    return world.cells[world.state[i]]
