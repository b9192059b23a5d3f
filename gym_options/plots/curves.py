"""Learning curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from gym_options import _checks as check
from gym_options._palette import PALETTE
from gym_options.plots.canvas import AS_TEXT, MAX_POINTS, add_legend, axes

COLOURS = [colour for colour in PALETTE if colour != "#F0E442"]  # Yellow lines vanish on white.
MAX_RESAMPLED = 200


def learning_curves(
    curves: Any,
    ax: Axes | None = None,
    *,
    series: str | None = None,
    x: str | None = None,
    stat: str = "mean",
    smooth: int = 1,
    unit: int = 1,
) -> Axes:
    """Draw a curve for each agent, with a band for its 95% interval over the runs.

    Args:
        curves: a `SweepResult`, or a dict with a `Curve` for each name.
        ax: where to draw; by default, on a new figure.
        series: which series of a `SweepResult`. By default it is the evaluations' returns if there
            are any, or else the training episodes'.
        x: "steps" (primitive ones) or "episodes". By default it follows the sweep's budget.
        stat: "mean", or "iqm" for the interquartile mean; see `SweepResult.curves`.
        smooth: average this many neighbouring points.
        unit: multiplies x.

    Returns:
        The axes.

    Example:
        >>> from gym_options.experiments import sweep
        >>> result = sweep(
        ...     ["QLearning"], "FourRooms-v0", total_timesteps=5000, n_jobs=1, progress_bar=False
        ... )
        >>> ax = learning_curves(result, series="lengths", x="steps", stat="iqm")
        >>> ax.figure.savefig("curves.pdf")
    """
    smooth, lines = check.integer("smooth", smooth), []
    if isinstance(curves, Mapping):
        if (series, x, stat) != (None, None, "mean"):
            raise ValueError("series, x and stat need a SweepResult; these curves are made already")
        ax = axes(ax)
    else:
        result, (series, x) = curves, curves.defaults(series, x)
        most = MAX_POINTS if stat == "mean" else MAX_RESAMPLED
        curves = result.curves(series, x=x, stat=stat, smooth=smooth, max_points=most)
        ax, smooth = axes(ax), 1
        ax.set_xlabel("episode" if x == "episodes" else "steps")
        ax.set_ylabel(result.label(series, stat), **AS_TEXT)
    for i, curve in enumerate(curves.values()):
        places = getattr(curve, "x", None)
        table = np.vstack([unit * (np.arange(len(curve[0])) if places is None else places), *curve])
        firsts = np.arange(0, table.shape[1], max(smooth, table.shape[1] // MAX_POINTS))
        widths = np.diff(firsts, append=table.shape[1])
        places, mean, low, high = np.add.reduceat(table, firsts, axis=1) / widths
        colour, style = COLOURS[i % 7], ["-", "--", ":", "-."][i // 7 % 4]
        lines += ax.plot(places, mean, color=colour, linestyle=style, linewidth=1.5)
        ax.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
    if x == "steps" or ax.get_xlim()[1] > 20_000:  # Longer numbers would run into each other.
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(ax, lines, list(curves))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
