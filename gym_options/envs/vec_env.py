"""A Gymnasium vector env as a Stable-Baselines3 `VecEnv`."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from gym_options import _checks as check
from gym_options.envs.vector import NativeVectorEnv


def _entry(batch: Any, i: int) -> Any:
    if isinstance(batch, dict):
        return {key: _entry(value, i) for key, value in batch.items()}
    return batch[i].copy() if isinstance(batch[i], np.ndarray) else batch[i]


def _split(info: dict[str, Any], n: int) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{} for _ in range(n)]
    for key, values in info.items():
        if key.startswith(("_", "final_")):
            continue
        column = _split(values, n) if isinstance(values, dict) else values
        for i in np.flatnonzero(info[f"_{key}"]) if f"_{key}" in info else range(n):
            infos[i][key] = column[i]
    return infos


class VecEnvAdapter(VecEnv):
    """Serves a Gymnasium vector env to SB3, with `Monitor`'s episode statistics.

    Args:
        env: one of our native vector envs, a `SyncVectorEnv` or `AsyncVectorEnv`, or any vector env
            with same-step autoreset.
        clip_rewards: hand out the rewards' signs. The statistics keep the true scores.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], clip_rewards: bool = False) -> None:
        self.env, self.clip_rewards = env, clip_rewards
        self._same_step = env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP
        maskable = isinstance(env.unwrapped, NativeVectorEnv | SyncVectorEnv | AsyncVectorEnv)
        if not self._same_step and not maskable:
            raise ValueError(
                f"env {env} cannot restart single copies; make it with same-step autoreset or "
                "with vectorization_mode='sync'"
            )
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = env.metadata
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, dtype=int)
        self._began = time.time()

    def reset(self) -> Any:
        observations, info = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = _split(info, self.num_envs)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        dones, infos = np.logical_or(terminated, truncated), _split(info, self.num_envs)
        self._returns += rewards
        self._lengths += 1
        if dones.any():
            last = _split(info.get("final_info", {}), self.num_envs)
            for i in np.flatnonzero(dones).tolist():
                infos[i] |= last[i] | {
                    "terminal_observation": _entry(info.get("final_obs", observations), i),
                    "TimeLimit.truncated": not terminated[i],
                    "episode": {
                        "r": float(self._returns[i]),
                        "l": int(self._lengths[i]),
                        "t": time.time() - self._began,
                    },
                }
            self._returns[dones] = self._lengths[dones] = 0
            if not self._same_step:
                observations, _ = self.env.reset(options={"reset_mask": dones})
        rewards = np.sign(rewards) if self.clip_rewards else rewards
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Any:
        return self.env.render()

    def _separate(self, name: str) -> SyncVectorEnv | AsyncVectorEnv:
        if not isinstance(base := self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(f"the copies of {base} have no {name} of their own; use `env`")
        return base

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        owner: Any = self.env.unwrapped
        if isinstance(owner, SyncVectorEnv | AsyncVectorEnv):
            if not self.has_attr(attr_name):  # An error would end the workers.
                raise AttributeError(attr_name)
            values = owner.call("get_wrapper_attr", attr_name)
            return [values[i] for i in self._get_indices(indices)]
        if isinstance(owner, NativeVectorEnv) and not hasattr(owner, attr_name):
            owner = owner.env
        return [getattr(owner, attr_name) for _ in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        if isinstance(base := self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            return bool(base.call("has_wrapper_attr", attr_name)[0])
        return super().has_attr(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        check.choice("indices", indices, [None])
        self._separate(attr_name).set_attr(attr_name, [value] * self.num_envs)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        check.choice("indices", indices, [None])
        return list(self._separate(method_name).call(method_name, *args, **kwargs))

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
