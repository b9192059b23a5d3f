"""Agents x settings x seeds, on all cores, resumable."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib
import numpy as np
from tqdm.auto import tqdm

from gym_options import _checks as check
from gym_options._files import claim_folder
from gym_options.experiments.catalog import agent_class, make_env, resolve_env
from gym_options.experiments.results import Failure, SweepResult, read_block, write_block
from gym_options.experiments.runs import Job, run_block

FORMAT_VERSION = 1
MAX_RUNS = 10**6


def describe(value: Any, depth: int = 8) -> Any:
    """Return JSON that changes when a setting, a table or a user's code does."""
    inner = functools.partial(describe, depth=depth - 1)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return f"array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:12]}"
    if isinstance(value, Path) or not depth:
        return str(value) if depth else type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.isclass(value) or inspect.isroutine(value):
        name, source = value.__qualname__, ""
        if str(value.__module__).startswith("gym_options."):
            return name
        with contextlib.suppress(OSError, TypeError):  # Not all code has a source file.
            source = hashlib.sha256(inspect.getsource(value).strip().encode()).hexdigest()[:12]
        if not inspect.isfunction(value):
            return [name, source]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        plain = {
            n: x
            for n in value.__code__.co_names
            if isinstance(x := value.__globals__.get(n), str | int | float)
        }
        return [
            name,
            source,
            inner([cells, value.__defaults__, plain]),
        ]
    public = {
        key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")
    }
    return [type(value).__name__, inner(public)]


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


def check_workers(n_jobs: int, backend: str | None) -> None:
    """Check where runs are to go, and make Ray known to joblib if it is there."""
    check.choice("backend", backend, dict.fromkeys([None, "ray", *joblib.parallel.BACKENDS]))
    if check.integer("n_jobs", n_jobs, -1) == 0:
        raise ValueError("n_jobs must be -1 (all cores) or at least 1, got 0")
    if backend == "ray":
        try:
            from ray.util.joblib import register_ray
        except ImportError:
            raise ValueError(
                "backend='ray' needs Ray: install this package's cluster extra"
            ) from None
        register_ray()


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
        env: a Gymnasium id, a map file or a function that makes an env; it gets `env_settings`.
        settings: a list is swept, and any other value is fixed. Settings under an agent's name
            apply to that agent alone.
        train: replaces `learn`: it gets the agent and returns the series to keep, by name.
        out: a folder for finished runs. Calling again with it runs only what is missing.
        backend: a joblib backend, or "ray" (with the `cluster` extra).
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
    if isinstance(env, str):
        env_id, env_settings = resolve_env(env, env_settings or {})
        if env_id in gym.registry and "gym_options" not in str(gym.spec(env_id).entry_point):
            env = functools.partial(
                make_env, gym.spec(env_id)
            )  # Workers may lack the registration.
        else:
            env = functools.partial(make_env, env_id)
    elif not callable(env):
        raise ValueError(
            f"env must be an id, a map file or a function that makes an env, got {env!r}"
        )
    maker = functools.partial(env, **env_settings or {})
    variants = list(_variants(_named(agents), settings or {}))
    jobs = {
        name: Job(kind, chosen, maker, train=train, **budget) for name, kind, chosen in variants
    }
    if len(jobs) < len(variants):
        raise ValueError("settings list the same value twice")
    check.integer("the number of runs", len(jobs) * len(seeds), 1, MAX_RUNS)
    for job in jobs.values():
        job.check(seeds[0])

    result = SweepResult({name: {} for name in jobs})
    index = {name: i for i, name in enumerate(jobs)}
    if out is not None:
        described = [[name, describe([job.kind, job.settings])] for name, job in jobs.items()]
        manifest = {
            "format": FORMAT_VERSION,
            "agents": described,
            "env": describe(maker),
            "train": describe(train),
            **budget,
        }
        out = claim_folder(out, "sweep.json", manifest)
        for name, runs in result.runs.items():
            for path in sorted(out.glob(f"runs/{index[name]}-*.npz")):
                runs |= read_block(path)
            result.runs[name] = {seed: runs[seed] for seed in seeds if seed in runs}

    size = min(max(len(seeds) // 32, 1), 50)  # Many seeds mean short runs, which travel in blocks.
    missing = {
        name: [seed for seed in seeds if seed not in runs] for name, runs in result.runs.items()
    }
    blocks = [
        (name, jobs[name], todo[i : i + size])
        for i in range(0, len(seeds), size)
        for name, todo in missing.items()
        if todo[i:]
    ]
    total, left = len(jobs) * len(seeds), sum(map(len, missing.values()))
    with tqdm(total=total, initial=total - left, unit="run", disable=not progress_bar) as bar:
        for name, runs, failures in _finished(blocks, n_jobs, backend):
            if out is not None and runs:
                write_block(Path(out) / "runs" / f"{index[name]}-{min(runs)}.npz", runs)
            result.runs[name] |= runs
            result.failures += [Failure(name, seed, trace) for seed, trace in failures.items()]
            bar.update(len(runs) + len(failures))
    result.runs = {name: dict(sorted(runs.items())) for name, runs in result.runs.items()}
    result.failures.sort()
    if result.failures:
        name, seed, trace = result.failures[0]
        warnings.warn(
            f"{len(result.failures)} of {total} runs failed; the first is {name} with seed {seed}: "
            f"{trace.strip().splitlines()[-1]}",
            stacklevel=2,
        )
    return result


def _finished(blocks: list[Any], n_jobs: int, backend: str | None) -> Iterable[Any]:
    """Yield blocks' results as they come. Ray's backend cannot stream, so it gets them in waves."""
    tasks = [joblib.delayed(run_block)(*block) for block in blocks]
    if not tasks:
        return
    with joblib.parallel_config(backend) if backend else contextlib.nullcontext():
        if joblib.parallel.get_active_backend()[0].supports_return_generator:
            yield from joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(tasks)
            return
        wave = 4 * joblib.effective_n_jobs(n_jobs)
        with joblib.Parallel(n_jobs, batch_size=1) as parallel:
            for first in range(0, len(tasks), wave):
                yield from parallel(tasks[first : first + wave])
