"""Errands: a grid in which the same few places are wanted again and again."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.base import reset_options
from gym_options.envs.errands_model import (
    NOWHERE,
    Tasks,
    errands_mdp,
    start_positions,
    unfinished_states,
)
from gym_options.envs.finite import FixedModelEnv
from gym_options.envs.grid_observations import OBSERVERS
from gym_options.envs.grid_settings import GridSettings
from gym_options.envs.layout import MAPS, Cell, Layout, Legend, MapSource, read_layout

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer


class Errands(GridSettings, FixedModelEnv):
    """A walk to whichever of a few landmarks is wanted.

    ## Actions
    0 up, 1 down, 2 left, 3 right.

    ## Observations
    A Dict. `"position"` is what a grid with no goal observes, and tells nothing of the task.
    `"task"` is the index of the landmark that is wanted; on a route, how many have been reached.

    ## Rewards
    `goal_reward` for reaching the wanted landmark, after which one of the others is wanted. On a
    route only the last pays. Any other step pays `wall_reward` (not moving) or `step_reward`.

    ## Episode end
    The end of a route terminates, as does any errand if `episodic`. `gym.make` truncates after
    1000 steps.

    ## Options of reset
    `{"start": cell, "task": index}`, either or both.

    Args:
        layout: the map, as for `GridWorld`. A G in it is plain floor.
        landmarks: their cells.
        episodic: end the episode at the wanted landmark.
        route: indices of landmarks, which are wanted in that order.
        slip, slip_prob, obs_type, legend, render_mode: as for `GridWorld`.
        goal_reward, step_reward, wall_reward: as above.

    Attributes:
        landmark_positions: the landmarks as states of `layout`, which is what a position is.
        n_tasks: the size of the space of `"task"`.
        mdp: the model, whose states `state_of` numbers.

    Example:
        >>> env = gym.make("Errands-v0", layout="...", landmarks=[(0, 0), (0, 2)], slip_prob=0)
        >>> env.reset(options={"start": (0, 1), "task": 1})[0]
        {'position': 1, 'task': 1}
        >>> env.step(3)[:2]
        ({'position': 2, 'task': 0}, 1.0)
    """

    landmarks: tuple[Cell, ...] = check.set_once()
    landmark_positions: tuple[int, ...] = check.set_once()
    episodic: bool = check.set_once()
    route: tuple[int, ...] | None = check.set_once()
    n_tasks: int = check.set_once()

    def __init__(
        self,
        layout: MapSource = MAPS / "four_rooms.txt",
        landmarks: Sequence[Cell] = ((2, 2), (2, 10), (10, 2), (10, 10)),
        episodic: bool = False,
        route: Sequence[int] | None = None,
        slip: str = "other",
        slip_prob: float = 0.1,
        goal_reward: float = 1.0,
        step_reward: float = 0.0,
        wall_reward: float | None = None,
        obs_type: str = "index",
        legend: Legend | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._set_rules(slip, slip_prob, goal_reward, step_reward, wall_reward)
        self.obs_type = check.choice("obs_type", obs_type, OBSERVERS)
        self.layout = read_layout(layout, legend)
        self.landmark_positions = _landmark_positions(self.layout, landmarks)
        self.landmarks = tuple(map(self.layout.cell, self.landmark_positions))
        self.episodic = bool(check.choice("episodic", episodic, [False, True]))
        self.route = None if route is None else _checked_route(route, len(self.landmarks))
        self._tasks = self._plan_tasks()
        self.n_tasks = len(self._tasks.wanted)
        self._n_positions = len(self.layout.cells)
        self.mdp = errands_mdp(self.layout, self.rules, self._tasks)

        self._observer = OBSERVERS[obs_type](self.layout)
        self.observation_space = gym.spaces.Dict(
            position=self._observer.space, task=gym.spaces.Discrete(self.n_tasks)
        )
        self.action_space = gym.spaces.Discrete(4)
        self._set_render_mode(render_mode)

    def _plan_tasks(self) -> Tasks:
        positions = self.landmark_positions
        if self.route is not None:
            if self.episodic:
                raise ValueError("pass route or episodic=True, not both: a route ends by itself")
            wanted = (*(positions[i] for i in self.route), NOWHERE)
            return Tasks(wanted, first=(0,), order="route")
        if len(positions) == 1 and not self.episodic:
            raise ValueError("landmarks must hold two cells or more, unless episodic=True")
        every = tuple(range(len(positions)))
        return Tasks(positions, first=every, order="once" if self.episodic else "random")

    def state_of(self, task: Any, position: Any) -> Any:
        """Return the model's state, so that `values.reshape(n_tasks, -1)` is `[task, position]`.

        Args:
            task: as observed, or an array of them.
            position: a state of `layout`, or an array of them.
        """
        return task * self._n_positions + position

    def task_and_position(self, state: Any) -> tuple[Any, Any]:
        """Undo `state_of`.

        Args:
            state: a state of the model, or an array of them.

        Returns:
            The task and the position.
        """
        task = state // self._n_positions  # On arrays, this is several times as fast as divmod.
        return task, state - task * self._n_positions

    def observe(self, state: Any) -> dict[str, Any]:
        """Return the observation of a state.

        Args:
            state: a state of the model; an array of them gives a dict of arrays.
        """
        task, position = self.task_and_position(state)
        seen = position if self.obs_type == "index" else self._observer(position, ())
        return {"position": seen, "task": task}

    def observer(self) -> Callable[[int], dict[str, Any]]:
        """Return `observe` for single states, as a function that does not hold the env."""
        return functools.partial(_observation, self._observer, self._n_positions)

    def wanted(self, task: int) -> Cell | None:
        """Return the cell of the landmark that is wanted, or None at the end of a route.

        Args:
            task: as observed.
        """
        position = self._tasks.wanted[check.integer("task", task, 0, self.n_tasks - 1)]
        return None if position == NOWHERE else self.layout.cell(position)

    def starts_for(self, options: dict[str, Any]) -> NDArray[np.int64]:
        options = reset_options(options, "start", "task")
        tasks, positions = self._tasks.first, start_positions(self.layout, self._tasks)
        if "task" in options:
            tasks = (
                check.integer("task", options["task"], 0, len(self.route or self.landmarks) - 1),
            )
        if "start" in options:
            positions = np.array([self.layout.state(options["start"], "start")])
            _check_reach(self.layout, positions[0], self.landmark_positions)
        states = unfinished_states(self.layout, self._tasks.wanted, tasks, positions)
        if not len(states):
            raise ValueError(f"start {self.wanted(tasks[0])} must not be the wanted landmark")
        return states

    def scene(self, state: int) -> tuple[Cell, tuple[int, ...]]:
        task, position = self.task_and_position(state)
        wanted = self._tasks.wanted[task]
        return self.layout.cell(position), () if wanted == NOWHERE else (wanted,)

    def as_text(self, state: int | None) -> str:
        """Draw the map with the landmarks as L, the wanted one as G and the agent as A.

        Args:
            state: a state of the model, or None for the bare map.

        Returns:
            The rows, each with its line end.
        """
        marks = dict.fromkeys(self.landmark_positions, "L")
        if state is not None:
            cell, goals = self.scene(state)
            marks |= dict.fromkeys(goals, "G") | {self.layout.state(cell): "A"}
        return self.layout.as_text(marks)

    def new_viewer(self) -> Viewer:
        from gym_options.envs.rendering.errands import ErrandsViewer

        human = self.render_mode == "human"
        return ErrandsViewer(self.layout, self.landmark_positions, human, self.metadata)


def _landmark_positions(layout: Layout, landmarks: Any) -> tuple[int, ...]:
    """Check that the landmarks are distinct floor cells that the starts and each other reach."""
    if not np.iterable(landmarks) or not (cells := list(landmarks)):
        raise ValueError(f"landmarks must be a list of (row, column) pairs, got {landmarks!r}")
    try:
        positions = tuple(layout.state(cell, "landmark") for cell in cells)
    except ValueError as error:
        raise ValueError(f"{error}; give this map's cells as landmarks=[...]") from None
    if (repeats := np.bincount(positions)).max() > 1:
        cell = layout.cell(int(repeats.argmax()))
        raise ValueError(f"landmarks must differ, but {cell} is repeated")
    # With no S, judge from the largest region that has a landmark, to blame the sealed-off one.
    sizes = np.bincount(layout.regions)[layout.regions[list(positions)]]
    origins = np.array(layout.starts or [positions[sizes.argmax()]])
    for origin in origins[np.unique(layout.regions[origins], return_index=True)[1]]:
        _check_reach(layout, origin, positions)
    return positions


def _check_reach(layout: Layout, origin: int, landmark_positions: Sequence[int]) -> None:
    for position in landmark_positions:
        if layout.regions[position] != layout.regions[origin]:
            raise ValueError(
                f"landmark {layout.cell(position)} cannot be reached from {layout.cell(origin)}; "
                "open a way"
            )


def _checked_route(route: Any, n_landmarks: int) -> tuple[int, ...]:
    if not np.iterable(route) or not (entries := list(route)):
        raise ValueError(f"route must be a list of indices of landmarks, got {route!r}")
    indices = tuple(
        check.integer(f"route[{i}], the index of a landmark,", entry, 0, n_landmarks - 1)
        for i, entry in enumerate(entries)
    )
    for i in range(1, len(indices)):
        if indices[i] == indices[i - 1]:
            raise ValueError(f"route[{i}] wants landmark {indices[i]}, which was just reached")
    return indices


def _observation(observer: Callable[..., Any], n_positions: int, state: int) -> dict[str, Any]:
    task, position = divmod(state, n_positions)
    return {"position": observer(position, ()), "task": task}
