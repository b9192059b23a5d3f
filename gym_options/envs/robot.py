"""The robot in coloured rooms of Kumar and Precup (2017), section 5.2."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import math
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._sampling import new_stream
from gym_options.envs import robot_dynamics
from gym_options.envs.base import ViewedEnv, reset_options
from gym_options.envs.floor_plan import FloorPlan
from gym_options.envs.layout import MAPS, MapSource

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer


class ColoredRooms(ViewedEnv):
    """A robot on a continuous floor of coloured rooms.

    ## Actions
    0 forward one unit, 1 left and 2 right by 30 degrees. A wall stops only the motion across it.

    ## Observations
    x, y (upwards), the heading in radians (0 is east, counter-clockwise), and one bit for each
    floor colour: purple, green, yellow, blue.

    ## Rewards
    1 for entering the goal room, otherwise `step_reward`.

    ## Episode end
    Entering the goal terminates, unless `continuing`. `gym.make` truncates after 1000 steps.

    ## Options of reset
    `{"start": (x, y, heading)}`.

    Args:
        layout: the floor plan, as text, rows or a path.
        noise: the standard deviation of a forward move along each axis.
        continuing: at the goal, go home without ending the episode.
        render_mode: "human" or "rgb_array".
        step_reward: what a step pays that does not reach the goal.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 12}
    arrow_keys = "up", "left", "right"
    plan: FloorPlan = check.set_once()
    noise: float = check.set_once()
    continuing: bool = check.set_once()
    step_reward: float = check.set_once()

    def __init__(
        self,
        layout: MapSource = MAPS / "colored_rooms.txt",
        noise: float = 0.1,
        continuing: bool = False,
        render_mode: str | None = None,
        step_reward: float = -0.01,
    ) -> None:
        self.plan = plan = FloorPlan(layout)
        self.noise = check.number("noise", noise, 0, 1)
        self.continuing = bool(check.choice("continuing", continuing, [False, True]))
        self.step_reward = check.number("step_reward", step_reward)
        high = np.array([plan.width, plan.height, 2 * math.pi, 1, 1, 1, 1], dtype=np.float32)
        self.observation_space = gym.spaces.Box(np.zeros_like(high), high)
        self.action_space = gym.spaces.Discrete(3)
        self._world = robot_dynamics.robot_world(
            plan, self.noise, self.continuing, self.step_reward
        )
        self._stream = new_stream(0)
        self._actions: dict[int, int] = {}
        self._set_render_mode(render_mode)
        self._bind()

    def _bind(self) -> None:
        self._move = robot_dynamics.move_one.entry_point(self._world, 0, self._stream)
        self._state = self._world.state[0]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_move": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._bind()

    def new_world(self, copies: int = 1) -> robot_dynamics.RobotWorld:
        """Return the arrays that the compiled dynamics work on.

        Args:
            copies: how many robots they hold.
        """
        return self._world._replace(state=np.zeros((copies, 7), dtype=np.float32))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        start = reset_options(options, "start").get("start")
        pose = (*self.plan.start, 0) if start is None else self.plan.pose(start)
        robot_dynamics.place(self._world, 0, *pose)
        self._stream, self._actions = new_stream(self.np_random), {0: 0, 1: 1, 2: 2}
        if self.option_viewer is not None:
            self.option_viewer.begin(self._state[:3].tolist())
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            action = self._actions[action]
        except KeyError, TypeError:
            if not self._actions:
                raise gym.error.ResetNeeded("call reset before step") from None
            action = self._checked_action(action)
        reward, terminated = self._move(self._world, action, self._stream)
        if self.option_viewer is not None:
            sent_home = reward == robot_dynamics.GOAL_REWARD and not terminated
            (self.option_viewer.jump if sent_home else self.option_viewer.advance)(
                self._state[:3].tolist()
            )
        return self._state.copy(), reward, terminated, False, {}

    def new_viewer(self) -> Viewer:
        from gym_options.envs.rendering.robot import RobotViewer

        return RobotViewer(self.plan, self.render_mode == "human", self.metadata)
