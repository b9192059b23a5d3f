"""Training that survives its end: checkpoints by wall time, and a save on Ctrl-C or a signal."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tqdm.auto import tqdm

from gym_options import _checks as check
from gym_options.experiments.layers import is_tabular_or_linear

CHECKPOINT_SECONDS = 10.0
SAVING_SHARE = 0.05
"""Checkpoints come less often where they would take more than this share of the time."""
PIECE_SECONDS = 0.25
PATIENCE_SECONDS = 5.0
"""Another Ctrl-C, this long after a request to stop, gives up on an env that hangs."""


def stop_signals() -> list[signal.Signals]:
    """Return SIGTERM, and SIGHUP where there is one and `nohup` has not switched it off."""
    if threading.current_thread() is not threading.main_thread():
        return []
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [number for number in known if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def handling(signals: list[signal.Signals], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Handle some signals for a while."""
    with contextlib.ExitStack() as stack:
        for number in signals:
            stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


@contextlib.contextmanager
def _signals_put_off() -> Iterator[list[int]]:
    """Yield a list of the signals that arrive in the block. The first takes effect after it."""
    arrived: list[int] = []
    first_at = 0.0

    def note(number: int, frame: Any) -> None:
        nonlocal first_at
        first_at = first_at if arrived else time.monotonic()
        if number == signal.SIGINT and time.monotonic() - first_at > PATIENCE_SECONDS:
            raise KeyboardInterrupt
        arrived.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    with handling([signal.SIGINT, *stop_signals()] if in_main_thread else [], note):
        yield arrived
    if arrived:
        signal.raise_signal(arrived[0])


def _learn_in_pieces(model: Any, steps: int, go_on: Callable[[], bool]) -> None:
    """For a compiled agent this equals one call, and unlike a callback it does not load torch."""
    end, piece = model.num_timesteps + steps, 16
    while model.num_timesteps < end and go_on():
        began = time.perf_counter()
        model.learn(min(piece, end - model.num_timesteps), reset_num_timesteps=False)
        piece = max(int(piece * min(PIECE_SECONDS / (time.perf_counter() - began), 10)), 1)


def _learn_with_callback(
    model: Any, steps: int, go_on: Callable[[], bool], more: list[Any]
) -> None:
    """One call, since SB3's schedules span a call. No callback comes in mid-update."""
    from stable_baselines3.common.callbacks import ConvertCallback

    model.learn(steps, [*more, ConvertCallback(lambda *_: go_on())], reset_num_timesteps=False)


def learn_with_checkpoints(
    model: Any,
    steps: int,
    save: Callable[[], None],
    *,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    callbacks: list[Any] | None = None,
    progress_bar: bool = True,
    report: Callable[[], None] = lambda: None,
) -> None:
    """Go on learning. Ctrl-C, SIGTERM and SIGHUP take effect only after a last save.

    An error leaves the last checkpoint as it is, since the weights may be what went wrong.

    Args:
        model: one of this library's agents.
        steps: how many more to take.
        save: writes a checkpoint.
        checkpoint_seconds: the wall time between checkpoints.
        callbacks: further SB3 callbacks, for a deep agent.
        progress_bar: show one.
        report: is called after the last save.
    """
    interval = check.positive("checkpoint_seconds", checkpoint_seconds)
    first, due = model.num_timesteps, time.monotonic() + interval

    def go_on() -> bool:
        nonlocal due
        bar.update(model.num_timesteps - first - bar.n)
        if (began := time.monotonic()) >= due and not signals:
            save()
            ended = time.monotonic()
            due = ended + max(interval, (ended - began) / SAVING_SHARE)
        return not signals

    with _signals_put_off() as signals:
        with tqdm(total=steps, unit="step", unit_scale=True, disable=not progress_bar) as bar:
            if is_tabular_or_linear(model):
                _learn_in_pieces(model, steps, go_on)
            else:
                _learn_with_callback(model, steps, go_on, callbacks or [])
            save()
            bar.update(model.num_timesteps - first - bar.n)
        with contextlib.suppress(OSError):  # After SIGHUP, the terminal is gone.
            report()
