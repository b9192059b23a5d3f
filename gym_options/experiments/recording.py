"""Episodes as GIF or MP4 files. Frames are written as they come, so memory does not grow."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

from gym_options import _checks as check
from gym_options._files import replacing
from gym_options.experiments.accounting import down_to_task
from gym_options.experiments.episodes import Episode, play_episodes
from gym_options.experiments.layers import intercepted
from gym_options.experiments.playing import Game
from gym_options.experiments.scenes import captioned

ENDLESS_FILM = 5_000
"""With no time limit, an episode's film is cut after this many calls of `predict`."""

_UNCHANGED = 255
"""The transparent entry of a GIF frame's palette."""
_EXACT = 16


class _GifWriter:
    """Writes the pixels that changed since the last frame, with a palette chosen for them alone.

    Pillow's own `save` holds every frame, and chooses colours for all of each.
    """

    def __init__(self, file: BinaryIO, fps: float) -> None:
        self._file = file
        self._milliseconds = 10 * max(round(100 / fps), 2)  # Browsers slow down anything shorter.
        self._shown: NDArray[np.uint8] | None = None

    def append_data(self, frame: NDArray[np.uint8]) -> None:
        """Add an RGB frame."""
        if np.ndim(frame) != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
            frame = np.asarray(Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB"))
        height, width, _ = frame.shape
        transparency: dict[str, int] = {"transparency": _UNCHANGED}
        if self._shown is None:
            transparency = {}  # Or readers would take the whole film to have an alpha channel.
            header, _ = GifImagePlugin.getheader(Image.new("P", (width, height)), info={"loop": 0})
            self._file.writelines(header)
            self._shown, self._differs = ~frame, np.empty(frame.shape, bool)
        if frame.shape != self._shown.shape:
            raise ValueError(f"env's frames changed from {self._shown.shape} to {frame.shape}")
        differs: Any = np.not_equal(frame, self._shown, out=self._differs)
        if not len(rows := np.flatnonzero(differs.reshape(height, -1).any(axis=1))):
            differs[0, 0], rows = True, np.array([0])  # A frame cannot be empty.
        columns = np.flatnonzero(differs[rows[0] : rows[-1] + 1].any(axis=0).any(axis=1))
        span = slice(columns[0], columns[-1] + 1)
        self._shown[rows, span] = band = frame[rows, span]
        red, green, blue = differs[rows, span].transpose(2, 0, 1)
        changed, entries = red | green | blue, np.full(red.shape, _UNCHANGED, np.uint8)
        pixels = np.zeros((np.count_nonzero(changed), 4), np.uint8)
        for channel in range(3):
            pixels[:, channel] = band[..., channel][changed]
        entries[changed], palette = _quantised(pixels.view(np.uint32)[:, 0])
        indices = np.full((rows[-1] + 1 - rows[0], entries.shape[1]), _UNCHANGED, np.uint8)
        indices[rows - rows[0]] = entries
        patch = Image.fromarray(indices)
        patch.putpalette(palette.ljust(3 * 256, b"\0"))
        parts = GifImagePlugin.getdata(
            patch,
            offset=(int(columns[0]), int(rows[0])),
            duration=self._milliseconds,
            disposal=1,  # The frame stays, under the next.
            include_color_table=True,
            **transparency,
        )
        self._file.writelines(parts)
        parts.clear()  # Pillow keeps the list on a class, which is freed late.


def _quantised(pixels: NDArray[np.uint32]) -> tuple[NDArray[np.uint8], bytes]:
    """Return RGBX pixels' entries in a palette, and that palette.

    The commonest colours are exact, or a floor would keep the ghost of whatever has crossed it.
    """
    colours, counts = np.unique(pixels[:: len(pixels) // 4096 + 1], return_counts=True)
    entries, palette = np.full(len(pixels), _UNCHANGED, np.uint8), b""
    for entry, colour in enumerate(colours[np.argsort(-counts)[:_EXACT]]):
        entries[pixels == colour] = entry
        palette += colour.tobytes()[:3]
    if (rare := entries == _UNCHANGED).any():
        strip = Image.frombytes("RGB", (int(rare.sum()), 1), pixels[rare].data, "raw", "RGBX")
        reduced = strip.quantize(_UNCHANGED - _EXACT, Image.Quantize.FASTOCTREE)
        entries[rare] = np.asarray(reduced)[0] + len(palette) // 3
        palette += bytes(reduced.getpalette() or ())
    return entries, palette


@contextlib.contextmanager
def _writer(path: Path, fps: float) -> Iterator[Any]:
    if path.suffix.lower() == ".gif":
        with path.open("wb") as file:
            yield _GifWriter(file, fps)
            file.write(b";")
    else:
        import imageio

        with imageio.get_writer(path, mode="I", fps=fps) as writer:
            yield writer


@contextlib.contextmanager
def _filming(
    task: gym.Env[Any, Any], path: str | Path, most: int | None, game: Game
) -> Iterator[None]:
    """Write a frame after each reset, and after each of an episode's first `most` steps."""
    steps = 0

    def filmed_reset(reset: Callable[..., Any], **settings: Any) -> Any:
        nonlocal steps
        outcome, steps = reset(**settings), 0
        writer.append_data(render())
        return outcome

    def filmed_step(step: Callable[..., Any], action: Any) -> Any:
        nonlocal steps
        outcome, steps = step(action), steps + 1
        if most is None or steps <= most:
            writer.append_data(render())
        return outcome

    with (
        captioned(task) if game.n_options else contextlib.nullcontext(task.render) as render,
        replacing(path) as scratch,
        _writer(scratch, task.metadata.get("render_fps") or 30) as writer,
        intercepted(task, "reset", filmed_reset),
        intercepted(task, "step", filmed_step),
    ):
        yield


def record(
    model: Any,
    env: gym.Env[Any, Any],
    path: str | Path,
    episodes: int = 1,
    seed: int | None = None,
    deterministic: bool = False,
    *,
    max_steps: int | None = None,
) -> list[Episode]:
    """Play episodes into a file, with a frame for every primitive step. The model stays as it was.

    In any env, a caption under the frame names the running option.

    Args:
        model: anything with SB3's `predict`.
        env: one Gymnasium env with `render_mode="rgb_array"`.
        path: a `.gif` or `.mp4` file, which is replaced.
        episodes: how many to play.
        seed: fixes the env and the model's choices.
        deterministic: take the likeliest choices.
        max_steps: cut episodes at this many primitive steps. Without it, a long episode in an env
            with no time limit is cut with a warning.

    Returns:
        The episodes, as `run_episode` gives them.
    """
    check.choice("the suffix of path", Path(path).suffix.lower(), [".gif", ".mp4"])
    check.choice("env's render_mode", getattr(env, "render_mode", None), ["rgb_array"])
    return play_episodes(
        model,
        env,
        check.integer("episodes", episodes),
        seed=seed,
        deterministic=deterministic,
        max_steps=max_steps,
        endless=ENDLESS_FILM,
        watch=functools.partial(_filming, down_to_task(env)[-1], path, max_steps),
    )
