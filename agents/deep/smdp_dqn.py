"""DQN for steps of varying length."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.utils import LinearSchedule

from gym_options import _checks as check
from gym_options.agents.deep.exploration import Exploration
from gym_options.agents.deep.smdp_base import SMDPAlgorithm


class _Discounted(ReplayBuffer):
    """Also keeps each step's discount and next mask; `next_masks` are those of the last sample."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        shape = self.buffer_size, self.n_envs
        self.discounts = np.zeros(shape, dtype=np.float32)
        self.masks = np.zeros((*shape, spaces.flatdim(self.action_space)), dtype=bool)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        self.discounts[self.pos] = [info["discount"] for info in infos]
        self.masks[self.pos] = [info["action_mask"] for info in infos]
        # SB3 draws each sample's env out of our sight, so the stored action carries that index.
        action = action + self.masks.shape[2] * np.arange(self.n_envs)
        super().add(obs, next_obs, action, reward, done, infos)

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        sample = super()._get_samples(batch_inds, env)
        rows, envs = batch_inds, sample.actions[:, 0].numpy(force=True) // self.masks.shape[2]
        self.next_masks = self.to_torch(self.masks[rows, envs])
        discounts = self.to_torch(self.discounts[rows, envs, None])
        return sample._replace(actions=sample.actions % self.masks.shape[2], discounts=discounts)


class SMDPReplayBuffer(_Discounted):
    """For array observations."""


class SMDPDictReplayBuffer(_Discounted, DictReplayBuffer):
    """For Dict observations."""


class SMDPDQN(SMDPAlgorithm, DQN):
    """DQN on an `SMDPWrapper`, with the target R + gamma ** k max Q over options that can start.

    It takes DQN's arguments. `gamma` comes from the wrapper.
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
        # Options' values can be a hundredth apart, so the step size must fall for the best to show.
        defaults: dict[str, Any] = {
            "learning_rate": LinearSchedule(1e-3, 1e-5, 1),
            "buffer_size": 100_000,
            "batch_size": 128,
        }
        defaults |= {"target_update_interval": 100, "exploration_fraction": 0.4}
        defaults |= {"exploration_final_eps": 0.1}
        super().__init__(policy, env, _init_setup_model=False, **(defaults | settings))
        check.choice("n_steps", self.n_steps, [1])
        check.choice("replay_buffer_class", self.replay_buffer_class, [None])
        self._read_wrapper(gamma)
        self._exploration = Exploration(
            self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction
        )
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.replay_buffer_class = SMDPDictReplayBuffer if is_dict else SMDPReplayBuffer
        super()._setup_model()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._rng = np.random.default_rng(seed)

    def _on_step(self) -> None:
        super()._on_step()
        self._exploration.plan(self._total_timesteps)
        self.exploration_rate = self._exploration(self._n_calls * self.n_envs)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _choose(self, observation: Any, masks: Any, epsilon: float) -> Any:
        tensors, batched = self.policy.obs_to_tensor(observation)
        with torch.no_grad():
            scores = self.q_net(tensors).numpy(force=True)
        exploring = self._rng.random((len(scores), 1)) < epsilon
        scores = np.where(exploring, self._rng.random(scores.shape), scores)
        actions = np.where(True if masks is None else masks, scores, -np.inf).argmax(axis=1)
        return actions if batched else actions[0]

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> Any:
        assert self.env is not None
        masks = (
            np.array(self.env.env_method("action_masks")) if self.smdp.initiations.tests else None
        )
        epsilon = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        actions = self._choose(self._last_obs, masks, epsilon)
        return actions, actions

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> Any:
        """Choose among the options that can start at `observation`, or among `action_masks`."""
        self.policy.set_training_mode(False)
        epsilon = 0.0 if deterministic else self.exploration_rate
        return self._choose(observation, self._masks(observation, action_masks), epsilon), state

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        buffer: Any = self.replay_buffer
        for _ in range(gradient_steps):
            sample = buffer.sample(batch_size, env=self._vec_normalize_env)
            with torch.no_grad():
                later = self.q_net_target(sample.next_observations).masked_fill(
                    ~buffer.next_masks, -math.inf
                )
                later = later.amax(dim=1, keepdim=True).nan_to_num(neginf=0.0)
                target = sample.rewards + (1 - sample.dones) * sample.discounts * later
            q = self.q_net(sample.observations).gather(1, sample.actions.long())
            loss = torch.nn.functional.smooth_l1_loss(q, target)
            if not math.isfinite(loss.item()):
                raise ValueError(
                    f"the loss is NaN or infinite at step {self.num_timesteps}; lower learning_rate"
                )
            self.policy.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
            self.logger.record_mean("train/loss", loss.item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
