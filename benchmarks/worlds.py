"""Seeded maps and models for benchmarks and tests."""

import numpy as np
from scipy.sparse import csr_array

from gym_options import FiniteMDP


def open_grid(side):
    return ["." * side] * (side - 1) + ["." * (side - 1) + "G"]


def maze(side, seed=0, loops=0.1):
    """A depth-first maze with a share `loops` of its inner walls taken out."""
    rng, n = np.random.default_rng(seed), (side - 1) // 2
    cells = np.full((2 * n + 1, 2 * n + 1), "#")
    cells[1, 1], path = ".", [(1, 1)]
    while path:
        r, c = path[-1]
        around = [(r - 2, c), (r + 2, c), (r, c - 2), (r, c + 2)]
        new = [
            (i, j) for i, j in around if min(i, j) > 0 and max(i, j) < 2 * n and cells[i, j] == "#"
        ]
        if not new:
            path.pop()
            continue
        i, j = new[rng.integers(len(new))]
        cells[i, j] = cells[(r + i) // 2, (c + j) // 2] = "."
        path.append((i, j))
    between = np.add(*np.indices((2 * n - 1,) * 2)) % 2 == 1
    cells[1:-1, 1:-1][between & (rng.random(between.shape) < loops)] = "."
    cells[-2, -2] = "G"
    return ["".join(row) for row in cells]


def rooms(across, size, seed=0):
    """`across` x `across` rooms of side `size`, with a door at a random place in each wall."""
    rng, step = np.random.default_rng(seed), size + 1
    cells = np.full((across * step + 1,) * 2, ".")
    cells[::step] = cells[:, ::step] = "#"
    for wall in range(step, across * step, step):
        for first in range(1, across * step, step):
            cells[wall, first + rng.integers(size)] = cells[first + rng.integers(size), wall] = "."
    cells[-2, -2] = "G"
    return ["".join(row) for row in cells]


def random_mdp(n_states, n_actions, successors, gamma=0.99, seed=0):
    rng, rows = np.random.default_rng(seed), n_states * n_actions
    p = rng.dirichlet(np.ones(successors), rows)
    where = np.arange(rows).repeat(successors), rng.integers(n_states, size=p.size)
    P = csr_array((p.ravel(), where), shape=(rows, n_states))
    return FiniteMDP.from_arrays(P, rng.normal(size=(n_states, n_actions)), gamma)
