"""The figure, curves and tables that the commands `sweep` and `compare` write."""

import functools
from pathlib import Path

from matplotlib.figure import Figure

from gym_options import plots
from gym_options._files import replacing
from gym_options.experiments.results import SweepResult


def write_report(result: SweepResult, out: Path, *, title: str, series: str, stat: str) -> str:
    """Write them into a folder, and return the table as plain text. Evaluations come first."""
    result.to_csv(out / "curves.csv", series, stat=stat)
    prefix = "eval_" * ("eval_steps" in result.names)
    both = [prefix + name for name in dict.fromkeys([series, "returns", "lengths"])]
    result.to_csv(out / "curves_by_step.csv", both[0], x="steps", stat=stat)
    figure, runs = Figure((6.4, 4), layout="constrained"), max(map(len, result.runs.values()))
    ax = plots.learning_curves(result, figure.subplots(), series=both[0], stat=stat)
    seeds = "one seed" if runs == 1 else f"{runs} seeds, 95% intervals"
    ax.set_title(f"{title}: {seeds}", parse_math=False)
    for name in "figure.png", "figure.pdf":
        with replacing(out / name) as scratch:
            figure.savefig(scratch, dpi=150)
    table = functools.partial(result.table, stat=stat, series=both)
    for name, format in ("table.md", "markdown"), ("table.tex", "latex"):
        with replacing(out / name) as scratch:
            scratch.write_text(table(format) + "\n", encoding="utf-8")
    return table("text")
