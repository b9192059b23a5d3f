"""The loop of the deep agents that learn options: act by call-and-return, train, and log."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from gym_options import _checks as check
from gym_options._running import OptionState, names_of, usage_logs
from gym_options._sampling import new_stream
from gym_options.agents.deep.algorithm import DeepAlgorithm
from gym_options.agents.deep.batches import each, to_tensor
from gym_options.agents.deep.callbacks import Locals, OnDemand
from gym_options.agents.deep.defaults import Cooling
from gym_options.agents.deep.encoders import is_picture
from gym_options.agents.deep.heads import of_option
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.rollout import Rollout
from gym_options.agents.deep.statistics import OptionCounts
from gym_options.agents.deep.tables import reader
from gym_options.agents.deep.updates import Updater


class CallAndReturn(DeepAlgorithm):
    """Collects a `Rollout` under call-and-return, calls `train`, and repeats.

    Attributes:
        lifetime_steps: steps taken in all calls of `learn`, across saves. Schedules follow it.
        option_statistics: what was last logged about the options.
        rollout_buffer: the rollout that is being collected, or else the last one.
    """

    policy: OptionCriticPolicy
    n_options: int
    default_log_interval = 1
    _updater: Updater

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        policy_base: type[BasePolicy],
        policy_kwargs: dict[str, Any] | None,
        **settings: Any,
    ) -> None:
        if isinstance(policy, str):
            check.choice("policy", policy, self.policy_aliases)
        elif not (isinstance(policy, type) and issubclass(policy, policy_base)):
            raise ValueError(
                f"policy must be a name or a kind of {policy_base.__name__}, got {policy}"
            )
        super().__init__(
            policy, env, policy_kwargs=dict(policy_kwargs or {}), support_multi_env=True, **settings
        )
        if policy == "CnnPolicy" and env is not None and not is_picture(self.observation_space):
            raise ValueError(
                f"CnnPolicy needs image observations, got {self.observation_space}; use MlpPolicy"
            )
        self.convolves = policy in ("CnnPolicy", "MultiInputPolicy")
        self.lifetime_steps = 0
        self.options_frozen = False
        self.option_statistics: dict[str, Any] = {}
        self.rollout_buffer: Rollout | None = None
        self._last_option = np.zeros(0, dtype=np.int64)
        self._restarting = np.zeros(0, dtype=bool)

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = DeepAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if wrapped.has_attr("smdp"):
            raise ValueError(
                "env's steps vary in length, which a fixed gamma gets wrong; use SMDPPPO"
            )
        return wrapped

    @property
    def rollout_length(self) -> int:
        """The steps of each env in a rollout."""
        raise NotImplementedError

    def train(self, rollout: Rollout) -> None:
        """Learn from one rollout.

        Args:
            rollout: the steps just taken.
        """
        raise NotImplementedError

    def _seed_streams(self, seed: int | None) -> None:
        # Apart, so that evaluating during training leaves the training as it is.
        entropy = None if seed is None else [seed, self.lifetime_steps]
        self._rng = np.random.default_rng(entropy)
        self._stream, self.policy.stream = new_stream(self._rng), new_stream(self._rng)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the env, the global generators (as SB3 does), training and `predict`.

        Args:
            seed: None draws one.
        """
        super().set_random_seed(seed)
        if "policy" in vars(self):
            self._seed_streams(seed)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rng", "_counts", "_updater"]

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train the agent.

        Args:
            total_timesteps: the steps to take, over all envs; rounded up to whole rollouts.
            callback: an SB3 callback, a list of them, or a function. It sees PPO's `locals`.
            log_interval: the rollouts between two logs; by default `default_log_interval`.
            tb_log_name: the name of the TensorBoard run; by default the class's.
            reset_num_timesteps: restart `num_timesteps` and the episodes.
            progress_bar: show one.

        Returns:
            The agent.
        """
        if self.env is None:
            raise ValueError("env is missing: pass it to load, or call set_env")
        resets = reset_num_timesteps or self._last_obs is None
        with self._learning():
            total_timesteps, callback = self._setup_learn(
                check.integer("total_timesteps", total_timesteps, 0),
                callback,
                reset_num_timesteps,
                tb_log_name or type(self).__name__,
                progress_bar,
            )
            if resets:
                self._begin_episodes()
            self._counts = OptionCounts(self.n_options)
            callback.on_training_start(Locals(locals() | {"iteration": 0}), globals())
            self._alternate(total_timesteps, callback, log_interval or self.default_log_interval)
            callback.on_training_end()
        return self

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        """Hold a normaliser still where its moving would change what frozen options do."""
        normalizer = self._vec_normalize_env
        with contextlib.ExitStack() as stack:
            if self.options_frozen and normalizer is not None and normalizer.norm_obs:
                stack.callback(setattr, normalizer, "training", normalizer.training)
                normalizer.training = False
            yield

    def _alternate(self, total_timesteps: int, callback: BaseCallback, interval: int) -> None:
        """Collect and train in turn, and log after each `interval` rollouts."""
        iteration, began = 0, self.num_timesteps
        while self.num_timesteps < total_timesteps:
            ahead = (total_timesteps - self.num_timesteps) / (total_timesteps - began)
            callback.on_rollout_start()
            if (rollout := self.collect_rollout(callback)) is None:
                break
            callback.on_rollout_end()
            if not np.isfinite(rollout.rewards).all():
                raise ValueError(
                    f"env returned a NaN or infinite reward before step {self.num_timesteps}"
                )
            self._current_progress_remaining = max(1 - self.num_timesteps / total_timesteps, 0.0)
            cooling = isinstance(self.learning_rate, Cooling)  # It starts anew with each call.
            rate = self.lr_schedule(ahead if cooling else self._current_progress_remaining)
            update_learning_rate(self.policy.optimizer, rate)
            self.logger.record("train/learning_rate", rate)
            if rollout.real.any():
                self._counts.add(rollout)
                self.train(rollout)
            iteration += 1
            callback.update_locals({"iteration": iteration})
            if iteration % interval == 0 or self.num_timesteps >= total_timesteps:
                self.logger.record("time/iterations", iteration, exclude="tensorboard")
                self.dump_logs()

    def _read_losses(self) -> None:
        """Fetch the last updates' figures for the log, and raise if any is not finite."""
        if broken := self._updater.read():
            raise ValueError(
                f"the loss is NaN or infinite at step {self.num_timesteps}, in {broken}, and the "
                "update was not applied; check those terms and the env's observations, or lower "
                "learning_rate"
            )

    def _begin_episodes(self) -> None:
        """Take note that every env has just been reset."""
        self._last_option = np.full(self.n_envs, self.n_options)
        self._restarting = np.zeros(self.n_envs, dtype=bool)

    def _after_step(self, rollout: Rollout, t: int, dones: Any, infos: Any) -> None:
        """See step `t` of the envs, once the callbacks have."""

    def _decider(self) -> Callable[[Any, Any], tuple[NDArray[Any], OptionState]]:
        """Return what acts in the next rollout, given observations as arrays and as tensors."""
        policy, read = self.policy, reader(self.policy.network, calls=self.rollout_length)

        def decide(observations: Any, tensors: Any) -> tuple[NDArray[Any], OptionState]:
            if (allowed := policy.allowed(observations)) is not None:
                allowed[self._restarting] = True
            return policy.decide(
                tensors,
                last_option=self._last_option,
                allowed=allowed,
                stream=self._stream,
                read=read,
            )

        return decide

    def collect_rollout(self, callback: BaseCallback) -> Rollout | None:
        """Step the envs `rollout_length` times.

        Args:
            callback: is called after each step.

        Returns:
            The steps, or None if the callback stops the training.
        """
        env: Any = self.env
        policy, none, has_dummy_steps = self.policy, self.n_options, self._has_dummy_steps
        as_tensor = functools.partial(to_tensor, device=self.device)
        rollout = Rollout(self.rollout_length, self._last_obs, self.n_envs, none)
        self.rollout_buffer, decide = rollout, self._decider()
        callback.update_locals(
            {"env": env, "rollout_buffer": rollout, "n_rollout_steps": rollout.n_steps}
        )
        for t in range(rollout.n_steps):
            if policy.training:
                policy.set_training_mode(False)
            observations = each(lambda x, t=t: x[t], rollout.observations)
            obs_tensor, restarting = each(as_tensor, observations), self._restarting
            rows, state = decide(observations, obs_tensor)
            clipped_actions = policy.network.actions.to_env(rows)
            new_obs, rewards, dones, infos = env.step(clipped_actions)

            rollout.act(t, rows)
            rollout.arrive(t + 1, new_obs)
            rollout.last_options[t], rollout.options[t] = self._last_option, state.option
            rollout.switched[t] = state.switched
            self._last_obs, self._last_episode_starts = new_obs, dones
            self._last_option, steps = state.option, self.n_envs
            if has_dummy_steps:
                rollout.real[t], self._restarting = ~restarting, dones
                self._last_option = np.where(restarting, none, state.option)
                steps -= int(np.count_nonzero(restarting))
            self.num_timesteps += steps
            self.lifetime_steps += steps
            if np.count_nonzero(dones):
                self._last_option = np.where(dones, none, self._last_option)
                self._update_info_buffer(infos, dones)
                for e in np.flatnonzero(dones).tolist():
                    self._episode_num += 1
                    rollout.end_episode(t, e, infos[e])

            step = obs_tensor, state.option, rows
            callback.update_locals(
                {
                    "n_steps": t,
                    "obs_tensor": obs_tensor,
                    "options": state.option,
                    "actions": rows.reshape(clipped_actions.shape),
                    "clipped_actions": clipped_actions,
                    "values": OnDemand(functools.partial(self._values, *step)),
                    "log_probs": OnDemand(functools.partial(self._log_probs, *step)),
                    "new_obs": new_obs,
                    "rewards": rewards,
                    "dones": dones,
                    "infos": infos,
                }
            )
            going_on = callback.on_step()
            rollout.rewards[t] = rewards
            self._after_step(rollout, t, dones, infos)
            if not going_on:
                return None
        return rollout

    @torch.no_grad()
    def _values(self, observations: Any, option: NDArray[np.int64], _: Any) -> torch.Tensor:
        """Q(s, o) of the running options, as a column."""
        q = self.policy.network(observations).q
        return of_option(q, to_tensor(option, self.device)).unsqueeze(1)

    @torch.no_grad()
    def _log_probs(self, observations: Any, option: NDArray[np.int64], rows: Any) -> torch.Tensor:
        """log π(a | s, o) of the running options."""
        heads = self.policy.network(observations)
        policy = heads.policy_of(to_tensor(option, self.device))
        log_prob: torch.Tensor
        log_prob, _ = heads.actions.log_prob_and_entropy(policy, to_tensor(rows, self.device))
        return log_prob

    def dump_logs(self) -> None:
        """Write the logs: means of the loss terms and option statistics since the last call."""
        record, seconds = self.logger.record, max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        for name, value in self._updater.means().items():
            record(f"train/{name}", value)
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        if self._counts.steps.any():
            self.option_statistics = self._counts.statistics()
            self._counts = OptionCounts(self.n_options)
            for key in ("mean_duration", "termination_rate"):
                record(f"options/{key}", self.option_statistics[key])
            for key, share in usage_logs(self.option_statistics["usage"], names_of(self)).items():
                record(key, share)
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        record("time/time_elapsed", int(seconds), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)
