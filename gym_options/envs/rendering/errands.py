"""Drawing the errands."""

from collections.abc import Sequence
from typing import Any

import pygame

from gym_options._palette import WALL
from gym_options.envs.layout import Layout
from gym_options.envs.rendering.grid import GridViewer
from gym_options.envs.rendering.viewer import draw_star
from gym_options.envs.rendering.window import lettering

WANTED, IDLE = "#FFE9A6", "#CFD5DF"


class ErrandsViewer(GridViewer):
    """Landmarks are numbered tiles. The goal, which is the wanted one, is gold and has a star."""

    def __init__(
        self, layout: Layout, landmarks: Sequence[int], human: bool, metadata: dict[str, Any]
    ) -> None:
        super().__init__(layout, human, metadata)
        self.landmarks = landmarks

    def draw_scenery(self, surface: pygame.Surface) -> None:
        super().draw_scenery(surface)
        side = round(0.92 * self.unit)
        for index, position in enumerate(self.landmarks):
            centre, wanted = self.point(self.layout.cell(position)), position in (self.goals or ())
            tile = pygame.Rect(0, 0, side, side).move_to(center=centre)
            pygame.draw.rect(surface, WANTED if wanted else IDLE, tile, border_radius=side // 6)
            if wanted:
                draw_star(surface, centre, 0.38 * self.unit)
            label = lettering(str(index), WALL, size=round(0.4 * self.unit))
            surface.blit(label, tile.move(side // 12, side // 16))  # Clear of the trail.
