"""The base of the native vector envs: episode ends and resets around compiled dynamics."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._jit import slot, specialise
from gym_options._sampling import Stream, new_stream
from gym_options._states import row_of
from gym_options.envs.dynamics import NO_LIMIT, Dynamics

MAX_ENVS = 2**24

begin = move = slot


def _step_all(
    world: Any,
    stream: Stream,
    actions: NDArray[np.int64],
    first_action: int,
    n_actions: int,
    limit: int,
    elapsed: NDArray[np.int64],
    rewards: NDArray[np.float64],
    terminated: NDArray[np.bool_],
    truncated: NDArray[np.bool_],
) -> bool:
    """Step each env, or restart it if `elapsed` is -1. Refuse a batch with an invalid action."""
    invalid = False
    for i in range(len(actions)):
        invalid |= bool(np.uint64(actions[i] - first_action) >= np.uint64(n_actions))
    if invalid:
        return False
    for i in range(len(actions)):
        if elapsed[i] < 0:
            begin(world, i, stream)
            rewards[i], terminated[i], truncated[i], elapsed[i] = 0.0, False, False, 0
        else:
            reward, ended = move(world, i, actions[i], stream)
            steps = elapsed[i] + 1
            rewards[i], terminated[i], truncated[i] = reward, ended, steps >= limit
            elapsed[i] = -1 if ended | (steps >= limit) else steps
    return True


def _begin_some(world: Any, stream: Stream, mask: NDArray[np.bool_]) -> None:
    for i in range(len(mask)):
        if mask[i]:
            begin(world, i, stream)


class NativeVectorEnv(VectorEnv[Any, Any, Any]):
    """Many copies of `env`, stepped by one compiled loop.

    `autoreset_mode` is next-step or same-step. `reset(options={"reset_mask": mask})` restarts some
    copies. `render` returns one frame for each copy; a window shows the first.
    """

    num_envs: int = check.set_once()
    _world: Any

    def __init__(
        self,
        env: gym.Env[Any, Any],
        dynamics: Dynamics,
        num_envs: int,
        max_episode_steps: int | None,
        autoreset_mode: AutoresetMode | str,
    ) -> None:
        self.env = env
        self.num_envs = n = check.integer("num_envs", num_envs, 1, MAX_ENVS)
        limit = NO_LIMIT if max_episode_steps in (None, -1) else max_episode_steps
        self._limit = check.integer("max_episode_steps", limit, 1, NO_LIMIT)
        mode = AutoresetMode(autoreset_mode)
        check.choice("autoreset_mode", mode, [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
        self.metadata = {**env.metadata, "autoreset_mode": mode}
        self.render_mode = env.render_mode
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        space = env.observation_space
        for part in space.values() if isinstance(space, gym.spaces.Dict) else [space]:
            check.fits_in_memory("num_envs", n, *(part.shape or ()), itemsize=4)
        self.observation_space = batch_space(env.observation_space, n)
        self.action_space = batch_space(env.action_space, n)
        actions = check.discrete("action", env.action_space)
        self._first_action, self._n_actions = int(actions.start), int(actions.n)
        self._elapsed = np.zeros(n, dtype=np.int64)
        self._stream: Stream | None = None
        self._step_all: Any = specialise(_step_all, begin=dynamics.begin, move=dynamics.move)
        self._begin_some: Any = specialise(_begin_some, begin=dynamics.begin)

    def _prepare(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        """Check reset's options, and make `_world` ready for the copies in `mask` to restart."""
        raise NotImplementedError

    def _place(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        """Put restarted copies where reset's options say."""
        raise NotImplementedError

    def _observations(self) -> Any:
        """Return a new array, or a dict of new arrays for a Dict space."""
        raise NotImplementedError

    def _final_observations(self, ended: NDArray[np.bool_]) -> NDArray[Any]:
        """Return an array whose entry `i` is the observation of copy `i`, as Gymnasium's is."""
        batch = self._observations()
        if not isinstance(batch, dict | tuple):
            return np.asarray(batch)
        final = np.full(self.num_envs, None)
        for i in np.flatnonzero(ended).tolist():
            final[i] = row_of(batch, i)
        return final

    def _frame(self, i: int) -> Any:
        raise NotImplementedError

    def _restart(self, mask: NDArray[np.bool_], stream: Stream) -> None:
        self._begin_some(self._world, stream, mask)
        self._elapsed[mask] = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        options = dict(options or {})
        everyone = np.ones(self.num_envs, dtype=bool)
        mask = np.array(options.pop("reset_mask", everyone), dtype=bool)
        if mask.shape != everyone.shape or (self._stream is None and not mask.all()):
            raise ValueError(f"reset_mask must hold {self.num_envs} flags, all set at first")
        self._prepare(options, mask)
        if seed is not None or self._stream is None:
            self._stream = new_stream(self.np_random)
        self._restart(mask, self._stream)
        if options:
            self._place(options, mask)
        return self._observations(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._stream is None:
            raise gym.error.ResetNeeded("call reset before step")
        n, first, given = len(self._elapsed), self._first_action, np.asarray(actions)
        rewards, terminated, truncated = np.empty(n), np.empty(n, bool), np.empty(n, bool)
        if (
            given.shape != (n,)
            or given.dtype.kind not in "iu"
            or not self._step_all(
                self._world, self._stream, np.ascontiguousarray(given, np.int64), first,
                self._n_actions, self._limit, self._elapsed, rewards, terminated, truncated,
            )
        ):  # fmt: skip
            raise ValueError(
                f"actions must be {n} integers from {first} to {first + self._n_actions - 1}, "
                f"got {actions!r}"
            )
        info: dict[str, Any] = {}
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            ended = terminated | truncated
            if ended.any():
                info = {"final_obs": self._final_observations(ended), "_final_obs": ended}
                info |= {"final_info": {}, "_final_info": ended.copy()}
                self._restart(ended, self._stream)
        if self.render_mode == "human":
            self._frame(0)
        return self._observations(), rewards, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode in (None, "human") or self._stream is None:
            return None
        return tuple(self._frame(i) for i in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()
