"""What `SMDPDQN` and `SMDPPPO` share: the wrapper's gamma and masks, and true episode logs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, is_vecenv_wrapped

from gym_options.agents.deep.policy import each
from gym_options.agents.deep.safety import SafeAlgorithm
from gym_options.wrappers.smdp import SMDPSpec


class PrimitiveMonitor(VecEnvWrapper):
    """Puts undiscounted returns and primitive steps in `info["episode"]`, over a Monitor's."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._totals = np.zeros((self.num_envs, 2))

    def reset(self) -> Any:
        self._totals[:] = 0
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._totals += [(info["undiscounted_reward"], info["duration"]) for info in infos]
        if not np.isfinite(rewards).all():
            raise ValueError("env returned a NaN or infinite reward")
        for e in np.flatnonzero(dones):
            score, steps = self._totals[e].tolist()
            infos[e]["episode"] = {**infos[e].get("episode", {}), "r": score, "l": int(steps)}
            self._totals[e] = 0
        return observations, rewards, dones, infos


class SMDPAlgorithm(SafeAlgorithm):
    """`num_timesteps` counts decisions, and `primitive_steps` the wrapped env's steps."""

    gamma: float
    smdp: SMDPSpec
    primitive_steps = 0

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = SafeAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if not wrapped.has_attr("smdp"):
            raise ValueError("env must be wrapped in gym_options.wrappers.SMDPWrapper")
        return (
            wrapped if is_vecenv_wrapped(wrapped, PrimitiveMonitor) else PrimitiveMonitor(wrapped)
        )

    def _read_wrapper(self, gamma: float | None) -> None:
        """Take over the wrapper's settings. A `gamma` from elsewhere must agree with them."""
        if self.env is None:
            return
        specs = self.env.get_attr("smdp")
        gammas = {spec.gamma for spec in specs} | ({gamma} - {None})
        if len(gammas) > 1:
            raise ValueError(
                f"gamma comes from the SMDPWrapper and must be one value, got {gammas}"
            )
        self.smdp, self.gamma = specs[0], specs[0].gamma
        self._sees_wrapper = (
            self.smdp.observation_space == self.env.get_attr("observation_space")[0]
        )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *more: Any,
        **named: Any,
    ) -> Any:
        if self.env is None:
            raise ValueError("env is missing: pass it to load, or call set_env")
        self._read_wrapper(self.gamma)
        if reset_num_timesteps:
            self.primitive_steps = 0
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *more, **named)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        super()._update_info_buffer(infos, dones)
        for info in infos:
            self.primitive_steps += info["duration"]
            self.logger.record_mean("options/mean_duration", info["duration"])
        self.logger.record("time/primitive_steps", self.primitive_steps)

    def _masks(self, observation: Any, action_masks: Any) -> NDArray[np.bool_] | None:
        """Return the given masks, or those of the options' initiation sets at `observation`."""
        if action_masks is not None or not self.smdp.initiations.tests:
            return None if action_masks is None else np.asarray(action_masks, dtype=bool)
        if not self._sees_wrapper:
            raise ValueError(
                "predict needs action_masks, since a wrapper changes the options' observations"
            )
        if self._vec_normalize_env is not None:
            observation = self._vec_normalize_env.unnormalize_obs(observation)
        if not self.policy.is_vectorized_observation(observation):
            return self.smdp.initiations(each(lambda x: np.asarray(x)[()], observation)) > 0
        n = len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
        return np.array(
            [self.smdp.initiations(each(lambda x, i=i: x[i], observation)) > 0 for i in range(n)]
        )
