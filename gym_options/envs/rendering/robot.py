"""Drawing the robot and its rooms."""

from typing import Any

import numpy as np
import pygame

from gym_options._palette import FLOORS, WALL
from gym_options.envs.floor_plan import FloorPlan
from gym_options.envs.rendering.scene import Point
from gym_options.envs.rendering.viewer import SIDE, Viewer, draw_star


class RobotViewer(Viewer):
    """A pose is (x, y, heading)."""

    def __init__(self, plan: FloorPlan, human: bool, metadata: dict[str, Any]) -> None:
        self.plan, self.cell = plan, min(max((SIDE - 24) // max(plan.width, plan.height), 1), 64)
        size = plan.width * self.cell + 24, plan.height * self.cell + 24
        super().__init__(size, 0.8 * self.cell, human, metadata)

    def _pixel(self, x: Any, y: Any) -> Point:
        return self.origin[0] + 12 + x * self.cell, self.origin[1] + 12 + (
            self.plan.height - y
        ) * self.cell

    def point(self, pose: Any) -> Point:
        """The robot is a point. Draw its body clear of the walls that it touches."""
        x, y = pose[:2]
        west, east, south, north = 0.33 * self.plan.walls[int(x), int(y)]
        x = min(max(x, int(x) + west), int(x) + 1 - east)
        return self._pixel(float(x), float(min(max(y, int(y) + south), int(y) + 1 - north)))

    def corners(self) -> Any:
        x, y = np.indices(self.plan.goal.shape).reshape(2, -1)
        return np.array(self._pixel(x, y + 1)).T

    def draw_scenery(self, surface: pygame.Surface) -> None:
        plan = self.plan
        colours = np.array([pygame.Color(c)[:3] for c in FLOORS], dtype=np.uint8)
        floor = pygame.surfarray.make_surface(colours[plan.colour[:, ::-1]])
        surface.blit(pygame.transform.scale_by(floor, self.cell), self._pixel(0, plan.height))
        half = max(self.cell // 16, 1)
        for side, size in ((0, (0, self.cell)), (3, (self.cell, 0))):
            for x, y in np.argwhere(plan.walls[..., side]).tolist():
                wall = pygame.Rect(self._pixel(x, y + 1), size).inflate(2 * half, 2 * half)
                pygame.draw.rect(surface, WALL, wall, border_radius=half)
        cells = np.argwhere(plan.goal) + 0.5
        middle = cells.mean(axis=0)
        for x, y in [middle] if plan.goal[tuple(middle.astype(int))] else cells:
            draw_star(surface, self._pixel(float(x), float(y)), 0.6 * self.unit)

    def draw_agent(self, surface: pygame.Surface) -> None:
        super().draw_agent(surface)
        centre, ahead = pygame.Vector2(self.point(self.pose)), pygame.Vector2(self.unit, 0)
        corners = [(0.25, 0), (0.17, 2.3), (0.04, np.pi), (0.17, -2.3)]
        arrow = [centre + (r * ahead).rotate_rad(angle - self.pose[2]) for r, angle in corners]
        pygame.draw.polygon(surface, "white", arrow)
        pygame.draw.aalines(surface, "white", True, arrow)
