"""The experiments of Bacon (2018) and of Kumar and Precup (2017), and ours on when options pay."""

import pkgutil
from pathlib import Path
from typing import Any

from gym_options import _checks as check
from gym_options._files import claim_folder, reserved_folder
from gym_options.envs.layout import map_lines

EXPERIMENTS = {
    "four-rooms-transfer": ("transfer:run", 100),
    "deliberation-cost": ("deliberation:run", 5),
    "splittings": ("exact:splittings", 5),
    "hallway-planning": ("exact:hallway_planning", 1),
    "option-search": ("search:run", 10),
    "multi-timescale-grid": ("time_scales:grid", 10),
    "multi-timescale-robot": ("time_scales:robot", 4),
    "multi-timescale-floor": ("time_scales:floor", 4),
    "options-pay": ("options_pay:run", 1),
}
"""Each experiment's function, and its quick number of runs."""


def reproduce(
    name: str,
    runs: int | None = None,
    out: str | Path | None = None,
    *,
    layout: Any = None,
    agents: dict[str, Any] | None = None,
    n_jobs: int = -1,
    backend: str | None = None,
    progress_bar: bool = True,
) -> list[list[Any]]:
    """Write an experiment's figure, settings and tables. The same call again resumes.

    Args:
        name: a key of `EXPERIMENTS`.
        runs: independent runs; by default, a quick number.
        out: the folder; by default, `results/NAME`.
        layout: your own map or floor plan.
        agents: agents to add to four-rooms-transfer, by name, as for `sweep`.
        n_jobs: worker processes; -1 is one for each core.
        backend: a joblib backend, or "ray".
        progress_bar: show one.

    Returns:
        The rows of the summary table, the header first.
    """
    from gym_options.experiments.papers.study import Study
    from gym_options.experiments.sweep_folder import describe
    from gym_options.experiments.workers import check_workers

    function, quick = EXPERIMENTS[check.choice("the experiment", name, EXPERIMENTS)]
    if agents and name != "four-rooms-transfer":
        raise ValueError("agents can be added to four-rooms-transfer alone")
    check_workers(n_jobs, backend)
    runs = check.integer("runs", quick if runs is None else runs, 1, 100_000)
    world = {} if layout is None else {"layout": list(map_lines(layout))}
    folder = out or Path("results", name)

    def claim(settings: dict[str, Any]) -> Path:
        described = describe({**settings, **world, "own_agents": agents})
        return claim_folder(
            folder,
            "settings.json",
            {"format": 1, "experiment": name, "runs": runs, **described},
        )

    study = Study(
        runs,
        world,
        agents or {},
        claim,
        {"n_jobs": n_jobs, "backend": backend, "progress_bar": progress_bar},
    )
    with reserved_folder(folder):
        return study.finish(pkgutil.resolve_name(f"{__name__}.{function}")(study))
