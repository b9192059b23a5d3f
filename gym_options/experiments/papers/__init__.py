"""The experiments of Bacon (2018) and of Kumar and Precup (2017)."""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import Any

from gym_options import _checks as check
from gym_options._files import claim_folder
from gym_options.envs.layout import map_lines

EXPERIMENTS = {
    "four-rooms-transfer": ("transfer:run", 100),
    "deliberation-cost": ("deliberation:run", 5),
    "splittings": ("exact:splittings", 5),
    "hallway-planning": ("exact:hallway_planning", 1),
    "option-search": ("search:run", 10),
    "multi-timescale-grid": ("time_scales:grid", 10),
    "multi-timescale-robot": ("time_scales:robot", 4),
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
    """Write an experiment's figure, settings and tables to `out`, and return its summary table.

    `layout` swaps in your own map. `agents`, as for `sweep`, adds your own to four-rooms-transfer.
    Calling again with the same arguments resumes.
    """
    from gym_options.experiments.papers.study import Study
    from gym_options.experiments.sweeps import check_workers, describe

    function, quick = EXPERIMENTS[check.choice("the experiment", name, EXPERIMENTS)]
    if agents and name != "four-rooms-transfer":
        raise ValueError("agents can be added to four-rooms-transfer alone")
    check_workers(n_jobs, backend)
    runs = check.integer("runs", quick if runs is None else runs, 1, 100_000)
    world = {} if layout is None else {"layout": list(map_lines(layout))}

    def claim(settings: dict[str, Any]) -> Path:
        described = describe({**settings, **world, "own_agents": agents})
        return claim_folder(
            out or Path("results", name),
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
    return study.finish(pkgutil.resolve_name(f"{__name__}.{function}")(study))
