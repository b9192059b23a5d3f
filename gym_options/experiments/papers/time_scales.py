"""Many random options of several time scales (Kumar and Precup, sections 5.1 and 5.2)."""

from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import plots
from gym_options.agents import SMDPTDC, TDC, QLearning, SMDPQLearning
from gym_options.envs.robot import ColoredRooms
from gym_options.experiments.catalog import default_features
from gym_options.experiments.papers.study import Study, Table, with_interval
from gym_options.experiments.results import write_curves
from gym_options.features import RBF
from gym_options.options import TIME_SCALES, random_options

BUDGET, POINTS = 500_000, 100
SCALES = {80: (1, 1 / 4), 200: TIME_SCALES}


def _agent(env: gym.Env[Any, Any], seed: int, n_options: int = 0, linear: bool = True) -> Any:
    options = random_options(env, terminations=SCALES[n_options], seed=seed) if n_options else None
    if not linear:
        return SMDPQLearning(env, options, seed=seed) if options else QLearning(env, seed=seed)
    base: Any = env.unwrapped
    if isinstance(base, ColoredRooms):
        features = default_features(env)
    else:  # A bump on each cell, wide enough to reach its neighbours.
        bumps = RBF(
            [-0.5, -0.5], np.subtract(base.layout.walls.shape, 0.5), base.layout.walls.shape, 0.25
        )
        features = np.array([bumps(cell) for cell in base.layout.cells])
    return SMDPTDC(env, options, features, seed=seed) if options else TDC(env, features, seed=seed)


def _train(budget: int, agent: Any) -> dict[str, Any]:
    """Learn for `budget` decisions, and count the goals by primitive steps and by decisions."""
    marks = [(0, 0, 0)]
    while marks[-1][1] < budget:
        agent.learn(budget // POINTS, reset_num_timesteps=False)
        goals = np.count_nonzero(agent.episode_lengths < agent.env.spec.max_episode_steps)
        marks.append((agent.num_timesteps, agent.option_statistics["started"], int(goals)))
    steps, decisions, goals_so_far = np.transpose(marks)
    grid = np.linspace(0, budget, POINTS + 1)
    by_step, by_decision = (np.interp(grid, x, goals_so_far) for x in (steps, decisions))
    return {"by_step": by_step, "by_decision": by_decision, "returns": agent.episode_returns[:500]}


def _run(study: Study, env_id: str, settings: dict[str, Any]) -> Table:
    budget = BUDGET
    env = study.env(env_id)
    example = _agent(env, 0, 200)
    shared = {key: value for key, value in example.settings.items() if isinstance(value, float)}
    study.begin(env=env_id, decisions=budget, time_scales=SCALES, agents=settings, linear=shared)
    result = study.sweep(
        "sweep",
        dict.fromkeys(settings, _agent),
        env_id,
        settings=settings,
        train=functools.partial(_train, budget),
    )
    result.to_csv(study.folder / "curves.csv")
    axes = study.figure("ab\ncd", (11, 8.5))
    for key, axis, label in (("a", "step", "primitive steps"), ("b", "decision", "decisions")):
        curves = result.curves(f"by_{axis}")
        write_curves(study.folder / f"goals_by_{axis}.csv", curves, axis, budget // POINTS)
        plots.learning_curves(curves, axes[key], unit=budget // POINTS).set(
            xlabel=label, ylabel="goals reached"
        )
    plots.learning_curves(result, axes["c"], smooth=5)

    example.learn(10 * budget)  # The map needs all 200 options' values to settle.
    durations = 1 / example.settings["options"].termination[0]

    def chosen(observations: Any) -> Any:
        """The greedy option's mean duration; for the robot, averaged over the headings."""
        scales = durations[example.values(observations).argmax(axis=1)]
        return scales if observations.ndim == 1 else scales.reshape(-1, 12).mean(axis=1)

    shown = chosen(np.arange(example.n_states)) if example.n_states else chosen
    plots.value_map(env, shown, axes["d"], label="time scale (1 / beta)").set_title(
        "Chosen among 200 options"
    )
    columns = [result.summary(series, slice(-1, None)) for series in ("by_step", "by_decision")]
    rows = ([name, *(with_interval(*column[name]) for column in columns)] for name in settings)
    return [["agent", f"goals in {budget} steps", f"in {budget} decisions"], *rows]


LINEAR: dict[str, Any] = {
    "SMDP-TDC-80": {"n_options": 80},
    "SMDP-TDC-200": {"n_options": 200},
    "TDC": {},
}


def grid(study: Study) -> Table:
    tabular = {"SMDP-Q-200": {"n_options": 200, "linear": False}, "Q-learning": {"linear": False}}
    return _run(study, "HallwayGrid-v0", LINEAR | tabular)


def robot(study: Study) -> Table:
    return _run(study, "ColoredRooms-v0", LINEAR)
