"""What `OptionCritic`, `A2OC` and `DQNOC` share: acting, the gradient step and logging."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor, safe_mean
from stable_baselines3.common.vec_env import VecEnv

from gym_options import _checks as check
from gym_options._sampling import new_stream
from gym_options.agents.deep.learned_options import learned_options
from gym_options.agents.deep.losses import Batch, Coefficients, ascent
from gym_options.agents.deep.policy import Estimates, OptionCriticPolicy, each, to_numpy
from gym_options.agents.deep.returns import Rollout
from gym_options.agents.deep.safety import SafeAlgorithm
from gym_options.agents.presets import Presets
from gym_options.options import Option

Outputs = tuple[torch.Tensor, torch.Tensor]

VALUE_MEMORY = 10_000
"""Roughly how many recent targets set the standardisation of values."""


class OptionAlgorithm(SafeAlgorithm, Presets):
    """Collects `n_steps` steps of each env under call-and-return, then calls `train`."""

    policy: OptionCriticPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), OptionCriticPolicy
    )
    default_log_interval = 1
    n_steps: int

    def __init__(
        self,
        policy: str | type[OptionCriticPolicy],
        env: Any,
        n_options: int,
        learning_rate: Any,
        gamma: float,
        max_grad_norm: float,
        **sb3: Any,
    ) -> None:
        if isinstance(policy, str):
            check.choice("policy", policy, self.policy_aliases)
        if not callable(learning_rate):
            check.number("learning_rate", learning_rate, 0)
        super().__init__(policy, env, learning_rate, support_multi_env=True, **sb3)
        if policy == "CnnPolicy" and len(self.observation_space.shape or ()) != 3:
            raise ValueError(f"CnnPolicy needs image observations, got {self.observation_space}")
        self.n_options = check.integer("n_options", n_options)
        self.gamma = check.number("gamma", gamma, 0, 1)
        self.max_grad_norm = check.positive("max_grad_norm", max_grad_norm)
        self.options_frozen = False
        self.lifetime_steps = 0
        """Steps learned from in all calls of `learn`, across saves. Schedules follow it."""
        self.option_statistics: dict[str, Any] = {}
        """What was last logged about the options."""
        self._moments = [0.0, 0.0, 0.0, 0.0]
        self._last_option = np.zeros(0, dtype=np.int64)

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = SafeAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if wrapped.has_attr("smdp"):
            raise ValueError(
                "env's steps vary in length, which a fixed gamma gets wrong; use SMDPPPO"
            )
        return wrapped

    def _policy_settings(self) -> dict[str, Any]:
        return {}

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        settings = {"n_options": self.n_options, **self._policy_settings(), **self.policy_kwargs}
        spaces = self.observation_space, self.action_space
        self.policy = self.policy_class(*spaces, self.lr_schedule, **settings).to(self.device)  # type: ignore[assignment]
        self.n_options = self.policy.n_options
        self._seed_streams(self.seed)
        self.freeze_options(self.options_frozen)
        self._usage, self._starts = np.zeros(self.n_options), np.zeros(2)
        self._totals = np.zeros(4)

    def _seed_streams(self, seed: int | None) -> None:
        # Apart, so that evaluating during training leaves the training as it is.
        entropy = None if seed is None else [seed, self.lifetime_steps]
        self._rng = np.random.default_rng(entropy)
        self._stream, self.policy.stream = new_stream(self._rng), new_stream(self._rng)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and hasattr(self, "policy"):
            self._seed_streams(seed)

    def freeze_options(self, frozen: bool = True) -> Self:
        """Fix the options' policies and terminations, so that only the choice among them learns."""
        self.options_frozen = frozen
        for name, parameter in self.policy.network.named_parameters():
            parameter.requires_grad_(name.startswith("critic.") or not frozen)
        self._trained = [p for p in self.policy.parameters() if p.requires_grad]
        self.policy.optimizer.zero_grad()
        return self

    @property
    def options(self) -> Sequence[Option]:
        """A copy of the learned options, as callables of the env's raw observations."""
        return learned_options(self.policy, self.get_vec_normalize_env())

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_trained",
            "_rng",
            "_usage",
            "_starts",
            "_totals",
        ]

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps`, rounded up to whole rollouts; log every few rollouts."""
        if self.env is None:
            raise ValueError("env is missing: pass it to load, or call set_env")
        total_timesteps = check.integer("total_timesteps", total_timesteps, 0)
        resets = reset_num_timesteps or self._last_obs is None
        total_timesteps, callback = self._setup_learn(
            total_timesteps,
            callback,
            reset_num_timesteps,
            tb_log_name or type(self).__name__,
            progress_bar,
        )
        if resets:
            self._last_option = np.full(self.n_envs, self.n_options)
        callback.on_training_start(locals(), globals())
        iteration, interval = 0, log_interval or self.default_log_interval
        while self.num_timesteps < total_timesteps:
            callback.on_rollout_start()
            rollout = self.collect_rollout(callback)
            if rollout is None:
                break
            callback.on_rollout_end()
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            self._current_progress_remaining = max(self._current_progress_remaining, 0.0)
            self._update_learning_rate(self.policy.optimizer)
            self.train(rollout)
            iteration += 1
            if iteration % interval == 0 or self.num_timesteps >= total_timesteps:
                self.logger.record("time/iterations", iteration, exclude="tensorboard")
                self.dump_logs()
        callback.on_training_end()
        return self

    def train(self, rollout: Rollout) -> None:
        """Learn from one rollout."""
        raise NotImplementedError

    def _after_step(
        self, option: Any, observations: Any, rewards: Any, dones: Any, infos: Any, new_obs: Any
    ) -> None:
        """See each step of the envs, before `_last_obs` moves on."""

    @torch.inference_mode()
    def collect_rollout(self, callback: BaseCallback) -> Rollout | None:
        """Step the envs `n_steps` times; return None if the callback stops the training."""
        env: Any = self.env
        policy, n_envs = self.policy, self.n_envs
        if policy.training and self._has_modes:
            policy.set_training_mode(False)
        seen, steps = [], []
        finals: list[Any] = []
        size = self.n_steps * n_envs
        next_row = np.arange(size) + n_envs
        for t in range(self.n_steps):
            observations = each(np.array, self._last_obs)
            features = policy.features(obs_as_tensor(observations, self.device))
            last_option = self._last_option
            actions, state = policy.decide(
                features, last_option, policy.allowed(observations), self._stream
            )
            clipped_actions = policy.to_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += n_envs
            self.lifetime_steps += n_envs
            seen.append(observations)
            steps.append((actions, last_option, state.option, state.switched, rewards.copy()))
            self._after_step(state.option, observations, rewards, dones, infos, new_obs)
            self._last_obs, self._last_episode_starts, self._last_option = (
                new_obs,
                dones,
                state.option,
            )
            if np.count_nonzero(dones):
                self._last_option = np.where(dones, self.n_options, state.option)
                self._update_info_buffer(infos, dones)
                for e in np.flatnonzero(dones):
                    self._episode_num += 1
                    next_row[t * n_envs + e] = -1
                    if infos[e].get("TimeLimit.truncated"):
                        next_row[t * n_envs + e] = size + n_envs + len(finals)
                        finals.append(
                            each(lambda x: np.array(x)[None], infos[e]["terminal_observation"])
                        )
            callback.update_locals(locals())
            if not callback.on_step():
                return None
        stacked = each(lambda *parts: np.concatenate(parts), *seen, self._last_obs, *finals)
        action, last_option, option, switched, reward = map(
            np.concatenate, zip(*steps, strict=True)
        )
        if not np.isfinite(reward).all():
            raise ValueError(
                f"env returned a NaN or infinite reward before step {self.num_timesteps}"
            )
        self._usage += np.bincount(option, minlength=self.n_options)
        self._starts += np.count_nonzero(switched), np.count_nonzero(last_option == self.n_options)
        return Rollout(
            stacked, action, last_option, option, switched, reward.astype(np.float32), next_row
        )

    @property
    def _has_modes(self) -> bool:
        """Whether the network has layers, such as dropout, that differ in training."""
        return "features_extractor_class" in self.policy_kwargs

    def _outputs(self, observations: Any) -> Outputs:
        """Run the network on a batch of tensors."""
        if self._has_modes:
            self.policy.set_training_mode(torch.is_grad_enabled() and not self.options_frozen)
        features = self.policy.features(observations)
        return self.policy.network.act(features), self.policy.network.judge(features)

    def _estimates(
        self, outputs: Sequence[torch.Tensor], observations: Any, cost: float
    ) -> Estimates:
        actor, critic = map(to_numpy, outputs)
        return self.policy.estimates(actor, critic, observations, cost)

    def _track_values(self, targets: NDArray[Any], errors: NDArray[Any]) -> None:
        """Keep the critic's outputs near mean 0 and variance 1, whatever the rewards' scale."""
        count, mean, variance, miss = self._moments
        count = min(count + len(targets), max(VALUE_MEMORY, len(targets)))
        deviations = targets - mean
        drift = float(deviations.sum()) / count
        variance += (float(deviations @ deviations) - len(targets) * variance) / count - drift**2
        mean, variance = mean + drift, max(variance, 0.0)
        miss += (float(errors @ errors) - len(errors) * miss) / count
        self._moments = [count, mean, variance, miss]
        # The scale also covers the errors, or level targets would be out of a small step's reach.
        network, scale = (
            self.policy.network,
            max(math.sqrt(max(variance, miss, 0)), 0.01 * abs(mean), 0.01),
        )
        if max(abs(mean - network.value_shift), abs(scale - network.value_scale)) > 0.1 * scale:
            network.rescale_values(mean, scale)

    def _gradients(
        self, outputs: Outputs, batch: Batch, rows: NDArray[np.int64], coefficients: Coefficients
    ) -> list[NDArray[np.float32]]:
        """Return the mean loss's gradients by the outputs, whose first rows are `batch[rows]`."""
        actor, critic = map(to_numpy, outputs)
        gradients = [np.zeros_like(actor), np.zeros_like(critic)]
        scratch = np.empty((4, actor.shape[1]))
        ascent(
            batch,
            rows,
            actor,
            critic,
            coefficients,
            gradients[0],
            gradients[1],
            scratch,
            self._totals,
        )
        for gradient in gradients:
            gradient *= -1 / len(rows)
        return gradients

    def _descend(self, outputs: Outputs, gradients: list[NDArray[np.float32]]) -> None:
        """Take one optimiser step, unless the gradient is not finite."""
        for parameter in self._trained:
            parameter.grad = None
        skip = int(self.options_frozen)
        tensors = [torch.from_numpy(gradient).to(self.device) for gradient in gradients[skip:]]
        torch.autograd.backward(outputs[skip:], tensors)
        grads = [p.grad for p in self._trained if p.grad is not None]
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads))))
        if not math.isfinite(norm):
            raise ValueError(
                f"the loss is NaN or infinite at step {self.num_timesteps}, and the update was not "
                "applied; check the env's observations, or lower learning_rate"
            )
        if norm > self.max_grad_norm:
            torch._foreach_mul_(grads, self.max_grad_norm / norm)
        self.policy.optimizer.step()
        self._n_updates += 1

    def dump_logs(self) -> None:
        """Write the logs, with option statistics over the steps since the last call."""
        record, seconds = self.logger.record, max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        if steps := self._usage.sum():
            chosen, first = self._starts
            self.option_statistics = {
                "started": int(chosen),
                "mean_duration": float(steps / max(chosen, 1)),
                "usage": self._usage / steps,
                "termination_rate": float((chosen - first) / max(steps - first, 1)),
            }
            for key in ("mean_duration", "termination_rate"):
                record(f"options/{key}", self.option_statistics[key])
            for o, share in enumerate(self._usage / steps):
                record(f"options/usage_{o}", share)
        if weight := self._totals[0]:
            record(
                "train/value_loss", self._totals[1] / weight * self.policy.network.value_scale**2
            )
            record("train/approx_kl", self._totals[2] / weight)
            record("train/clip_fraction", self._totals[3] / weight)
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        record("time/time_elapsed", int(seconds), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self._usage[:] = self._starts[:] = self._totals[:] = 0
        self.logger.dump(step=self.num_timesteps)
