"""The likeliest model of some counted steps."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gym_options.mdp import FiniteMDP

Step = tuple[int, int, int, float, bool]
"""A state, an action, the next state, the reward, and whether the episode terminated."""


def counted_mdp(
    counts: Counter[Step], n_states: int, n_actions: int, untried_reward: float = 0.0
) -> FiniteMDP:
    """Return the model of the steps' frequencies. An untried action ends the episode."""
    tried = {step[:2] for step in counts}
    pairs = (pair for pair in np.ndindex(n_states, n_actions) if pair not in tried)
    untried = [(state, action, state, untried_reward, True, 1) for state, action in pairs]
    outcomes = sorted([(*step, n) for step, n in counts.items()] + untried)
    state, action, arrived, reward, ends, count = np.transpose(outcomes)
    row = (state * n_actions + action).astype(np.int64)
    indptr = row.searchsorted(np.arange(n_states * n_actions + 1))
    return FiniteMDP(n_actions, indptr, count / np.bincount(row, count)[row], arrived, reward, ends)
