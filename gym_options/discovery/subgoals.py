"""Options that go to given states."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.problem import state_graph
from gym_options.planning.subtasks import TabularSubtask, plan_options, reaching


def subgoal_options(mdp: FiniteMDP, goals: Iterable[Any]) -> TabularOptions:
    """Make an option for each goal: that of the subtask which is done there.

    Args:
        mdp: the world.
        goals: each is a state or a list of states.

    Returns:
        The options. Each can start wherever its goal can be reached, and ends there or where that
        is no longer so.

    Example:
        >>> import gymnasium as gym
        >>> subgoal_options(FiniteMDP.from_env(gym.make("FourRooms-v0")), [0, [5, 6]]).names
        ['to 0', 'to [5, 6]']
    """
    graph = state_graph(mdp)
    goals = list(goals) if isinstance(goals, Iterable) else [goals]
    check.integer("the number of goals", len(goals))
    check.fits_in_memory("the table of options", mdp.n_states, len(goals), mdp.n_actions)

    def subtask(goal: Any) -> TabularSubtask:
        done = np.zeros(mdp.n_states, dtype=bool)
        for state in np.ravel(goal).tolist():
            done[check.integer("a goal state", state, 0, mdp.n_states - 1)] = True
        return reaching(f"to {goal}", graph, done, label=f"the goal state {goal}")

    return plan_options(mdp, map(subtask, goals))
