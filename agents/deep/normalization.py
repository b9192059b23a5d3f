"""Keeping a model's `VecNormalize` with it, beyond the env that it was trained in."""

import copy
import pickle
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from gym_options.agents.deep.spaces import parts_of


class Standardisation(NamedTuple):
    """What a `VecNormalize` does to one part of an observation, as of some moment."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    limit: float

    def __call__(self, part: Any) -> NDArray[np.float32]:
        standard = (part - self.mean) / self.deviation
        return np.asarray(standard.clip(-self.limit, self.limit), dtype=np.float32)

    def undone(self, standard: Any) -> NDArray[np.float64]:
        """Return the part as it was, unless it was clipped. Whole numbers come back exactly."""
        part = standard * self.deviation + self.mean
        rounding = 1e-6 * (self.limit * self.deviation + np.abs(self.mean))
        return np.where(np.abs(part - part.round()) < rounding, part.round(), part)


def standardisations(normalizer: VecNormalize | None) -> dict[str | None, Standardisation]:
    """Return a copy of what is done to each part, by the keys of `parts_of`."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    moments: Any = normalizer.obs_rms
    return {
        key: Standardisation(
            x.mean.copy(), np.sqrt(x.var + normalizer.epsilon), normalizer.clip_obs
        )
        for key, x in (moments if isinstance(moments, dict) else {None: moments}).items()
    }


def standardised(observations: Any, parts: dict[str | None, Standardisation]) -> Any:
    """Normalise raw observations; of a dict, whichever keys it has."""
    if isinstance(observations, dict):
        return {key: parts[key](x) if key in parts else x for key, x in observations.items()}
    return parts[None](observations) if None in parts else observations


def unnormalized(observations: Any, normalizer: VecNormalize | None) -> Any:
    """Return observations as they were before they went through a normaliser."""
    undo: Any = {key: part.undone for key, part in standardisations(normalizer).items()}
    return standardised(observations, undo)


class _NoEnv(gym.Env[Any, Any]):
    """Holds a normaliser whose model has no env. SB3 cannot copy or save one that has none."""

    def __init__(self, normalizer: VecNormalize) -> None:
        self.observation_space = normalizer.observation_space
        self.action_space = normalizer.action_space


def unattached(normalizer: VecNormalize) -> VecNormalize:
    """Return a copy that is around no env, as unpickling leaves it."""
    return normalizer if normalizer.venv is None else pickle.loads(pickle.dumps(normalizer))


def normalized(env: VecEnv | None, normalizer: VecNormalize) -> VecEnv:
    """Put an `unattached` normaliser around `env`, or inside its wrappers where the space fits."""
    env = DummyVecEnv([lambda: _NoEnv(normalizer)]) if env is None else env
    ours, theirs = (
        {key: part.shape for key, part in parts_of(x.observation_space).items()}
        for x in (normalizer, env)
    )
    if ours == theirs:
        normalizer.set_venv(env)
        return normalizer
    if not isinstance(env, VecEnvWrapper):
        raise ValueError(
            f"the model was trained under a VecNormalize of {normalizer.observation_space}, and no "
            "part of env has that space; wrap env as it was in training"
        )
    outer = object.__new__(type(env))  # A copy, so that the user's env stays as it is.
    vars(outer).update(vars(env), venv=normalized(env.venv, normalizer))
    return outer


def hand_over(old: VecNormalize, new: VecNormalize) -> None:
    """Give a normaliser that has seen nothing yet the statistics of another."""
    if not (old.norm_obs and new.norm_obs):
        new.ret_rms = copy.deepcopy(old.ret_rms) if new.ret_rms.count < 1 else new.ret_rms
        return
    moments: Any = new.obs_rms
    if all(x.count < 1 for x in (moments.values() if isinstance(moments, dict) else [moments])):
        new.obs_rms, new.ret_rms = copy.deepcopy((old.obs_rms, old.ret_rms))
