"""Whole commands, on all cores."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.harness import Row, benchmark
from gym_options.experiments.papers import EXPERIMENTS


def reproduce(*arguments):
    """Return the wall seconds, and the peak of all its processes' memory in GB."""
    with tempfile.TemporaryDirectory() as out:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "gym_options", "reproduce", *arguments, "--out", out],
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(True)])
                )
            time.sleep(0.1)
        assert process.returncode == 0
        return time.perf_counter() - began, peak / 1e9


@benchmark
def quick():
    """Wall time of `gym-options reproduce NAME` with its default runs, on two cores, with the
    kernels cached."""
    for name in (name for name in EXPERIMENTS if name != "options-pay"):  # It takes many minutes.
        limit, (seconds, _) = 300 if name == "deliberation-cost" else 60, reproduce(name)
        yield Row(f"`{name}`", f"under {limit} s", f"{seconds:.0f} s", seconds < limit)


@benchmark
def full_size():
    """Wall time of `gym-options reproduce four-rooms-transfer --runs 5000`, and the peak of its
    processes' summed resident memory."""
    (two, memory), (one, _) = (
        reproduce("four-rooms-transfer", "--runs", "5000", "--jobs", n) for n in "21"
    )
    yield Row(
        "two cores",
        "under 300 s and 1 GB",
        f"{two:.0f} s, {memory:.2f} GB",
        two < 300 and memory < 1,
    )
    yield Row("two cores against one", "1.8x", f"{one / two:.2f}x", one / two >= 1.8)
