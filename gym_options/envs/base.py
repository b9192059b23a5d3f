"""What the single environments share: render modes, the viewer and errors."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check

if TYPE_CHECKING:
    from gym_options.envs.rendering.viewer import Viewer


class ViewedEnv(gym.Env[Any, Any]):
    """An env with Discrete actions whose episodes can be drawn with an option trail."""

    action_space: gym.spaces.Discrete[Any]
    option_viewer: Viewer | None = None
    arrow_keys: tuple[str, ...] = "up", "down", "left", "right"
    """The arrow key of each action."""

    def _set_render_mode(self, render_mode: str | None) -> None:
        allowed = [None, *self.metadata["render_modes"]]
        self.render_mode = check.choice("render_mode", render_mode, allowed)
        self.option_viewer = self.new_viewer() if render_mode in ("human", "rgb_array") else None

    def new_viewer(self) -> Viewer:
        """Return a new viewer of this env. Only this and the keys import pygame."""
        raise NotImplementedError

    def get_keys_to_action(self) -> dict[tuple[int, ...], int]:
        """Give `gymnasium.utils.play.play` its keys.

        Returns:
            The action of each arrow key, and of W, S, A and D in their places.
        """
        import pygame

        letters = {"up": "w", "down": "s", "left": "a", "right": "d"}
        return {
            (key,): action
            for action, name in enumerate(self.arrow_keys)
            for key in (getattr(pygame, f"K_{name.upper()}"), ord(letters[name]))
        }

    def _checked_action(self, action: Any) -> int:
        return check.integer("action", np.asarray(action)[()], 0, int(self.action_space.n) - 1)

    @property
    def window_closed(self) -> bool:
        """Whether the user has closed the window. It then stays closed."""
        window = None if self.option_viewer is None else self.option_viewer.window
        return window is not None and window.dismissed

    def render(self) -> Any:
        return None if self.option_viewer is None else self.option_viewer.render()

    def close(self) -> None:
        if self.option_viewer is not None:
            self.option_viewer.close()


def reset_options(options: dict[str, Any] | None, *allowed: str) -> dict[str, Any]:
    """Check the keys given to `reset`."""
    for key in options or {}:
        check.choice("each key of reset's options", key, allowed)
    return options or {}
