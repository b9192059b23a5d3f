"""The window, the option trail and the legend, for any world that is seen from above."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import pygame
from numpy.typing import NDArray

from gym_options._palette import WALL, option_colour

Point = tuple[float, float]

PAPER, INK, GOAL = "#F7F5F0", "#E8ECF2", "#F5B700"
SIDE, BAR, TRAIL_STEPS = 624, 48, 80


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


@functools.cache
def _font(size: int) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(None, size)


def lettering(text: str, colour: str, size: int = 24) -> pygame.Surface:
    """Return an image of some text."""
    try:
        return _font(size).render(text, True, colour)
    except pygame.error:  # Closing one of Gymnasium's envs quits pygame, which voids all fonts.
        _font.cache_clear()
        return _font(size).render(text, True, colour)


class Viewer:
    """Keeps the recent steps of an episode and draws them over a subclass's scenery.

    A pose is whatever the subclass's `point` and `draw_agent` take. `unit` is the size of one
    step in pixels.
    """

    def __init__(self, size: Point, unit: float, human: bool, metadata: dict[str, Any]) -> None:
        width, height = (16 * math.ceil(side / 16) for side in size)  # Video codecs want this.
        self.size = max(width, 400), height + BAR
        self.origin = (self.size[0] - size[0]) // 2, (height - size[1]) // 2
        self.unit, self.human, self.metadata = max(unit, 10), human, metadata
        self.dismissed = False
        self.pose: Any = None
        self.goals: Any = None
        self.trail: deque[Step] = deque(maxlen=TRAIL_STEPS)
        self.steps, self.option, self.switched = 0, -1, False
        self.seen: set[int] = set()
        self._scenery: pygame.Surface | None = None
        self._clock: pygame.time.Clock | None = None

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
            pygame.draw.aacircle(surface, colour, centre, radius * self.unit)

    def show_option(self, option: int, switched: bool, name: str = "") -> None:
        """Name the option that takes the next steps, and whether it has just been chosen."""
        self.option, self.switched = int(option), bool(switched)
        self.seen.add(self.option)

    def show_goals(self, goals: Any) -> None:
        """Name the goals that the next frames show."""
        if goals != self.goals:
            self.goals, self._scenery = goals, None

    def begin(self, pose: Any, goals: Any = None, steps: int = 0) -> None:
        """Start a new trail."""
        self.show_goals(goals)
        self.pose, self.steps = pose, steps
        self.option, self.switched = -1, False
        self.trail.clear()
        if self.human:
            self._show()

    def advance(self, pose: Any) -> None:
        """Add a step to the trail."""
        self.trail.append(Step(self.point(self.pose), self.point(pose), self.option, self.switched))
        self.pose, self.switched = pose, False
        self.steps += 1
        if self.human:
            self._show()

    def jump(self, pose: Any) -> None:
        """Count a step that carries the agent elsewhere, and drop the trail."""
        self.pose = pose
        self.trail.clear()
        self.advance(pose)

    def still(self, pose: Any, goals: Any, steps: int) -> NDArray[np.uint8] | None:
        """Render one pose with no trail."""
        self.begin(pose, goals, max(steps, 0))
        return self.render()

    def render(self) -> NDArray[np.uint8] | None:
        """Return the frame; a window has already been drawn by the step."""
        if self.human:
            return None
        pixels = bytearray(pygame.image.tobytes(self._draw(), "RGB"))
        return np.frombuffer(pixels, np.uint8).reshape(self.size[1], self.size[0], 3)

    def _draw(self) -> pygame.Surface:
        if self._scenery is None:
            self._scenery = pygame.Surface(self.size)
            self._scenery.fill(WALL)
            self.draw_scenery(self._scenery)
        surface = self._scenery.copy()
        width = max(round(0.16 * self.unit), 2)
        for i, step in enumerate(self.trail):
            colour = self._faded(step, len(self.trail) - i)
            if step.start != step.end:
                pygame.draw.aaline(surface, colour, step.start, step.end, width)
            for end in (step.start, step.end):
                pygame.draw.aacircle(surface, colour, end, width / 2)
        for i, step in enumerate(self.trail):
            if step.switched:
                self._ring(surface, step.start, self._faded(step, len(self.trail) - i), self.unit)
        if self.pose is not None:
            self.draw_agent(surface)
        self._draw_legend(surface)
        return surface

    @staticmethod
    def _faded(step: Step, age: int) -> pygame.Color:
        return pygame.Color(option_colour(step.option)).lerp(PAPER, max(age / TRAIL_STEPS - 0.3, 0))

    @staticmethod
    def _ring(surface: pygame.Surface, centre: Point, colour: Any, unit: float) -> None:
        pygame.draw.aacircle(surface, colour, centre, 0.2 * unit)
        pygame.draw.aacircle(surface, "white", centre, 0.11 * unit)

    def _draw_legend(self, surface: pygame.Surface) -> None:
        width, height = self.size
        x, y = 16, height - BAR // 2

        def write(text: str, **place: Any) -> pygame.Rect:
            image = lettering(text, INK)
            return surface.blit(image, image.get_rect(**place))

        write(f"step {self.steps}", midright=(width - 16, y))
        if not self.seen:
            return
        self._ring(surface, (x + 8, y), option_colour(-1), 44)
        x = write("switch     option", midleft=(x + 24, y)).right + 10
        fits = 38 * len(self.seen) <= width - x - 100
        for option in sorted(self.seen if fits else self.seen & {self.option}):
            chip = pygame.Rect(x, y - 13, 32 if option < 100 else 46, 26)
            pygame.draw.rect(surface, option_colour(option), chip, border_radius=7)
            if option == self.option:
                pygame.draw.rect(surface, "white", chip.inflate(4, 4), 2, border_radius=9)
            label = lettering(str(option), WALL if option % 8 in (1, 4, 6) else "white")
            surface.blit(label, label.get_rect(center=chip.center))
            x = chip.right + 6

    def _show(self) -> None:
        if self.dismissed:
            return
        if self._clock is None or not pygame.display.get_init():
            pygame.display.init()
            pygame.display.set_caption("gym-options")
            self._clock = pygame.time.Clock()
        window = pygame.display.get_surface()
        if window is None or window.get_size() != self.size:
            window = pygame.display.set_mode(self.size)
        for event in pygame.event.get():
            escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
            self.dismissed |= event.type == pygame.QUIT or escape
        if self.dismissed:
            self.close()
            return
        window.blit(self._draw())
        pygame.display.flip()
        self._clock.tick(self.metadata["render_fps"])

    def close(self) -> None:
        """Close the window, if this viewer opened one."""
        if self._clock is not None:
            self._clock = None
            pygame.display.quit()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_scenery": None, "_clock": None}


def has_display() -> bool:
    """Whether a window would be seen."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        return False  # SDL would find none either, and print errors on the way.
    try:
        pygame.display.init()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in ("dummy", "offscreen")
