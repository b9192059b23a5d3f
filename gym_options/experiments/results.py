"""The results of a sweep: its runs and their files, and the curves and tables made of them."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._files import read_marker
from gym_options.experiments import display
from gym_options.experiments.curves import (
    STATS,
    Curve,
    Floats,
    by_steps,
    extremes,
    mean_curve,
    padded,
    smoothed,
    summarised,
    write_curves,
)
from gym_options.experiments.kept_models import KeptModels, ModelsByAgent, find_models
from gym_options.experiments.run_files import FORMAT_VERSION, MARKER, Run, Series, read_runs

__all__ = ["Curve", "SweepResult", "mean_curve", "write_curves"]

STRETCHES = 100
"""A curve by steps has this many points."""
LABELS = {
    "returns": "return",
    "lengths": "episode length",
    "eval_returns": "evaluation return",
    "eval_lengths": "evaluation length",
}


class Failure(NamedTuple):
    """A run that raised an error."""

    agent: str
    seed: int
    traceback: str


@dataclass(repr=False)
class SweepResult:
    """What each run of a sweep measured. It prints as a table, and in a notebook adds its curves.

    The series "returns" and "lengths" hold each training episode's true return and primitive steps.
    "eval_returns" and "eval_lengths" hold their means over each evaluation.

    Args:
        runs: `runs[agent][seed][series]`.
        failures: the runs that raised an error, each with `agent`, `seed` and `traceback`.
        total_timesteps: the primitive steps of each run, if that was the only budget.
        models: with `keep_models`, `models[agent][seed]` is the trained agent.

    Example:
        >>> runs = {seed: {"returns": [0, seed], "lengths": [30, 10]} for seed in range(3)}
        >>> print(SweepResult({"mine": runs}).summary(window=slice(-1, None)))
        {'mine': (1.0, 0.0, 2.0)}
    """

    runs: dict[str, dict[int, Run]]
    failures: list[Failure] = field(default_factory=list)
    total_timesteps: int | None = None
    models: dict[str, KeptModels] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        self.runs = {
            agent: {seed: Series(runs[seed]) for seed in sorted(runs)}
            for agent, runs in self.runs.items()
        }
        self.models = ModelsByAgent(self.models)

    @classmethod
    def load(cls, folder: str | Path) -> SweepResult:
        """Read a sweep's finished runs, whatever has changed since.

        Args:
            folder: the `out` of a sweep.

        Returns:
            The runs, and any kept models. Failures are not saved.
        """
        if not Path(folder, MARKER).is_file():
            raise ValueError(f"{folder} is not a sweep's folder: it has no {MARKER}")
        marker, folder = read_marker(folder, MARKER, FORMAT_VERSION) or {}, Path(folder)
        names = [name for name, _ in marker["agents"]]
        other_budget = marker.get("total_episodes") or marker.get("train")
        return cls(
            {name: read_runs(folder, i) for i, name in enumerate(names)},
            total_timesteps=None if other_budget else marker.get("total_timesteps"),
            models={
                names[i]: KeptModels(kind, find_models(folder, i))
                for i, kind in enumerate(marker.get("classes", ()))
            },
        )

    @property
    def names(self) -> list[str]:
        """The series that the runs have."""
        every = (run for runs in self.runs.values() for run in runs.values())
        return list(dict.fromkeys(name for run in every for name in run))

    def defaults(self, name: str | None = None, x: str | None = None) -> tuple[str, str]:
        """Say what a figure shows unless it is told.

        Args:
            name: a series. None is the evaluations' returns if there are any, or else "returns".
            x: "steps" or "episodes". None is steps for evaluations and for a budget of steps.

        Returns:
            The series and the axis.
        """
        if name is None:
            name = "eval_returns" if "eval_returns" in self.names and x != "episodes" else "returns"
        if x is None:
            x = "steps" if self.total_timesteps or self._is_evaluation(name) else "episodes"
        return name, check.choice("x", x, ["steps", "episodes"])

    def _is_evaluation(self, name: str) -> bool:
        return name.startswith("eval_") and "eval_steps" in self.names

    @staticmethod
    def label(name: str, stat: str = "mean") -> str:
        """Name a series for an axis or a column.

        Args:
            name: the series.
            stat: how its runs are summarised.

        Returns:
            A few words.
        """
        return LABELS.get(name, name) + f" ({STATS[stat]})" * (stat != "mean")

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

    def steps(self, agent: str, name: str = "returns") -> list[NDArray[Any]]:
        """Say when each entry of a series was measured.

        Args:
            agent: a key of `runs`.
            name: a series with an entry for each episode or for each evaluation.

        Returns:
            For each run, its primitive steps until then, over all copies of the env.
        """
        series = self.series(agent, name)
        if self._is_evaluation(name):
            return self.series(agent, "eval_steps")
        steps = [
            run["ended_at"] if "ended_at" in run else np.cumsum(run.get("lengths", []))
            for run in self.runs[agent].values()
        ]
        if [len(x) for x in steps] != [len(x) for x in series]:
            raise ValueError(
                f"the series {name!r} has no steps, since there are no 'lengths' that match it; "
                "use x='episodes'"
            )
        return steps

    def _table(self, agent: str, name: str, x: str) -> tuple[NDArray[Any], Floats]:
        """Return the places of the points, and `table[run, point]`."""
        series = self.series(agent, name)
        if check.choice("x", x, ["steps", "episodes"]) == "episodes":
            return np.arange(max(map(len, series))), padded(series)
        steps = self.steps(agent, name)
        if self._is_evaluation(name):
            return max(steps, key=len), padded(series)
        lasted = [ended.max(initial=self.total_timesteps or 0) for ended in steps]
        ends = np.linspace(0, max(lasted), STRETCHES + 1)[1:]
        rows = zip(series, steps, lasted, strict=True)
        return ends, np.array([by_steps(values, ended, ends, n) for values, ended, n in rows])

    def curves(
        self,
        name: str = "returns",
        *,
        x: str = "episodes",
        stat: str = "mean",
        smooth: int = 1,
        max_points: int | None = None,
    ) -> dict[str, Curve]:
        """Summarise a series over the runs. Each point has the runs that last until then.

        Args:
            name: which series.
            x: "episodes" gives a point for each entry. "steps" gives one for each evaluation, or
                for each hundredth of the primitive steps, from the episodes that end in it.
            stat: "mean", with a Student-t interval; or "iqm", the mean of the middle half of the
                runs, with a bootstrap interval. Intervals stop at the extremes of all runs.
            smooth: first average this many neighbouring points of each run.
            max_points: smooth further, to about this many points.

        Returns:
            A curve for each agent that has runs.
        """
        curves, limits = {}, self._extremes(name)
        for agent in filter(self.runs.get, self.runs):
            places, table = self._table(agent, name, x)
            least = len(places) // check.integer("max_points", max_points) if max_points else 1
            width = max(check.integer("smooth", smooth), least)
            curve = summarised(smoothed(table, width), stat, limits)
            curves[agent] = curve.at(smoothed(places[None], width)[0])
        return curves

    def _extremes(self, name: str) -> tuple[float, float]:
        """What any agent has reached is possible for all."""
        return extremes(x for agent in self.runs for x in self.series(agent, name))

    @staticmethod
    def _over_runs(parts: Any, stat: str, limits: tuple[float, float]) -> tuple[float, ...]:
        """Summarise the mean of a part of each run."""
        means = [[part.mean(dtype=float) if len(part) else np.nan] for part in parts]
        return tuple(float(x[0]) for x in summarised(np.array(means), stat, limits))

    def summary(
        self, name: str = "returns", window: slice = slice(-100, None), *, stat: str = "mean"
    ) -> dict[str, tuple[float, ...]]:
        """Summarise each run's mean over some of its entries.

        Args:
            name: which series.
            window: which entries; by default the last 100 episodes.
            stat: "mean" or "iqm", as for `curves`.

        Returns:
            For each agent, the statistic and the two ends of its 95% interval.
        """
        limits = self._extremes(name)
        return {
            agent: self._over_runs([x[window] for x in self.series(agent, name)], stat, limits)
            for agent in filter(self.runs.get, self.runs)
        }

    def _column(self, name: str, stat: str, final: bool) -> list[str]:
        x, cells, limits = self.defaults(name)[1], [], self._extremes(name)
        for agent in filter(self.runs.get, self.runs):
            rows = [row[~np.isnan(row)] for row in self._table(agent, name, x)[1]]
            if final:
                rows = [r[-1 if self._is_evaluation(name) else len(r) * 9 // 10 :] for r in rows]
            cells.append(self._over_runs(rows, stat, limits))
        return display.with_intervals(cells)

    def _count(self, agent: str, names: list[str]) -> str:
        """Count an agent's runs. One that ended no episode has no figure to add to the rest."""
        n = len(self.runs[agent])
        measured = min((sum(len(x) > 0 for x in self.series(agent, k)) for k in names), default=n)
        return str(n) if measured == n else f"{measured} of {n}"

    def table(self, format: str = "markdown", *, stat: str = "mean", series: Any = None) -> str:
        """Compare the agents in a table, with 95% intervals in brackets.

        A *final* figure is that of the last evaluation, or of the last tenth of training. The first
        series is also given *throughout*: the mean height of its curve, which shows quick learning.
        "4 of 6" runs means that two ended no episode; `eval_every` measures those too.

        Args:
            format: "markdown", "latex", "html" or "text".
            stat: "mean" or "iqm", as for `curves`.
            series: a name or a list of them. By default they are the returns and the lengths, of
                the evaluations if there are any; or all that `train` returned.

        Returns:
            The table, with a row for each agent.
        """
        if series is None:
            usual = self.defaults()[0]
            pair = [usual, usual.replace("returns", "lengths")]
            series = [name for name in pair if name in self.names] or self.names
        series = [series] if isinstance(series, str) else list(series)
        agents = list(filter(self.runs.get, self.runs))
        columns = [["agent", *agents], ["runs", *(self._count(x, series[:1]) for x in agents)]]
        for name in series:
            columns.append(
                [f"final {self.label(name, stat)}", *self._column(name, stat, final=True)]
            )
            if name == series[0]:
                columns.append(["throughout", *self._column(name, stat, final=False)])
        return display.table(list(zip(*columns, strict=True)), format)

    def to_dict(self, name: str = "returns") -> dict[str, NDArray[Any]]:
        """Lay out every run's entries as columns, which `pandas.DataFrame` takes as they are.

        Args:
            name: which series.

        Returns:
            "agent", "seed", "index" (of the episode or evaluation in its run) and the series. With
            returns and lengths come each other, and the run's primitive "step".
        """
        prefix = "eval_" * self._is_evaluation(name)
        pair = [f"{prefix}returns", f"{prefix}lengths"]
        timed = name in pair and set(pair) <= set(self.names)
        parts: dict[str, list[Any]] = {}
        for agent, runs in self.runs.items():
            sizes = [len(values) for values in self.series(agent, name)]
            columns = {
                "agent": [np.array([agent], object).repeat(n) for n in sizes],
                "seed": [np.full(n, seed) for n, seed in zip(sizes, runs, strict=True)],
                "index": [np.arange(n) for n in sizes],
                **({"step": self.steps(agent, name)} if timed else {}),
                **{each: self.series(agent, each) for each in (pair if timed else [name])},
            }
            for key, column in columns.items():
                parts.setdefault(key, []).extend(column)
        return {key: np.concatenate(part or [[]]) for key, part in parts.items()}

    def to_csv(
        self, path: str | Path, name: str = "returns", *, x: str = "episodes", stat: str = "mean"
    ) -> None:
        """Write `curves`, with the columns agent, episode (or step), mean, ci_low and ci_high.

        Args:
            path: the file, which is replaced.
            name: which series.
            x: "episodes" or "steps".
            stat: what the column "mean" holds: "mean" or "iqm".
        """
        write_curves(path, self.curves(name, x=x, stat=stat), x.removesuffix("s"))

    def _shown(self, format: str) -> str:
        shared = [
            n for n in self.names if all(n in x for r in self.runs.values() for x in r.values())
        ]
        usual = self.defaults()[0] in shared and shared == self.names
        table = self.table(format, series=None if usual else shared)
        return table + f"\n{len(self.failures)} runs failed; see failures" * bool(self.failures)

    def __repr__(self) -> str:
        return self._shown("text")

    def _repr_html_(self) -> str:
        from gym_options import plots

        if self.defaults()[0] not in self.names:
            return self._shown("html")
        draw = functools.partial(plots.learning_curves, self)
        return self._shown("html") + display.picture(draw, (7, 3.6))
