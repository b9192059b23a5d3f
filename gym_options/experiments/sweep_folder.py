"""A sweep's folder: which experiment its runs belong to, and whether that is still this one."""

import contextlib
import functools
import hashlib
import inspect
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_options._files import check_same, read_marker, unusable, write_json
from gym_options.experiments.file_reads import file_digest
from gym_options.experiments.fingerprints import closure_of
from gym_options.experiments.kept_models import find_models, write_model
from gym_options.experiments.run_files import FORMAT_VERSION, MARKER, Run, read_runs, write_block
from gym_options.experiments.runs import Block
from gym_options.experiments.workers import Workers

MEASURING = (
    *("total_timesteps", "total_episodes", "n_envs"),
    *("eval_every", "eval_episodes", "keep_models"),
)


def describe(value: Any, depth: int = 8) -> Any:
    """Return JSON that tells a reader what a setting was. Folders of format 1 hold nothing else."""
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
        cells = list(closure_of(value).values())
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


class SweepFolder:
    """Opens a reserved folder for an experiment, or refuses it if it holds runs of another.

    A change to the user's code, data or files is refused outright. A change to installed code,
    or to which files there are, may or may not matter, so one saved run of each agent is repeated
    to find out.

    Attributes:
        runs: the saved runs, by agent and seed.
    """

    def __init__(self, path: Path, workers: Workers) -> None:
        self._path, self._workers = path, workers
        self._names = list(workers.jobs)
        job = workers.jobs[self._names[0]]
        self._budget = {key: getattr(job, key) for key in MEASURING}
        self._described = {
            "agents": [[name, describe([x.kind, x.settings])] for name, x in workers.jobs.items()],
            "env": describe(job.make_env),
            "train": describe(job.train),
        }
        self._marker: dict[str, Any] = {
            "format": FORMAT_VERSION,
            **self._described,
            **self._budget,
            "fingerprints": workers.fingerprints,
            "variables": workers.reach.variables,
            "files": dict(workers.files),
            "installed": workers.reach.installed(),
            "of_format_1": [],
            "classes": [
                f"{kind.__module__}:{kind.__qualname__}"
                for kind in (x.traits.kind for x in workers.jobs.values())
                if kind is not None
            ],
        }
        self.runs: dict[str, dict[int, Run]] = {name: {} for name in self._names}
        found = read_marker(path, MARKER, FORMAT_VERSION)
        if found is not None and any(path.glob("runs/*-*.npz")):
            self._take_over(found)
        write_json(path / MARKER, self._marker)
        if older := self._marker["of_format_1"]:
            warnings.warn(
                f"{path} holds runs of {', '.join(older)} from an earlier gym-options, which this "
                "one does not repeat; choose another folder for runs of this version alone",
                stacklevel=3,
            )

    def _take_over(self, found: dict[str, Any]) -> None:
        workers, is_format_1 = self._workers, found.get("format") == 1
        check_same(self._path, found, self._budget | (self._described if is_format_1 else {}))
        new: list[str] = []
        gone: list[str] = []
        if not is_format_1:
            self._check_fingerprints(found)
            now = {file: file_digest(file) for file in found["files"]}
            self._check_files(found["files"], now)
            new = [file for file in workers.files if file not in now]
            gone = [file for file in now if now[file] is None]
            self._marker["files"] = found["files"] | self._marker["files"]
            self._marker["of_format_1"] = found["of_format_1"]
        self.runs = {name: read_runs(self._path, i) for i, name in enumerate(self._names)}
        same_packages = found.get("installed") == self._marker["installed"]
        if same_packages and not (new or gone):
            return
        changed = self._not_repeated(may_fail=bool(gone))
        # Format 1 says all about an experiment that has no code or file of the user's.
        if is_format_1 and not workers.reach.bindings and not self._marker["files"]:
            self._marker["of_format_1"] = changed
        elif changed:
            cause = "your code, a file or a package" if is_format_1 else "an installed package"
            if same_packages:
                cause = f"the use of {(new + gone)[0]}"
            raise unusable(
                self._path,
                f"it holds other results: a saved run of {changed[0]} now comes out differently, "
                f"so {cause} has changed (SweepResult.load still reads them)",
            )

    def _check_fingerprints(self, found: dict[str, Any]) -> None:
        then, now = found.get("fingerprints", {}), self._marker["fingerprints"]
        if changed := [part for part in now if then.get(part) != now[part]]:
            before, after = found.get("variables", {}), self._marker["variables"]
            names = [name for name in after if before.get(name, after[name]) != after[name]]
            hint = f": see {', '.join(names[:5])}" if names else ""
            raise unusable(
                self._path, f"it holds other results (they differ in {', '.join(changed)}{hint})"
            )

    def _check_files(self, then: dict[str, str], now: Mapping[str, str | None]) -> None:
        """Refuse a file that was edited. One that is gone may do no harm."""
        if edited := [file for file in then if now.get(file) not in (None, then[file])]:
            raise unusable(self._path, f"it holds other results ({edited[0]} has changed since)")

    def _not_repeated(self, may_fail: bool) -> list[str]:
        """Run each agent's latest seed again, and return the agents for which it differs.

        Args:
            may_fail: a run that raises is no difference, as it may only lack a file.
        """
        again = [(name, [max(runs)]) for name, runs in self.runs.items() if runs]
        changed = []
        for block in self._workers.run(again):
            self._marker["files"] |= block.files
            if may_fail and block.failures:
                continue
            saved = self.runs[block.agent][seed := max(self.runs[block.agent])]
            run = block.runs.get(seed, {})
            if (
                not run
                or run.keys() - {"ended_at"} != saved.keys() - {"ended_at"}
                or not all(
                    np.array_equal(run[series], saved[series], equal_nan=True) for series in saved
                )
            ):
                changed.append(block.agent)
        return sorted(changed)

    def models(self, name: str) -> dict[int, Any]:
        """Return the files of an agent's kept models, by seed."""
        return find_models(self._path, self._names.index(name))

    def add(self, block: Block) -> None:
        """Save finished runs, unless a file that they read was edited during the sweep."""
        known = self._marker["files"]
        self._check_files(known, block.files)
        if block.files.keys() - known.keys():
            known |= block.files
            write_json(self._path / MARKER, self._marker)
        for seed, files in block.models.items():
            write_model(self._path, self._names.index(block.agent), seed, files)
        by_series: dict[frozenset[str], dict[int, Run]] = {}  # The runs of a file share theirs.
        for seed, run in block.runs.items():
            by_series.setdefault(frozenset(run), {})[seed] = run
        for runs in by_series.values():
            name = f"{self._names.index(block.agent)}-{min(runs)}.npz"
            write_block(self._path / "runs" / name, runs)
