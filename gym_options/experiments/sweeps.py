"""Agents x settings x seeds, on all cores, resumable."""

import ast
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from gym_options import _checks as check
from gym_options._files import reserved_folder
from gym_options.experiments import catalog
from gym_options.experiments.kept_models import KeptModels
from gym_options.experiments.model_files import Recipe
from gym_options.experiments.results import Failure, SweepResult
from gym_options.experiments.run_files import Run
from gym_options.experiments.runs import Job
from gym_options.experiments.sweep_folder import SweepFolder
from gym_options.experiments.workers import Workers, check_workers
from gym_options.options import Option, Subtask

MAX_RUNS, MAX_EVALUATIONS, EVAL_EPISODES = 10**6, 10**5, 10


def _named(agents: Any) -> dict[str, Any]:
    if not isinstance(agents, Mapping):
        listed = list(agents) if isinstance(agents, list | tuple) else [agents]
        agents = {x if isinstance(x, str) else getattr(x, "__name__", repr(x)): x for x in listed}
        if len(agents) < len(listed):
            raise ValueError("agents have the same name; pass a dict of names to agents")
    check.integer("the number of agents", len(agents))
    return {
        str(name): catalog.agent_class(kind) if isinstance(kind, str) else kind
        for name, kind in agents.items()
    }


def _is_several(value: Any) -> bool:
    """A list holds the values to sweep, unless it is itself a set of options."""
    return isinstance(value, list) and not any(isinstance(x, Option | Subtask) for x in value)


def _variants(
    agents: dict[str, Any], settings: Mapping[str, Any]
) -> Iterable[tuple[str, Any, dict[str, Any]]]:
    """Yield a name, an agent and its settings for each combination of the listed values."""
    shared = {key: value for key, value in settings.items() if key not in agents}
    for name, kind in agents.items():
        own = shared | dict(settings.get(name, {}))
        grid = {key: value if _is_several(value) else [value] for key, value in own.items()}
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


def _env_maker(env: Any, settings: dict[str, Any], wrappers: Sequence[Any]) -> Callable[[], Any]:
    wrappers = [catalog.wrapper_of(wrapper) for wrapper in wrappers]
    if isinstance(env, str):
        env, settings = catalog.resolve_env(env, settings)
        foreign = env in gym.registry and "gym_options" not in str(gym.spec(env).entry_point)
        maker = functools.partial(catalog.make_env, gym.spec(env) if foreign else env, **settings)
    elif callable(env):
        maker = functools.partial(env, **settings)
    else:
        raise ValueError(
            f"env must be an id, a map file or a function that makes an env, got {env!r}"
        )
    return functools.partial(catalog.make_wrapped, maker, wrappers) if wrappers else maker


def _notes(
    job: Job, env: Any, env_settings: dict[str, Any], wrappers: Sequence[Any]
) -> dict[str, Any] | None:
    """Return the recipe of a job's models, if it is one that a command line could have given."""
    name = getattr(job.kind, "__name__", "")
    if name not in catalog.agents.__all__ or catalog.agent_class(name) is not job.kind:
        return None
    try:
        ast.literal_eval(repr([job.settings, env, env_settings, wrappers]))
    except ValueError, SyntaxError:
        return None
    n_envs = 1 if catalog.takes_one_env(job.kind) else job.n_envs or 1
    recipe = Recipe(name, job.settings, None, {}, n_envs=n_envs)
    return recipe.on(env, env_settings, wrappers).notes()


