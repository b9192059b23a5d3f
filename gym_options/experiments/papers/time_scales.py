"""Many random options of several time scales (Kumar and Precup, sections 5.1 and 5.2)."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import plots
from gym_options.agents import SMDPTDC, TDC, QLearning, SMDPQLearning
from gym_options.envs.layout import MAPS, map_lines
from gym_options.envs.robot import ColoredRooms
from gym_options.experiments.catalog import default_features, make_env
from gym_options.experiments.papers.composed import SWEEPS, ComposedPlanner
from gym_options.experiments.papers.study import Study, Table, move_legend_aside, with_interval
from gym_options.experiments.results import write_curves
from gym_options.features import RBF
from gym_options.options import TIME_SCALES, primitive_options, random_options

BUDGET, POINTS = 500_000, 100
PLANNED_SHARE = 25
"""A plan is followed for this fraction of the budget, and its goals are scaled up."""
SCALES = {80: (1, 1 / 4), 200: TIME_SCALES}


def make_agent(
    env: gym.Env[Any, Any], seed: int, n_options: int = 0, linear: bool = True, **settings: Any
) -> Any:
    """Make an agent with so many random options. With `intra_option`, it gets the actions too."""
    options = random_options(env, terminations=SCALES[n_options], seed=seed) if n_options else None
    if not linear:
        return SMDPQLearning(env, options, seed=seed) if options else QLearning(env, seed=seed)
    if options and settings.get("intra_option"):
        options += primitive_options(env)
    base: Any = env.unwrapped
    if isinstance(base, ColoredRooms):
        features = default_features(env)
    else:  # A bump on each cell, wide enough to reach its neighbours.
        bumps = RBF(
            [-0.5, -0.5], np.subtract(base.layout.walls.shape, 0.5), base.layout.walls.shape, 0.25
        )
        features = np.array([bumps(cell) for cell in base.layout.cells])
    if options is None:
        return TDC(env, features, seed=seed, **settings)
    return SMDPTDC(env, options, features, seed=seed, **settings)


def _goals(agent: Any) -> int:
    return int(np.count_nonzero(agent.episode_lengths < agent.env.spec.max_episode_steps))


def goals_by_step(agent: Any, budget: int, points: int) -> list[int]:
    """Learn for `budget` steps, and return the goals so far at the start and at some points."""
    stages = (agent.learn(budget // points, reset_num_timesteps=False) for _ in range(points))
    return [0, *map(_goals, stages)]


def _train(budget: int, agent: Any) -> dict[str, Any]:
    """Learn for `budget` decisions, and count the goals by primitive steps and by decisions."""
    marks = [(0, 0, 0)]
    while marks[-1][1] < budget:
        agent.learn(budget // POINTS, reset_num_timesteps=False)
        marks.append((agent.num_timesteps, agent.option_statistics["started"], _goals(agent)))
    steps, decisions, goals_so_far = np.transpose(marks)
    grid = np.linspace(0, budget, POINTS + 1)
    by_step, by_decision = (np.interp(grid, x, goals_so_far) for x in (steps, decisions))
    return {"by_step": by_step, "by_decision": by_decision, "returns": agent.episode_returns[:500]}


def _planning(study: Study, env_id: str, env_settings: dict[str, Any], ax: Any) -> Table:
    """Run and draw the planners on composed models, and return their rows."""
    steps = BUDGET // PLANNED_SHARE
    sets = {"planning on actions": False, "planning on options": True}
    result = study.sweep(
        "planning",
        dict.fromkeys(sets, ComposedPlanner),
        env_id,
        env_settings,
        settings={name: {"with_options": x, "steps": steps} for name, x in sets.items()},
        train=ComposedPlanner.train,
    )
    rows: Table = []
    for name, curve in result.curves("goals").items():
        mean, low, high = (PLANNED_SHARE * x for x in curve)
        ax.plot(sweeps := SWEEPS[: len(mean)], mean, "o-", label=name)
        ax.fill_between(sweeps, low, high, alpha=0.2)
        for n, *interval in zip(sweeps, mean, low, high, strict=True):
            rows.append([f"{name}, sweep {n}", with_interval(*interval)])
    ax.set(
        xscale="log", xlabel="sweeps of planning", ylabel=f"the plan's goals in {BUDGET:,} steps"
    )
    ax.set_xticks(SWEEPS, map(str, SWEEPS))
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return rows


def _run(study: Study, env_id: str, settings: dict[str, Any]) -> Table:
    budget = BUDGET
    env = study.env(env_id)
    example = make_agent(env, 0, 200)
    shared = {key: value for key, value in example.settings.items() if isinstance(value, float)}
    study.begin(env=env_id, decisions=budget, time_scales=SCALES, agents=settings, linear=shared)
    result = study.sweep(
        "sweep",
        dict.fromkeys(settings, make_agent),
        env_id,
        settings=settings,
        train=functools.partial(_train, budget),
    )
    result.to_csv(study.folder / "curves.csv")
    axes = study.figure("abc\ndee", (15, 8.5))
    for key, axis, label in (("a", "step", "primitive steps"), ("b", "decision", "decisions")):
        curves = result.curves(f"by_{axis}")
        write_curves(study.folder / f"goals_by_{axis}.csv", curves, axis, budget // POINTS)
        plots.learning_curves(curves, axes[key], unit=budget // POINTS).set(
            xlabel=label, ylabel="goals reached"
        )
    plots.learning_curves(result, axes["c"], smooth=20)
    for key in "bc":
        axes[key].get_legend().remove()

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
    planned = ([*row, ""] for row in _planning(study, env_id, {}, axes["e"]))
    return [["agent", f"goals in {budget} steps", f"in {budget} decisions"], *rows, *planned]


LINEAR: dict[str, Any] = {
    "SMDP-TDC-80": {"n_options": 80},
    "SMDP-TDC-200": {"n_options": 200},
    "intra-option TDC-204": {"n_options": 200, "intra_option": True},
    "TDC": {},
}
ON_THE_FLOOR: dict[str, Any] = {
    "SMDP-TDC-200": {"n_options": 200},
    "intra-option TDC-204": {"n_options": 200, "intra_option": True},
    "TDC": {},
    "SMDP-TDC-200, tuned": {"n_options": 200, "trace_decay": 0.5, "learning_rate": 0.5},
    "intra-option TDC-204, tuned": {"n_options": 200, "intra_option": True, "epsilon": 0.3},
    "TDC, tuned with no traces": {"epsilon": 0.6},
    "TDC, tuned": {"trace_decay": 0.9},
}


def grid(study: Study) -> Table:
    tabular = {"SMDP-Q-200": {"n_options": 200, "linear": False}, "Q-learning": {"linear": False}}
    return _run(study, "HallwayGrid-v0", LINEAR | tabular)


def robot(study: Study) -> Table:
    return _run(study, "ColoredRooms-v0", LINEAR)


def _train_by_step(budget: int, agent: Any) -> dict[str, Any]:
    return {"by_step": goals_by_step(agent, budget, POINTS)}


def floor(study: Study) -> Table:
    """The robot on a larger floor, where no cost of steps drives it to explore."""
    env_id, layout = "ColoredRooms-v0", list(map_lines(MAPS / "large_floor.txt"))
    world: dict[str, Any] = {"layout": layout, "step_reward": 0.0}
    make_env(env_id, **world | study.world)
    study.begin(env=env_id, steps=BUDGET, time_scales=SCALES, agents=ON_THE_FLOOR)
    result = study.sweep(
        "sweep",
        dict.fromkeys(ON_THE_FLOOR, make_agent),
        env_id,
        world,
        settings=ON_THE_FLOOR,
        train=functools.partial(_train_by_step, BUDGET),
    )
    axes, curves = study.figure("ab", (14, 4.5)), result.curves("by_step")
    write_curves(study.folder / "goals_by_step.csv", curves, "step", BUDGET // POINTS)
    # These runs differ by orders of magnitude, so a t interval would fill the logarithmic axis.
    middle = result.curves("by_step", stat="iqm")
    plots.learning_curves(middle, axes["a"], unit=BUDGET // POINTS).set(
        xlabel="primitive steps",
        ylabel="goals (interquartile mean)",
        yscale="symlog",
        ylim=(0, None),
    )
    move_legend_aside(axes["a"])
    rows = result.summary("by_step", slice(-1, None)).items()
    return [
        ["agent", f"goals in {BUDGET} steps"],
        *([name, with_interval(*interval)] for name, interval in rows),
        *_planning(study, env_id, world, axes["b"]),
    ]
