"""Gradient-TD learning with actions or options (Kumar and Precup, 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from gym_options._encoding import Floats
from gym_options.agents.core.acting import OptionAgent, options_setting
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.settings import features_setting, flag, number, policy_setting
from gym_options.agents.core.td_agent import TDAgent, trace_setting
from gym_options.agents.rules import intra_option_tdc
from gym_options.agents.rules.deciding import GREEDY_BY_ACTION, Chooser
from gym_options.options import Option


class _GradientTD(TDAgent):
    """Controls (Greedy-GQ) or, given the setting that `_target` names, predicts its values."""

    _: KW_ONLY
    behaviour: Any = policy_setting(
        "in prediction, the policy to follow (default: the evaluated one)"
    )
    learning_rate: float = number(0.2, "the step size of θ, in units of 1 / |φ|².")
    correction_rate: float = number(0.01, "the step size of w, in the same units.")
    trace_decay: float = trace_setting()
    epsilon: float = number(0.05, "in control, the chance of a random choice.", high=1)
    on_policy: bool = flag(False, "in control, back up the next choice in place of the greedy one.")

    _target = ""

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        if settings.get(cls._target) is None:
            return {}
        return dict.fromkeys(["epsilon", "on_policy"], f"in the prediction of {cls._target}")

    def _set_up_policies(self) -> None:
        if (target := getattr(self, self._target)) is not None:
            target, self.behaviour = self._predicts("the target policy", target, self.behaviour)
            setattr(self, self._target, target)
        elif self.behaviour is not None:
            raise ValueError("behaviour needs a policy to evaluate; control is epsilon-greedy")

    def _build(self) -> Learner:
        return self._smdp_learner(
            trace_decay=self.trace_decay,
            correction_rate=self.correction_rate,
            epsilon=self.epsilon,
            on_policy=self.on_policy,
        )


class SMDPTDC(_GradientTD, OptionAgent):
    """SMDP-TDC. It controls (Greedy-GQ) or, given `mu`, predicts that policy's state values.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.features import OneHot
        >>> from gym_options.options import random_options
        >>> env = gym.make("FourRooms-v0")
        >>> agent = SMDPTDC(env, random_options(env), OneHot(104), intra_option=True, seed=0)
        >>> agent.learn(1000).values(0).shape
        (200,)
    """

    options: Sequence[Option] | None = options_setting(or_actions=True)
    features: Any = features_setting()
    _: KW_ONLY
    mu: Any = policy_setting("a policy over options to evaluate")
    epsilon: float | None = number(  # type: ignore[assignment]
        None,
        "in control, the chance of a random option. None is 0.05 or, with `intra_option`, where an "
        "option need not be chosen to be learned, 0.005.",
        high=1,
    )
    correction_rate: float | None = number(  # type: ignore[assignment]
        None,
        "the step size of w, in units of 1 / |φ|². None is 0.01, or 0.001 with `intra_option`.",
    )
    intra_option: bool = flag(
        False,
        "every option learns from every step, in place of one option when it ends. The options "
        "must be Markov, and `weights` are then `[k, a, o]`: an option's after each first action.",
    )

    _target = "mu"

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        idle = ["trace_decay", "on_policy"] if settings.get("intra_option") else []
        return dict.fromkeys(idle, "with intra_option") | super()._idle(settings)

    def _computed_defaults(self) -> dict[str, Any]:
        scale = 10 if self.intra_option else 1
        return {"epsilon": 0.05 / scale, "correction_rate": 0.01 / scale}

    def _set_up(self) -> None:
        intra = self.intra_option
        self.options = self._take(self.options, tables_only=intra, or_actions=not intra)
        self._set_up_policies()

    def _build(self) -> Learner:
        if not self.intra_option:
            return super()._build()
        assert self._tables is not None
        n, columns = self._n_choices, self._n_choices * self._n_actions
        target, behaviour = self._policies or (None, None)
        memory = intra_option_tdc.Memory(
            features=self._inputs.slots(self._arrays, "features", 2),
            options=self._tables,
            by_action=self._tables.policy.transpose(0, 2, 1).copy(),
            execution=self._execution(),
            theta=self._arrays.floats("theta", self._inputs.rows, columns),
            w=self._arrays.floats("w", self._inputs.rows, columns),
            target=target,
            behaviour=behaviour,
            scratch=intra_option_tdc.Scratch._make([*np.zeros((5, n)), np.zeros(columns)]),
            rates=self._rates(self.correction_rate or 0.0, trace_decay=0.0),
            gamma=self.gamma,
            epsilon=self.epsilon or 0.0,
        )
        return Learner(intra_option_tdc.intra_option_tdc, memory)

    @property
    def _weights(self) -> Floats:
        if not self.intra_option:
            return super()._weights
        return np.reshape(self._memory.theta, (-1, self._n_actions, self._n_choices))

    def _assign(self, weights: Floats) -> None:
        self._weights[...] = weights

    def _chooser(self) -> Chooser:
        if self.intra_option and self.mu is None:
            return Chooser(GREEDY_BY_ACTION, self._memory.theta, self._memory.epsilon)
        return super()._chooser()

    def _option_values(self, batch: Any, read: Reader) -> Floats | None:
        if not self.intra_option:
            return super()._option_values(batch, read)
        by_action = read(self._memory.theta).reshape(len(batch), self._n_actions, -1)
        return np.asarray((self._inputs.rows_of(self._memory.by_action, batch) * by_action).sum(1))


class TDC(_GradientTD):
    """TDC. It controls (Greedy-GQ) or, given `policy`, predicts that policy's state values.

    Example:
        >>> from gym_options.features import robot_features
        >>> TDC("ColoredRooms-v0", robot_features(), seed=0).learn(10_000).weights.shape
        (1204, 3)
    """

    features: Any = features_setting()
    _: KW_ONLY
    policy: Any = policy_setting("a policy to evaluate")

    _target = "policy"

    def _set_up(self) -> None:
        self._choose_among(None)
        self._set_up_policies()
