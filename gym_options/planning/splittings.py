"""Multi-step evaluation as matrix splitting (thesis chapter 4).

A continuation lambda(s, s') splits I - gamma P into M - N, with M = I - gamma (P * lambda).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csr_array
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import Models, Option
from gym_options.planning.chains import ConvergenceError, Resolvent, episodic, not_converged
from gym_options.planning.evaluation import stationary_distribution
from gym_options.planning.iteration import MAX_SWEEPS
from gym_options.planning.models import option_steps, transition_model
from gym_options.planning.option_values import checked
from gym_options.planning.problem import Floats, Solution, as_tables, chain

CONTINUATIONS = {
    "richardson": lambda s, arrived: np.zeros(len(s)),
    "jacobi": lambda s, arrived: arrived == s,
    "gauss_seidel": lambda s, arrived: arrived <= s,
    "successor": lambda s, arrived: np.ones(len(s)),
}


class Splitting:
    """The sparse `M` and `N` of a policy, and what follows from them."""

    def __init__(self, mdp: FiniteMDP, policy: Floats, going_on: Any, stopping: Any) -> None:
        self.mdp, self.policy, self.reward = mdp, policy, (policy * mdp.expected_reward).sum(axis=1)
        self._going_on, self.N = csr_array(going_on), csr_array(stopping)
        self.N.eliminate_zeros()
        self.M = csr_array(sparse.eye_array(mdp.n_states) - self._going_on)

    @cached_property
    def _inverse(self) -> Resolvent:
        return Resolvent(self._going_on, self.reward != 0)

    @cached_property
    def models(self) -> Models:
        """The lambda-models M^-1 r and M^-1 N (Definition 4.3)."""
        return Models(self._inverse(self.reward), transition_model(self._going_on, self.N))

    @cached_property
    def spectral_radius(self) -> float:
        """The spectral radius of M^-1 N: the rate at which `iterate` converges."""
        n = self.mdp.n_states
        if not self.N.nnz:
            return 0.0
        if n <= 1000:
            return float(np.abs(np.linalg.eigvals(self._inverse(self.N.toarray()))).max())
        F = LinearOperator((n, n), matvec=lambda x: self._inverse(self.N @ x), dtype=float)
        try:
            return float(
                abs(eigs(F, 1, which="LR", v0=np.ones(n), ncv=40, tol=1e-10, maxiter=1000)[0][0])
            )
        except ArpackNoConvergence as error:
            raise ConvergenceError(f"the spectral radius did not converge: {error}") from None

    def step(self, values: ArrayLike) -> Floats:
        """Take one step of the iteration.

        Args:
            values: `v[s]`.

        Returns:
            M^-1 (r + N v).
        """
        return self._inverse(
            self.reward + self.N @ check.array("values", values, self.reward.shape)
        )

    def iterate(
        self, tol: float = 1e-8, values: ArrayLike | None = None, max_iterations: int = MAX_SWEEPS
    ) -> Solution:
        """Repeat `step` until the result is within `tol` of v_pi.

        Args:
            tol: the greatest error of the values.
            values: where to start; by default zero.
            max_iterations: after this many, a `ConvergenceError` is raised.

        Returns:
            The values, and the steps that they took.
        """
        tol, stopping = check.positive("tol", tol), self.N.sum(axis=1)
        if self.mdp.gamma < 1:
            contraction = self._inverse(stopping).max()
            horizon = contraction / (1 - contraction)
        else:
            horizon = Resolvent(self._going_on + self.N, self.reward != 0)(stopping).max()
        v = (
            np.zeros_like(self.reward)
            if values is None
            else check.array("values", values, self.reward.shape)
        )
        for iteration in range(1, check.integer("max_iterations", max_iterations) + 1):
            v, old = self._inverse(self.reward + self.N @ v), v
            if (error := horizon * np.abs(v - old).max()) <= tol:
                return Solution(v, self.policy.argmax(axis=1), iteration)
        raise not_converged("the preconditioned iteration", error, tol)

    def projected(self, features: ArrayLike, weighting: ArrayLike | None = None) -> Floats:
        """Solve the generalized projected equations (4.14).

        Args:
            features: `features[s, k]`.
            weighting: the diagonal of Xi; by default the policy's stationary distribution.

        Returns:
            The features' weights.
        """
        phi = check.array("features", features, (self.mdp.n_states, None))
        xi = stationary_distribution(self.mdp, self.policy) if weighting is None else weighting
        left = phi.T * check.array("weighting", xi, self.reward.shape, -1e-12)
        A = left @ self._inverse((self.M - self.N) @ phi)
        return np.asarray(np.linalg.lstsq(A, left @ self._inverse(self.reward), rcond=None)[0])


def splitting(mdp: FiniteMDP, policy: ArrayLike, continuation: Any) -> Splitting:
    """Split the evaluation of a policy by a continuation function (Table 4.1).

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.
        continuation: a name in `CONTINUATIONS`; a number (TD(lambda)); an array over the state
            arrived in (beta-models); a dense or sparse `[s, s']`; or a callable of the arrays `s`
            and `s'`.

    Returns:
        The splitting.
    """
    mdp = episodic(mdp)
    P, n = chain(mdp, policy)[0].tocoo(), mdp.n_states
    if isinstance(continuation, str):
        continuation = CONTINUATIONS[check.choice("continuation", continuation, CONTINUATIONS)]
    if callable(continuation):
        entries = continuation(P.row, P.col)
    elif sparse.issparse(continuation) and continuation.shape == (n, n):
        entries = csr_array(continuation)[P.row, P.col]
    else:
        table = check.array("continuation", continuation, (n, n)[: np.ndim(continuation)], 0, 1)
        entries = np.broadcast_to(table, (n, n))[P.row, P.col]
    going_on = check.array("continuation", np.broadcast_to(entries, P.nnz), (P.nnz,), 0, 1)
    parts = (
        csr_array((mdp.gamma * P.data * share, P.coords), shape=P.shape)
        for share in (going_on, 1 - going_on)
    )
    return Splitting(mdp, check.policy("policy", policy, n, mdp.n_actions), *parts)


def option_splitting(mdp: FiniteMDP, options: Sequence[Option], index: int) -> Splitting:
    """Split the evaluation of one option's policy by its own terminations (4.15).

    Args:
        mdp: the world.
        options: Markov options.
        index: which of them.

    Returns:
        The splitting.
    """
    mdp = episodic(mdp)
    options = as_tables(mdp, options)
    o = check.integer("index", index, 0, len(options) - 1)
    return Splitting(mdp, options.policy[:, o], *option_steps(mdp, options[o : o + 1])[:2])


def polling_splitting(mdp: FiniteMDP, options: Sequence[Option], mu: ArrayLike) -> Splitting:
    """Split the evaluation of the flat policy sum_o mu pi by the options' terminations (4.17).

    Args:
        mdp: the world.
        options: Markov options.
        mu: `mu[s, o]`, or an option for each state.

    Returns:
        The splitting.
    """
    mdp = episodic(mdp)
    options, mu = checked(mdp, options, mu)
    going_on = stopping = csr_array((mdp.n_states, mdp.n_states))
    for o in range(len(options)):
        chosen, own = sparse.diags_array(mu[:, o]), option_steps(mdp, options[o : o + 1])
        going_on, stopping = going_on + chosen @ own.going_on, stopping + chosen @ own.stopping
    return Splitting(mdp, np.einsum("so,soa->sa", mu, options.policy), going_on, stopping)


def lambda_models(mdp: FiniteMDP, policy: ArrayLike, continuation: Any) -> Models:
    """Make the lambda-models of Definition 4.3.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.
        continuation: as for `splitting`.

    Returns:
        The reward and transition models.
    """
    return splitting(mdp, policy, continuation).models


def n_step_models(mdp: FiniteMDP, policy: ArrayLike, n: int) -> Models:
    """Make the n-step models of Definition 4.1.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.
        n: the steps.

    Returns:
        sum_{t < n} (gamma P)^t r, and (gamma P)^n.
    """
    P, r = chain(mdp, policy)
    reward, power = np.zeros_like(r), csr_array(sparse.eye_array(len(r)))
    for _ in range(check.integer("n", n)):
        entries = min(power.nnz * int(np.diff(P.indptr).max()), len(r) ** 2)
        check.fits_in_memory(f"the {n}-step model", entries, itemsize=12, way_out="lower n")
        reward, power = reward + power @ r, power @ (mdp.gamma * P)
    return Models(reward, power)
