"""The dynamics of a grid, as a `FiniteMDP`."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.layout import Layout
from gym_options.mdp import FiniteMDP

MAX_SHARED_STATES = 1024

type Outcomes = tuple[NDArray[Any], NDArray[np.float64]]
"""`next_state[s, a, k]` and `probability[s, a, k]`."""


class Rules(NamedTuple):
    """How a grid slips and pays."""

    slip: str
    slip_prob: float
    goal_reward: float
    step_reward: float
    wall_reward: float


def _free_neighbour(moves: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    free = moves != np.arange(len(moves))[:, None]
    return free, free / np.maximum(free.sum(axis=1, keepdims=True), 1)


def _neighbor(moves: NDArray[Any], p: float) -> Outcomes:
    free, uniform = _free_neighbour(moves)
    slipping = (1 - p) * np.eye(4) + p * uniform[:, None]
    return moves[:, None], np.where(free[..., None], slipping, np.eye(4))


def _other(moves: NDArray[Any], p: float) -> Outcomes:
    return moves[:, None], np.where(np.eye(4), 1 - p, p / 3)


def _extra_step(moves: NDArray[Any], p: float) -> Outcomes:
    free, uniform = _free_neighbour(moves)
    again = p * free[..., None]
    next_state = np.concatenate([moves[..., None], moves[moves]], axis=2)
    return next_state, np.concatenate([1 - again, again * uniform[moves]], axis=2)


SLIPS = {"neighbor": _neighbor, "other": _other, "extra_step": _extra_step}


def checked_rules(
    slip: str, slip_prob: float, goal_reward: float, step_reward: float, wall_reward: float | None
) -> Rules:
    """Check the arguments of a grid. `wall_reward` defaults to `step_reward`."""
    return Rules(
        check.choice("slip", slip, SLIPS),
        check.number("slip_prob", slip_prob, 0, 1),
        check.number("goal_reward", goal_reward),
        check.number("step_reward", step_reward),
        check.number("wall_reward", step_reward if wall_reward is None else wall_reward),
    )


def _build(layout: Layout, rules: Rules, goals: tuple[int, ...]) -> FiniteMDP:
    n = len(layout.cells)
    is_goal = np.zeros(n, dtype=bool)
    is_goal[list(goals)] = True
    starts = layout.start_states(goals)

    next_state, probability = SLIPS[rules.slip](layout.moves, rules.slip_prob)
    shape = n, 4, next_state.shape[2]
    next_state, probability = (np.broadcast_to(x, shape).copy() for x in (next_state, probability))
    # A goal keeps the agent and pays nothing, as in Gymnasium's FrozenLake.
    next_state[is_goal] = np.flatnonzero(is_goal)[:, None, None]
    probability[is_goal] = np.arange(shape[2]) == 0
    possible = probability > 0
    next_state, probability = next_state[possible], probability[possible]
    indptr = np.concatenate([[0], np.cumsum(possible.sum(axis=2))])
    state = np.repeat(np.arange(n, dtype=np.int32), np.diff(indptr[::4]))
    terminated = is_goal[next_state]
    reward = np.where(next_state == state, rules.wall_reward, rules.step_reward)
    reward[terminated] = np.where(is_goal[state[terminated]], 0.0, rules.goal_reward)
    start = np.bincount(starts, minlength=n) / len(starts)
    return FiniteMDP(4, indptr, probability, next_state, reward, terminated, start)


_build_cached = functools.lru_cache(maxsize=128)(_build)


def grid_mdp(layout: Layout, rules: Rules, goals: tuple[int, ...]) -> FiniteMDP:
    """Return the model of a grid. Small ones are shared, since sweeps make thousands of envs."""
    small = len(layout.cells) <= MAX_SHARED_STATES
    return (_build_cached if small else _build)(layout, rules, goals)
