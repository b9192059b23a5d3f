"""SMDP-LSTD and linear option expectation models (Sorg and Singh, 2010)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lstsq

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import ActingAgent
from gym_options.agents.rules import moments
from gym_options.agents.rules.choices import HUGE
from gym_options.agents.rules.deciding import TABLE, Actor
from gym_options.options import Models, Option


def _solve(A: Floats, b: Floats) -> Floats:
    """The solution of least norm: features that were never seen, or that repeat, do no harm."""
    return np.asarray(lstsq(A, b, cond=1e-12, lapack_driver="gelsy")[0])


class _LeastSquares(ActingAgent):
    rule = staticmethod(moments.accumulate)
    needs_features = True
    blocks_by_option = False

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        options: Sequence[Option] | None,
        features: Any,
        mu: Any = None,
        *,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, features, seed)
        self._configure(
            options=self._give(options),
            features=self.inputs.features,
            mu=self._table("mu", mu),
            gamma=gamma,
        )
        self._memory()

    def _memory(self) -> moments.Memory:
        blocks, k = self.n_choices if self.blocks_by_option else 1, self.inputs.rows
        return moments.Memory(
            self._view(),
            self.given,
            self.settings["mu"],
            self._array("outer", blocks, k, k),
            self._array("onward", blocks, k, k),
            self._array("paid", blocks, k),
            self._now(self.n_choices),
            self._array("sums", 2),
            np.zeros(self.n_choices),
            self.gamma,
        )

    def _actor(self) -> Actor:
        return self._acting_by(self.memory.mu, TABLE)


class SMDPLSTD(_LeastSquares):
    """Follows `mu` (default: uniform) and solves for its state values. `options=None` gives LSTD.

    Memory is quadratic in the features.
    """

    @property
    def weights(self) -> Floats:
        """theta = A^-1 b, with A = sum phi (phi - gamma^k phi')^T and b = sum phi R."""
        m = self.memory
        return _solve(m.outer[0] - m.onward[0], m.paid[0])


class LOEM(_LeastSquares):
    """Follows `mu` and fits, by least squares, b . phi to R and F phi to gamma^k phi'.

    Memory is quadratic in the features, for each option.
    """

    blocks_by_option = True

    def model(self, option: int | None = None) -> Models:
        """Return b and F of one option, or of following `mu` for one option."""
        m = self.memory
        blocks = (
            slice(None)
            if option is None
            else [check.integer("option", option, 0, self.n_choices - 1)]
        )
        outer, onward, paid = (sums[blocks].sum(axis=0) for sums in (m.outer, m.onward, m.paid))
        fit = _solve(outer, np.column_stack([paid, onward]))
        return Models(fit[:, 0], fit[:, 1:].T)

    def plan(
        self, observations: Any = None, tol: float = 1e-10, max_iterations: int = 100_000
    ) -> Floats:
        """Return the theta where theta . phi = b . phi + theta . F phi, by repeating that backup.

        With a batch of `observations`, plan for control: back up the best option that can start at
        each, and fit theta to those values.
        """
        fit: NDArray[Any]
        if observations is None:
            b, F = self.model()
            fit, allowed, rewards, onward = (
                np.eye(len(b)),
                np.ones((1, 1), dtype=bool),
                b[None],
                F.T[None],
            )
        else:
            batch = self.inputs.batch(observations)[0]
            phi = self.inputs.reader(batch)(np.eye(self.inputs.rows))
            models = [self.model(o) for o in range(self.n_choices)]
            fit, allowed = np.linalg.pinv(phi), self._allowed(batch).T
            rewards, onward = (
                np.array([phi @ b for b, _ in models]),
                np.array([phi @ F.T for _, F in models]),
            )
        theta, change = np.zeros(self.inputs.rows), np.inf
        for _ in range(check.integer("max_iterations", max_iterations)):
            theta, old = (
                fit @ np.where(allowed, rewards + onward @ theta, -np.inf).max(axis=0),
                theta,
            )
            if (change := np.abs(theta - old).max()) <= check.positive("tol", tol):
                return theta
            if change > HUGE:
                raise ValueError(
                    "the weights diverged in planning; learn longer, or use other features"
                )
        from gym_options.planning.chains import not_converged

        raise not_converged("planning with the linear models", change, tol)
