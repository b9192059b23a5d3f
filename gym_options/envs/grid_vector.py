"""The native vector forms of the grids."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_options.envs import moving_goals
from gym_options.envs.grid import FourRooms, GridWorld, HallwayGrid
from gym_options.envs.vector import NativeVectorEnv


class GridWorldVector(NativeVectorEnv):
    """Copies of a grid. Each counts its own episodes and draws its own moved goal."""

    env: GridWorld
    grid: type[GridWorld] = GridWorld
    metadata = {**GridWorld.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = 1000,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        grid = self.grid(**settings)
        super().__init__(grid, moving_goals.DYNAMICS, num_envs, max_episode_steps, autoreset_mode)

    def _prepare(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        if "goal" in options and not mask.all():
            raise ValueError("a goal can be set only for all envs at once, without reset_mask")
        if options:
            self.env.reset(options=options)
        if self._stream is None:
            self._world, self._goals = moving_goals.grid_world(self.env, self.num_envs)
            return
        self._world.episodes[mask & (self._elapsed == 0)] -= 1  # No step was taken: not an episode.
        if "goal" in options:
            old = self._world
            self._world, self._goals = moving_goals.grid_world(self.env, self.num_envs)
            self._world.episodes[:] = old.episodes
            self._world.later_model[(old.model > 0) | (old.later_model == 0)] = 0

    def _place(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        if "start" in options:
            self._world.state[mask] = self.env.state

    def _observations(self) -> NDArray[Any]:
        state = self._world.state
        observations = self.env.observe(state.copy(), self._goals[0])
        if self.env.obs_type == "pixels":
            for model in np.unique(self._world.model[self._world.model > 0]):
                moved = self._world.model == model
                observations[moved] = self.env.observe(state[moved], self._goals[model])
        return np.asarray(observations)

    def _frame(self, i: int) -> Any:
        state, goals = self._world.state[i], self._goals[self._world.model[i]]
        if self.env.option_viewer is None:
            return self.env.as_text(state, goals)
        return self.env.option_viewer.still(self.env.layout.cell(state), goals, self._elapsed[i])


class FourRoomsVector(GridWorldVector):
    """Copies of `FourRooms`."""

    grid = FourRooms


class HallwayGridVector(GridWorldVector):
    """Copies of `HallwayGrid`."""

    grid = HallwayGrid
