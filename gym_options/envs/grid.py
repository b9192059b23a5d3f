"""Grid worlds."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.base import reset_options
from gym_options.envs.finite import FiniteEnv
from gym_options.envs.grid_model import grid_mdp
from gym_options.envs.grid_observations import OBSERVERS
from gym_options.envs.grid_settings import GridSettings
from gym_options.envs.layout import MAPS, Cell, Legend, MapSource, read_layout
from gym_options.mdp import FiniteMDP

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer

Goals = Cell | Sequence[Cell]


class GridWorld(GridSettings, FiniteEnv):
    """A walk on a map of walls and floor.

    ## Actions
    0 up, 1 down, 2 left, 3 right.

    ## Observations
    By `obs_type`: `"index"`, the floor cell's number in row-major order; `"coords"`, its row and
    column; `"pixels"`, an RGB image.

    ## Rewards
    One of `goal_reward` (entering a goal), `wall_reward` (not moving) or `step_reward`.

    ## Episode end
    Entering a goal terminates. `gym.make` truncates after 1000 steps.

    ## Options of reset
    `{"goal": cell, "start": cell}`, either or both. The goal stays until it is set again.

    Args:
        layout: the map, as text, a path, a list of rows or a matrix.
        slip: what happens in a slip: "neighbor", "other" or "extra_step".
        slip_prob: how often a move slips.
        goal_reward: for entering a goal.
        step_reward: for any other move.
        wall_reward: for a step that ends where it began; by default `step_reward`.
        goal: a cell or a list of cells, in place of the map's goals.
        move_goal_after: after this many episodes the goal moves, once. An episode has at least one
            step.
        goal_choices: the cells that it may move to; by default any other that the starts can reach.
        obs_type: "index", "coords" or "pixels".
        render_mode: "human", "rgb_array" or "ansi".
        legend: what the map's other marks stand for, such as `{"%": "wall", "P": "start"}`.

    Example:
        >>> env = gym.make("GridWorld-v0", layout="S.G", step_reward=-1)
        >>> state, info = env.reset(seed=0)
        >>> [env.step(3)[:3] for _ in range(2)]
        [(1, -1.0, False), (2, 1.0, True)]
    """

    move_goal_after: int | None = check.set_once()
    goal_choices: Sequence[Cell] | None = check.set_once()

    def __init__(
        self,
        layout: MapSource = MAPS / "two_rooms.txt",
        slip: str = "neighbor",
        slip_prob: float = 0.0,
        goal_reward: float = 1.0,
        step_reward: float = 0.0,
        wall_reward: float | None = None,
        goal: Goals | None = None,
        move_goal_after: int | None = None,
        goal_choices: Sequence[Cell] | None = None,
        obs_type: str = "index",
        render_mode: str | None = None,
        legend: Legend | None = None,
    ) -> None:
        self._set_rules(slip, slip_prob, goal_reward, step_reward, wall_reward)
        self.obs_type = check.choice("obs_type", obs_type, OBSERVERS)
        self.layout = read_layout(layout, legend)
        if goal is None and not self.layout.goals:
            self.layout.check_reach(self.layout.starts or [0], ())
        self._observer = OBSERVERS[obs_type](self.layout)
        self._plain = obs_type == "index" and render_mode is None
        self.observation_space = self._observer.space
        self.action_space = gym.spaces.Discrete(4)

        self._set_goals(self.layout.goals if goal is None else self._states(goal, "goal"))
        self.move_goal_after, self.goal_choices = move_goal_after, goal_choices
        self.episodes = 0
        """Episodes begun so far."""
        self._later_goal: int | None = None
        self._moves_at = math.inf
        if move_goal_after is not None:
            self._moves_at = check.integer("move_goal_after", move_goal_after, 0, 2**62)
            self._choices = self._goal_choices(goal_choices)
        elif goal_choices is not None:
            raise ValueError("goal_choices has no effect without move_goal_after; leave it out")
        settings = repr((self.rules, self.goal_states, self.layout.starts, move_goal_after))
        self._identity = hashlib.sha256(settings.encode() + self.layout.moves.tobytes()).hexdigest()
        self._set_render_mode(render_mode)

    def _states(self, cells: Any, name: str) -> tuple[int, ...]:
        several = np.ndim(cells) == 2 or np.size(cells) == 0
        return tuple(self.layout.state(cell, name) for cell in (cells if several else [cells]))

    def _goal_choices(self, cells: Sequence[Cell] | None) -> NDArray[Any]:
        layout, starts = self.layout, np.flatnonzero(self.mdp.start)
        if not layout.starts:  # The starts will follow the goal. Keep both out of sealed pockets.
            regions = layout.regions[starts]
            starts = starts[regions == np.bincount(regions).argmax()]
        if cells is None:
            reachable = layout.joined_to(starts[:1].tolist())
            choices = np.setdiff1d(np.flatnonzero(reachable), layout.starts + self.goal_states)
        else:
            choices = np.array(self._states(cells, "goal_choices"))
        if not len(choices):
            raise ValueError("goal_choices must hold at least one cell for move_goal_after")
        for goal in choices[np.unique(layout.regions[choices], return_index=True)[1]]:
            layout.check_reach(starts.tolist(), [goal])
        return choices

    def _set_goals(self, goals: tuple[int, ...]) -> None:
        self.mdp, self._goals = self.model_with(goals), goals

    @property
    def goal_states(self) -> tuple[int, ...]:
        """The states of the goals. The option "goal" of `reset` changes them."""
        return self._goals

    def model_with(self, goals: tuple[int, ...]) -> FiniteMDP:
        """Return this grid's model with other goal states.

        Args:
            goals: the states of the goals.
        """
        return grid_mdp(self.layout, self.rules, goals)

    @property
    def goal(self) -> Cell | None:
        """The cell of the (first) goal."""
        return self.layout.cell(self.goal_states[0]) if self.goal_states else None

    def observe(self, state: Any, goals: tuple[int, ...] | None = None) -> Any:
        """Return what the agent observes somewhere.

        Args:
            state: a state, or an array of them.
            goals: the goal states that pixels show; by default the present ones.
        """
        return self._observer(state, self._goals if goals is None else goals)

    def observer(self) -> Callable[[int], Any]:
        """Return `observe` for the present goals, as a function that does not hold the env."""
        return functools.partial(self._observer, goals=self.goal_states)

    def pending_move(self, n: int = 0) -> tuple[int, list[int]] | None:
        """Return the episodes left before the goal moves, and where to; None if it will not.

        Args:
            n: draw this many goals afresh, for a vector env.
        """
        if self._moves_at == math.inf:
            return None
        if self._later_goal is None:
            self._later_goal = int(self.np_random.choice(self._choices))
        goals = self.np_random.choice(self._choices, n).tolist() if n else [self._later_goal]
        return max(int(self._moves_at) - self.episodes, 0), goals

    def evolve(self) -> float:
        """Move the goal if that is due.

        Returns:
            How many episodes can begin before it moves.
        """
        self._move_goal_if_due(self.episodes)
        return math.inf if (move := self.pending_move()) is None else move[0]

    def count_episodes(self, n: int) -> None:
        """Count episodes that began in a compiled loop.

        Args:
            n: how many.
        """
        self.episodes += n

    def _move_goal_if_due(self, episodes_before: int) -> None:
        if episodes_before >= self._moves_at and (move := self.pending_move()):
            self._set_goals(tuple(move[1]))
            self._moves_at = math.inf

    def progress(self) -> dict[str, Any]:
        """Return how far the goal's move has come, for a saved agent."""
        return {"grid": self._identity, "episodes": self.episodes, "goal": self._later_goal}

    def resume(self, progress: dict[str, Any]) -> None:
        """Go on from where a grid with the same arguments was.

        Args:
            progress: what its `progress` returned.
        """
        if progress.get("grid") == self._identity and self._moves_at < math.inf:
            if progress["goal"] is not None:
                self._later_goal = check.choice("the saved goal", progress["goal"], self._choices)
            self.episodes = check.integer("the saved episodes", progress["episodes"], 0)
            self._move_goal_if_due(self.episodes - 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = reset_options(options, "goal", "start")
        self._move_goal_if_due(self.episodes)
        goals = self._states(options["goal"], "goal") if "goal" in options else self.goal_states
        state = None
        if "start" in options:
            state = self.layout.state(options["start"], "start")
            if state in goals:
                raise ValueError(f"start {self.layout.cell(state)} must not be a goal")
            if goals:
                self.layout.check_reach([state], goals)
        if goals != self.goal_states:
            self._set_goals(goals)
        state = self._begin(state)
        if self.option_viewer is not None:
            self.option_viewer.begin(self.layout.cell(state), self.goal_states)
        return self.observe(state), {}

    def _refill(self) -> list[float]:
        self.episodes += self._fresh  # An episode's first step is the first to need a draw.
        return super()._refill()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, state, reward, terminated = self._move(action)
        if self._plain:
            return state, reward, terminated, False, {}
        if self.option_viewer is not None:
            self.option_viewer.advance(self.layout.cell(state))
        return self.observe(state), reward, terminated, False, {}

    def new_viewer(self) -> Viewer:
        from gym_options.envs.rendering.grid import GridViewer

        return GridViewer(self.layout, self.render_mode == "human", self.metadata)

    def as_text(self, state: int | None, goals: tuple[int, ...]) -> str:
        """Draw the map in characters, with the agent as A.

        Args:
            state: the agent's, or None to leave it out.
            goals: the states to mark as G.

        Returns:
            The rows, each with its line end.
        """
        agent = {} if state is None else {state: "A"}
        return self.layout.as_text(dict.fromkeys(goals, "G") | agent)

    def render(self) -> Any:
        if self.render_mode == "ansi":
            return self.as_text(self.state, self.goal_states)
        return super().render()


class FourRooms(GridWorld):
    """The four rooms of Sutton, Precup and Singh (1999), with the slips of Bacon (2018).

    The goal is the east hallway, (7, 9). `move_goal_after` moves it into the south-east room.

    Args:
        settings: the arguments of `GridWorld`.
    """

    def __init__(self, **settings: Any) -> None:
        south_east = [(row, column) for row in range(8, 12) for column in range(7, 12)]
        moves = settings.get("move_goal_after") is not None
        defaults = {"slip_prob": 1 / 3, "goal_choices": south_east if moves else None}
        super().__init__(**{"layout": MAPS / "four_rooms.txt", **defaults, **settings})


class HallwayGrid(GridWorld):
    """Nine rooms with the noise and rewards of Kumar and Precup (2017), section 5.1.

    Args:
        settings: the arguments of `GridWorld`.
    """

    def __init__(self, **settings: Any) -> None:
        defaults = {"slip": "other", "slip_prob": 0.15}
        rewards = {"goal_reward": 10.0, "wall_reward": -3.0, "step_reward": -1.0}
        super().__init__(**{"layout": MAPS / "hallway_grid.txt", **defaults, **rewards, **settings})
