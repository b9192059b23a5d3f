"""What every benchmark uses: registration, side-by-side timing and peak memory."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the benchmark page. `met` is None where there is no target."""

    work: str
    target: str
    measured: str
    met: bool | None = None


type Benchmark = Callable[[], Iterable[Row]]
BENCHMARKS: dict[str, Benchmark] = {}

clock = time.process_time
"""CPU time of this process: on one thread, the wall time that a quiet machine would show."""


def benchmark(function: Benchmark) -> Benchmark:
    """Register a function as `module.function`. Its docstring is printed as the method."""
    BENCHMARKS[f"{function.__module__.split('.')[-1]}.{function.__name__}"] = function
    return function


def best_seconds(*jobs: Callable[[], object], repeats: int = 5) -> list[float]:
    """Time the jobs in turn, `repeats` times after one warm-up, and return each one's best time."""
    best = [math.inf] * len(jobs)
    for job in jobs:
        job()
    for _ in range(repeats):
        for i, job in enumerate(jobs):
            began = clock()
            job()
            best[i] = min(best[i], clock() - began)
    return best


def stepping(env_id: str, steps: int, **settings: object) -> Callable[[], None]:
    """Return a job that merely steps an env from `gym.make` with actions drawn beforehand."""
    import gymnasium as gym

    env = gym.make(env_id, **settings)  # type: ignore[arg-type]
    env.action_space.seed(0)
    actions = [int(env.action_space.sample()) for _ in range(1000)] * (steps // 1000)

    def job() -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return job


def run_script(code: str) -> tuple[float, float]:
    """Run Python code in a new process; return its wall seconds and its peak memory in GB."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code + report], check=True, stdout=subprocess.PIPE, text=True
    )
    return time.perf_counter() - began, int(done.stdout.split()[-1]) * 1024 / 1e9
