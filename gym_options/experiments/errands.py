"""Judging the options that an agent has learned on the errands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import planning
from gym_options.mdp import FiniteMDP

ROUTE = (1, 2, 3, 0, 2, 1)


class Roles(NamedTuple):
    """For each landmark, the option that is chosen most when it is wanted.

    Attributes:
        beta_there: that option's probability of ending at the landmark.
        beta_elsewhere: its mean over the other cells.
    """

    option: NDArray[np.int64]
    beta_there: NDArray[np.float64]
    beta_elsewhere: NDArray[np.float64]


def roles(model: Any, env: gym.Env[Any, Any]) -> Roles:
    """Find the option of each landmark of some errands with no route."""
    errands: Any = env.unwrapped
    cells, rows = np.arange(len(errands.layout.cells)), []
    for task, landmark in enumerate(errands.landmark_positions):
        seen = model.inspect(errands.observe(errands.state_of(task, cells)))
        option = seen.mu.mean(axis=0).argmax()
        beta = seen.beta[:, option]
        rows.append((option, beta[landmark], np.delete(beta, landmark).mean()))
    return Roles(*map(np.array, zip(*rows, strict=True)))


def fewest_steps(route: Sequence[int] = ROUTE, **world: Any) -> float:
    """Return the exact optimum of the mean steps that a route takes, on the errands' settings."""
    timed = gym.make("Errands-v0", route=route, step_reward=-1, goal_reward=-1, **world)
    mdp = FiniteMDP.from_env(timed, gamma=1)
    return float(-mdp.start @ planning.solve(mdp).values)
