"""What the deep Q-learners share: a replay buffer, and an ε that survives saving."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from gym_options.agents.deep import migration
from gym_options.agents.deep.algorithm import DeepAlgorithm
from gym_options.agents.deep.batches import each, take
from gym_options.agents.deep.normalization import unnormalized
from gym_options.agents.deep.replay import OptionReplayBuffer, replay_class_for, save_buffer
from gym_options.agents.deep.rollout import Rollout


class Replaying(DeepAlgorithm):
    """Keeps `replay_buffer` in step with DQN's settings.

    Attributes:
        first_run_steps: the length of the first call of `learn`. ε falls over a share of it.
    """

    buffer_size: int
    n_steps: int
    gamma: float
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any]
    optimize_memory_usage: bool
    exploration_fraction: float
    replay_buffer: Any = None
    first_run_steps: float | None = None
    _rng: np.random.Generator

    def _falling(self, initial: float, final: float, *, steps: int) -> float:
        """Return where a value that falls as ε does stands after so many steps in all."""
        length = self.exploration_fraction * (self.first_run_steps or 0)
        done = min(steps / max(length, 1), 1)
        return (1 - done) * initial + done * final

    def _setup_learn(self, total_timesteps: int, *arguments: Any, **named: Any) -> Any:
        last = self._last_obs
        total_timesteps, callback = super()._setup_learn(total_timesteps, *arguments, **named)
        self.first_run_steps = self.first_run_steps or total_timesteps
        if isinstance(self.replay_buffer, OptionReplayBuffer):
            self.replay_buffer.rng = self._rng
            if self._last_obs is not last and self.replay_buffer.size():
                self.replay_buffer.end_episodes()
        elif self._has_dummy_steps:
            raise ValueError(
                "a replay_buffer_class of your own would learn from the restarts of a next-step "
                "vector env; subclass OptionReplayBuffer, or use autoreset_mode='SameStep'"
            )
        return total_timesteps, callback

    def _update_buffer(self, options: spaces.Space[Any], **extra: Any) -> None:
        """Make the buffer that the settings ask for, unless it is there; keep its steps."""
        kind, settings = self.replay_buffer_class, dict(self.replay_buffer_kwargs or {})
        n_steps = self.n_steps
        if kind is NStepReplayBuffer:
            n_steps = settings.pop("n_steps", 3)
            settings.pop("gamma", None)
        if kind in (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            kind = replay_class_for(self.observation_space)
        assert kind is not None
        if issubclass(kind, OptionReplayBuffer):
            settings |= extra
        elif extra or n_steps > 1:
            raise ValueError(
                f"replay_buffer_class {kind.__name__} cannot keep steps of varying length; "
                "subclass gym_options.agents.deep.replay.OptionReplayBuffer"
            )
        settings["optimize_memory_usage"] = self.optimize_memory_usage
        if (plan := (kind, self.buffer_size, settings)) != vars(self).get("_buffer_plan"):
            new = kind(
                self.buffer_size, self.observation_space, options, device=self.device,
                n_envs=self.n_envs, **settings,
            )  # fmt: skip
            if self.replay_buffer is not None and self.replay_buffer.size():
                if not isinstance(new, OptionReplayBuffer):
                    raise ValueError(f"the steps so far cannot be moved to a new {kind.__name__}")
                new.refill(self.replay_buffer)
            self.replay_buffer, self._buffer_plan = new, plan
        if isinstance(self.replay_buffer, OptionReplayBuffer):
            self.replay_buffer.n_steps, self.replay_buffer.gamma = n_steps, self.gamma
            self.replay_buffer.rng = self._rng

    def _keep_step(self, rollout: Rollout, t: int, *, actions: Any, dones: Any, infos: Any) -> None:
        """Keep step `t` of a rollout for replay, as it was before any `VecNormalize`."""
        began, arrived = take(rollout.observations, t), take(rollout.observations, t + 1)
        rewards, normalizer = rollout.rewards[t], self._vec_normalize_env
        if normalizer is not None:
            began, rewards = self._last_original_obs, normalizer.get_original_reward()
            arrived = self._last_original_obs = normalizer.get_original_obs()
        if np.count_nonzero(dones):
            arrived = each(np.array, arrived)
            for e in np.flatnonzero(dones):
                final = unnormalized(infos[e]["terminal_observation"], normalizer)
                each(lambda batch, row, e=e: batch.__setitem__(e, row), arrived, final)
        began, arrived = each(np.asarray, began), each(np.asarray, arrived)  # `add` edits dicts.
        self.replay_buffer.add(began, arrived, actions, rewards, dones, infos)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_buffer_plan"]

    def save_replay_buffer(self, path: Any) -> None:
        """Pickle the replay buffer, which `save` leaves out.

        Args:
            path: a path, which gets `.pkl` if it has no suffix, or an open binary file.
        """
        save_buffer(self.replay_buffer, path)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Replace the buffer's steps by saved ones. If they do not all fit, the buffer grows.

        Args:
            path: what `save_replay_buffer` wrote. It is a pickle: load only files that you trust.
            truncate_last_traj: end the saved episodes, since the envs go on from elsewhere.
        """
        saved = migration.load_replay_buffer(path)
        if not isinstance(self.replay_buffer, OptionReplayBuffer):
            self.replay_buffer, saved.device = saved, self.device
            return
        if (held := saved.size() * saved.n_envs) > self.buffer_size:
            self.buffer_size = -(-held // self.n_envs) * self.n_envs
        self.replay_buffer.refill(saved)
        if not truncate_last_traj:
            newest = self.replay_buffer.pos - 1
            self.replay_buffer.cut[newest] = self.replay_buffer.dones[newest] > 0
