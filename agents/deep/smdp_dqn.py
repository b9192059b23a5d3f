"""DQN for steps of varying length."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import DQN
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from gym_options.agents.deep.batches import each, to_numpy
from gym_options.agents.deep.network import epsilon_greedy
from gym_options.agents.deep.off_policy import Replaying
from gym_options.agents.deep.smdp_base import SMDPAlgorithm
from gym_options.agents.deep.spaces import critic_sizes
from gym_options.agents.inspection import Inspection


class SMDPDQN(SMDPAlgorithm, Replaying, DQN):
    """DQN on an `SMDPWrapper`, with the target R + γ^k max Q over the options that can start.

    Where an option leaves the observation as it was, its own value replaces the max: the consistent
    Bellman operator of Bellemare et al. (2016). An option that does nothing would otherwise be
    worth γ times the best, which is within a network's error, and a greedy agent that takes it once
    takes it for ever. The best option and its value stay the same.

    Args:
        policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy".
        env: an `SMDPWrapper`, or a vector env of them.
        gamma: comes from the wrapper; if it is given, it must agree.
        settings: DQN's arguments, with the defaults in `DEFAULTS`.
    """

    DEFAULTS = {
        # Options' values can be a hundredth apart, so the step size must fall for the best to show.
        "learning_rate": LinearSchedule(1e-3, 1e-5, 1),
        "buffer_size": 100_000,
        "batch_size": 128,
        "target_update_interval": 100,
        "exploration_fraction": 0.4,
        "exploration_final_eps": 0.1,
    }

    def _policy_settings(self) -> dict[str, Any]:
        settings = super()._policy_settings()
        if settings.get("net_arch") is not None:
            settings["net_arch"] = critic_sizes(settings["net_arch"], "SMDPDQN")
        return settings

    def _setup_model(self) -> None:
        self._begin_setup()
        self.set_random_seed(self.seed)
        self._update_buffer(self.action_space, semi_markov=True)
        # DQN would choose a buffer of its own for these.
        given = self.n_steps, self.replay_buffer_class
        self.n_steps, self.replay_buffer_class = 1, type(self.replay_buffer)
        super()._setup_model()
        self.n_steps, self.replay_buffer_class = given
        self._finish_setup()

    def _apply_settings(self) -> None:
        super()._apply_settings()
        self._update_buffer(self.action_space, semi_markov=True)
        self._update_exploration()

    def _update_exploration(self) -> None:
        self.exploration_rate = self._falling(
            self.exploration_initial_eps,
            self.exploration_final_eps,
            steps=self._n_calls * self.n_envs,
        )

    def _setup_learn(self, *arguments: Any, **named: Any) -> Any:
        self._in_first_run = self.first_run_steps is None
        return super()._setup_learn(*arguments, **named)

    def _on_step(self) -> None:
        super()._on_step()
        if self._step_budget and self._in_first_run:  # It will take about this many decisions.
            self.first_run_steps = self.num_timesteps * self._step_budget / self.primitive_steps
        self._update_exploration()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _value_layers(self) -> list[nn.Module]:
        return [self.q_net.q_net[-1], self.q_net_target.q_net[-1]]

    def _scorer(self) -> nn.Module:
        return self.q_net

    def _ranks(self, scores: NDArray[Any], rng: np.random.Generator | None) -> NDArray[Any]:
        return scores if rng is None else _epsilon_greedy_ranks(scores, self.exploration_rate, rng)

    def _inspection(self, seen: Any, scores: NDArray[Any], masks: NDArray[Any]) -> Inspection:
        q, allowed = torch.from_numpy(scores), torch.from_numpy(masks.copy())
        mu = to_numpy(epsilon_greedy(q, allowed, self.exploration_rate)).astype(np.float64)
        value = np.where(masks, scores, -np.inf).max(axis=1)
        return Inspection(q=scores, beta=None, mu=mu, policy=None, value=value)

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> Any:
        assert self.env is not None
        epsilon = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        ranks = _epsilon_greedy_ranks(self._scores(self._last_obs)[0], epsilon, self._rng)
        actions = np.where(self.env.env_method("action_masks"), ranks, -1).argmax(axis=1)
        return actions, actions

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        for _ in range(gradient_steps):
            sample = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            with torch.no_grad():
                later = self.q_net_target(sample.next_observations)
                allowed = later.where(sample.next_masks, -math.inf)
                again = allowed.gather(1, sample.actions)
                stayed = _equal(sample.observations, sample.next_observations) & again.isfinite()
                best = again.where(stayed, allowed.amax(dim=1, keepdim=True))
                target = sample.rewards + (1 - sample.dones) * sample.discounts * best.nan_to_num(
                    nan=math.nan, neginf=0.0
                )
                # The target network's values stand in for the errors, which would need a pass.
                self._follow_values(targets=target, errors=target - later.mean(dim=1, keepdim=True))
            q = self.q_net(sample.observations).gather(1, sample.actions)
            error = (q - target) / self.value_scale.scale
            loss = nn.functional.smooth_l1_loss(error, torch.zeros_like(error))
            if not math.isfinite(loss.item()):
                raise ValueError(
                    f"the loss is NaN or infinite at step {self.num_timesteps}; lower learning_rate"
                )
            self.policy.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
            self.logger.record_mean("train/loss", loss.item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")


def _equal(first: Any, second: Any) -> torch.Tensor:
    """Return a column that says which rows of two batches of observations are the same."""
    same = each(lambda x, y: (x == y).reshape(len(x), -1), first, second)
    return torch.cat([*same.values()] if isinstance(same, dict) else [same], 1).all(1, True)


def _epsilon_greedy_ranks(
    q: NDArray[Any], epsilon: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Rank the options by their values with ties at random, or with probability ε at random."""
    exploring = rng.random((len(q), 1)) < epsilon
    return np.lexsort([rng.random(q.shape), np.where(exploring, 0, q)]).argsort()
