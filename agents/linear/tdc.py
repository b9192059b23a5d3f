"""Gradient-TD learning with actions or options (Kumar and Precup, 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from gym_options import _checks as check
from gym_options.agents.core.td import TDAgent
from gym_options.options import Option


class SMDPTDC(TDAgent):
    """SMDP-TDC. It controls (Greedy-GQ), or given `mu`, predicts that policy's state values.

    Args:
        features: `Features`, a table `[s, k]` or a callable of the observation.
        mu, behaviour: the policy over options to evaluate, and the one to follow (default: `mu`).
            Each is `[s, o]`, an option for each state, or one row for all states.
        learning_rate, correction_rate: the step sizes of theta and of w, in units of 1 / |phi|^2.
        decay_steps: both are divided by `1 + steps / decay_steps`.
        trace_decay: lambda, for each decision.
        on_policy: in control, back up the next option in place of the greedy one.
    """

    needs_features = True

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        options: Sequence[Option] | None,
        features: Any,
        *,
        mu: Any = None,
        behaviour: Any = None,
        learning_rate: float = 0.2,
        correction_rate: float = 0.01,
        decay_steps: float | None = None,
        trace_decay: float = 0.0,
        epsilon: float = 0.05,
        on_policy: bool = False,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, features, seed)
        options = self._give(options)
        if mu is not None:
            self._predicts("the target policy", mu, behaviour)
        elif behaviour is not None:
            raise ValueError("behaviour needs a policy to evaluate; control is epsilon-greedy")
        self._configure(
            options=options,
            features=self.inputs.features,
            mu=self._target,
            behaviour=self._behaviour,
            learning_rate=check.number("learning_rate", learning_rate, 0),
            correction_rate=check.number("correction_rate", correction_rate, 0),
            decay_steps=decay_steps,
            trace_decay=trace_decay,
            epsilon=epsilon,
            on_policy=bool(on_policy),
            gamma=gamma,
        )
        self._memory()


class TDC(SMDPTDC):
    """TDC: `SMDPTDC` on the primitive actions, with `policy` as the one to evaluate."""

    def __init__(
        self, env: gym.Env[Any, Any] | str, features: Any, *, policy: Any = None, **settings: Any
    ) -> None:
        super().__init__(env, features=features, **{"mu": policy, **settings, "options": None})
