"""The native vector form of the robot."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_options.envs.known_dynamics import ROBOT
from gym_options.envs.robot import ColoredRooms
from gym_options.envs.vector import NativeVectorEnv


class ColoredRoomsVector(NativeVectorEnv):
    """Copies of `ColoredRooms`."""

    env: ColoredRooms
    metadata = {**ColoredRooms.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = 1000,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        robot = ColoredRooms(**settings)
        super().__init__(robot, ROBOT, num_envs, max_episode_steps, autoreset_mode)
        self._world = robot.new_world(self.num_envs)

    def _prepare(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        if options:
            self._start = self.env.reset(options=options)[0]

    def _place(self, options: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        self._world.state[mask] = self._start

    def _observations(self) -> NDArray[Any]:
        return np.array(self._world.state)

    def _frame(self, i: int) -> Any:
        assert self.env.option_viewer is not None
        return self.env.option_viewer.still(
            self._world.state[i, :3].tolist(), None, self._elapsed[i]
        )
