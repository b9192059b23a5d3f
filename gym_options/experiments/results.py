"""The results of a sweep: their files, their curves and their confidence intervals."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._files import read_marker, replacing, write_csv

MARKER, FORMAT_VERSION = "sweep.json", 2

Run = dict[str, NDArray[Any]]
"""The series that one run measured, by name."""


class Series(dict[str, NDArray[Any]]):
    """A `Run` that is kept in small types, and hands out copies in which sums cannot overflow.

    Whole "lengths" come as int64, and all else as float64.
    """

    def __getitem__(self, name: str) -> NDArray[Any]:
        kept = super().__getitem__(name)
        whole = name == "lengths" and (kept.dtype.kind == "i" or (kept.round() == kept).all())
        return kept.astype(np.int64 if whole else np.float64)

    def __iter__(self) -> Iterator[str]:
        """With its own, `dict(run)` and `run.copy()` too go through `__getitem__`."""
        return super().__iter__()

    get, items, values = Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]


class Curve(NamedTuple):
    """A mean over runs at each point, with its 95% Student-t interval (NaN for one run)."""

    mean: NDArray[np.float64]
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]


def mean_curve(series: Iterable[Any]) -> Curve:
    """Average series up to the length of the shortest, so that each point has every run."""
    from scipy.special import stdtrit

    series = list(series)
    n, length = len(series), min(map(len, series))
    mean = sum((np.asarray(x[:length], dtype=float) for x in series), np.zeros(length)) / n
    squares = sum(((x[:length] - mean) ** 2 for x in series), np.zeros(length))
    half = stdtrit(n - 1, 0.975) * np.sqrt(squares / (n * (n - 1))) if n > 1 else np.nan
    return Curve(mean, mean - half, mean + half)


def write_curves(
    path: str | Path, curves: Mapping[str, Curve], axis: str = "episode", unit: int = 1
) -> None:
    """Write the columns agent, `axis` (from 0, in steps of `unit`), mean, ci_low and ci_high."""
    rows = (
        (name, i * unit, *point)
        for name, curve in curves.items()
        for i, point in enumerate(np.transpose(curve).tolist())
    )
    write_csv(path, ["agent", axis, "mean", "ci_low", "ci_high"], rows)


def compact(series: Any) -> NDArray[Any]:
    """Return a copy of a series in the smallest type that loses nothing."""
    values = np.array(series, dtype=float).ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        for kind in (np.int8, np.int16, np.float32):
            if ((small := values.astype(kind)) == values).all():
                return small
    return values


def write_block(path: Path, runs: dict[int, Run]) -> None:
    """Save some runs of one agent: their `seeds`, and each series end to end with its `ends`."""
    arrays: dict[str, Any] = {"seeds": np.array(list(runs))}
    for name in next(iter(runs.values())):
        arrays[f"values.{name}"] = np.concatenate([run[name] for run in runs.values()])
        arrays[f"ends.{name}"] = np.cumsum([len(run[name]) for run in runs.values()])
    with replacing(path) as scratch:
        np.savez_compressed(scratch, **arrays)


def read_block(path: Path) -> dict[int, Run]:
    """Load what `write_block` saved."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = [key.removeprefix("ends.") for key in archive if key.startswith("ends.")]
            series = {
                name: np.split(archive[f"values.{name}"], archive[f"ends.{name}"]) for name in names
            }
            seeds = archive["seeds"].tolist()
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to repeat its runs") from None
    return {seed: {name: series[name][i] for name in names} for i, seed in enumerate(seeds)}


def read_runs(folder: Path, agent: int) -> dict[int, Run]:
    """Load all runs of the agent at this place in a sweep's list."""
    blocks = map(read_block, sorted(folder.glob(f"runs/{agent}-*.npz")))
    return {seed: run for block in blocks for seed, run in block.items()}


class Failure(NamedTuple):
    """A run that raised an error."""

    agent: str
    seed: int
    traceback: str


@dataclass
class SweepResult:
    """`runs[agent][seed][series]`. By default the series are episodes' "lengths" and "returns"."""

    runs: dict[str, dict[int, Run]]
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.runs = {
            agent: {seed: Series(runs[seed]) for seed in sorted(runs)}
            for agent, runs in self.runs.items()
        }

    @classmethod
    def load(cls, folder: str | Path) -> SweepResult:
        """Read a sweep's finished runs, whatever has changed since.

        Args:
            folder: the `out` of a sweep.

        Returns:
            The runs. Failures are not saved.
        """
        if not Path(folder, MARKER).is_file():
            raise ValueError(f"{folder} is not a sweep's folder: it has no {MARKER}")
        marker = read_marker(folder, MARKER, FORMAT_VERSION) or {}
        names = [name for name, _ in marker["agents"]]
        return cls({name: read_runs(Path(folder), i) for i, name in enumerate(names)})

    def series(self, agent: str, name: str = "returns") -> list[NDArray[Any]]:
        """Return one series of each run, in the order of the seeds.

        Args:
            agent: a key of `runs`.
            name: which series.

        Returns:
            Copies, in float64; "lengths" are in int64.
        """
        runs = self.runs[check.choice("agent", agent, self.runs)]
        return [runs[seed][check.choice("the series", name, runs[seed])] for seed in sorted(runs)]

    def curves(self, name: str = "returns") -> dict[str, Curve]:
        """Return each agent's mean of a series."""
        return {
            agent: mean_curve(self.series(agent, name)) for agent, runs in self.runs.items() if runs
        }

    def summary(
        self, name: str = "returns", window: slice = slice(-100, None)
    ) -> dict[str, tuple[float, ...]]:
        """Return each agent's (mean, ci_low, ci_high) of the runs' means over a window."""
        means = {
            agent: mean_curve(
                [x[window].mean(dtype=float) if len(x[window]) else np.nan]
                for x in self.series(agent, name)
            )
            for agent, runs in self.runs.items()
            if runs
        }
        return {agent: tuple(float(x[0]) for x in curve) for agent, curve in means.items()}

    def to_csv(self, path: str | Path, name: str = "returns") -> None:
        """Write `curves` with the columns agent, episode, mean, ci_low and ci_high."""
        write_curves(path, self.curves(name))
