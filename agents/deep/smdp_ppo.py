"""MaskablePPO for steps of varying length."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from stable_baselines3.common.buffers import RolloutBuffer

from gym_options.agents.deep.smdp_base import SMDPAlgorithm


class _Discounted(RolloutBuffer):
    """GAE with a discount for each step, and the value left over at time limits."""

    def reset(self) -> None:
        super().reset()
        self.discounts, self.cut_off = np.zeros(
            (2, self.buffer_size, self.n_envs), dtype=np.float32
        )

    def compute_returns_and_advantage(self, last_values: torch.Tensor, dones: np.ndarray) -> None:
        later = np.vstack([self.values[1:], last_values.numpy(force=True).reshape(1, -1)])
        going_on = self.discounts * (1 - np.vstack([self.episode_starts[1:], dones]))
        errors = self.rewards + self.discounts * self.cut_off + going_on * later - self.values
        advantage = 0.0
        for t in reversed(range(self.buffer_size)):
            self.advantages[t] = advantage = errors[t] + self.gae_lambda * going_on[t] * advantage
        self.returns = self.advantages + self.values


class SMDPRolloutBuffer(_Discounted, MaskableRolloutBuffer):
    """For array observations."""


class SMDPDictRolloutBuffer(_Discounted, MaskableDictRolloutBuffer):
    """For Dict observations."""


class SMDPPPO(SMDPAlgorithm, MaskablePPO):
    """MaskablePPO on an `SMDPWrapper`, with gamma ** k in GAE and in time-limit bootstraps.

    It takes MaskablePPO's arguments. `gamma` comes from the wrapper.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        gamma: float | None = None,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        defaults: dict[str, Any] = {"n_steps": 512, "learning_rate": 1e-3, "ent_coef": 0.01}
        super().__init__(policy, env, _init_setup_model=False, **(defaults | settings))
        self._read_wrapper(gamma)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.rollout_buffer_class = SMDPDictRolloutBuffer if is_dict else SMDPRolloutBuffer
        super()._setup_model()

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        """This is the one call that shows a step's infos before the buffer gets the step."""
        super()._update_info_buffer(infos, dones)
        buffer: Any = self.rollout_buffer
        for e, info in enumerate(infos):
            buffer.discounts[buffer.pos, e] = info["discount"]
            if dones[e] and info.get("TimeLimit.truncated"):
                info["TimeLimit.truncated"] = False  # Or SB3 would bootstrap by gamma.
                final = self.policy.obs_to_tensor(info["terminal_observation"])[0]
                with torch.no_grad():
                    buffer.cut_off[buffer.pos, e] = self.policy.predict_values(final).item()

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> Any:
        """Choose among the options that can start at `observation`, or among `action_masks`."""
        masks = self._masks(observation, action_masks)
        return super().predict(observation, state, episode_start, deterministic, masks)
