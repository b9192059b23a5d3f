"""Where a sweep's runs go. Anywhere, they see the experiment as the caller's process has it."""

import contextlib
import io
import itertools
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, Self

import cloudpickle
import gymnasium as gym
import joblib

from gym_options import _checks as check
from gym_options.experiments.file_reads import watching_reads
from gym_options.experiments.fingerprints import Binding, Reach
from gym_options.experiments.randomness import GLOBAL_GENERATORS, global_seed
from gym_options.experiments.runs import Block, Job, Restarts, run_block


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
                "backend='ray' needs Ray: install this package's cluster extra, on Python 3.14"
            ) from None
        register_ray()


class Workers:
    """Checks a sweep's jobs, finds all that they depend on, and runs them.

    Attributes:
        reach: the user's code and data that the jobs can reach.
        fingerprints: a digest each of the agents, the env and `train`.
        files: with `watch_files`, digests of the files that making the envs and agents read.
    """

    def __init__(
        self, jobs: dict[str, Job], seed: int, n_jobs: int, backend: str | None, watch_files: bool
    ) -> None:
        self.jobs, self._n_jobs, self._backend = jobs, n_jobs, backend
        self._watch_files = watch_files
        self._restarts = Restarts(Reach.of(*jobs.values()).bindings)
        met = []
        with watching_reads(watch_files) as self.files:
            for job in jobs.values():
                with self._restarts.run(job, seed):
                    traits, parts = job.check(seed)
                job.traits = traits
                met.append(parts)
        self.reach = reach = Reach()
        agents = [[name, x.kind, sorted(x.settings.items())] for name, x in jobs.items()]
        self.fingerprints = {
            "agents": reach.digest([agents, [parts["agent"] for parts in met]]),
            "env": reach.digest([job.make_env, parts["env"]]),
            "train": reach.digest(job.train),
        }
        self._restarts.bindings = reach.bindings
        self._share_nothing = not reach.bindings and all(x.traits.compiled for x in jobs.values())
        if backend == "threading" and n_jobs != 1 and not self._share_nothing:
            raise ValueError(
                "backend='threading' would let these runs share random generators and variables; "
                "it suits only this library's compiled agents, on envs that they compile"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._restarts.hand_back()

    def run(self, blocks: list[tuple[str, list[int]]]) -> Iterator[Block]:
        """Run some seeds of each named job, and yield the blocks as they finish."""
        if not blocks:
            return
        with joblib.parallel_config(self._backend) if self._backend else contextlib.nullcontext():
            backend = joblib.parallel.get_active_backend()[0]
            threaded = getattr(backend, "uses_threads", False)
            if joblib.effective_n_jobs(self._n_jobs) == 1 or (threaded and not self._share_nothing):
                for name, seeds in blocks:
                    yield run_block(name, self.jobs[name], seeds, self._restarts, self._watch_files)
                return
            with global_seed(0):  # Threads would put the global generators back in any order.
                yield from self._in_parallel(backend, self._tasks(blocks))

    def _tasks(self, blocks: list[tuple[str, list[int]]]) -> Iterable[Any]:
        reach = self.reach
        bindings = [sent for binding in reach.bindings if (sent := _portable(binding))]
        for name, seeds in blocks:
            parcel = _pickled([self.jobs[name], bindings, reach.specs, reach.imported])
            yield joblib.delayed(_run_in_worker)(name, parcel, seeds, self._watch_files)

    def _in_parallel(self, backend: Any, tasks: Iterable[Any]) -> Iterator[Block]:
        settings: dict[str, Any] = {"n_jobs": self._n_jobs, "batch_size": 1}
        if isinstance(backend, joblib.parallel.LokyBackend):
            # Its workers are kept between calls, with what they imported, while these stay equal.
            code = self.fingerprints if self.reach.bindings else None
            settings |= {"initializer": id, "initargs": ([os.getcwd(), list(sys.path), code],)}
        if backend.supports_return_generator:
            yield from joblib.Parallel(return_as="generator_unordered", **settings)(tasks)
            return
        size = 4 * joblib.effective_n_jobs(self._n_jobs)  # Ray cannot stream, so it gets waves.
        with joblib.Parallel(**settings) as parallel:
            while wave := list(itertools.islice(tasks, size)):
                yield from parallel(wave)


class _Pickler(cloudpickle.Pickler):
    """After `from random import choice`, a worker must draw on its own global generator."""

    def reducer_override(self, value: Any) -> Any:
        for name, generator in GLOBAL_GENERATORS.items():
            if value is generator:
                return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _portable(binding: Binding) -> Binding | None:
    """Return a binding that a worker would not get right by importing; a module goes by its name.

    cloudpickle sends closures and a script's own variables by itself.
    """
    owner = binding.owner
    if isinstance(owner, ModuleType) and owner.__name__ != "__main__":
        binding = binding._replace(owner=owner.__name__)
    elif not isinstance(owner, type | FunctionType) or owner.__module__ == "__main__":
        return None
    try:
        _pickled(binding)
    except Exception:  # A lock or an open file, say. The worker has made its own.
        return None
    return binding


def _run_in_worker(name: str, parcel: bytes, seeds: list[int], watch_files: bool) -> Block:
    job, sent, specs, _ = pickle.loads(parcel)
    gym.registry.update(specs)
    bindings = []
    for owner, attribute, value in sent:
        if (owner := sys.modules.get(owner) if isinstance(owner, str) else owner) is not None:
            bindings.append(Binding(owner, attribute, value))
            bindings[-1].apply()
    return run_block(name, job, seeds, Restarts(bindings + Reach.of(job).bindings), watch_files)
