"""Gradient-TD learning with actions or options (Kumar and Precup, 2017)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from gym_options.agents.core.acting import OptionAgent, options_setting
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.settings import features_setting, flag, number, policy_setting
from gym_options.agents.core.td_agent import TDAgent, trace_setting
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
    """SMDP-TDC. It controls (Greedy-GQ) or, given `mu`, predicts that policy's state values."""

    options: Sequence[Option] | None = options_setting(or_actions=True)
    features: Any = features_setting()
    _: KW_ONLY
    mu: Any = policy_setting("a policy over options to evaluate")

    _target = "mu"

    def _set_up(self) -> None:
        self.options = self._take(self.options, or_actions=True)
        self._set_up_policies()


class TDC(_GradientTD):
    """TDC. It controls (Greedy-GQ) or, given `policy`, predicts that policy's state values."""

    features: Any = features_setting()
    _: KW_ONLY
    policy: Any = policy_setting("a policy to evaluate")

    _target = "policy"

    def _set_up(self) -> None:
        self._choose_among(None)
        self._set_up_policies()
