"""A picture of any env, above a bar that names the running option and counts the steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pygame
from numpy.typing import NDArray

from gym_options._palette import WALL, option_colour
from gym_options.envs.rendering.overlays import Overlays
from gym_options.envs.rendering.window import INK, Hint, Window, ink_on, lettering

type Point = tuple[float, float]
BAR, LEAST_WIDTH = 48, 400


def draw_ring(surface: pygame.Surface, centre: Point, colour: Any, unit: float) -> None:
    """Mark a choice of an option."""
    pygame.draw.aacircle(surface, colour, centre, 0.2 * unit)
    pygame.draw.aacircle(surface, "white", centre, 0.11 * unit)


class Scene:
    """What an env holds as `option_viewer`. A subclass calls `fit`, and writes `draw_world`.

    Args:
        human: show each frame in a window.
        metadata: the env's.
    """

    marks_switches = True

    def __init__(self, human: bool, metadata: dict[str, Any]) -> None:
        self.window = Window(metadata) if human else None
        self.overlays: Overlays | None = None
        self.steps, self.option, self.switched, self.name = 0, -1, False, ""
        self.seen: set[int] = set()
        self.has_names = False

    def fit(self, size: Point) -> None:
        """Set the frame's `size`, and the `origin` in it of a world of this many pixels."""
        width, height = (16 * math.ceil(side / 16) for side in size)  # Video codecs want this.
        self.size = max(width, LEAST_WIDTH), height + BAR
        self.origin = (self.size[0] - size[0]) // 2, (height - size[1]) // 2

    def draw_world(self) -> pygame.Surface:
        """Return a new frame, with nothing in its bar."""
        raise NotImplementedError

    def show_option(self, option: int, switched: bool, name: str = "") -> None:
        """Name the option that takes the next steps, and whether it has just been chosen."""
        self.option, self.switched, self.name = int(option), bool(switched), name
        self.seen.add(self.option)
        self.has_names |= bool(name)

    def show_start(self, steps: int = 0) -> None:
        """Take note that an episode has begun."""
        self.steps, self.option, self.switched, self.name = steps, -1, False, ""
        if self.window is not None:
            self.window.skipping = False
            self.window.show(self)

    def show_step(self) -> None:
        """Take note of a step."""
        self.steps, self.switched = self.steps + 1, False
        if self.window is not None:
            self.window.show(self)

    def overlay_hints(self) -> list[Hint]:
        """Return a line of the window's panel for each overlay."""
        return self.overlays.hints(self.window.overlays) if self.overlays and self.window else []

    def draw(self) -> pygame.Surface:
        """Return the frame."""
        surface = self.draw_world()
        x, y = 16, self.size[1] - BAR // 2

        def write(text: str, width: float = 10**4, **place: Any) -> pygame.Rect:
            image = lettering(text, INK, width=width)
            return surface.blit(image, image.get_rect(**place))

        end = write(f"step {self.steps}", midright=(self.size[0] - 16, y)).left - 12
        options = sorted(self.seen - {-1})
        if not options or (self.has_names and self.option < 0):
            return surface
        if self.marks_switches and (self.size[0] > 500 or not self.name):
            draw_ring(surface, (x + 8, y), option_colour(-1), 44)
            x = write("switch", midleft=(x + 24, y)).right + 22
        x = write("option", midleft=(x, y)).right + 10
        if self.name or 38 * len(options) > self.size[0] - x - 100:
            options = [o for o in options if o == self.option]
        for option in options:
            chip = pygame.Rect(x, y - 13, 32 if option < 100 else 46, 26)
            pygame.draw.rect(surface, option_colour(option), chip, border_radius=7)
            if option == self.option:
                pygame.draw.rect(surface, "white", chip.inflate(4, 4), 2, border_radius=9)
            number = lettering("" if self.name else str(option), ink_on(option_colour(option)))
            surface.blit(number, number.get_rect(center=chip.center))
            x = chip.right + 6
        write(self.name, end - x - 4, midleft=(x + 4, y))
        return surface

    def render(self) -> NDArray[np.uint8] | None:
        """Return the frame's pixels; a window has already been drawn by the step."""
        if self.window is not None:
            return None
        pixels = bytearray(pygame.image.tobytes(self.draw(), "RGB"))
        return np.frombuffer(pixels, np.uint8).reshape(self.size[1], self.size[0], 3)

    def close(self) -> None:
        """Close the window, if there is one."""
        if self.window is not None:
            self.window.close()


class CaptionedFrames(Scene):
    """The scene of an env that draws itself.

    Args:
        frame: returns its RGB image.
    """

    marks_switches = False

    def __init__(self, frame: Callable[[], Any], metadata: dict[str, Any]) -> None:
        super().__init__(False, metadata)
        self._frame = frame

    def draw_world(self) -> pygame.Surface:
        pixels = np.atleast_3d(np.asarray(self._frame(), np.uint8))[..., :3]
        image = pygame.surfarray.make_surface((pixels * np.ones(3, np.uint8)).swapaxes(0, 1))
        image = pygame.transform.scale_by(image, max(LEAST_WIDTH // max(image.size), 1))
        self.fit(image.size)
        surface = pygame.Surface(self.size)
        surface.fill(WALL)
        surface.blit(image, self.origin)
        return surface
