"""Solving x = b + K x with no subtraction, for chains that take astronomically long to end.

An ordinary factorisation finds each pivot as 1 less the chance of coming back, which rounds to 0
for such a chain. Here it is the sum of the chances of going elsewhere, as in the state reduction of
Grassmann, Taksar and Heyman (1985). That is accurate however small it is, but slow.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array

from gym_options import _checks as check


class _Round(NamedTuple):
    """Nodes that are eliminated together, as no move joins two of them."""

    gone: NDArray[np.bool_]
    leaving: NDArray[Any]
    into: Any
    out_of: Any


def off_diagonal(matrix: Any) -> csr_array:
    """Return a copy of a sparse square matrix without its diagonal and its zeros."""
    matrix = csr_array(matrix, copy=True)
    matrix.data[matrix.indices == np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))] = 0
    matrix.eliminate_zeros()
    return matrix


class Elimination:
    """Factors for the chain whose node i moves to j != i with `moves[i, j]`, or ends."""

    def __init__(self, moves: csr_array, ending: NDArray[np.float64]) -> None:
        # Long doubles, where the machine has them, hold chances down to 1e-4932.
        moves, ends = moves.astype(np.longdouble), ending.astype(np.longdouble)
        self.rounds: list[_Round] = []
        rng = np.random.default_rng(0)
        while len(ends):
            check.fits_in_memory("the reduction of a very slow chain", moves.nnz, itemsize=512)
            degree = np.diff(moves.indptr) + np.bincount(moves.indices, minlength=len(ends))
            rank, (source, target) = degree + rng.random(len(ends)), moves.tocoo().coords
            gone = np.ones(len(ends), dtype=bool)
            gone[np.where(rank[source] > rank[target], source, target)] = False
            leaving = ends[gone] + moves[gone].sum(axis=1)
            kept = moves[~gone]
            into, out_of = kept[:, gone], moves[gone][:, ~gone]
            self.rounds.append(_Round(gone, leaving, into, out_of))
            with np.errstate(all="ignore"):
                through = into @ sparse.diags_array(1 / leaving)
            ends = ends[~gone] + through @ ends[gone]
            moves = off_diagonal(kept[:, ~gone] + through @ out_of)

    def solve(self, b: NDArray[np.float64], trans: str = "N") -> NDArray[np.float64]:
        """Solve for one vector, or with `trans="T"` the transposed equations."""
        x, shares = b.astype(np.longdouble), []
        with np.errstate(all="ignore"):
            for gone, leaving, into, out_of in self.rounds:
                shares.append(x[gone] / leaving)
                x = x[~gone] + (into if trans == "N" else out_of.T) @ shares[-1]
            for gone, leaving, into, out_of in reversed(self.rounds):
                whole = np.empty(len(gone), dtype=np.longdouble)
                whole[gone] = shares.pop() + (out_of if trans == "N" else into.T) @ x / leaving
                whole[~gone] = x
                x = whole
            return x.astype(np.float64)
