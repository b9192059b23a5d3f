"""The observation types of a grid. Each maps a state, or an array of states, to observations."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_options.envs.layout import Layout


class Index:
    """The state's number."""

    space: spaces.Space[Any]

    def __init__(self, layout: Layout) -> None:
        self.space = spaces.Discrete(len(layout.cells))

    def __call__(self, state: Any, goals: tuple[int, ...]) -> Any:
        return state


class Coords(Index):
    """The row and the column."""

    def __init__(self, layout: Layout) -> None:
        self.cells = layout.cells.astype(np.float32)
        high = np.maximum(np.array(layout.walls.shape, dtype=np.float32) - 1, 1)
        self.space = spaces.Box(np.zeros_like(high), high)

    def __call__(self, state: Any, goals: tuple[int, ...]) -> Any:
        return self.cells.take(state, axis=0)


class Pixels(Index):
    """Black floor, dark blue walls, green goals and a white agent, at least 4 pixels a cell.

    Each side is padded to 36 + 8k pixels, the sizes that the DQN trunk sees whole.
    """

    def __init__(self, layout: Layout) -> None:
        self.size = max(4, math.ceil(36 / max(layout.walls.shape)))
        self.corners = layout.cells * self.size
        walls = layout.walls.repeat(self.size, axis=0).repeat(self.size, axis=1)
        padding = [(0, max(36 - side, (36 - side) % 8)) for side in walls.shape]
        self.background = np.pad(walls, padding)[..., None] * np.array([0, 0, 64], dtype=np.uint8)
        self.space = spaces.Box(0, 255, self.background.shape, np.uint8)

    def __call__(self, state: Any, goals: tuple[int, ...]) -> Any:
        image, size = self.background.copy(), self.size
        for goal in goals:
            row, column = self.corners[goal].tolist()
            image[row : row + size, column : column + size] = 0, 128, 0
        if not isinstance(state, np.ndarray):
            row, column = self.corners[state].tolist()
            image[row : row + size, column : column + size] = 255
            return image
        images = np.repeat(image[None], len(state), axis=0)
        rows, columns = self.corners[state].T[..., None] + np.arange(size)
        images[np.arange(len(state))[:, None, None], rows[:, :, None], columns[:, None]] = 255
        return images


OBSERVERS = {"index": Index, "coords": Coords, "pixels": Pixels}
