"""SMDP-LSTD and linear option expectation models (Sorg and Singh, 2010)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.linalg import lstsq

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import OptionAgent, options_setting
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.settings import features_setting, gamma_setting, policy_setting
from gym_options.agents.rules import moments
from gym_options.agents.rules.deciding import TABLE, Chooser
from gym_options.agents.rules.events import HUGE
from gym_options.options import Models, Option


def _solve(A: Floats, b: Floats) -> Floats:
    """The solution of least norm: features that were never seen, or that repeat, do no harm."""
    return np.asarray(lstsq(A, b, cond=1e-12, lapack_driver="gelsy")[0])


class _LeastSquares(OptionAgent):
    """Follows `mu`, and keeps the sums of `rules.moments`."""

    options: Sequence[Option] | None = options_setting(or_actions=True)
    features: Any = features_setting()
    mu: Any = policy_setting("the policy over options (default: uniform)")
    _: KW_ONLY
    gamma: float = gamma_setting()

    _blocks_by_option = False

    def _set_up(self) -> None:
        self.options = self._take(self.options, or_actions=True)
        self.mu = self._policy_table("mu", self.mu)
        self._followed = self.mu[...]

    def _build(self) -> Learner:
        blocks, k = self._n_choices if self._blocks_by_option else 1, self._inputs.rows
        memory = moments.Memory(
            features=self._inputs.slots(self._arrays, "features", 2),
            options=self._tables,
            mu=self._followed,
            execution=self._execution(),
            phi_phi=self._arrays.floats("phi_phi", blocks, k, k),
            phi_next=self._arrays.floats("phi_next", blocks, k, k),
            phi_reward=self._arrays.floats("phi_reward", blocks, k),
            scratch=np.zeros(self._n_choices),
            gamma=self.gamma,
        )
        return Learner(moments.accumulate, memory)

    def _chooser(self) -> Chooser:
        return Chooser(TABLE, self._followed)

    def _fixed_point(self) -> Floats:
        m = self._memory
        return _solve((m.phi_phi - m.phi_next).sum(axis=0), m.phi_reward.sum(axis=0))

    def _state_values(self, read: Reader) -> Floats:
        return read(self._fixed_point())


class SMDPLSTD(_LeastSquares):
    """Follows `mu` and solves for its state values. `options=None` gives LSTD.

    Memory is quadratic in the features.
    """

    @property
    def weights(self) -> Floats:
        """theta = A^-1 b, with A = sum phi (phi - gamma^k phi')^T and b = sum phi R."""
        return self._fixed_point()


class LOEM(_LeastSquares):
    """Follows `mu` and fits, by least squares, b . phi to R and F phi to gamma^k phi'.

    Memory is quadratic in the features, for each option.
    """

    _blocks_by_option = True

    def model(self, option: int | None = None) -> Models:
        """Fit a model.

        Args:
            option: an option's index, or None for following `mu` for one option.

        Returns:
            Its b and F.
        """
        m = self._memory
        blocks: Any = slice(None)
        if option is not None:
            blocks = [check.integer("option", option, 0, self.n_choices - 1)]
        phi_phi, *outcomes = (x[blocks].sum(axis=0) for x in (m.phi_phi, m.phi_reward, m.phi_next))
        fit = _solve(phi_phi, np.column_stack(outcomes))
        return Models(fit[:, 0], fit[:, 1:].T)

    def plan(
        self, observations: Any = None, tol: float = 1e-10, max_iterations: int = 100_000
    ) -> Floats:
        """Return the theta where theta . phi = b . phi + theta . F phi, by repeating that backup.

        Args:
            observations: a batch at which to plan for control: to back up the best option that can
                start at each, and fit theta to those values. None evaluates `mu`.
            tol: stop once no weight changes by more.
            max_iterations: raise if that takes more backups.

        Returns:
            theta.
        """
        tol = check.positive("tol", tol)
        fit: Any = np.eye(self._inputs.rows)
        if observations is None:
            phi, models, allowed = fit, [self.model()], np.ones((1, 1), dtype=bool)
        else:
            batch = self._inputs.batch(observations)[0]
            phi = self._inputs.reader(batch)(fit)
            models = [self.model(o) for o in range(self.n_choices)]
            fit, allowed = np.linalg.pinv(phi), self._allowed(observations, batch).T
        rewards = np.array([phi @ b for b, _ in models])
        onward = np.array([phi @ F.T for _, F in models])
        theta, change = np.zeros(self._inputs.rows), np.inf
        for _ in range(check.integer("max_iterations", max_iterations)):
            backed_up = fit @ np.where(allowed, rewards + onward @ theta, -np.inf).max(axis=0)
            theta, change = backed_up, np.abs(backed_up - theta).max()
            if change <= tol:
                return theta
            if change > HUGE:
                raise ValueError(
                    "the weights diverged in planning; learn longer, or use other features"
                )
        from gym_options.planning.chains import not_converged

        raise not_converged("planning with the linear models", change, tol)
