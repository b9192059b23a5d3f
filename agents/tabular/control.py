"""Tabular control by action or option values."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from gym_options._encoding import Floats
from gym_options.agents.core.acting import OptionAgent, options_setting
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.settings import flag, inverse, number
from gym_options.agents.core.td_agent import TDAgent, trace_setting
from gym_options.agents.rules import intra_option
from gym_options.options import Option


class _ValueLearning(TDAgent):
    """ε-greedy control."""

    _: KW_ONLY
    learning_rate: float = number(0.3, "the step size.", high=1)
    epsilon: float = number(0.005, "the chance of a random choice.", high=1)
    optimistic: bool = flag(True, "values start at a level that follows the best reward so far.")
    initial_value: float = number(0.0, "is added to where values start.", -np.inf, fixed=True)

    PRESETS = {"thesis": {"learning_rate": 0.5, "epsilon": 0.01, "optimistic": False}}
    _packs = True

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, a]` or `q[s, o]`."""
        return self.weights


class _WithTraces(_ValueLearning):
    """Control by the SMDP rule."""

    _: KW_ONLY
    trace_decay: float = trace_setting()

    _on_policy = False

    def _set_up(self) -> None:
        self._choose_among(None)

    def _build(self) -> Learner:
        return self._smdp_learner(
            trace_decay=self.trace_decay,
            epsilon=self.epsilon,
            on_policy=self._on_policy,
            optimistic=self.optimistic,
            initial_value=self.initial_value,
        )


class QLearning(_WithTraces):
    """Q-learning (Watkins's Q(λ) with `trace_decay`).

    Example:
        >>> agent = QLearning("FourRooms-v0", seed=0).learn(100_000)
        >>> bool(agent.episode_lengths[-1000:].mean() < 16)  # The optimum is 12.06.
        True
    """


class Sarsa(_WithTraces):
    """Sarsa(λ)."""

    _on_policy = True


class SMDPQLearning(_WithTraces, OptionAgent):
    """Q-learning that updates an option when it ends, towards R + γ^k max Q (thesis 3.4).

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.discovery import hallway_options
        >>> from gym_options.options import primitive_options
        >>> env = gym.make("FourRooms-v0")
        >>> options = hallway_options(env) + primitive_options(env)
        >>> SMDPQLearning(env, options, seed=0).learn(10_000).q_values.shape
        (104, 12)
    """

    options: Sequence[Option] = options_setting()

    def _set_up(self) -> None:
        self.options = self._take(self.options)


class IntraOptionQLearning(_ValueLearning, OptionAgent):
    """Q-learning that updates, at each step, every option that could have taken its action.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.discovery import hallway_options
        >>> from gym_options.options import primitive_options
        >>> env = gym.make("FourRooms-v0")
        >>> options = hallway_options(env) + primitive_options(env)
        >>> IntraOptionQLearning(env, options, seed=0).learn(10_000).q_values.shape
        (104, 12)
    """

    options: Sequence[Option] = options_setting(markov=True)

    def _set_up(self) -> None:
        self.options = self._take(self.options, tables_only=True)

    def _build(self) -> Learner:
        assert self._tables is not None
        rows, n, fill = self._inputs.rows, self._n_choices, self.initial_value
        memory = intra_option.Memory(
            options=self._tables,
            by_action=self._tables.policy.transpose(0, 2, 1).copy(),
            execution=self._execution(),
            q=self._arrays.floats("q", rows, n, fill=fill),
            q_u=self._arrays.floats("q_u", rows, self._n_actions * n, fill=fill),
            optimism=self._optimism(self.optimistic),
            scratch=np.zeros(n),
            learning_rate=self.learning_rate,
            decay=inverse(self.decay_steps),
            gamma=self.gamma,
            epsilon=self.epsilon,
        )
        return Learner(intra_option.q_learning, memory)

    @property
    def _weights(self) -> Floats:
        return np.asarray(self._memory.q)

    def _assign(self, weights: Floats) -> None:
        """Q(s, o) is a mean of the values by action, so each of those gets it."""
        super()._assign(weights)
        self._memory.q_u[...] = np.tile(weights, self._n_actions)
