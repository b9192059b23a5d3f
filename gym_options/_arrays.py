"""The layouts of `P` and `r` that `FiniteMDP.from_arrays` reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array

from gym_options import _checks as check

BY_ACTION = "for a matrix [s, s'] for each action, pass [scipy.sparse.csr_array(x) for x in {}]"


def outcome_rows(P: Any, r: Any) -> tuple[csr_array, NDArray[np.float64]]:
    """Return `P[s * n_actions + a, s']`, and the reward of each of its stored entries."""
    if not _is_by_action(P):
        rewards = check.array("r", r, (None, None))
        rows = _state_first(P, *rewards.shape)
        return rows, np.repeat(rewards.ravel(), np.diff(rows.indptr))

    rows = _interleaved("P", P)
    n_states, n_actions = rows.shape[1], len(P)
    if _is_by_action(r):
        paid = _interleaved("r", r)
        if paid.shape != rows.shape:
            raise ValueError(f"r must hold {n_actions} matrices of {n_states} x {n_states}, like P")
        return rows, paid[rows.tocoo().coords]
    r = r.toarray() if sparse.issparse(r) else r
    if np.ndim(r) == 3:
        raise ValueError(f"r must be r[s, a] or r[s]; {BY_ACTION.format('r')}")
    if np.ndim(r) == 1:
        r = np.repeat(check.array("r", r, (n_states,))[:, None], n_actions, axis=1)
    rewards = check.array("r", r, (n_states, n_actions))
    return rows, np.repeat(rewards.ravel(), np.diff(rows.indptr))


def _is_by_action(matrices: Any) -> bool:
    """Dense matrices alone do not count: a list of them is also how `P[s][a][s']` is written."""
    objects = isinstance(matrices, np.ndarray) and matrices.dtype == object and matrices.ndim == 1
    return (objects or isinstance(matrices, list | tuple)) and any(map(sparse.issparse, matrices))


def _interleaved(name: str, matrices: Any) -> csr_array:
    """Return the rows `s * n_actions + a` of one square matrix for each action."""
    shapes = [np.shape(matrix) for matrix in matrices]
    n_states = next(matrix.shape[-1] for matrix in matrices if sparse.issparse(matrix))
    if set(shapes) != {(n_states, n_states)}:
        raise ValueError(
            f"{name} must hold one square matrix [s, s'] for each action, all of one size; "
            f"got the shapes {sorted(set(shapes))}"
        )
    stacked = sparse.vstack([csr_array(matrix, dtype=np.float64) for matrix in matrices], "csr")
    return csr_array(stacked[np.arange(stacked.shape[0]).reshape(-1, n_states).T.ravel()])


def _state_first(P: Any, n_states: int, n_actions: int) -> csr_array:
    """Return the rows of `P[s, a, s']`, or of a sparse array that has them already."""
    if isinstance(P, np.ndarray) and P.dtype == object and P.ndim == 1:
        raise ValueError(f"P holds dense matrices in no known order; {BY_ACTION.format('P')}")
    flat = (n_states * n_actions, n_states)
    P = P if sparse.issparse(P) else np.asarray(P, dtype=np.float64)
    wanted = flat if sparse.issparse(P) and P.ndim == 2 else (n_states, n_actions, n_states)
    if P.shape != wanted:
        action_first = P.shape == (n_actions, n_states, n_states)
        raise ValueError(
            f"P must have shape {wanted} to match r of shape {n_states, n_actions}, got {P.shape}"
            + (f"; {BY_ACTION.format('P')}" if action_first else "")
        )
    return csr_array(P.reshape(flat))
