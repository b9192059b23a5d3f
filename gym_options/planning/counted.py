"""The likeliest model of some counted steps."""

import itertools
from collections import Counter

import numpy as np

from gym_options.mdp import FiniteMDP

type Step = tuple[int, int, int, float, bool]
"""A state, an action, the next state, the reward, and whether the episode terminated."""


def counted_mdp(
    counts: Counter[Step], n_states: int, n_actions: int, untried_reward: float = 0.0
) -> FiniteMDP:
    """Return the model of the steps' frequencies. An untried action ends the episode."""
    steps = np.fromiter(itertools.chain.from_iterable(counts), float).reshape(-1, 5)
    tried = np.column_stack([steps, np.fromiter(counts.values(), float)])
    never = np.ones((n_states, n_actions), bool)
    never[tuple(steps[:, :2].T.astype(np.int64))] = False
    state, action = never.nonzero()
    untried = np.column_stack(np.broadcast_arrays(state, action, state, untried_reward, True, 1))
    outcomes = np.vstack([tried, untried]).T
    state, action, arrived, reward, ends, count = outcomes[:, np.lexsort(outcomes[::-1])]
    row = (state * n_actions + action).astype(np.int64)
    indptr = row.searchsorted(np.arange(n_states * n_actions + 1))
    return FiniteMDP(n_actions, indptr, count / np.bincount(row, count)[row], arrived, reward, ends)
