"""Options that go to given states."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.chains import steps_to
from gym_options.planning.iteration import MAX_SWEEPS, iterate
from gym_options.planning.problem import as_mdp

Mask = NDArray[np.bool_]


def state_graph(mdp: FiniteMDP) -> csr_array:
    """Return the edges that some action can take, those that end the episode included."""
    possible = as_mdp(mdp).probability > 0
    source = np.repeat(np.arange(mdp.n_states), np.diff(mdp.indptr[:: mdp.n_actions]))
    edges = source[possible], mdp.next_state[possible]
    return csr_array((np.ones(possible.sum()), edges), shape=(mdp.n_states,) * 2).sign()


def reaching_policy(
    mdp: FiniteMDP, acting: Mask, inside: Mask, target: Mask, depth: float
) -> NDArray[Any]:
    """Return `policy[s, a]` that reaches `target` soon and surely, without leaving `inside`.

    It is planned for the states `acting`, at most `depth` steps away, and uniform elsewhere.
    """
    lengths = np.diff(mdp.indptr).reshape(mdp.n_states, -1)
    kept = np.repeat(acting, lengths.sum(axis=1))
    arrived = mdp.next_state[kept]
    task = FiniteMDP(
        mdp.n_actions,
        np.append(0, np.cumsum(lengths[acting])),
        mdp.probability[kept],
        np.maximum(np.cumsum(acting) - 1, 0)[arrived],
        target[arrived],
        mdp.terminated[kept] | ~inside[arrived],
        gamma=max(0.99, 1 - 1 / max(depth, 1)),  # Far states must still feel the target.
    )
    policy = np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions)
    best = iterate(
        task.transitions,
        task.expected_reward,
        task.gamma,
        tol=1e-7,
        max_iterations=MAX_SWEEPS,
        follow=None,
        ends=True,
    )
    policy[acting] = np.eye(mdp.n_actions)[best.policy]
    return policy


def stacked(parts: list[tuple[NDArray[Any], NDArray[Any], Mask, str]]) -> TabularOptions:
    """Join (policy, termination, initiation, name) of single options."""
    policy, termination, initiation, names = zip(*parts, strict=True)
    return TabularOptions(
        np.stack(policy, 1), np.stack(termination, 1), np.stack(initiation, 1), names
    )


def subgoal_options(mdp: FiniteMDP, goals: Iterable[Any]) -> TabularOptions:
    """Return one option for each goal, which is a state or a list of states.

    It can start wherever its goal can be reached, and ends there or where that is no longer so.
    """
    graph, parts = state_graph(mdp), []
    goals = list(goals) if isinstance(goals, Iterable) else [goals]
    check.integer("the number of goals", len(goals))
    check.fits_in_memory("the table of options", mdp.n_states, len(goals), mdp.n_actions)
    for goal in goals:
        target = np.zeros(mdp.n_states, dtype=bool)
        target[
            [check.integer("a goal state", s, 0, mdp.n_states - 1) for s in np.ravel(goal).tolist()]
        ] = True
        steps = steps_to(graph, target)
        inside = np.isfinite(steps) & ~target
        if not inside.any():
            raise ValueError(f"the goal state {goal} cannot be reached from any other state")
        policy = reaching_policy(mdp, inside, inside, target, steps[inside].max())
        parts.append((policy, ~inside, inside, f"to {goal}"))
    return stacked(parts)
