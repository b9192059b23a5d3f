"""The option trail and the overlays, for any world that is seen from above."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import pygame
from numpy.typing import NDArray

from gym_options._palette import WALL, option_colour
from gym_options.envs.rendering.overlays import Overlays
from gym_options.envs.rendering.scene import Point, Scene, draw_ring

PAPER, GOAL = "#F7F5F0", "#F5B700"
SIDE, TRAIL_STEPS = 624, 80


class Step(NamedTuple):
    start: Point
    end: Point
    option: int
    switched: bool


def draw_star(surface: pygame.Surface, centre: Point, radius: float) -> None:
    """Mark a goal."""
    corners = [
        pygame.Vector2(centre) + pygame.Vector2(0, -radius * (0.45 if i % 2 else 1)).rotate(36 * i)
        for i in range(10)
    ]
    pygame.draw.polygon(surface, GOAL, corners)
    pygame.draw.aalines(surface, "#8F6A00", True, corners)


class Viewer(Scene):
    """Keeps the recent steps of an episode and draws them over a subclass's scenery.

    A pose is whatever the subclass's `point` and `draw_agent` take. `unit` is the size of one
    step in pixels.
    """

    cell: int

    def __init__(self, size: Point, unit: float, human: bool, metadata: dict[str, Any]) -> None:
        super().__init__(human, metadata)
        self.fit(size)
        self.unit = max(unit, 10)
        self.pose: Any = None
        self.goals: Any = None
        self.trail: deque[Step] = deque(maxlen=TRAIL_STEPS)
        self._scenery: pygame.Surface | None = None

    def corners(self) -> NDArray[Any]:
        """Return the top left pixel of each cell, in the order of `OptionMaps`."""
        raise NotImplementedError

    def offer_overlays(self, maps: Callable[[], Any] | None) -> None:
        """Let the window show what a function's `OptionMaps` say, or with None no longer."""
        self.overlays = None if maps is None else Overlays(maps, self.corners(), self.cell)

    def point(self, pose: Any) -> Point:
        """Return the pixel of a pose."""
        raise NotImplementedError

    def draw_scenery(self, surface: pygame.Surface) -> None:
        """Draw what does not move."""
        raise NotImplementedError

    def draw_agent(self, surface: pygame.Surface) -> None:
        """Draw the agent in the colour of its option."""
        centre = self.point(self.pose)
        for radius, colour in ((0.36, WALL), (0.32, "white"), (0.26, option_colour(self.option))):
            pygame.draw.aacircle(surface, colour, centre, radius * max(self.unit, 24))

    def show_goals(self, goals: Any) -> None:
        """Name the goals that the next frames show."""
        if goals != self.goals:
            self.goals, self._scenery = goals, None

    def begin(self, pose: Any, goals: Any = None, steps: int = 0) -> None:
        """Start a new trail."""
        self.show_goals(goals)
        self.pose = pose
        self.trail.clear()
        self.show_start(steps)

    def advance(self, pose: Any) -> None:
        """Add a step to the trail."""
        self.trail.append(Step(self.point(self.pose), self.point(pose), self.option, self.switched))
        self.pose = pose
        self.show_step()

    def jump(self, pose: Any) -> None:
        """Count a step that carries the agent elsewhere, and drop the trail."""
        self.pose = pose
        self.trail.clear()
        self.advance(pose)

    def still(self, pose: Any, goals: Any, steps: int) -> NDArray[Any] | None:
        """Render one pose with no trail."""
        self.begin(pose, goals, max(steps, 0))
        return self.render()

    def draw_world(self) -> pygame.Surface:
        if self._scenery is None:
            self._scenery = pygame.Surface(self.size)
            self._scenery.fill(WALL)
            self.draw_scenery(self._scenery)
        surface = self._scenery.copy()
        if self.overlays is not None and self.window is not None:
            self.overlays.draw(surface, self.window.overlays, self.option)
        width = max(round(0.16 * self.unit), 2)
        for i, step in enumerate(self.trail):
            colour = self._faded(step, len(self.trail) - i)
            if step.start != step.end:
                pygame.draw.aaline(surface, colour, step.start, step.end, width)
            for end in (step.start, step.end):
                pygame.draw.aacircle(surface, colour, end, width / 2)
        for i, step in enumerate(self.trail):
            if step.switched:
                draw_ring(surface, step.start, self._faded(step, len(self.trail) - i), self.unit)
        if self.pose is not None:
            self.draw_agent(surface)
        return surface

    @staticmethod
    def _faded(step: Step, age: int) -> pygame.Color:
        return pygame.Color(option_colour(step.option)).lerp(PAPER, max(age / TRAIL_STEPS - 0.3, 0))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_scenery": None, "overlays": None}
