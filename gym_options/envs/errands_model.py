"""The dynamics of the errands, as a `FiniteMDP` over states `task * n_positions + position`."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.grid_model import MAX_SHARED_STATES, Rules, grid_mdp
from gym_options.envs.layout import Layout
from gym_options.mdp import FiniteMDP

NOWHERE = -1


class Tasks(NamedTuple):
    """What is wanted, and when.

    Attributes:
        wanted: the position to reach in each task; `NOWHERE` once a route is done.
        first: the tasks in which an episode may start.
        order: "random" (another task follows), "once" (the episode ends) or "route".
    """

    wanted: tuple[int, ...]
    first: tuple[int, ...]
    order: str


def unfinished_states(
    layout: Layout, wanted: Sequence[int], tasks: Sequence[int], positions: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the state of each task in each position, except on the landmark that it wants."""
    task = np.array(tasks)[:, None]
    return (task * len(layout.cells) + positions)[positions != np.array(wanted)[task]]


def start_positions(layout: Layout, tasks: Tasks) -> NDArray[np.int64]:
    """Return the positions marked S, or else all from which the landmarks can be reached."""
    return np.array(layout.starts or np.flatnonzero(layout.joined_to(tasks.wanted[:1])))


def _build(layout: Layout, rules: Rules, tasks: Tasks) -> FiniteMDP:
    walk, n_tasks = grid_mdp(layout, rules, ()), len(tasks.wanted)
    n, n_outcomes = walk.n_states, len(walk.reward)
    n_next_tasks = n_tasks - 1 if tasks.order == "random" else 1
    arrivals = int(np.bincount(walk.next_state).max())
    check.fits_in_memory(
        "the model of the errands", n_tasks, n_outcomes + arrivals * n_next_tasks, itemsize=100,
        way_out="pass fewer landmarks, a shorter route or a smaller map",
    )  # fmt: skip

    # Each outcome of the walk, in each task: arrays [task, outcome].
    task, wanted = np.arange(n_tasks)[:, None], np.array(tasks.wanted)[:, None]
    position = np.repeat(np.arange(n), np.diff(walk.indptr[::4]))
    arrives = (walk.next_state == wanted) & (position != wanted)
    on_route = tasks.order == "route"
    pays = arrives & (task == n_tasks - 2) if on_route else arrives
    reward = np.where(pays, rules.goal_reward, walk.reward)
    terminated = pays & (tasks.order != "random")
    next_state = (task + (arrives & on_route)) * n + walk.next_state

    # Where an episode has ended, the agent stays and is paid nothing, as on a grid's goal.
    ended = (wanted == NOWHERE) | ((position == wanted) & (tasks.order == "once"))
    next_state = np.where(ended, task * n + position, next_state)
    reward[ended], terminated[ended] = 0, True

    # In random order, an arrival branches evenly into the other tasks: task + 1, task + 2, ...
    branches = np.where(arrives, n_next_tasks, 1).ravel()
    firsts = np.concatenate([[0], np.cumsum(branches)])
    next_state = next_state.repeat(branches)
    if tasks.order == "random":
        ahead = 1 + np.arange(firsts[-1]) - firsts[:-1].repeat(branches)
        next_state = (next_state + arrives.repeat(branches) * ahead * n) % (n_tasks * n)

    starts = unfinished_states(layout, tasks.wanted, tasks.first, start_positions(layout, tasks))
    if not len(starts):
        landmark = layout.cell(tasks.wanted[0])
        raise ValueError(f"landmark {landmark} is wanted first, and leaves no cell to start from")
    return FiniteMDP(
        n_actions=4,
        indptr=np.append(firsts[task * n_outcomes + walk.indptr[:-1]], firsts[-1]),
        probability=(np.tile(walk.probability, n_tasks) / branches).repeat(branches),
        next_state=next_state,
        reward=reward.repeat(branches),
        terminated=terminated.repeat(branches),
        start=np.bincount(starts, minlength=n_tasks * n) / len(starts),
    )


_build_cached = functools.lru_cache(maxsize=32)(_build)


def errands_mdp(layout: Layout, rules: Rules, tasks: Tasks) -> FiniteMDP:
    """Return the model of the errands. Small ones are shared, as those of grids are."""
    small = len(tasks.wanted) * len(layout.cells) <= MAX_SHARED_STATES
    return (_build_cached if small else _build)(layout, rules, tasks)
