"""From many runs' series to one curve with a 95% interval."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._files import write_csv

type Floats = NDArray[np.float64]

STATS = {"mean": "mean", "iqm": "interquartile mean"}
RESAMPLES = 2000
FEWEST_FOR_A_BOOTSTRAP = 5
"""A bootstrap stays between the extreme runs, and four runs miss their median once in eight."""


class _Band(NamedTuple):
    mean: Floats
    ci_low: Floats
    ci_high: Floats


class Curve(_Band):
    """A statistic over runs at each point, with its 95% interval.

    Args:
        mean: the mean, or the interquartile mean.
        ci_low, ci_high: the ends of the interval; NaN where there is one run.

    Attributes:
        x: the episode or step of each point. None stands for 0, 1, 2 and so on.
    """

    x: NDArray[Any] | None = None

    def at(self, x: NDArray[Any]) -> Curve:
        """Place the points.

        Args:
            x: the episode or step of each.

        Returns:
            A curve with that `x`.
        """
        placed = Curve(*self)
        placed.x = x
        return placed


def padded(series: Sequence[Any]) -> Floats:
    """Return `table[run, point]`, with NaN after the end of each run."""
    table = np.full((len(series), max(map(len, series))), np.nan)
    for row, values in zip(table, series, strict=True):
        row[: len(values)] = values
    return table


def smoothed(table: Floats, width: int) -> Floats:
    """Average each `width` neighbouring points of each row, without the NaNs."""
    if width == 1 or not table.size:
        return table
    firsts, known = np.arange(0, table.shape[1], width), ~np.isnan(table)
    sums = np.add.reduceat(np.where(known, table, 0), firsts, axis=1)
    with np.errstate(invalid="ignore"):
        return sums / np.add.reduceat(known, firsts, axis=1, dtype=np.int64)


def by_steps(values: Floats, ended_at: NDArray[Any], ends: Floats, lasted: float) -> Floats:
    """Return one run's mean over the episodes that end in each stretch of steps.

    A stretch in which none ends takes the value of the next that has one, since that episode was
    running then. After the last episode the value stays, for as long as the run `lasted`.

    Args:
        values: one for each episode.
        ended_at: the run's steps at the end of each episode.
        ends: the last step of each stretch.
        lasted: the steps of the whole run.
    """
    stretch, every = ends.searchsorted(ended_at), np.arange(len(ends))
    counts = np.bincount(stretch, minlength=len(ends))
    if not len(filled := np.flatnonzero(counts)):
        return np.full(len(ends), np.nan)
    means = np.bincount(stretch, values)[filled] / counts[filled]
    curve = means[np.minimum(filled.searchsorted(every), len(filled) - 1)]
    return np.where(every <= ends.searchsorted(lasted), curve, np.nan)


def _student(values: Floats) -> tuple[Floats, Floats, Floats]:
    from scipy.special import stdtrit

    n, mean = len(values), values.mean(axis=0)
    half = stdtrit(n - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(n)
    return mean, mean - half, mean + half


def _bootstrapped(values: Floats) -> tuple[Floats, Floats, Floats]:
    from scipy import stats

    def iqm(sample: Floats, axis: int) -> Floats:
        return np.asarray(stats.trim_mean(sample, 0.25, axis))

    n, centre = len(values), iqm(values, 0)
    if n < FEWEST_FOR_A_BOOTSTRAP:
        mean, low, high = _student(values)
        return centre, low + centre - mean, high + centre - mean
    # Plain percentiles are too narrow for few runs, so they are widened as t widens z.
    level = 1 - 2 * stats.norm.cdf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))
    low, high = stats.bootstrap(
        (values,),
        iqm,
        method="percentile",
        confidence_level=level,
        n_resamples=RESAMPLES,
        batch=max(2**22 // values.size, 1),
        rng=0,
    ).confidence_interval
    return centre, low, high


def extremes(series: Iterable[Any]) -> tuple[float, float]:
    """Return the least and the greatest value in some series, NaN aside."""
    ends = np.array(
        [[np.nan] * 2, *([np.fmin.reduce(x), np.fmax.reduce(x)] for x in series if len(x))]
    )
    return np.fmin.reduce(ends, None), np.fmax.reduce(ends, None)


def summarised(table: Floats, stat: str, limits: tuple[float, float]) -> Curve:
    """Summarise each column of `table[run, point]` over the runs that have a value there.

    Args:
        table: NaN where a run has no value.
        stat: "mean", with Student's t, or "iqm", with a percentile bootstrap over the runs.
        limits: `extremes` that were seen. No interval passes them, so it holds no impossible
            value, such as a negative length.
    """
    summarise = _student if check.choice("stat", stat, STATS) == "mean" else _bootstrapped
    known, band = ~np.isnan(table), np.full((3, table.shape[1]), np.nan)
    changes = np.flatnonzero((known[:, 1:] != known[:, :-1]).any(axis=0)) + 1
    cuts = np.union1d(changes, [*range(0, table.shape[1], 1000), table.shape[1]])
    for first, end in itertools.pairwise(cuts.astype(int)):
        values = table[known[:, first], first:end]
        if len(values) > 1:
            band[:, first:end] = summarise(values)
        elif len(values):
            band[0, first:end] = values[0]
    return Curve(*band.clip(*limits))


def mean_curve(series: Iterable[Any]) -> Curve:
    """Average series. Each point has the runs that last until then."""
    series = list(series)
    return summarised(padded(series), "mean", extremes(series))


def write_curves(
    path: str | Path, curves: Mapping[str, Curve], axis: str = "episode", unit: int = 1
) -> None:
    """Write the columns agent, `axis` (the curve's x, times `unit`), mean, ci_low and ci_high."""
    rows = (
        (name, x * unit, *point)
        for name, curve in curves.items()
        for x, point in zip(
            itertools.count() if curve.x is None else curve.x.tolist(),
            np.transpose(curve).tolist(),
            strict=False,
        )
    )
    write_csv(path, ["agent", axis, "mean", "ci_low", "ci_high"], rows)
