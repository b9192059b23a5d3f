"""A replay buffer for steps of any length, with n-step returns."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from gym_options._files import replacing
from gym_options.agents.deep.batches import each, to_tensor
from gym_options.envs.vec_env import DUMMY_STEP


class Samples(NamedTuple):
    """SB3's fields, for a run of up to n steps, with two more.

    Attributes:
        rewards: the run's discounted sum.
        discounts: the product of its steps' discounts.
        last_actions: the action of its last step.
        next_masks: the actions that can follow it, if the buffer keeps masks.
    """

    observations: Any
    actions: Tensor
    next_observations: Any
    dones: Tensor
    rewards: Tensor
    discounts: Tensor
    last_actions: Tensor
    next_masks: Tensor | None


def _check_finite(name: str, values: NDArray[Any]) -> None:
    """A step that was kept would break the updates for as long as it is replayed."""
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        raise ValueError(f"env returned a NaN or infinite {name}")


class OptionReplayBuffer(ReplayBuffer):
    """SB3's buffer, whose actions are options.

    Args:
        semi_markov: keep each step's "discount" and "action_mask" from an `SMDPWrapper`'s infos.

    Attributes:
        n_steps: the length of a sampled run of steps, unless an episode ends sooner.
        gamma: the discount of a step, unless `semi_markov`.
        rng: draws the samples.
    """

    def __init__(self, *arguments: Any, semi_markov: bool = False, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        shape = self.buffer_size, self.n_envs
        self.n_steps, self.gamma, self.rng = 1, 1.0, np.random.default_rng()
        self.actions = self.actions.astype(np.int32)
        self.real, self.cut = np.ones(shape, dtype=bool), np.zeros(shape, dtype=bool)
        self.discounts: NDArray[np.float32] | None = None
        self.masks: NDArray[np.bool_] | None = None
        if semi_markov:
            self.discounts = np.zeros(shape, dtype=np.float32)
            self.masks = np.zeros((*shape, spaces.flatdim(self.action_space)), dtype=bool)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        _check_finite("reward", reward)
        for observations in obs, next_obs:
            each(functools.partial(_check_finite, "observation"), observations)
        row = self.pos
        self.cut[row] = done
        for e, info in enumerate(infos):
            self.real[row, e] = real = DUMMY_STEP not in info
            if real and self.discounts is not None and self.masks is not None:
                self.discounts[row, e], self.masks[row, e] = info["discount"], info["action_mask"]
        super().add(obs, next_obs, action, reward, done, infos)

    def end_episodes(self) -> None:
        """Keep runs of steps from going on past the newest ones, as when the envs are reset."""
        self.cut[self.pos - 1] = True
        if self.optimize_memory_usage:  # The next step overwrites where these arrived.
            self.real[self.pos - 1] &= self.dones[self.pos - 1] > 0

    def _draw(self, n: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows and envs of `n` real steps."""
        # To save memory, the oldest row may hold the observations that the newest arrived in.
        skipped = int(self.full and self.optimize_memory_usage)
        oldest, n_rows = (self.pos + skipped) * self.full, self.size() - skipped
        rows, envs = np.divmod(self.rng.integers(n_rows * self.n_envs, size=n), self.n_envs)
        rows = (rows + oldest) % self.buffer_size
        while len(again := np.flatnonzero(~self.real[rows, envs])):
            rows[again] = (self.rng.integers(n_rows, size=len(again)) + oldest) % self.buffer_size
            envs[again] = self.rng.integers(self.n_envs, size=len(again))
        return rows, envs

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Samples:  # type: ignore[override]
        """Return Σ_k (Π_(j<k) γ_j) r_k over runs of up to `n_steps` steps, and where they end."""
        first, envs = self._draw(batch_size)
        last, going = first, np.ones(batch_size, dtype=bool)
        rewards, discounts = np.zeros(batch_size), np.ones(batch_size)
        for k in range(self.n_steps):
            if k:
                following = (last + 1) % self.buffer_size
                going &= (
                    ~self.cut[last, envs] & (following != self.pos) & self.real[following, envs]
                )
                last = np.where(going, following, last)
            rewards += going * discounts * self._normalize_reward(self.rewards[last, envs], env)
            step = self.gamma if self.discounts is None else self.discounts[last, envs]
            discounts = np.where(going, discounts * step, discounts)
        if self.optimize_memory_usage:
            arrived = self.observations[(last + 1) % self.buffer_size, envs]
        else:
            arrived = each(lambda x: x[last, envs], self.next_observations)

        def tensors(batch: Any) -> Any:
            return each(lambda x: to_tensor(x, self.device), batch)

        ended = self.dones[last, envs] * (1 - self.timeouts[last, envs])
        began = each(lambda x: x[first, envs], self.observations)
        return Samples(
            observations=tensors(self._normalize_obs(began, env)),
            actions=tensors(self.actions[first, envs].astype(np.int64)),
            next_observations=tensors(self._normalize_obs(arrived, env)),
            dones=tensors(ended[:, None]),
            rewards=tensors(rewards[:, None]),
            discounts=tensors(discounts[:, None]),
            last_actions=tensors(self.actions[last, envs].astype(np.int64)),
            next_masks=None if self.masks is None else tensors(self.masks[last, envs]),
        )

    def refill(self, other: ReplayBuffer) -> None:
        """Take the newest steps of another buffer, whatever its size and number of envs.

        Each env's steps stay in order, and are laid end to end down this buffer's columns.
        """
        spaces_of = [(x.observation_space, x.action_space) for x in (self, other)]
        if spaces_of[0] != spaces_of[1]:
            raise ValueError(f"the replay buffer is for {spaces_of[1]}, not for {spaces_of[0]}")
        skipped = int(other.full and other.optimize_memory_usage)
        order = (
            (other.pos + skipped) * other.full + np.arange(other.size() - skipped)
        ) % other.buffer_size
        room = self.buffer_size - self.optimize_memory_usage
        order = order[max(len(order) - room * self.n_envs // other.n_envs, 0) :]
        n_rows = -(-len(order) * other.n_envs // self.n_envs)
        envs, rows = np.divmod(np.arange(len(order) * other.n_envs), max(len(order), 1))
        columns, places = np.divmod(np.arange(len(rows)), max(n_rows, 1))
        source, target = (order[rows], envs), (places, columns)

        def copy(ours: NDArray[Any], theirs: NDArray[Any], source: Any = source) -> None:
            ours[target] = theirs[source]

        arrived = other.observations if other.optimize_memory_usage else other.next_observations
        after = (source[0] + other.optimize_memory_usage) % other.buffer_size, envs
        if self.optimize_memory_usage:
            self.observations[places + 1, columns] = arrived[after]
        else:
            each(lambda ours, theirs: copy(ours, theirs, after), self.next_observations, arrived)
        each(copy, self.observations, other.observations)
        self.real[:n_rows], self.cut[:] = False, False
        self.real[target] = True
        for name in (
            "actions",
            "rewards",
            "dones",
            "timeouts",
            "real",
            "cut",
            "discounts",
            "masks",
        ):
            if vars(self)[name] is not None and vars(other).get(name) is not None:
                copy(vars(self)[name], vars(other)[name])
        ends = (rows == len(order) - 1) | (places == n_rows - 1)
        self.cut[target] |= ends | (self.dones[target] > 0)
        if self.optimize_memory_usage:  # What follows the end of one env's steps is another's.
            self.real[target] &= rows < len(order) - 1
        self.pos, self.full = n_rows % self.buffer_size, n_rows == self.buffer_size


class DictOptionReplayBuffer(OptionReplayBuffer, DictReplayBuffer):  # type: ignore[misc]
    """The same for Dict observations."""


def replay_class_for(space: spaces.Space[Any]) -> type[OptionReplayBuffer]:
    """Return the buffer for an observation space."""
    return DictOptionReplayBuffer if isinstance(space, spaces.Dict) else OptionReplayBuffer


def save_buffer(buffer: ReplayBuffer, path: Any) -> None:
    """Pickle a buffer to an open file, or to a path, where a failure leaves the earlier file."""
    if not isinstance(path, str | os.PathLike):
        save_to_pkl(path, buffer)
        return
    with replacing(path if Path(path).suffix else f"{path}.pkl") as scratch:
        save_to_pkl(scratch, buffer)
