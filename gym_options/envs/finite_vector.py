"""The native vector forms of the envs whose model never changes."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_options.envs import finite_dynamics
from gym_options.envs.errands import Errands
from gym_options.envs.finite import FixedModelEnv
from gym_options.envs.t_maze import TMaze
from gym_options.envs.vector import NativeVectorEnv


class FixedModelVector(NativeVectorEnv):
    """Copies of a `FixedModelEnv`.

    Args:
        num_envs: how many.
        max_episode_steps: where episodes are truncated; `gym.make_vec` passes the id's limit.
        autoreset_mode: next-step or same-step.
        **settings: the arguments of `single`.
    """

    env: FixedModelEnv
    single: type[FixedModelEnv]
    metadata = {**FixedModelEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        env = self.single(**settings)
        super().__init__(env, finite_dynamics.STATES, num_envs, max_episode_steps, autoreset_mode)
        self._world = finite_dynamics.finite_world(env.mdp, self.num_envs)

    def _prepare(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        if options:
            self._starts = self.env.starts_for(options)

    def _place(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        self._world.state[mask] = self.np_random.choice(self._starts, mask.sum())

    def _observations(self) -> Any:
        return self.env.observe(self._world.state)

    def _frame(self, i: int) -> Any:
        state = int(self._world.state[i])
        if self.env.option_viewer is None:
            return self.env.as_text(state)
        return self.env.option_viewer.still(*self.env.scene(state), self._elapsed[i])


class ErrandsVector(FixedModelVector):
    """Copies of `Errands`, each with a task of its own."""

    single = Errands


class TMazeVector(FixedModelVector):
    """Copies of `TMaze`, each with a cue of its own."""

    single = TMaze
