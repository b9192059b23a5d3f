"""Grid worlds."""

from __future__ import annotations

import hashlib
import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.base import ViewedEnv, reset_options
from gym_options.envs.grid_model import SLIPS, Rules, grid_mdp
from gym_options.envs.grid_observations import OBSERVERS
from gym_options.envs.layout import MAPS, Cell, Legend, MapSource, read_layout
from gym_options.mdp import FiniteMDP, Outcome

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer

Goals = Cell | Sequence[Cell]


class GridWorld(ViewedEnv):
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

    ## Arguments
    - `layout`: map text, a path, a list of rows or a matrix.
    - `legend`: what the map's other marks stand for, such as `{"%": "wall", "P": "start"}`.
    - `slip`, `slip_prob`: `"neighbor"`, `"other"` or `"extra_step"`, and how often.
    - `goal`: a cell or a list of cells, in place of the map's goals.
    - `move_goal_after`: after this many episodes the goal moves once, to one of `goal_choices`
      (default: any other floor cell that the starts can reach). An episode has at least one step.
    - `reset(options={"goal": cell, "start": cell})`: the goal stays until it is set again.
    """

    metadata = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": 8}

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
        self.rules = Rules(
            check.choice("slip", slip, SLIPS),
            check.number("slip_prob", slip_prob, 0, 1),
            check.number("goal_reward", goal_reward),
            check.number("step_reward", step_reward),
            check.number("wall_reward", step_reward if wall_reward is None else wall_reward),
        )
        self.obs_type = check.choice("obs_type", obs_type, OBSERVERS)
        self.layout = read_layout(layout, legend)
        if goal is None and not self.layout.goals:
            self.layout.check_reach(self.layout.starts or [0], ())
        self._observer = OBSERVERS[obs_type](self.layout)
        self._plain = obs_type == "index" and render_mode is None
        self.observation_space = self._observer.space
        self.action_space = gym.spaces.Discrete(4)

        self.state: int | None = None
        self._draws: list[float] = []
        self._set_goals(self.layout.goals if goal is None else self._states(goal, "goal"))
        self.move_goal_after = move_goal_after
        self.episodes = 0
        """Episodes begun so far."""
        self._later_goal: int | None = None
        self._moves_at = math.inf
        if move_goal_after is not None:
            self._moves_at = check.integer("move_goal_after", move_goal_after, 0, 2**62)
            self._choices = self._goal_choices(goal_choices)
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
        self.mdp = self.model_with(goals)
        self.goal_states = goals
        self._rows: dict[Any, dict[int, tuple[list[float], list[Outcome]]]] = {}
        self._table: dict[int, dict[int, list[Outcome]]] | None = None

    def model_with(self, goals: tuple[int, ...]) -> FiniteMDP:
        """Return this grid's model with other goal states."""
        return grid_mdp(self.layout, self.rules, goals)

    @property
    def goal(self) -> Cell | None:
        """The cell of the (first) goal."""
        return self.layout.cell(self.goal_states[0]) if self.goal_states else None

    @property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        """Toy-text's table: `P[s][a]` lists (probability, next state, reward, terminated)."""
        if self._table is None:
            states = range(self.mdp.n_states)
            self._table = {s: {a: self.mdp.outcomes(s, a) for a in range(4)} for s in states}
        return self._table

    @property
    def initial_state_distrib(self) -> NDArray[np.float64]:
        """Toy-text's name for the start distribution."""
        return self.mdp.start

    def observe(self, state: Any, goals: tuple[int, ...] | None = None) -> Any:
        """Return the observation of a state, or of each in an array."""
        return self._observer(state, self.goal_states if goals is None else goals)

    def pending_move(self, n: int = 0) -> tuple[int, list[int]] | None:
        """Return the episodes left before the goal moves, and where to; None if it will not.

        With `n`, draw that many goals afresh, for a vector env.
        """
        if self._moves_at == math.inf:
            return None
        if self._later_goal is None:
            self._later_goal = int(self.np_random.choice(self._choices))
        goals = self.np_random.choice(self._choices, n).tolist() if n else [self._later_goal]
        return max(int(self._moves_at) - self.episodes, 0), goals

    def count_episodes(self, n: int) -> None:
        """Count episodes that began elsewhere, in a compiled loop, and move the goal when due."""
        self.episodes += n
        self._move_goal_if_due(self.episodes - 1)

    def _move_goal_if_due(self, episodes_before: int) -> None:
        if episodes_before >= self._moves_at and (move := self.pending_move()):
            self._set_goals(tuple(move[1]))
            self._moves_at = math.inf

    def progress(self) -> dict[str, Any]:
        """Return how far the goal's move has come, for a saved agent."""
        return {"grid": self._identity, "episodes": self.episodes, "goal": self._later_goal}

    def resume(self, progress: dict[str, Any]) -> None:
        """Take over the `progress` of a grid that was made with the same arguments."""
        if progress.get("grid") == self._identity and self._moves_at < math.inf:
            if progress["goal"] is not None:
                self._later_goal = check.choice("the saved goal", progress["goal"], self._choices)
            self.episodes = 0
            self.count_episodes(progress["episodes"])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = reset_options(options, "goal", "start")
        self._move_goal_if_due(self.episodes)
        goals = self._states(options["goal"], "goal") if "goal" in options else self.goal_states
        if "start" in options:
            state = self.layout.state(options["start"], "start")
            if state in goals:
                raise ValueError(f"start {self.layout.cell(state)} must not be a goal")
            if goals:
                self.layout.check_reach([state], goals)
        if goals != self.goal_states:
            self._set_goals(goals)
        if "start" not in options:
            state = int(self.mdp.start_cumulative.searchsorted(self.np_random.random(), "right"))
        self.state, self._draws, self._fresh = state, [], True
        if self.option_viewer is not None:
            self.option_viewer.begin(self.layout.cell(state), self.goal_states)
        return self.observe(state), {}

    def _row(self, action: Any) -> tuple[list[float], list[Outcome]]:
        """Check an action, and keep the current state's rows as lists, which Python reads fast."""
        if self.state is None:
            raise gym.error.ResetNeeded("call reset before step")
        action = self._checked_action(action)
        rows = self._rows.setdefault(self.state, {})
        if action not in rows:
            first, end = self.mdp.indptr[4 * self.state + action :][:2]
            rows[action] = (
                self.mdp.cumulative[first:end].tolist(),
                self.mdp.outcomes(self.state, action),
            )
        return rows[action]

    def _refill(self) -> list[float]:
        self.episodes += self._fresh
        self._draws = self.np_random.random(32 if self._fresh else 256).tolist()
        self._fresh = False
        return self._draws

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            cumulative, outcomes = self._rows[self.state][action]
        except (KeyError, TypeError):
            cumulative, outcomes = self._row(action)
        draw = (self._draws or self._refill()).pop()
        _, state, reward, terminated = outcomes[bisect_right(cumulative, draw)]
        self.state = state
        if self._plain:
            return state, reward, terminated, False, {}
        if self.option_viewer is not None:
            self.option_viewer.advance(self.layout.cell(state))
        return self.observe(state), reward, terminated, False, {}

    def new_viewer(self) -> Viewer:
        from gym_options.envs.rendering.grid import GridViewer

        return GridViewer(self.layout, self.render_mode == "human", self.metadata)

    def as_text(self, state: int | None, goals: tuple[int, ...]) -> str:
        """Draw the map in characters, with the agent as A."""
        marks = np.where(self.layout.walls, "#", " ")
        for goal in goals:
            marks[self.layout.cell(goal)] = "G"
        if state is not None:
            marks[self.layout.cell(state)] = "A"
        return "".join("".join(row) + "\n" for row in marks)

    def render(self) -> Any:
        if self.render_mode == "ansi":
            return self.as_text(self.state, self.goal_states)
        return super().render()


class FourRooms(GridWorld):
    """The four rooms of Sutton, Precup and Singh (1999), with the slips of Bacon (2018).

    The goal is the east hallway, (7, 9). `move_goal_after` moves it into the south-east room.
    It takes the arguments of `GridWorld`.
    """

    def __init__(self, **settings: Any) -> None:
        south_east = [(row, column) for row in range(8, 12) for column in range(7, 12)]
        defaults = {"slip_prob": 1 / 3, "goal_choices": south_east}
        super().__init__(**{"layout": MAPS / "four_rooms.txt", **defaults, **settings})


class HallwayGrid(GridWorld):
    """Nine rooms with the noise and rewards of Kumar and Precup (2017), section 5.1.

    It takes the arguments of `GridWorld`.
    """

    def __init__(self, **settings: Any) -> None:
        defaults = {"slip": "other", "slip_prob": 0.15}
        rewards = {"goal_reward": 10.0, "wall_reward": -3.0, "step_reward": -1.0}
        super().__init__(**{"layout": MAPS / "hallway_grid.txt", **defaults, **rewards, **settings})
