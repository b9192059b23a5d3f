"""Learning the values and models of given policies. With `features`, the values are linear."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import ActingAgent
from gym_options.agents.core.td import TDAgent, inverse
from gym_options.agents.rules import intra_option
from gym_options.agents.rules.deciding import TABLE, Actor
from gym_options.options import Models, Option

STEPS_PER_WEIGHT = 2000
"""By default, a predictor's step size halves after this many steps for each of its weights."""


class TD(TDAgent):
    """TD(lambda) for the state values of `policy` (default: uniform), following `behaviour`.

    A policy is `[s, a]`, an action for each state, or one row for all states.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        policy: Any = None,
        features: Any = None,
        *,
        behaviour: Any = None,
        trace_decay: float = 0.0,
        learning_rate: float = 0.1,
        decay_steps: float | None = None,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, features, seed)
        self._give(None)
        self._predicts("policy", policy, behaviour)
        self._configure(
            policy=self._target,
            behaviour=self._behaviour,
            features=self.inputs.features,
            trace_decay=trace_decay,
            learning_rate=check.number("learning_rate", learning_rate, 0),
            decay_steps=STEPS_PER_WEIGHT * self.inputs.rows if decay_steps is None else decay_steps,
            gamma=gamma,
        )
        self._memory()


class AugmentedTD(ActingAgent):
    """`n_steps`-step TD for Q(s, o) under `mu`, by default uniform (5.14, 5.15)."""

    rule = staticmethod(intra_option.pair_td)
    expected = False

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        options: Sequence[Option],
        mu: Any = None,
        features: Any = None,
        *,
        n_steps: int = 1,
        learning_rate: float = 0.1,
        decay_steps: float | None = None,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, features, seed)
        options = self._give([] if options is None else options, tables_only=True)
        default = STEPS_PER_WEIGHT * self.inputs.rows * self.n_choices
        self._configure(
            options=options,
            mu=self._table("mu", mu),
            features=self.inputs.features,
            n_steps=check.integer("n_steps", n_steps, 1, 10_000),
            learning_rate=check.number("learning_rate", learning_rate, 0),
            decay_steps=default if decay_steps is None else decay_steps,
            gamma=gamma,
        )
        self._memory()

    def _memory(self) -> intra_option.PairMemory:
        c, n = self.settings, self.n_choices
        return intra_option.PairMemory(
            self._view(c["n_steps"] + 1),
            self.given,
            c["mu"],
            self._array("q", self.inputs.rows, n),
            self._now(n),
            self._array("queue", c["n_steps"] + 1, 2, dtype=np.int64),
            self._array("rewards", c["n_steps"]),
            np.zeros(n),
            self.gamma,
            c["learning_rate"] / self.inputs.norm,
            inverse(c["decay_steps"]),
            self.expected,
        )

    def _actor(self) -> Actor:
        return self._acting_by(self.memory.mu, TABLE)

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, o]`, or with features of the weights `[k, o]`."""
        return np.array(self.memory.q)


class IntraOptionTD(AugmentedTD):
    """The same, bootstrapping from U(s', o), the mean over terminations and next options (5.16)."""

    expected = True


class IntraOptionModelLearning(ActingAgent):
    """Learns all options' models at once while following the flat `behaviour` (default: uniform).

    The step size at the n-th visit of a state is n ** -`power`.
    """

    rule = staticmethod(intra_option.model_td)

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        options: Sequence[Option],
        behaviour: Any = None,
        *,
        power: float = 0.7,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, None, seed)
        options = self._give([] if options is None else options, tables_only=True)
        self._modelled, self.given = self.given, None
        self._give(None)
        behaviour = self._table("behaviour", behaviour)
        if len(missed := np.argwhere(options.policy.any(axis=1) & (behaviour == 0))):
            raise ValueError(
                f"behaviour never takes an option's action {missed[0, 1]} in state {missed[0, 0]}"
            )
        self._configure(
            options=options,
            behaviour=behaviour,
            power=check.number("power", power, 0, 1),
            gamma=gamma,
        )
        self._memory()

    def _memory(self) -> intra_option.ModelMemory:
        c, n = self.settings, self.inputs.rows
        models, visits = (
            self._array("models", n, len(c["options"]), n + 1),
            self._array("visits", n, dtype=np.int64),
        )
        return intra_option.ModelMemory(
            self._modelled, c["behaviour"], models, visits, self._now(1), self.gamma, c["power"]
        )

    def _actor(self) -> Actor:
        return self._acting_by(self.memory.behaviour, TABLE)

    @property
    def models(self) -> Models:
        """A copy of the models, as `planning.option_models` returns them."""
        from scipy.sparse import csr_array

        models = self.memory.models
        return Models(models[..., -1].copy(), [csr_array(F[:, :-1]) for F in models.swapaxes(0, 1)])
