"""Optimistic values for tables: a state's values start at a level that follows the rewards.

    level = max(0, best + c min(HORIZON, 1 / (1 - γ)))

`best` is the greatest reward so far, and `c` the greatest that is not positive: the cost that a
step cannot avoid. Where steps are free, an untried action then looks as good as the best reward.
Where they cost, it looks like that reward a few steps away, or 0: anything higher would have to be
unlearned everywhere before the agent could settle on a path.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats
from gym_options._records import record_type
from gym_options.agents.rules.weights import u64

HORIZON = 10.0
"""How many steps away the best reward is taken to be."""
LEAST_LEVEL = 1e-30
"""Before any reward, even a tiny level drives a systematic search."""
LEAST_GROWTH = 1.25
"""A rise costs a pass over the table, so the level rises only by this factor or more."""

REWARDS = record_type(level=float, best=float, best_cost=float)
NO_REWARDS = {"level": LEAST_LEVEL, "best": 0.0, "best_cost": -math.inf}


class Optimism(NamedTuple):
    """`rewards[0]` is a record of type `REWARDS`, and `visited[s]` marks the states seen so far."""

    rewards: Any
    visited: NDArray[np.bool_]


def optimistic_level(best: float, best_cost: float, gamma: float) -> float:
    """The formula above. With no cost seen yet, steps count as free."""
    costs = -math.inf < best_cost < 0
    return max(best + best_cost / max(1 - gamma, 1 / HORIZON) if costs else best, LEAST_LEVEL)


def note_reward(optimism: Any, reward: float, gamma: float) -> float:
    """Move the level for a reward, and return by how much the visited states' values must rise."""
    if optimism is None:
        return 0.0
    known = optimism.rewards[0]
    if reward > known.best:
        known.best = reward
    elif known.best_cost < reward and reward <= 0:
        known.best_cost = reward
    else:
        return 0.0
    level = optimistic_level(known.best, known.best_cost, gamma)
    if known.level <= level < LEAST_GROWTH * known.level:
        return 0.0
    rise, known.level = max(level - known.level, 0.0), level
    return float(rise)


def _raise_state(values: Any, state: int, rise: float) -> None:
    if values is not None:
        for j in range(values.shape[1]):
            values[state, j] += rise


def raise_for_reward(optimism: Any, reward: float, gamma: float, q: Floats, q_u: Any) -> None:
    """Raise the visited states' values as far as a reward moves the level. `q_u` may be None."""
    rise = note_reward(optimism, reward, gamma)
    if optimism is not None and rise > 0:
        for s in range(len(q)):
            _raise_state(q, s, rise * optimism.visited[s])
            _raise_state(q_u, s, rise * optimism.visited[s])


def raise_if_new(optimism: Any, state: int, q: Floats, q_u: Any) -> None:
    """Raise a state's values to the level at its first visit. `q_u` may be None."""
    if optimism is not None and not optimism.visited[u64(state)]:
        optimism.visited[state] = True
        _raise_state(q, state, optimism.rewards[0].level)
        _raise_state(q_u, state, optimism.rewards[0].level)