def _budget(has_train: bool, **given: int | None) -> dict[str, Any]:
    """Check how long the runs are, and how they are measured."""
    budget = {key: None if x is None else check.integer(key, x) for key, x in given.items()}
    steps, every = budget["total_timesteps"], budget["eval_every"]
    if not (has_train or steps or budget["total_episodes"]):
        raise ValueError("sweep needs total_timesteps or total_episodes")
    if every and has_train:
        raise ValueError("eval_every has no effect with train, which can call score itself")
    if budget["eval_episodes"] and not every:
        raise ValueError("eval_episodes needs eval_every")
    if every:
        check.integer("total_timesteps / eval_every", (steps or 0) // every, 0, MAX_EVALUATIONS)
        budget["eval_episodes"] = budget["eval_episodes"] or EVAL_EPISODES
    return budget


def sweep(
    agents: Any,
    env: str | Callable[[], Any],
    settings: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 10,
    *,
    total_timesteps: int | None = None,
    total_episodes: int | None = None,
    n_envs: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    keep_models: bool = False,
    env_settings: dict[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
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
        total_timesteps: end each run after this many primitive steps, over all copies of the env.
            An option or a frame skip counts as all the steps that it takes.
        total_episodes: end each run after this many episodes.
        n_envs: train on this many copies of the env, as an SB3 `VecEnv`. The tabular and linear
            agents keep to one.
        eval_every: `score` the agent on a new env at step 0, after each so many steps, and at
            `total_timesteps`. Those episodes are not counted, and leave the training as it is.
        eval_episodes: the episodes of each evaluation; by default 10.
        keep_models: keep each trained agent, in the result's `models` and in `out`.
        env_settings: keyword arguments for the env.
        wrappers: put these around the env, the first innermost: functions of an env, or their
            names, such as "minigrid.wrappers:ImgObsWrapper".
        train: replaces `learn`: it gets the agent and returns the series to keep, by name.
        out: a folder for finished runs. Calling again with it runs only what is missing, or raises
            a ValueError if the experiment has changed.
        n_jobs: worker processes; -1 is one for each core, and 1 is this process.
        backend: a joblib backend, or "ray" (with the `cluster` extra).
        progress_bar: show one.

    Returns:
        Each run's series. Without `train`, they are its episodes' true "returns" and their
        "lengths" in primitive steps, as `score` counts them.

    Example:
        >>> result = sweep(
        ...     ["QLearning", "Sarsa"], "FourRooms-v0", seeds=3, total_timesteps=20_000,
        ...     eval_every=10_000, n_jobs=1, progress_bar=False,
        ... )
        >>> result.steps("Sarsa", "eval_returns")[0].tolist()
        [0, 10000, 20000]
        >>> latex = result.table(format="latex")
    """
    budget = _budget(
        train is not None,
        total_timesteps=total_timesteps,
        total_episodes=total_episodes,
        n_envs=n_envs,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
    )
    seeds = (
        seeds if isinstance(seeds, Iterable) else range(check.integer("seeds", seeds, 1, MAX_RUNS))
    )
    seeds = sorted({check.integer("each seed", seed, 0, 2**32 - 1) for seed in seeds})
    check.integer("the number of seeds", len(seeds))
    check_workers(n_jobs, backend)
    maker = _env_maker(env, env_settings or {}, wrappers)
    variants = list(_variants(_named(agents), settings or {}))
    if (n_envs or 1) > 1 and all(catalog.takes_one_env(kind) for _, kind, _ in variants):
        raise ValueError("n_envs has no effect on tabular and linear agents; leave it out")
    jobs = {
        name: Job(kind, chosen, maker, train, keep_models=bool(keep_models) or None, **budget)
        for name, kind, chosen in variants
    }
    for job in jobs.values() if keep_models else ():
        job.notes = _notes(job, env, env_settings or {}, wrappers)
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
    if train is None and total_episodes is None:
        result.total_timesteps = budget["total_timesteps"]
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
    models: dict[str, dict[int, Any]] = {name: {} for name in workers.jobs}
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
            else:
                models[block.agent] |= block.models
            runs[block.agent] |= block.runs
            failures += [Failure(block.agent, *failure) for failure in block.failures.items()]
            bar.update(len(block.runs) + len(block.failures))
    result = SweepResult(runs, sorted(failures))
    for name, job in workers.jobs.items():
        if job.keep_models:
            files = models[name] if folder is None else folder.models(name)
            files = {seed: files[seed] for seed in runs[name] if seed in files}
            result.models[name] = KeptModels(job.traits.kind, files, **_unsaved(job))
    return result


def _unsaved(job: Job) -> dict[str, Any]:
    """Return a tabular or linear agent's settings that may be callables, which no file holds."""
    names = ("options", "features", "option_features") if catalog.takes_one_env(job.kind) else ()
    given = {name: job.settings.get(name) for name in names}
    return {
        name: x
        for name, x in given.items()
        if isinstance(x, list | tuple) or (callable(x) and name != "options")
    }
