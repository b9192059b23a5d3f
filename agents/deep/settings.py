"""The deep agents' settings: checked whenever they are set, and in force from then on."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from gym_options import _checks as check

type Check = Callable[[str, Any], Any]


def optional(inner: Check) -> Check:
    """Let a check pass None too."""
    return lambda name, value: None if value is None else inner(name, value)


def _or_schedule(inner: Check) -> Check:
    return lambda name, value: value if callable(value) else inner(name, value)


def _flag(name: str, value: Any) -> bool:
    return bool(check.choice(name, value, [False, True]))


def _train_freq(name: str, value: Any) -> TrainFreq:
    frequency, unit = (
        value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    )
    check.choice(f"the unit of {name}", unit, ["step", "episode", *TrainFrequencyUnit])
    return TrainFreq(check.integer(name, frequency), TrainFrequencyUnit(unit))


_share = functools.partial(check.number, low=0, high=1)
_weight = functools.partial(check.number, low=0)

CHECKS: dict[str, Check] = {
    **dict.fromkeys(["gamma", "gae_lambda", "tau", "epsilon", "exploration_fraction"], _share),
    **dict.fromkeys(["exploration_initial_eps", "exploration_final_eps"], _share),
    **dict.fromkeys(["vf_coef", "diversity_coef", "rms_prop_eps"], _weight),
    **dict.fromkeys(["ent_coef", "initial_ent_coef", "termination_ent_coef"], optional(_weight)),
    **dict.fromkeys(["option_ent_coef", "usage_ent_coef", "deliberation_cost"], optional(_weight)),
    **dict.fromkeys(["n_options", "n_steps", "batch_size", "n_epochs"], check.integer),
    **dict.fromkeys(["buffer_size", "target_update_interval"], check.integer),
    **dict.fromkeys(["normalize_advantage", "normalize_values", "update_all"], _flag),
    **dict.fromkeys(["influence", "use_rms_prop", "compile", "bfloat16"], _flag),
    "stats_window_size": check.integer,
    "fourier_octaves": optional(functools.partial(check.integer, low=0)),
    "normalize_observations": optional(_flag),
    "learning_rate": optional(_or_schedule(_weight)),
    "sharing": optional(functools.partial(check.number, low=0, high=0.99)),
    **dict.fromkeys(["persistence", "fading", "consistency_coef"], optional(_weight)),
    "initial_termination": optional(functools.partial(check.number, low=1e-6, high=1 - 1e-6)),
    "clip_range": _or_schedule(check.positive),
    "clip_range_vf": optional(_or_schedule(check.positive)),
    "max_grad_norm": check.positive,
    "target_kl": optional(check.positive),
    "learning_starts": functools.partial(check.integer, low=0),
    "gradient_steps": functools.partial(check.integer, low=-1),
    "train_freq": _train_freq,
    "use_sde": functools.partial(check.choice, allowed=[False]),
    "seed": optional(functools.partial(check.integer, low=0, high=2**32 - 1)),
}


class Settings:
    """Makes each argument of the constructors an attribute that takes effect or is refused.

    A subclass reads its settings where it uses them, or passes them on in `_apply_settings`.
    """

    CHECKS: ClassVar[dict[str, Check]] = CHECKS
    FIXED: ClassVar[frozenset[str]] = frozenset({"policy_kwargs", "device"})
    """Settings that the network and its optimiser are built from."""

    _is_set_up = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in setting_names(type(self)):
            super().__setattr__(name, value)
            return
        if name in self.CHECKS:
            value = self.CHECKS[name](name, value)
        if not self._is_set_up:
            super().__setattr__(name, value)
            return
        before = vars(self).get(name)
        self._check_change(name, before, value)
        super().__setattr__(name, value)
        try:
            self._changed(name)
        except ValueError:
            super().__setattr__(name, before)
            self._changed(name)
            raise

    def _check_change(self, name: str, before: Any, value: Any) -> None:
        if name in self.FIXED and not np.array_equal(before, value):
            raise ValueError(
                f"{name} is {before!r} and cannot become {value!r}, since the network is built "
                "from it; make a new agent" + (", or pass device to load" * (name == "device"))
            )

    def _changed(self, name: str) -> None:
        """Put a newly assigned setting into effect."""
        self._apply_settings()

    def _apply_settings(self) -> None:
        """Bring whatever is derived from the settings up to date."""


def _setting_names(agent: type) -> frozenset[str]:
    """Return the names of the optional arguments of an agent's constructors."""
    kinds = [kind for kind in agent.__mro__ if ".common." not in kind.__module__]
    names = {
        name
        for kind in kinds
        if "__init__" in vars(kind)
        for name, parameter in check.signature_of(vars(kind)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty
    }
    return frozenset(names - {"_init_setup_model"})


setting_names: Callable[[type], frozenset[str]] = functools.cache(_setting_names)


def check_names(agent: type, settings: dict[str, Any]) -> None:
    """Refuse settings that an agent does not have."""
    if unknown := settings.keys() - setting_names(agent):
        raise ValueError(f"{agent.__name__} has no setting {', '.join(sorted(unknown))}")
