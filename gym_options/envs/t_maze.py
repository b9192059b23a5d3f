"""A T-maze, in which a cue must be remembered along a corridor."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import functools
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.base import reset_options
from gym_options.envs.finite import FixedModelEnv
from gym_options.envs.layout import Cell, Layout
from gym_options.mdp import FiniteMDP

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer

CORRIDOR, JUNCTION = 2, 3
"""The observations besides the cues, 0 and 1."""
MAX_LENGTH = 10_000


class TMaze(FixedModelEnv):
    """A cue, a corridor that hides it, and a junction at which it must be recalled.

    ## Actions
    0 up and 1 down. They matter only at the junction: until then, either moves the agent on.

    ## Observations
    First the cue, 0 or 1; then 2 (corridor); and after `length` steps, 3 (junction).

    ## Rewards
    At the junction, +1 for the action that equals the cue and -1 for the other; otherwise 0.

    ## Episode end
    The action at the junction terminates, so an episode has `length + 1` steps.

    ## Options of reset
    `{"cue": 0}` or `{"cue": 1}`.

    Args:
        length: the steps from the cue to the junction.
        render_mode: "human", "rgb_array" or "ansi". Each shows the arm that pays.

    Attributes:
        mdp: the model. Like `P`, it is over the hidden states `2 * place + cue`, which are not the
            observations. Place 0 has the cue, `length` is the junction, and the two arms follow.
    """

    arrow_keys = "up", "down"
    length: int = check.set_once()

    def __init__(self, length: int = 20, render_mode: str | None = None) -> None:
        self.length = check.integer("length", length, 1, MAX_LENGTH)
        self.mdp = _model(self.length)
        self._seen = [0, 1] + [CORRIDOR] * 2 * (self.length - 1) + [JUNCTION] * 6
        self._seen_array = np.array(self._seen)
        self.observation_space = gym.spaces.Discrete(4)
        self.action_space = gym.spaces.Discrete(2)
        self._set_render_mode(render_mode)

    def observe(self, state: Any) -> Any:
        """Return the observation of a hidden state.

        Args:
            state: a state of the model, or an array of them.
        """
        return self._seen[state] if isinstance(state, int) else self._seen_array.take(state)

    def starts_for(self, options: dict[str, Any]) -> NDArray[np.int64]:
        return np.array([check.integer("cue", reset_options(options, "cue")["cue"], 0, 1)])

    @functools.cached_property
    def _drawing(self) -> Layout:
        wall, arm = "#" * (self.length + 3), "#" * (self.length + 1) + ".#"
        return Layout([wall, arm, "#" + "." * (self.length + 1) + "#", arm, wall])

    def scene(self, state: int) -> tuple[Cell, tuple[int, ...]]:
        place, cue = divmod(state, 2)
        arms = (1, self.length + 1), (3, self.length + 1)
        cell = (2, place + 1) if place <= self.length else arms[place - self.length - 1]
        return cell, (self._drawing.state(arms[cue]),)

    def as_text(self, state: int | None) -> str:
        """Draw the maze with the arm that pays as G and the agent as A.

        Args:
            state: a state of the model, or None for the bare maze.

        Returns:
            The rows, each with its line end.
        """
        if state is None:
            return self._drawing.as_text({})
        cell, (goal,) = self.scene(state)
        return self._drawing.as_text({goal: "G", self._drawing.state(cell): "A"})

    def new_viewer(self) -> Viewer:
        from gym_options.envs.rendering.grid import GridViewer

        return GridViewer(self._drawing, self.render_mode == "human", self.metadata)


@functools.lru_cache(maxsize=16)
def _model(length: int) -> FiniteMDP:
    place, cue, action = np.indices((length + 3, 2, 2)).reshape(3, -1)
    at_junction, in_an_arm = place == length, place > length
    next_place = np.where(in_an_arm, place, place + 1 + at_junction * action)
    return FiniteMDP(
        n_actions=2,
        indptr=np.arange(len(place) + 1),
        probability=np.ones(len(place)),
        next_state=2 * next_place + cue,
        reward=at_junction * np.where(action == cue, 1, -1),
        terminated=at_junction | in_an_arm,
        start=(place[::2] == 0) / 2,
    )
