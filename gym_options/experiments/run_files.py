"""The series that runs measure, and the files in which a sweep keeps them."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options._files import replacing

MARKER, FORMAT_VERSION = "sweep.json", 2
COUNTS = "lengths", "ended_at", "eval_steps"

type Run = dict[str, NDArray[Any]]
"""The series that one run measured, by name."""


class Series(dict[str, NDArray[Any]]):
    """A `Run` that is kept in small types, and hands out copies in which sums cannot overflow.

    Whole counts of steps come as int64, and all else as float64.
    """

    def __getitem__(self, name: str) -> NDArray[Any]:
        kept = np.asarray(super().__getitem__(name))
        whole = name in COUNTS and (kept.dtype.kind == "i" or (kept.round() == kept).all())
        return kept.astype(np.int64 if whole else np.float64)

    def __iter__(self) -> Iterator[str]:
        """With its own, `dict(run)` and `run.copy()` too go through `__getitem__`."""
        return super().__iter__()

    get, items, values = Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]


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
