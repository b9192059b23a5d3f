"""One way to step a single env, a Gymnasium vector env in any autoreset mode, or a `VecEnv`."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from gym_options._env_code import autoreset_mode
from gym_options.experiments.layers import is_sb3


class Stepper:
    """Steps an env whose copies restart by themselves, as SB3's do.

    Attributes:
        starts: the copies whose observation is the first of an episode.
        idle: the copies whose next action will be ignored.
    """

    def __init__(self, env: Any, n_envs: int) -> None:
        self.env, self.n_envs = env, n_envs
        self._observations: Any = None

    def reset(self, seed: int | None) -> None:
        """Start an episode in every copy."""
        self._observations = self._reset(seed)
        self.starts, self.idle = np.ones(self.n_envs, bool), np.zeros(self.n_envs, bool)

    def _reset(self, seed: int | None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()

    def observe(self) -> Any:
        """Return the observations to act on, after restarting the copies that wait for it."""
        return self._observations

    def step(self, actions: Any) -> NDArray[np.bool_]:
        """Take one step, and return which copies are done."""
        self._observations, _, done, _ = self.env.step(actions)
        self.starts = np.array(done, bool)
        return self.starts


class _Single(Stepper):
    def __init__(self, env: gym.Env[Any, Any], batched: bool) -> None:
        super().__init__(env, 1)
        self._actions = batch_space(env.action_space) if batched else None
        self._done = False

    def _reset(self, seed: int | None) -> Any:
        self._done = False
        return self.env.reset(seed=seed)[0]

    def observe(self) -> Any:
        if self._done:
            self.reset(None)
        if self._actions is None:
            return self._observations
        space = self.env.observation_space
        batch: Any = create_empty_array(space)
        return concatenate(space, [self._observations], batch)

    def step(self, actions: Any) -> NDArray[np.bool_]:
        action = actions if self._actions is None else next(iterate(self._actions, actions))
        if isinstance(action, np.ndarray):
            action = action[()]
        self._observations, _, terminated, truncated, _ = self.env.step(action)
        self._done = bool(terminated or truncated)
        self.starts = np.array([self._done])
        return self.starts


class _Vector(Stepper):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.num_envs)
        self._mode = autoreset_mode(env)

    def _reset(self, seed: int | None) -> Any:
        observations = self.env.reset(seed=seed)[0]
        self._first, self._done = copy.deepcopy(observations), np.zeros(self.n_envs, bool)
        return observations

    def observe(self) -> Any:
        if self._mode is AutoresetMode.DISABLED and self._done.any():
            self._observations = self.env.reset(options={"reset_mask": self._done.copy()})[0]
            self._done[:] = False
        if self.idle.any():  # A model may have no answer to a final observation.
            return _replaced(self._observations, self.idle, self._first)
        return self._observations

    def step(self, actions: Any) -> NDArray[np.bool_]:
        self._observations, _, terminated, truncated, _ = self.env.step(actions)
        done = np.logical_or(terminated, truncated)
        self._done, self.starts = done.copy(), done | self.idle
        self.idle = done & (self._mode is AutoresetMode.NEXT_STEP)
        return done


def _replaced(batch: Any, rows: NDArray[np.bool_], other: Any) -> Any:
    """Return a batch of observations with some rows from another."""
    if isinstance(batch, dict):
        return {key: _replaced(part, rows, other[key]) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_replaced(x, rows, y) for x, y in zip(batch, other, strict=True))
    if isinstance(batch, np.ndarray):
        return np.where(rows.reshape(-1, *[1] * (batch.ndim - 1)), other, batch)
    return batch


def stepper_for(env: Any, batched: bool) -> Stepper:
    """With `batched`, a single env's observations and actions come in batches of one."""
    if isinstance(env, gym.Env):
        return _Single(env, batched)
    if isinstance(env, VectorEnv):
        return _Vector(env)
    if is_sb3(env):
        return Stepper(env, env.num_envs)
    raise ValueError(f"env must be a Gymnasium env, a vector env or an SB3 VecEnv, got {env!r}")
