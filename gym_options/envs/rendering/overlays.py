"""An agent's values, and the running option's terminations and arrows, over a floor of cells."""

import functools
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

type Draw = Callable[[pygame.Surface, int, str], None]


def _scale(values: NDArray[Any]) -> list[float]:
    """A goal's own value, or a cell that was never seen, would flatten all the others."""
    return list(np.percentile(values, [5, 99]))


class Overlays:
    """Builds each layer from a few kinds of tile, one in each cell, and keeps the latest layers.

    Args:
        maps: returns the `OptionMaps` that hold now.
        corners: the top left pixel of each cell.
        cell: a cell's side in pixels.
    """

    def __init__(self, maps: Callable[[], Any], corners: NDArray[Any], cell: int) -> None:
        self._maps, self._cell, self._origin = maps, cell, corners.min(axis=0)
        self._places = tuple(((corners - self._origin) // cell).T)
        self._layers: dict[Any, tuple[Any, pygame.Surface]] = {}
        self._tile = functools.cache(self._new_tile)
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
        for name in sorted(on):
            maps = self._maps()
            if (key := (id(maps), name, name == "values" or option)) not in self._layers:
                if len(self._layers) == KEPT_LAYERS:
                    del self._layers[next(iter(self._layers))]
                self._layers[key] = maps, self._layer(*_tiling(name, maps, option))
            # Multiplying leaves walls and goals as clear as they were.
            surface.blit(self._layers[key][1], self._origin, None, pygame.BLEND_RGB_MULT)

    def _layer(self, kinds: NDArray[Any], draw: Draw, colour: str) -> pygame.Surface:
        grid = np.zeros([axis.max() + 1 for axis in self._places], np.int64)
        grid[self._places] = np.nan_to_num(kinds)
        tiles = np.zeros((grid.max() + 1, self._cell, self._cell), np.uint32)
        for kind in np.flatnonzero(np.bincount(grid.ravel())).tolist():
            tiles[kind] = self._tile(draw, kind, colour)
        layer = pygame.Surface(np.multiply(grid.shape, self._cell), depth=32)
        pygame.surfarray.blit_array(layer, tiles[grid].swapaxes(1, 2).reshape(layer.size))
        return layer

    def _new_tile(self, draw: Draw, kind: int, colour: str) -> NDArray[Any]:
        """Draw large, so that it shrinks smoothly. The kind 0 is blank."""
        tile = pygame.Surface((96, 96), depth=32)
        tile.fill("white")
        if not kind:
            return np.array(tile.get_at_mapped((0, 0)))
        draw(tile, kind, colour)
        return pygame.surfarray.array2d(pygame.transform.smoothscale(tile, [self._cell] * 2))


def _tiling(name: str, maps: Any, option: int) -> tuple[NDArray[Any], Draw, str]:
    """Return the kind of each cell's tile, and how to draw the kinds."""
    running = np.arange(len(maps.mu)), maps.mu.argmax(axis=1) if option < 0 else option
    if name == "values" and maps.value is not None:
        low, high = _scale(maps.value)
        shade = ((maps.value - low) / (high - low or 1)).clip(0, 1)
        return np.rint(SHADES * shade), _shade, HIGH_VALUE
    if name == "terminations" and option >= 0:
        return np.rint(SIZES * np.sqrt(maps.beta[running])), _square, ENDING
    if name == "arrows" and (option >= 0 or maps.value is not None):
        down, right = maps.arrows[running].T
        turn = np.rint(DIRECTIONS * np.arctan2(down, right) / (2 * np.pi)) % DIRECTIONS
        length = np.rint(SIZES * np.hypot(down, right))
        return (length > 0) * (DIRECTIONS * length + turn), _arrow, option_colour(option)
    return np.zeros(len(maps.mu)), _shade, "white"


def _shade(tile: pygame.Surface, kind: int, colour: str) -> None:
    tile.fill(pygame.Color("white").lerp(colour, kind / SHADES))


def _square(tile: pygame.Surface, kind: int, colour: str) -> None:
    margin = 96 - 88 * kind / SIZES
    square = tile.get_rect().inflate(-margin, -margin)
    pygame.draw.rect(tile, pygame.Color(colour).lerp("white", 0.45), square, border_radius=8)


def _arrow(tile: pygame.Surface, kind: int, colour: str) -> None:
    length, turn = divmod(kind, DIRECTIONS)
    half = [(-1, 0.13), (0.1, 0.13), (0.1, 0.5)]
    outline = [*half, (1, 0), *((x, -y) for x, y in reversed(half))]
    scale, degrees = 42 * length / SIZES, 360 * turn / DIRECTIONS
    points = [scale * pygame.Vector2(x).rotate(degrees) + tile.get_rect().center for x in outline]
    pygame.draw.polygon(tile, colour, points)
