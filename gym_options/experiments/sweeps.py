"""Agents x settings x seeds, on all cores, resumable."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from gym_options import _checks as check
from gym_options._files import reserved_folder
from gym_options.experiments.catalog import agent_class, make_env, resolve_env
from gym_options.experiments.results import Failure, Run, SweepResult
from gym_options.experiments.runs import Job
from gym_options.experiments.sweep_folder import SweepFolder
from gym_options.experiments.workers import Workers, check_workers

MAX_RUNS = 10**6


def _named(agents: Any) -> dict[str, Any]:
    if not isinstance(agents, Mapping):
        listed = list(agents) if isinstance(agents, list | tuple) else [agents]
        agents = {x if isinstance(x, str) else getattr(x, "__name__", repr(x)): x for x in listed}
        if len(agents) < len(listed):
            raise ValueError("agents have the same name; pass a dict of names to agents")
    check.integer("the number of agents", len(agents))
    return {
        str(name): agent_class(kind) if isinstance(kind, str) else kind
        for name, kind in agents.items()
    }


def _variants(
    agents: dict[str, Any], settings: Mapping[str, Any]
) -> Iterable[tuple[str, Any, dict[str, Any]]]:
    """Yield a name, an agent and its settings for each combination of the listed values."""
    shared = {key: value for key, value in settings.items() if key not in agents}
    for name, kind in agents.items():
        own = shared | dict(settings.get(name, {}))
        grid = {key: value if isinstance(value, list) else [value] for key, value in own.items()}
        check.integer(
            f"the number of settings for {name}",
            np.prod([len(x) for x in grid.values()]),
            1,
            MAX_RUNS,
        )
        for picks in itertools.product(*map(enumerate, grid.values())):
            shown = [
                f"{key}={value if isinstance(value, str | Real | None) else f'#{i}'}"
                for (key, values), (i, value) in zip(grid.items(), picks, strict=True)
                if len(values) > 1
            ]
            chosen = {key: value for key, (_, value) in zip(grid, picks, strict=True)}
            yield f"{name} ({', '.join(shown)})" if shown else name, kind, chosen


def _env_maker(env: Any, settings: dict[str, Any]) -> Callable[[], Any]:
    if isinstance(env, str):
        env_id, settings = resolve_env(env, settings)
        foreign = env_id in gym.registry and "gym_options" not in str(gym.spec(env_id).entry_point)
        return functools.partial(make_env, gym.spec(env_id) if foreign else env_id, **settings)
    if not callable(env):
        raise ValueError(
            f"env must be an id, a map file or a function that makes an env, got {env!r}"
        )
    return functools.partial(env, **settings)


def sweep(
    agents: Any,
    env: str | Callable[[], Any],
    settings: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 10,
    *,
    total_timesteps: int | None = None,
    total_episodes: int | None = None,
    env_settings: dict[str, Any] | None = None,
    train: Callable[[Any], dict[str, Any]] | None = None,
    out: str | Path | None = None,
    n_jobs: int = -1,
    backend: str | None = None,
    progress_bar: bool = True,
) -> SweepResult:
    """Train each agent with each combination of settings and each seed.

    Args:
        agents: names, classes or factories `(env, seed=, **settings)`, in a list or by name in a
            dict. What a factory returns needs only `learn(total_timesteps)`.
        env: a Gymnasium id, a map file or a function that makes an env.
        settings: a list is swept, and any other value is fixed. Settings under an agent's name
            apply to that agent alone.
        seeds: how many, or which.
        total_timesteps: what each run's `learn` is given.
        total_episodes: end each run after this many episodes.
        env_settings: keyword arguments for the env.
        train: replaces `learn`: it gets the agent and returns the series to keep, by name.
        out: a folder for finished runs. Calling again with it runs only what is missing, or raises
            a ValueError if the experiment has changed.
        n_jobs: worker processes; -1 is one for each core, and 1 is this process.
        backend: a joblib backend, or "ray" (with the `cluster` extra).
        progress_bar: show one.

    Returns:
        Each run's series. Without `train`, they are its episodes' true "returns" and their
        "lengths" in primitive steps, as `score` counts them.
    """
    budget: dict[str, Any] = {"total_timesteps": total_timesteps, "total_episodes": total_episodes}
    budget = {
        key: None if value is None else check.integer(key, value) for key, value in budget.items()
    }
    if train is None and not any(budget.values()):
        raise ValueError("sweep needs total_timesteps or total_episodes")
    seeds = (
        seeds if isinstance(seeds, Iterable) else range(check.integer("seeds", seeds, 1, MAX_RUNS))
    )
    seeds = sorted({check.integer("each seed", seed, 0, 2**32 - 1) for seed in seeds})
    check.integer("the number of seeds", len(seeds))
    check_workers(n_jobs, backend)
    maker = _env_maker(env, env_settings or {})
    variants = list(_variants(_named(agents), settings or {}))
    jobs = {
        name: Job(kind, chosen, maker, train=train, **budget) for name, kind, chosen in variants
    }
    if len(jobs) < len(variants):
        raise ValueError("settings list the same value twice")
    check.integer("the number of runs", len(jobs) * len(seeds), 1, MAX_RUNS)
    with contextlib.ExitStack() as stack:
        if out is not None:
            stack.enter_context(reserved_folder(out))
        workers = stack.enter_context(
            Workers(jobs, seeds[0], n_jobs, backend, watch_files=out is not None)
        )
        folder = None if out is None else SweepFolder(Path(out), workers)
        result = _run_missing(workers, folder, seeds, progress_bar)
    if result.failures:
        name, seed, trace = result.failures[0]
        warnings.warn(
            f"{len(result.failures)} of {len(jobs) * len(seeds)} runs failed; the first is {name} "
            f"with seed {seed}: {trace.strip().splitlines()[-1]}",
            stacklevel=2,
        )
    return result


def _run_missing(
    workers: Workers, folder: SweepFolder | None, seeds: list[int], progress_bar: bool
) -> SweepResult:
    runs: dict[str, dict[int, Run]] = {}
    missing, failures = {}, []
    for name in workers.jobs:
        saved = {} if folder is None else folder.runs[name]
        runs[name] = {seed: saved[seed] for seed in seeds if seed in saved}
        missing[name] = [seed for seed in seeds if seed not in saved]
    size = min(max(len(seeds) // 32, 1), 50)  # Many seeds mean short runs, which travel in blocks.
    blocks = [
        (name, todo[i : i + size])
        for i in range(0, len(seeds), size)
        for name, todo in missing.items()
        if todo[i:]
    ]
    total, done = len(runs) * len(seeds), sum(map(len, runs.values()))
    with tqdm(total=total, initial=done, unit="run", disable=not progress_bar) as bar:
        for block in workers.run(blocks):
            if folder is not None:
                folder.add(block)
            runs[block.agent] |= block.runs
            failures += [Failure(block.agent, *failure) for failure in block.failures.items()]
            bar.update(len(block.runs) + len(block.failures))
    return SweepResult(runs, sorted(failures))
