"""Drawing a grid."""

from typing import Any

import numpy as np
import pygame

from gym_options._palette import WALL
from gym_options.envs.layout import Cell, Layout
from gym_options.envs.rendering.scene import Point
from gym_options.envs.rendering.viewer import PAPER, SIDE, Viewer, draw_star


class GridViewer(Viewer):
    """A pose is a cell, and the goals are states."""

    def __init__(self, layout: Layout, human: bool, metadata: dict[str, Any]) -> None:
        rows, columns = layout.walls.shape
        self.layout, self.cell = layout, min(max(SIDE // max(rows, columns), 1), 64)
        super().__init__((columns * self.cell, rows * self.cell), self.cell, human, metadata)

    def point(self, pose: Cell) -> Point:
        x, y = self.origin
        return x + (pose[1] + 0.5) * self.cell, y + (pose[0] + 0.5) * self.cell

    def corners(self) -> Any:
        return self.layout.cells[:, ::-1] * self.cell + self.origin

    def draw_scenery(self, surface: pygame.Surface) -> None:
        colours = np.array([pygame.Color(c)[:3] for c in (PAPER, "#E4E0D6", WALL)], dtype=np.uint8)
        tile = np.zeros((self.cell, self.cell), dtype=np.uint8)
        tile[0] = tile[:, 0] = self.cell >= 8
        walls = self.layout.walls.T
        kinds = np.where(np.kron(walls, np.ones_like(tile)), 2, np.tile(tile, walls.shape))
        surface.blit(pygame.surfarray.make_surface(colours[kinds]), self.origin)
        for goal in self.goals or ():
            draw_star(surface, self.point(self.layout.cell(goal)), 0.46 * self.unit)
