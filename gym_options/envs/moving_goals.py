"""Compiled dynamics of many copies of a grid, whose goals move each in its own time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._sampling import Stream
from gym_options.envs.dynamics import NO_LIMIT, Dynamics
from gym_options.envs.finite_dynamics import (
    Outcomes,
    draw_outcome,
    draw_start,
    observe_state,
    outcomes_of,
)
from gym_options.envs.grid import GridWorld
from gym_options.mdp import FiniteMDP


class Grids(NamedTuple):
    """A model for each goal, end to end. Copy `i` follows model 0, and then `later_model[i]`."""

    outcomes: Outcomes
    start_cumulative: NDArray[np.float64]
    change_after: int
    later_model: NDArray[np.int64]
    state: NDArray[np.int64]
    model: NDArray[np.int64]
    episodes: NDArray[np.int64]


def _joined(models: list[FiniteMDP]) -> Outcomes:
    if len(models) == 1:
        return outcomes_of(models[0])
    offsets = np.cumsum([0] + [len(model.reward) for model in models])
    columns = {"indptr": [model.indptr[:-1] + offsets[k] for k, model in enumerate(models)]}
    for name in "cumulative", "next_state", "reward", "terminated":
        columns[name] = [getattr(model, name) for model in models]
    joined = {name: check.frozen(np.concatenate(parts)) for name, parts in columns.items()}
    return outcomes_of(models[0])._replace(**joined)  # type: ignore[arg-type]


def grid_world(grid: GridWorld, copies: int) -> tuple[Grids, list[tuple[int, ...]]]:
    """Return the world of independent copies of a grid, and the goals of each of its models."""
    change_after, later_model, later_goals = NO_LIMIT, np.zeros(copies, np.int64), []
    if (move := grid.pending_move(copies)) is not None:
        goals, index = np.unique(move[1], return_inverse=True)
        check.fits_in_memory(
            "a model for each moved goal", len(goals), len(grid.mdp.reward), itemsize=50,
            way_out="pass fewer goal_choices",
        )  # fmt: skip
        change_after, later_model, later_goals = move[0], index + 1, [(x,) for x in goals.tolist()]
    models = [grid.mdp, *map(grid.model_with, later_goals)]
    world = Grids(
        outcomes=_joined(models),
        start_cumulative=np.array([model.start_cumulative for model in models]),
        change_after=change_after,
        later_model=later_model,
        state=np.zeros(copies, np.int64),
        model=np.zeros(copies, np.int64),
        episodes=np.zeros(copies, np.int64),
    )
    return world, [grid.goal_states, *later_goals]


def _begin(world: Grids, i: int, stream: Stream) -> None:
    if world.episodes[i] >= world.change_after:
        world.model[i] = world.later_model[i]
    world.episodes[i] += 1
    world.state[i] = draw_start(world.start_cumulative[world.model[i]], stream)


def _move(world: Grids, i: int, action: int, stream: Stream) -> tuple[float, bool]:
    outcomes, n_states = world.outcomes, world.start_cumulative.shape[1]
    k = draw_outcome(outcomes, world.model[i] * n_states + world.state[i], action, stream)
    world.state[i] = outcomes.next_state[k]
    return outcomes.reward[k], outcomes.terminated[k]


DYNAMICS = Dynamics(lambda grid, copies: grid_world(grid, copies)[0], _begin, _move, observe_state)
