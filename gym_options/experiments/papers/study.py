"""What an experiment is given: its size, its map, its folder and ways to fill that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options._files import replacing, write_csv
from gym_options.experiments.catalog import make_env
from gym_options.experiments.results import SweepResult
from gym_options.experiments.sweeps import sweep

type Table = list[list[Any]]


@dataclass
class Study:
    runs: int
    world: dict[str, Any]
    """The user's `layout`, if any."""
    agents: dict[str, Any]
    claim: Callable[[dict[str, Any]], Path]
    parallel: dict[str, Any]
    figures: dict[str, Any] = field(default_factory=dict)

    def env(self, env_id: str, **settings: Any) -> gym.Env[Any, Any]:
        """Make an env, on the user's map if there is one."""
        return make_env(env_id, **settings, **self.world)

    def begin(self, **settings: Any) -> None:
        """Claim the folder, and write the settings. Bad input must have shown before this."""
        self.folder = self.claim(settings)

    def sweep(
        self,
        part: str,
        agents: Any,
        env_id: str,
        env_settings: Any = None,
        runs: int | None = None,
        **more: Any,
    ) -> SweepResult:
        """Sweep into a subfolder. A figure with runs missing would mislead, so failures raise."""
        settings, out = {**(env_settings or {}), **self.world}, self.folder / part
        result = sweep(
            agents,
            env_id,
            seeds=runs or self.runs,
            env_settings=settings,
            out=out,
            **self.parallel,
            **more,
        )
        if result.failures:
            raise RuntimeError(
                f"{len(result.failures)} runs failed; the first:\n{result.failures[0].traceback}"
            )
        return result

    def figure(
        self, mosaic: Any, size: tuple[float, float], name: str = "figure", **settings: Any
    ) -> Any:
        """Start a figure that `finish` saves; return its axes."""
        from matplotlib.figure import Figure

        figure = Figure(size, layout="constrained")
        self.figures[name] = figure
        return figure.subplot_mosaic(mosaic, **settings)

    def finish(self, table: Table) -> Table:
        """Save the figures and the summary table."""
        for name, figure in self.figures.items():
            with replacing(self.folder / f"{name}.png") as scratch:
                figure.savefig(scratch, dpi=110)
        write_csv(self.folder / "summary.csv", table[0], table[1:])
        return table


def move_legend_aside(ax: Any) -> None:
    """Put a legend to the right of its axes, where it hides no curve."""
    ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))


def with_interval(mean: float, low: float, high: float) -> str:
    """Format a mean with its interval's half-width, or with both ends if one was cut short."""
    if abs(high + low - 2 * mean) > 0.05:
        return f"{mean:.1f} ({low:.1f} to {high:.1f})"
    return f"{mean:.1f} ± {(high - low) / 2:.1f}"


def median_and_range(values: NDArray[Any]) -> str:
    """Format some runs' figures. An infinite number of steps is "never"."""

    def shown(x: float) -> str:
        return "never" if x == math.inf else f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"

    if values.min() == math.inf:
        return "never"
    return f"{shown(np.median(values))} ({shown(values.min())} to {shown(values.max())})"
