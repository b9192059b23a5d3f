"""MaskablePPO for steps of varying length."""

from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from scipy.special import softmax
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import FloatSchedule
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options.agents.deep.batches import to_numpy, to_tensor
from gym_options.agents.deep.smdp_base import SMDPAlgorithm
from gym_options.agents.deep.spaces import layer_sizes
from gym_options.agents.inspection import Inspection
from gym_options.envs.vec_env import DUMMY_STEP


class SemiMarkovBuffer(RolloutBuffer):
    """GAE with a discount for each step.

    Attributes:
        discounts: `[t, e]`, γ^k.
        cut_off: `[t, e]`, the value left over where a time limit ended the episode.
        real: `[t, e]`, False where a next-step vector env only restarted.
    """

    def reset(self) -> None:
        super().reset()
        shape = self.buffer_size, self.n_envs
        self.discounts, self.cut_off = np.zeros((2, *shape), dtype=np.float32)
        self.real = np.ones(shape, dtype=bool)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        later = np.vstack([self.values[1:], to_numpy(last_values).reshape(1, -1)])
        going_on = self.discounts * (1 - np.vstack([self.episode_starts[1:], dones]))
        errors = self.rewards + self.discounts * self.cut_off + going_on * later - self.values
        advantage = 0.0
        for t in reversed(range(self.buffer_size)):
            self.advantages[t] = advantage = errors[t] + self.gae_lambda * going_on[t] * advantage
        self.returns = self.advantages + self.values

    def get(self, batch_size: int | None = None) -> Generator[Any]:
        next(super().get(1))  # It lays the envs' steps end to end.
        rows = np.flatnonzero(self.real.T)
        rows = rows[torch.randperm(len(rows)).numpy()]
        for some in np.array_split(rows, max(len(rows) // (batch_size or len(rows)), 1)):
            yield self._get_samples(some)


class SMDPRolloutBuffer(SemiMarkovBuffer, MaskableRolloutBuffer):
    """For array observations."""


class SMDPDictRolloutBuffer(SemiMarkovBuffer, MaskableDictRolloutBuffer):
    """For Dict observations."""


class _Logits(nn.Module):
    """The actor of a MaskablePPO policy."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.layers = nn.Sequential(
            policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net
        )

    def forward(self, observations: Any) -> Tensor:
        logits: Tensor = self.layers(
            preprocess_obs(observations, self.space, self.normalize_images)
        )
        return logits


class SMDPPPO(SMDPAlgorithm, MaskablePPO):
    """MaskablePPO on an `SMDPWrapper`, with γ^k in GAE and in time-limit bootstraps.

    Args:
        policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy".
        env: an `SMDPWrapper`, or a vector env of them.
        gamma: comes from the wrapper; if it is given, it must agree.
        settings: MaskablePPO's arguments, with the defaults in `DEFAULTS`.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.options import Option
        >>> from gym_options.wrappers import SMDPWrapper
        >>> pushes = [Option(lambda x, a=a: a, max_steps=20) for a in (0, 2)]
        >>> model = SMDPPPO("MlpPolicy", SMDPWrapper(gym.make("MountainCar-v0"), pushes), seed=0)
        >>> model.learn_steps(1000).num_timesteps < 60  # Decisions.
        True
    """

    DEFAULTS = {"n_steps": 512, "learning_rate": 1e-3, "ent_coef": 0.01}
    CHECKS = SMDPAlgorithm.CHECKS | {"ent_coef": SMDPAlgorithm.CHECKS["vf_coef"]}
    rollout_buffer: Any

    def _policy_settings(self) -> dict[str, Any]:
        settings = super()._policy_settings()
        if settings.get("net_arch") is not None:
            settings["net_arch"] = layer_sizes(settings["net_arch"])
        return settings

    def _setup_model(self) -> None:
        self._begin_setup()
        keyed = isinstance(self.observation_space, spaces.Dict)
        self.rollout_buffer_class = self.rollout_buffer_class or (
            SMDPDictRolloutBuffer if keyed else SMDPRolloutBuffer
        )
        super()._setup_model()
        self._finish_setup()

    def _apply_settings(self) -> None:
        super()._apply_settings()
        kind = self.rollout_buffer_class
        if kind is None or not issubclass(kind, SemiMarkovBuffer):
            raise ValueError(f"rollout_buffer_class must be a kind of SemiMarkovBuffer, got {kind}")
        check.integer("n_steps * n_envs", self.n_steps * self.n_envs, 1 + self.normalize_advantage)
        check.integer("batch_size", self.batch_size, 1 + self.normalize_advantage)
        self.clip_range = FloatSchedule(self.clip_range)
        if self.clip_range_vf is not None:
            self.clip_range_vf = FloatSchedule(self.clip_range_vf)

    def collect_rollouts(
        self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int, *more: Any
    ) -> bool:
        # A new buffer fits the settings as they are now.
        self.rollout_buffer = self.rollout_buffer_class(  # type: ignore[misc]
            n_rollout_steps, self.observation_space, self.action_space, self.device,
            gae_lambda=self.gae_lambda, n_envs=self.n_envs, **self.rollout_buffer_kwargs,
        )  # fmt: skip
        return super().collect_rollouts(env, callback, self.rollout_buffer, n_rollout_steps, *more)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        """This is the one call that shows a step's infos before the buffer gets the step."""
        super()._update_info_buffer(infos, dones)
        buffer = self.rollout_buffer
        for e, info in enumerate(infos):
            buffer.real[buffer.pos, e] = DUMMY_STEP not in info
            buffer.discounts[buffer.pos, e] = info.get("discount", 0)
            if dones[e] and info.get("TimeLimit.truncated"):
                info["TimeLimit.truncated"] = False  # Or SB3 would bootstrap by gamma.
                final = self.policy.obs_to_tensor(info["terminal_observation"])[0]
                with torch.no_grad():
                    buffer.cut_off[buffer.pos, e] = self.policy.predict_values(final).item()

    def train(self) -> None:
        """MaskablePPO's update, with the value loss and the advantages in the values' own scale."""
        buffer = self.rollout_buffer
        if np.count_nonzero(buffer.real) < 1 + self.normalize_advantage:
            return
        self._follow_values(
            targets=to_tensor(buffer.returns[buffer.real], self.device),
            errors=to_tensor(buffer.advantages[buffer.real], self.device),
        )
        scale, vf_coef = self.value_scale.scale.item(), self.vf_coef
        buffer.advantages /= scale
        vars(self)["vf_coef"] = vf_coef / scale**2
        try:
            super().train()
        finally:
            vars(self)["vf_coef"] = vf_coef

    def _value_layers(self) -> list[nn.Module]:
        return [self.policy.value_net]

    def _scorer(self) -> nn.Module:
        return _Logits(self.policy)

    def _ranks(self, scores: NDArray[Any], rng: np.random.Generator | None) -> NDArray[Any]:
        return scores if rng is None else scores + rng.gumbel(size=scores.shape)

    @torch.no_grad()
    def _inspection(self, seen: Any, scores: NDArray[Any], masks: NDArray[Any]) -> Inspection:
        value = to_numpy(self.policy.predict_values(self.policy.obs_to_tensor(seen)[0]))[:, 0]
        mu = softmax(np.where(masks, scores, -np.inf), axis=1)
        return Inspection(q=None, beta=None, mu=mu, policy=None, value=value.astype(np.float64))
