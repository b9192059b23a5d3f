"""The linear equations x = b + K x, for a sparse non-negative K whose rows sum to at most 1."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, csr_array
from scipy.sparse.linalg import lgmres, splu

from gym_options.planning.problem import Floats

SMALL = 2000
"""Up to this many unknowns, even a dense factorisation is quick."""
LEAK = 1e-12
"""A row that falls short of 1 by more than this can end the episode."""


class ConvergenceError(RuntimeError):
    """A solver stopped before it could guarantee its tolerance."""


def not_converged(what: str, error: float, tol: float) -> ConvergenceError:
    return ConvergenceError(
        f"{what} did not converge: its error may be {error:.3g} and tol is {tol:.3g}; "
        "raise max_iterations or tol"
    )


def mixes_fast(rows: csr_array, per_state: int = 1) -> bool:
    """Whether neighbourhoods grow far faster than on a plane, as in a random graph.

    Such chains forget their start quickly, and their factorisations are dense.
    """
    n = rows.shape[1]
    for state in (n // 3, n // 2):
        reached = np.zeros(n, dtype=bool)
        reached[state] = True
        for _ in range(10):
            block = (np.flatnonzero(reached)[:, None] * per_state + np.arange(per_state)).ravel()
            reached[rows[block].indices] = True
            if np.count_nonzero(reached) > 1000:
                return True
    return False


def steps_to(graph: Any, targets: NDArray[np.bool_]) -> Floats:
    """The fewest edges from each node to a target, or infinity."""
    sources = np.flatnonzero(targets)
    if not len(sources):
        return np.full(len(targets), np.inf)
    return np.asarray(csgraph.dijkstra(graph.T, indices=sources, unweighted=True, min_only=True))


def never_ends(state: Any) -> ValueError:
    return ValueError(
        f"gamma = 1 needs episodes that are sure to end, but from state {state} they are not"
    )


class Resolvent:
    """Applies (I - K)^-1 or its transpose.

    Undiscounted, nodes that never end are allowed where no `rewarding` node can be reached from
    them: they count as ended. `state_of` turns a node into a state for the error message.
    """

    def __init__(
        self, K: Any, rewarding: Any = True, state_of: Any = int, direct: bool | None = None
    ) -> None:
        K = csr_array(K)
        K.eliminate_zeros()
        n, leaks = K.shape[0], K.sum(axis=1) < 1 - LEAK
        if not leaks.all() and (endless := np.isinf(steps_to(K, leaks))).any():
            idle = endless & np.isinf(steps_to(K, np.broadcast_to(rewarding, n)))
            if (stuck := np.isinf(steps_to(K, leaks | idle))).any():
                raise never_ends(state_of(stuck.argmax()))
            K = sparse.diags_array(1.0 - idle) @ K
        self.matrix = csr_array(sparse.eye_array(n) - K)
        if direct is None:
            direct = n <= SMALL or not mixes_fast(K)
        # A diagonally dominant matrix needs no pivoting, and so keeps its fill-reducing order.
        settings: dict[str, Any] = {
            "permc_spec": "MMD_AT_PLUS_A",
            "diag_pivot_thresh": 0,
            "options": {"SymmetricMode": True},
        }
        self.factors = splu(self.matrix.tocsc(), **settings) if direct else None

    def __call__(self, b: Floats, transpose: bool = False) -> Floats:
        if self.factors is not None:
            return np.asarray(self.factors.solve(b, "T" if transpose else "N"))
        if b.ndim == 2:
            return np.stack([self(column, transpose) for column in b.T], axis=1)
        matrix = self.matrix.T if transpose else self.matrix
        x, rough = lgmres(matrix, b, rtol=1e-8, inner_m=20)
        # One more pass on the residual reaches the rounding error, whatever the conditioning.
        correction, fine = lgmres(matrix, b - matrix @ x, rtol=1e-6, inner_m=20)
        if rough or fine:
            raise ConvergenceError("the linear solver did not converge; lower gamma")
        return np.asarray(x + correction)
