"""Tabular control by action or option values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.td import TDAgent, inverse
from gym_options.agents.rules import intra_option
from gym_options.options import Option


class _ValueLearning(TDAgent):
    """Epsilon-greedy control.

    Args:
        decay_steps: the step size is `learning_rate / (1 + steps / decay_steps)`.
        trace_decay: lambda, for each decision.
        optimistic: values start at the best reward seen so far, and rise with it.
        initial_value: is added to where values start.
    """

    PRESETS = {"thesis": {"learning_rate": 0.5, "epsilon": 0.01, "optimistic": False}}
    FIXED = ("initial_value",)
    tables_only = False

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        options: Sequence[Option] | None = None,
        *,
        learning_rate: float = 0.3,
        epsilon: float = 0.005,
        gamma: float = 0.99,
        decay_steps: float | None = None,
        trace_decay: float = 0.0,
        optimistic: bool = True,
        initial_value: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, None, seed)
        self._configure(
            options=self._give(options, self.tables_only),
            learning_rate=check.number("learning_rate", learning_rate, 0, 1),
            epsilon=epsilon,
            gamma=gamma,
            decay_steps=decay_steps,
            trace_decay=trace_decay,
            optimistic=bool(optimistic),
            initial_value=check.number("initial_value", initial_value),
        )
        self._memory()

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, a]` or `q[s, o]`."""
        return self.weights


class QLearning(_ValueLearning):
    """Q-learning (Watkins's Q(lambda) with `trace_decay`)."""

    def __init__(self, env: gym.Env[Any, Any] | str, **settings: Any) -> None:
        settings.pop("options", None)  # A saved agent's settings have it.
        super().__init__(env, None, **settings)


class Sarsa(QLearning):
    """Sarsa(lambda)."""

    on_policy = True


class SMDPQLearning(_ValueLearning):
    """Q-learning that updates an option when it ends, towards R + gamma^k max Q (thesis 3.4)."""

    def __init__(
        self, env: gym.Env[Any, Any] | str, options: Sequence[Option], **settings: Any
    ) -> None:
        super().__init__(env, [] if options is None else options, **settings)


class IntraOptionQLearning(SMDPQLearning):
    """Q-learning that updates, at each step, every option that could have taken its action."""

    rule = staticmethod(intra_option.q_learning)
    tables_only = True

    def _memory(self) -> Any:
        assert self.given is not None
        check.choice("trace_decay", self.trace_decay, [0])
        by_action, n = self.given.policy.transpose(0, 2, 1).copy(), self.n_choices
        return intra_option.QMemory(
            self.given,
            self._optimism(self.optimistic),
            by_action,
            self._array("q", self.inputs.rows, n, fill=self.initial_value),
            self._array("q_u", self.inputs.rows, by_action.shape[1] * n, fill=self.initial_value),
            self._now(n),
            np.zeros(n),
            self.gamma,
            self.learning_rate,
            inverse(self.decay_steps),
            self.epsilon,
        )

    @property
    def _weights(self) -> Floats:
        return np.asarray(self.memory.q)

    def _assign(self, weights: Floats) -> None:
        """Q(s, o) is a mean of the values by action, so each of those gets it."""
        super()._assign(weights)
        self.memory.q_u[...] = np.tile(weights, self.memory.q_u.shape[1] // self.n_choices)
