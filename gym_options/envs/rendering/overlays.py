"""An agent's values, and the running option's terminations and arrows, over a floor of cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pygame
from numpy.typing import NDArray

from gym_options._palette import option_colour
from gym_options.envs.rendering.window import INK, Hint

HIGH_VALUE, ENDING = "#A79FE8", "#E0524D"
SHADES, SIZES, DIRECTIONS = 32, 8, 24
KEPT_LAYERS = 48


def _scale(values: NDArray[Any]) -> list[float]:
    """A goal's own value, or a cell that was never seen, would flatten all the others."""
    return list(np.percentile(values, [5, 99]))


class Overlays:
    """Draws each layer once, by stamping a few small tiles on the cells, and keeps it.

    Args:
        maps: returns the `OptionMaps` that hold now.
        corners: the top left pixel of each cell.
        cell: a cell's side in pixels.
    """

    def __init__(self, maps: Callable[[], Any], corners: NDArray[Any], cell: int) -> None:
        self._maps, self._corners, self._cell = maps, corners, cell
        self._layers: dict[Any, tuple[Any, pygame.Surface]] = {}
        self.has_values = True

    def hints(self, on: set[str]) -> list[Hint]:
        """Return the lines of the window's panel, with a legend for each overlay that is on."""
        lines = []
        if self.has_values:
            lines.append(Hint("V", "values", HIGH_VALUE if "values" in on else None))
        if self.has_values and "values" in on:
            low, high = _scale(self._maps().value)
            lines.append(Hint("", f"white {low:.3g}, violet {high:.3g}"))
        lines.append(Hint("T", "terminations", ENDING if "terminations" in on else None))
        lines += [Hint("", "larger is likelier")] * ("terminations" in on)
        lines.append(Hint("A", "the option's arrows", INK if "arrows" in on else None))
        return lines + [Hint("", "longer is likelier")] * ("arrows" in on)

    def draw(self, surface: pygame.Surface, on: set[str], option: int) -> None:
        """Add the overlays that are on. With no option running, show the likeliest of each cell."""
        if not on:
            return
        maps = self._maps()
        if (key := (id(maps), frozenset(on), option)) not in self._layers:
            if len(self._layers) == KEPT_LAYERS:
                del self._layers[next(iter(self._layers))]
            self._layers[key] = maps, self._layer(surface.size, maps, on, option)
        # Multiplying leaves walls and goals as clear as they were.
        surface.blit(self._layers[key][1], special_flags=pygame.BLEND_RGB_MULT)

    def _layer(self, size: Any, maps: Any, on: set[str], option: int) -> pygame.Surface:
        layer = pygame.Surface(size)
        layer.fill("white")
        running = np.arange(len(maps.mu)), maps.mu.argmax(axis=1) if option < 0 else option
        if "values" in on and maps.value is not None:
            low, high = _scale(maps.value)
            shade = ((maps.value - low) / (high - low or 1)).clip(0, 1)
            self._stamp(layer, np.rint(SHADES * shade), self._shade)
        if "terminations" in on and option >= 0:
            self._stamp(layer, np.rint(SIZES * np.sqrt(maps.beta[running])), self._square)
        if "arrows" in on and (option >= 0 or maps.value is not None):
            down, right = maps.arrows[running].T
            turn = np.rint(DIRECTIONS * np.arctan2(down, right) / (2 * np.pi)) % DIRECTIONS
            length, colour = np.rint(SIZES * np.hypot(down, right)), option_colour(option)
            kinds = (length > 0) * (DIRECTIONS * length + turn)
            self._stamp(layer, kinds, lambda tile, kind: self._arrow(tile, kind, colour))
        return layer

    def _stamp(self, layer: pygame.Surface, kinds: NDArray[Any], draw: Callable[..., Any]) -> None:
        """Draw a tile of each kind above 0, large so that it shrinks smoothly, on its cells."""
        for kind in np.unique(kinds[kinds > 0]).tolist():
            tile = pygame.Surface((96, 96), pygame.SRCALPHA)
            draw(tile, kind)
            tile = pygame.transform.smoothscale(tile, (self._cell, self._cell))
            layer.fblits([(tile, corner) for corner in self._corners[kinds == kind].tolist()])

    @staticmethod
    def _shade(tile: pygame.Surface, kind: float) -> None:
        tile.fill(pygame.Color("white").lerp(HIGH_VALUE, kind / SHADES))

    @staticmethod
    def _square(tile: pygame.Surface, kind: float) -> None:
        colour, margin = pygame.Color(ENDING), 96 - 88 * kind / SIZES
        tile.fill((*colour[:3], 0))
        pygame.draw.rect(tile, (*colour[:3], 130), tile.get_rect().inflate(-margin, -margin), 0, 8)

    @staticmethod
    def _arrow(tile: pygame.Surface, kind: float, colour: str) -> None:
        length, turn = divmod(kind, DIRECTIONS)
        half = [(-1, 0.13), (0.1, 0.13), (0.1, 0.5)]
        outline = [*half, (1, 0), *((x, -y) for x, y in reversed(half))]
        scale, degrees = 42 * length / SIZES, 360 * turn / DIRECTIONS
        points = [
            scale * pygame.Vector2(x).rotate(degrees) + tile.get_rect().center for x in outline
        ]
        tile.fill((*pygame.Color(colour)[:3], 0))
        pygame.draw.polygon(tile, colour, points)
