"""One call of `learn`: chunks of steps, between which Python sees signals, callbacks and a bar."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from gym_options import _checks as check
from gym_options.agents.core.runner import Runner

CHUNK_SECONDS = 0.05
"""A kernel runs for about this long before Python can see a Ctrl-C."""
ENDLESS = 2**61


def budget(name: str, value: int | None) -> int:
    """Check a number of steps or episodes; None means no limit."""
    return ENDLESS if value is None else check.integer(name, value, 0, ENDLESS)


def train(
    model: Any,
    runner: Runner,
    advance: Callable[[int, int], None],
    *,
    steps: int,
    episodes: int,
    callback: Any,
    progress_bar: bool,
) -> None:
    """Call `advance(steps, episodes)` until either budget is spent, or a callback says to stop."""
    counts, callbacks, bar = runner.counts, None, None
    first = {"steps": int(counts["steps"]), "episodes": int(counts["episodes"])}
    shown, total = ("steps", steps) if episodes == ENDLESS else ("episodes", episodes)
    with contextlib.ExitStack() as stack:
        if callback is not None:
            from gym_options.agents.core.callbacks import Callbacks

            callbacks = Callbacks(model, runner, callback, runner.num_timesteps + steps)
            runner.connect().follow_code()
        if progress_bar:
            from tqdm.auto import tqdm

            bar = stack.enter_context(tqdm(total=total, unit=shown[:-1]))
        chunk = 1000
        while steps > 0 and episodes > 0:
            before = int(counts["steps"]), int(counts["episodes"])
            due_steps, due_episodes = callbacks.due() if callbacks else (steps, episodes)
            began = time.perf_counter()
            advance(min(chunk, steps, due_steps), min(episodes, due_episodes))
            seconds = time.perf_counter() - began
            taken, finished = int(counts["steps"]) - before[0], int(counts["episodes"]) - before[1]
            steps, episodes = steps - taken, episodes - finished
            if taken == chunk or seconds > CHUNK_SECONDS:
                chunk = max(int(taken * min(CHUNK_SECONDS / max(seconds, 1e-9), 100)), 1)
            if bar is not None:
                bar.update(int(counts[shown]) - first[shown] - bar.n)
            if callbacks and taken and not callbacks.after(taken, finished):
                break
    if callbacks:
        callbacks.close()
