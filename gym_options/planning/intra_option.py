"""The intra-option equations (3.4), solved without forming any option model.

Q(s, o) = r(s, o) + gamma sum_s' P(s' | s, o) U(s', o)      U = (1 - beta) Q + beta (V - eta)
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lgmres

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning import backups
from gym_options.planning.backups import Indices
from gym_options.planning.chains import Resolvent, not_converged
from gym_options.planning.iteration import sweep_order
from gym_options.planning.problem import Floats, mixing

FEW_OPTIONS = 8
LARGEST_KRYLOV = 2**23
"""Up to this many state-option pairs, there is room for a dozen copies of their values."""


def pair_steps(mdp: FiniteMDP, options: TabularOptions) -> tuple[csr_array, Floats]:
    """Return P(s' | s, o) from pair `s * n + o` to pair `s' * n + o`, and `r[s, o]`."""
    n_states, n, n_actions = options.policy.shape
    check.fits_in_memory(
        "the chain of state-option pairs", mdp.transitions.nnz // n_actions, n, itemsize=96
    )
    columns = np.broadcast_to(
        np.arange(n_states * n_actions).reshape(n_states, 1, -1), options.policy.shape
    )
    acting = csr_array(
        (options.policy.ravel(), columns.ravel(), np.arange(0, columns.size + 1, n_actions))
    )
    P = acting @ mdp.transitions
    option = np.repeat(np.arange(n_states * n) % n, np.diff(P.indptr))
    steps = csr_array(
        (P.data, P.indices.astype(np.int64) * n + option, P.indptr), shape=(n_states * n,) * 2
    )
    return steps, np.einsum("soa,sa->so", options.policy, mdp.expected_reward)


def pair_ending(mdp: FiniteMDP, options: TabularOptions) -> Floats:
    """Return `ending[s, o]`, the probability that an option's next step ends the episode."""
    return np.asarray(np.einsum("soa,sa->so", options.policy, mdp.ending))


class PairSystem:
    """The equations as one sparse system whose unknowns are Q, then V."""

    def __init__(
        self, mdp: FiniteMDP, options: TabularOptions, mu: Floats, discount: float, costly: bool
    ) -> None:
        self.shape = n_states, n = mu.shape
        self.steps, self.reward = pair_steps(mdp, options)
        beta = options.termination
        self.switches = (self.steps @ beta.ravel()).reshape(n_states, n)
        blocks = [
            [
                self.steps @ sparse.diags_array(discount * (1 - beta.ravel())),
                self.steps @ mixing(discount * beta).T,
            ],
            [mixing(mu), None],
        ]
        rewarding = np.append(
            (self.reward != 0) | (costly & (self.switches > 0)), np.zeros(n_states, bool)
        )
        ending = 1 - discount + discount * pair_ending(mdp, options)
        self.inverse = Resolvent(
            sparse.block_array(blocks, format="csr"),
            rewarding,
            state_of=lambda i: i // n if i < mu.size else i - mu.size,
            ending=np.append(ending, np.zeros(n_states)),
        )

    def values(self, reward: Floats) -> Floats:
        """Return Q for a reward `[s, o]`."""
        return self.inverse(np.append(reward, np.zeros(len(reward))))[: reward.size].reshape(
            self.shape
        )

    def weighting(self, start: Floats) -> Floats:
        """Return the discounted visits `d[s, o]`, when the first option is drawn from mu."""
        b = np.append(np.zeros(self.shape), start)
        return self.inverse(b, transpose=True)[: -len(start)].reshape(self.shape)


class PairSweeps:
    """The equations by Gauss-Seidel sweeps, in memory linear in states times options."""

    def __init__(
        self, mdp: FiniteMDP, options: TabularOptions, gamma: float, reward: Floats, cost: float
    ) -> None:
        check.fits_in_memory("the table of option values", mdp.n_states, len(options), itemsize=8)
        self.mdp, self.options = mdp, options
        self.rows, self.gamma, self.cost = backups.as_rows(mdp.transitions, reward), gamma, cost
        self.order = sweep_order(mdp.transitions, mdp.expected_reward)
        self.policy = options.tables.policy.transpose(0, 2, 1).copy()
        self.termination = options.tables.termination
        self.q, self.u = np.zeros((2, mdp.n_states, len(options)))
        self.v, self.change = np.zeros((2, mdp.n_states))
        self.horizon = gamma / (1 - gamma)

    def sweep(
        self, mu: Floats, greedy: bool = False, hold: bool = False, states: Indices | None = None
    ) -> float:
        """Sweep once. For all states and a free V, the result bounds the error of Q and V."""
        return self.horizon * backups.sweep_options(
            self.rows, self.gamma, self.order if states is None else states, self.policy,
            self.termination, mu, greedy, hold, self.cost, self.q, self.u, self.v, self.change,
        )  # fmt: skip

    def settle(self, mu: Floats, tol: float) -> float:
        """With V held, sweep until Q is b + F V, to `tol` or to 1e-4 of its first error."""
        error = self.sweep(mu, hold=True)
        enough = max(1e-4 * error, tol, 1e-15 * self.horizon * np.abs(self.q).max())
        while error > enough:
            error = self.sweep(mu, hold=True)
        return error

    def hold(self, v: Floats) -> None:
        """Put other values in the place of V."""
        self.u += self.termination * (v - self.v)[:, None]
        self.v = v

    def approach(self, mu: Floats, tol: float) -> None:
        """Bring U near its value under `mu`, in a tenth of the sweeps that `converge` would take.

        A sweep is an affine map U -> c + G U, so a Krylov method can solve (I - G) U = c.
        """
        if self.u.size > LARGEST_KRYLOV:
            return
        u, sweep = self.u.reshape(-1), self._sweeper(mu)

        def swept(start: Floats) -> Floats:
            u[:] = start
            sweep()
            return u

        c = swept(np.zeros(len(u))).copy()
        system = LinearOperator((len(u), len(u)), lambda x: x - swept(x) + c, dtype=float)
        # The residual's length bounds its entries, down to what rounding lets it reach.
        atol = max(tol / self.horizon / 2, 1e-15 * self.horizon * float(np.linalg.norm(c)))
        u[:] = lgmres(system, c, rtol=0, atol=atol, inner_m=8, outer_k=1, maxiter=300)[0]

    def _sweeper(self, mu: Floats) -> Callable[[], object]:
        """Return a sweep under `mu`. For few options, each pair's transitions are kept ready."""
        if len(self.options) > FEW_OPTIONS or self.u.size > LARGEST_KRYLOV // 4:
            return lambda: self.sweep(mu)
        by_action = self.rows.reward.reshape(self.mdp.n_states, -1)
        reward = np.einsum("soa,sa->so", self.options.policy, by_action)
        rows = backups.as_rows(pair_steps(self.mdp, self.options)[0], reward)
        beta, q, u = self.options.termination.copy(), np.empty(mu.shape[1]), self.u.reshape(-1)
        return lambda: backups.sweep_pairs(rows, self.gamma, beta, mu, self.cost, q, u)

    def _sweep_moving(self, mu: Floats, greedy: bool, tol: float) -> None:
        """Sweep only the states that still move by `tol`, for the work of up to 8 whole sweeps.

        On a large map these are few: the others have converged, or are too far from any reward.
        """
        moving = self.order[self.horizon * self.change[self.order] > tol]
        for _ in range(min(8 * len(self.order) // len(moving), 128)):
            if self.sweep(mu, greedy, states=moving) <= tol:
                break

    def converge(self, mu: Floats, greedy: bool, tol: float, max_iterations: int) -> int:
        """Sweep until the error is within `tol`; return the number of sweeps of all states."""
        for iteration in range(1, max_iterations + 1):
            if (error := self.sweep(mu, greedy)) <= tol:
                return iteration
            self._sweep_moving(mu, greedy, tol / 2)
            if iteration % 32 == 0 and error < 1e-15 * self.horizon * np.abs(self.v).max():
                break  # Rounding errors are all that is left.
        raise not_converged("the intra-option iteration", error, tol)
