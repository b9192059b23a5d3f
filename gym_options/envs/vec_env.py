"""A Gymnasium vector env as a Stable-Baselines3 `VecEnv`."""

import time
from typing import Any

import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorRewardWrapper,
    VectorWrapper,
)
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from gym_options import _checks as check
from gym_options._env_code import autoreset_mode
from gym_options._states import row_of
from gym_options.envs.vector import NativeVectorEnv

DUMMY_STEP = "dummy_step"
"""The key in the info of a step in which a copy only restarted, and ignored its action."""

_STATELESS = {
    f"gymnasium.wrappers.vector.vectorize_{x}" for x in ("observation", "action", "reward")
}


def _split(info: Any, n: int) -> list[dict[str, Any]]:
    """Return a dict for each copy, given Gymnasium's dict of arrays or `DictInfoToList`'s list."""
    if isinstance(info, list):
        return info
    infos: list[dict[str, Any]] = [{} for _ in range(n)]
    for key, values in info.items():
        if key.startswith("_") or key == "final_obs":
            continue
        column = _split(values, n) if isinstance(values, dict) else values
        for i in np.flatnonzero(info[f"_{key}"]) if f"_{key}" in info else range(n):
            infos[i][key] = column[i]
    return infos


def _restarts_single_copies(env: VectorEnv[Any, Any, Any]) -> bool:
    """Whether resetting some copies is known to leave the others, and every wrapper, alone."""
    while isinstance(env, VectorWrapper):
        kind = type(env)
        plain_steps = VectorWrapper.step, VectorRewardWrapper.step, VectorActionWrapper.step
        plain = kind.reset is VectorWrapper.reset and kind.step in plain_steps
        if not plain and kind.__module__ not in _STATELESS:
            return False
        env = env.env
    return isinstance(env, NativeVectorEnv | SyncVectorEnv | AsyncVectorEnv)


class VecEnvAdapter(VecEnv):
    """Serves a Gymnasium vector env to SB3, with `Monitor`'s episode statistics.

    SB3 expects a copy to restart in the step that ends its episode. Under next-step autoreset, the
    adapter restarts it by a partial reset where that is known to be safe.

    Args:
        env: any Gymnasium vector env.
        clip_rewards: hand out the rewards' signs. The statistics keep the true scores.
        dummy_steps: where a partial reset is not safe, let the env restart the copy in the next
            step, and put the key `DUMMY_STEP` in that step's info. Our agents leave such steps out;
            stock SB3 would learn from them, so without this argument such an env is refused.

    Attributes:
        dummy_steps: whether there are such steps.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], clip_rewards: bool = False, dummy_steps: bool = False
    ) -> None:
        self.env, self.clip_rewards = env, clip_rewards
        mode = autoreset_mode(env)
        self.dummy_steps = mode is AutoresetMode.NEXT_STEP and not _restarts_single_copies(env)
        self._resets_copies = mode is not AutoresetMode.SAME_STEP and not self.dummy_steps
        if self.dummy_steps and not dummy_steps:
            raise ValueError(
                f"env {env} restarts a copy in a step of its own, which SB3 would learn from; give "
                "it to our agents as it is, or make it with vectorization_mode='sync', leave out "
                "stateful vector wrappers and use SB3's, such as VecNormalize"
            )
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = env.metadata
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, dtype=int)
        self._restarting = np.zeros(env.num_envs, dtype=bool)
        self._began = time.time()

    def reset(self) -> Any:
        seed = self._seeds[0]
        seed = None if seed is None else seed % (2**31 - self.num_envs)  # ale-py takes no more.
        observations, info = self.env.reset(seed=seed, options=self._options[0] or None)
        self.reset_infos = _split(info, self.num_envs)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        self._restarting = np.zeros(self.num_envs, dtype=bool)
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        dones, infos = np.logical_or(terminated, truncated), _split(info, self.num_envs)
        self._returns += rewards
        self._lengths += 1
        if self.dummy_steps:
            for i in np.flatnonzero(self._restarting).tolist():
                infos[i][DUMMY_STEP] = True
                self._returns[i] = self._lengths[i] = 0
            self._restarting = dones.copy()
        if np.count_nonzero(dones):
            for i in np.flatnonzero(dones).tolist():
                if isinstance(info, list):
                    last = infos[i].pop("final_obs", row_of(observations, i))
                else:
                    last = row_of(info.get("final_obs", observations), i)
                infos[i] |= infos[i].pop("final_info", {})
                infos[i]["terminal_observation"] = last
                infos[i]["TimeLimit.truncated"] = not terminated[i]
                # A recorder inside the env saw the rewards before any wrapper changed them.
                counted = {"r": self._returns[i], "l": self._lengths[i]} | infos[i].get(
                    "episode", {}
                )
                infos[i]["episode"] = {
                    "r": float(counted["r"]),
                    "l": int(counted["l"]),
                    "t": time.time() - self._began,
                }
            self._returns[dones] = self._lengths[dones] = 0
            if self._resets_copies:
                observations, _ = self.env.reset(options={"reset_mask": dones.copy()})
        rewards = np.sign(rewards) if self.clip_rewards else rewards
        return observations, np.array(rewards, dtype=np.float32), dones, infos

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
