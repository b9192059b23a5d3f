"""A window that shows frames at a chosen pace, with its keys listed beside them."""

import functools
import os
import sys
import time
from collections.abc import Collection
from typing import NamedTuple, Protocol

import pygame

INK, FAINT, PANEL = "#E8ECF2", "#9AA5B8", "#1F2633"
PANEL_WIDTH, LINE = 272, 28
OVERLAY_KEYS = {pygame.K_v: "values", pygame.K_t: "terminations", pygame.K_a: "arrows"}
FASTER = pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS
SLOWER = pygame.K_MINUS, pygame.K_KP_MINUS


@functools.cache
def _font(size: int) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(None, size)


def lettering(text: str, colour: str, size: int = 24, width: float = 10**4) -> pygame.Surface:
    """Return an image of a line of text, in smaller letters and then cut if it is too wide."""
    text = " ".join(text.replace("\0", " ").split())[:200]
    try:
        image = _font(size).render(text, True, colour)
    except pygame.error:  # Closing one of Gymnasium's envs quits pygame, which voids all fonts.
        _font.cache_clear()
        image = _font(size).render(text, True, colour)
    if image.width > width and size > 17:
        return lettering(text, colour, size - 2, width)
    return image.subsurface(0, 0, min(image.width, max(width, 0)), image.height)


class Hint(NamedTuple):
    """A line of the panel. A key with a `colour` is lit in it."""

    key: str
    text: str
    colour: str | None = None


class Shown(Protocol):
    def draw(self) -> pygame.Surface:
        """Return the frame."""

    def overlay_hints(self) -> list[Hint]:
        """Return a line for each overlay on offer."""


class Window:
    """Opens at the first frame.

    Args:
        metadata: the env's, for its "render_fps".

    Attributes:
        dismissed: the user has closed it. It then stays closed.
        skipping: the user has asked for the next episode, so frames are not shown until then.
        overlays: the names of those that are switched on.
        hints: with these, a person takes the steps, and they replace the keys that pause.
    """

    def __init__(self, metadata: dict[str, float]) -> None:
        self.metadata, self.speed = metadata, 1.0
        self.paused = self.skipping = self.dismissed = self._is_open = False
        self.overlays: set[str] = set()
        self.hints: list[Hint] | None = None
        self._shown_at = 0.0

    def show(self, scene: Shown) -> None:
        """Show a frame, and return when the next is due."""
        self._serve(scene, ())
        self._shown_at = time.perf_counter()

    def ask(self, scene: Shown, keys: Collection[int]) -> int | None:
        """Show a frame until one of some keys is pressed; None means closed or skipped."""
        return self._serve(scene, keys)

    def _serve(self, scene: Shown, keys: Collection[int]) -> int | None:
        stale, kept = True, []
        while not (self.dismissed or (keys and self.skipping)):
            if stale and not (self.skipping and self._is_open):
                self._paint(scene)
            waits = (self.paused or bool(keys)) and not self.skipping
            period = (
                0 if self.skipping else 1 / (self.metadata.get("render_fps") or 30) / self.speed
            )
            left = 100 if waits else int(1000 * (self._shown_at + period - time.perf_counter()))
            event = pygame.event.wait(left) if left > 0 else pygame.event.poll()
            key = event.key if event.type == pygame.KEYDOWN else None
            if key in keys:
                return key
            if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
                self.dismissed = True
                self.close()
            elif self.hints is None and key in (pygame.K_RIGHT, pygame.K_PERIOD):
                self.paused = True
                break
            elif event.type == pygame.NOEVENT and not waits:
                break
            elif key is not None and not self._press(key) and not keys and self.hints is not None:
                kept.append(event)  # It was typed ahead, while a step was being shown.
            stale = key is not None or event.type == pygame.WINDOWEXPOSED
        for event in [] if self.dismissed else kept:
            pygame.event.post(event)
        return None

    def _press(self, key: int) -> bool:
        """Obey a key, and return whether it is one of the window's own."""
        if key == pygame.K_SPACE and self.hints is None:
            self.paused = not self.paused
        elif key in FASTER + SLOWER:
            self.speed = min(max(self.speed * (2 if key in FASTER else 0.5), 1 / 16), 64)
        elif key in OVERLAY_KEYS:
            self.overlays ^= {OVERLAY_KEYS[key]}
        elif key == pygame.K_n:
            self.skipping = True
        else:
            return False
        return True

    def _lines(self, scene: Shown) -> list[Hint]:
        pacing = [
            Hint("Space", "paused; go on", INK) if self.paused else Hint("Space", "pause"),
            Hint("Right", "one step"),
        ]
        return [
            *(pacing if self.hints is None else self.hints),
            Hint("+ -", f"speed x{self.speed:g}"),
            Hint("N", "next episode"),
            Hint("Esc", "close"),
            Hint("", ""),
            *scene.overlay_hints(),
        ]

    def _paint(self, scene: Shown) -> None:
        if not self._is_open or not pygame.display.get_init():
            pygame.display.init()
            if pygame.display.get_driver() == "x11":
                # OpenGL would load Mesa's LLVM, and torch then crashes as it imports its own.
                os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
            pygame.display.set_caption("gym-options")
            pygame.key.set_repeat(350, 120)
            self._is_open = True
        frame, lines, screen = scene.draw(), self._lines(scene), pygame.display.get_surface()
        size = frame.width + PANEL_WIDTH, max(frame.height, 32 + LINE * len(lines))
        if screen is None or screen.width != size[0] or screen.height < size[1]:
            screen = pygame.display.set_mode(size)
        screen.fill(PANEL)
        screen.blit(frame)
        for i, (key, text, colour) in enumerate(lines):
            cap = pygame.Rect(frame.width + 12, 16 + LINE * i, 56, LINE - 5)
            if key:
                pygame.draw.rect(screen, colour or FAINT, cap, 0 if colour else 1, border_radius=5)
                image = lettering(key, ink_on(colour) if colour else INK, 20)
                screen.blit(image, image.get_rect(center=cap.center))
            left = cap.right + 10 if key else cap.left
            image = lettering(text, INK if key else FAINT, 22, screen.width - 8 - left)
            screen.blit(image, image.get_rect(midleft=(left, cap.centery)))
        pygame.display.flip()

    def close(self) -> None:
        """Close the window, if it was opened."""
        if self._is_open:
            self._is_open = False
            pygame.display.quit()


def ink_on(colour: str) -> str:
    """Return a colour for letters that stands out from a background."""
    return PANEL if pygame.Color(colour).grayscale().r > 140 else "white"


def has_display() -> bool:
    """Whether a window would be seen."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        return False  # SDL would find none either, and print errors on the way.
    try:
        pygame.display.init()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in ("dummy", "offscreen")
