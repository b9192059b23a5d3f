"""The linear equations x = b + K x, for a sparse non-negative K whose rows sum to at most 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, csr_array
from scipy.sparse.linalg import SuperLU, lgmres, splu

from gym_options.mdp import FiniteMDP
from gym_options.planning import backups
from gym_options.planning.elimination import Elimination, off_diagonal
from gym_options.planning.problem import Floats, as_mdp

SMALL = 2000
"""Up to this many unknowns, even a dense factorisation is quick."""
SPREAD = 1000
"""Ten moves reach more states than this in a random graph, and far fewer on a plane."""
LEAK = 1e-12
"""Where only its sum is known, a row can end the episode if it falls short of 1 by more."""
REFINE, ELIMINATE = 1e3, 1e11
"""A factorisation loses a digit for each power of ten in the expected moves. From the first number
on, we refine its results. From the second on, that would not converge, and we use `Elimination`."""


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
    if n <= SPREAD:
        return False
    first = rows.indptr[::per_state]
    for state in (n // 3, n // 2):
        reached, frontier = {state}, {state}
        for _ in range(10):
            before = reached.copy()
            for s in frontier:
                reached.update(rows.indices[first[s] : first[s + 1]].tolist())
                if len(reached) > SPREAD:
                    return True
            frontier = reached - before
    return False


def steps_to(graph: Any, targets: NDArray[np.bool_]) -> Floats:
    """The fewest edges from each node to a target, or infinity."""
    sources = np.flatnonzero(targets)
    if not len(sources):
        return np.full(len(targets), np.inf)
    return np.asarray(csgraph.dijkstra(graph.T, indices=sources, unweighted=True, min_only=True))


def reaches(graph: Any, targets: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which nodes are targets, or have a path to one."""
    n, back = len(targets), graph.tocsc()
    # One more node leads back to every target.
    indices = np.append(back.indices, np.flatnonzero(targets))
    indptr = np.append(back.indptr, len(indices))
    graph = csr_array((np.ones(len(indices)), indices, indptr), shape=(n + 1, n + 1))
    reached = np.zeros(n + 1, dtype=bool)
    reached[csgraph.breadth_first_order(graph, n, return_predecessors=False)] = True
    return reached[:n]


def episodic(mdp: Any) -> FiniteMDP:
    """Check a model. At gamma = 1, make final the states that are sealed off from its episodes.

    No start leads to such a state, and it leads to no end, so its rewards would add up for ever.
    """
    if as_mdp(mdp).gamma < 1:
        return as_mdp(mdp)
    P, n = mdp.transitions, mdp.n_states
    graph = csr_array((P.data, P.indices, P.indptr[:: mdp.n_actions].copy()), shape=(n, n))
    ends = mdp.ending.any(axis=1)
    if reaches(graph, ends).all():
        return as_mdp(mdp)
    idle = ~reaches(graph, mdp.expected_reward.any(axis=1))
    sealed = ~reaches(graph, ends | idle) & ~reaches(graph.T, mdp.start > 0)
    if not sealed.any():
        return as_mdp(mdp)
    state = np.arange(n).repeat(np.diff(mdp.indptr[:: mdp.n_actions]))
    final = FiniteMDP(
        mdp.n_actions,
        mdp.indptr,
        mdp.probability,
        next_state=np.where(sealed[state], state, mdp.next_state),
        reward=np.where(sealed[state], 0.0, mdp.reward),
        terminated=sealed[state] | mdp.terminated,
        start=mdp.start,
        gamma=1,
    )
    final.first_state, final.first_action = mdp.first_state, mdp.first_action
    final.observes_states, final.observe = mdp.observes_states, mdp.observe
    return final


def never_ends(state: Any) -> ValueError:
    return ValueError(
        f"gamma = 1 needs episodes that are sure to end, but from state {state} they are not; "
        "let them end there, or use gamma < 1"
    )


def _factors(matrix: csr_array) -> SuperLU:
    """A diagonally dominant matrix needs no pivoting, and so keeps its fill-reducing order."""
    return splu(
        matrix.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        relax=1,
        panel_size=2,  # Narrow panels suit the small blocks that maps give.
        options={"SymmetricMode": True},
    )


class _Krylov:
    """Stands in for factors that would be dense."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    def solve(self, b: Floats, trans: str = "N") -> Floats:
        matrix = self.matrix.T if trans == "T" else self.matrix
        x, rough = lgmres(matrix, b, rtol=1e-8, inner_m=20)
        # One more pass on the residual reaches the rounding error, whatever the conditioning.
        correction, fine = lgmres(matrix, b - matrix @ x, rtol=1e-6, inner_m=20)
        if rough or fine:
            raise ConvergenceError("the linear solver did not converge; lower gamma")
        return np.asarray(x + correction)


class Resolvent:
    """Applies (I - K)^-1 or its transpose.

    Args:
        K: the chain.
        rewarding: nodes that never end are allowed where none of these can be reached from them.
            They count as ended.
        state_of: turns a node into a state, for an error message.
        direct: whether to factorise; by default, unless the factors would be dense.
        ending: what each row lacks of 1. A tiny chance of ending is lost without it.
    """

    def __init__(
        self,
        K: Any,
        rewarding: Any = True,
        state_of: Any = int,
        direct: bool | None = None,
        ending: Floats | None = None,
    ) -> None:
        moves, n = off_diagonal(K), K.shape[0]
        if ending is None:
            lack = 1 - K @ np.ones(n)
            ending = np.where(lack > LEAK, lack, 0.0)
        if not ending.all() and (endless := ~reaches(moves, ending > 0)).any():
            idle = endless & ~reaches(moves, np.broadcast_to(rewarding, n))
            if (stuck := ~reaches(moves, (ending > 0) | idle)).any():
                raise never_ends(state_of(stuck.argmax()))
            moves = off_diagonal(sparse.diags_array(1.0 - idle) @ moves)
            ending = np.where(idle, 1.0, ending)
        self.moves, self.ending = moves, ending
        leaving = ending + moves @ np.ones(n)
        matrix = csr_array(sparse.diags_array(leaving) - moves)
        if direct is None:
            direct = n <= SMALL or not mixes_fast(moves)
        expected_moves = np.ones(1)
        try:
            self.solver: Any = _factors(matrix) if direct else _Krylov(matrix)
            if (leaving >= REFINE * ending).any():
                expected_moves = self.solver.solve(leaving)
        except RuntimeError:  # A pivot was rounded to 0, or the iteration stalled.
            expected_moves = np.zeros(1)
        self.refinements = 0
        if expected_moves.min() > 0.5 and expected_moves.max() < ELIMINATE:
            self.refinements = int(np.log(expected_moves.max() + 1) / np.log(REFINE))
        else:
            self.solver = Elimination(moves, ending)

    def _residual(self, b: Floats, x: Floats) -> Floats:
        """Return b + K x - x, summed as differences so that tiny chances are not lost."""
        out = np.empty(len(x))
        backups.advantages(backups.as_rows(self.moves, b), self.ending, np.arange(len(x)), x, out)
        return out

    def __call__(self, b: Floats, transpose: bool = False) -> Floats:
        if b.ndim == 2 and not isinstance(self.solver, SuperLU):
            return np.stack([self(column, transpose) for column in b.T], axis=1)
        x = self.solver.solve(b, "T" if transpose else "N")
        for _ in range(0 if transpose or b.ndim == 2 else self.refinements):
            x += self.solver.solve(self._residual(b, x))
        if not np.isfinite(x).all():
            raise ConvergenceError("episodes take too long to end for their values to be computed")
        return np.asarray(x)
