"""Seeded maps and models for benchmarks and tests."""

import numpy as np
from scipy.sparse import csr_array

from gym_options import FiniteMDP


def open_grid(side):
    return ["." * side] * (side - 1) + ["." * (side - 1) + "G"]


def random_mdp(n_states, n_actions, successors, gamma=0.99, seed=0):
    rng, rows = np.random.default_rng(seed), n_states * n_actions
    p = rng.dirichlet(np.ones(successors), rows)
    where = np.arange(rows).repeat(successors), rng.integers(n_states, size=p.size)
    P = csr_array((p.ravel(), where), shape=(rows, n_states))
    return FiniteMDP.from_arrays(P, rng.normal(size=(n_states, n_actions)), gamma)
