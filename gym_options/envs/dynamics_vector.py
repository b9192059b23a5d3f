"""The vector form of any env that has compiled dynamics."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from gym_options._jit import slot, specialise
from gym_options.envs.dynamics import required_dynamics
from gym_options.envs.observing import observation_from, reader_of
from gym_options.envs.vector import NativeVectorEnv

observe = read = slot


def _number_all(world: Any, layout: Any, out: NDArray[np.int64]) -> None:
    for i in range(len(out)):
        out[i] = read(layout, observe(world, i))


def _copy_all(world: Any, layout: Any, out: NDArray[np.float64]) -> None:
    for i in range(len(out)):
        read(out[i], observe(world, i))


class DynamicsVector(NativeVectorEnv):
    """Copies of an env, by its registered dynamics. `vector_form` describes the arguments."""

    def __init__(
        self,
        env_class: type[gym.Env[Any, Any]],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        env = env_class(**settings)
        if env.render_mode is not None:
            raise ValueError('compiled dynamics draw nothing; pass vectorization_mode="sync"')
        dynamics, space = required_dynamics(env), env.observation_space
        super().__init__(env, dynamics, num_envs, max_episode_steps, autoreset_mode)
        n, (read, self._layout) = self.num_envs, reader_of(space)
        self._world = world = dynamics.world(env, n)
        is_box = isinstance(space, gym.spaces.Box)
        self._read = np.zeros((n, len(self._layout))) if is_box else np.zeros(n, np.int64)
        template = _copy_all if is_box else _number_all
        self._read_all = specialise(template, observe=dynamics.observe, read=read)

        # `entry_point` follows edits to the user's code, and explains what does not compile.
        stream, counts, flags = np.zeros(1, np.uint64), self._elapsed, np.zeros(n, bool)
        self._read_all.entry_point(world, self._layout, self._read)
        self._begin_some.entry_point(world, stream, flags)
        self._step_all.entry_point(
            world, stream, counts, 0, 0, 0, counts, np.zeros(n), flags, flags
        )

    def _prepare(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        if options:
            raise ValueError(f"compiled dynamics take no options of reset, got {list(options)}")

    def _observations(self) -> Any:
        self._read_all(self._world, self._layout, self._read)
        return observation_from(self.single_observation_space, self._read)


def vector_form(env_class: type[gym.Env[Any, Any]]) -> Callable[..., VectorEnv[Any, Any, Any]]:
    """Return the vector form of an env that has dynamics, for `gym.register`.

    Args:
        env_class: a class that was given to `register_dynamics`.

    Returns:
        A `vector_entry_point`. It takes `num_envs`, `max_episode_steps`, `autoreset_mode`
        (next-step or same-step) and the class's own arguments.
    """
    return functools.partial(DynamicsVector, env_class)
