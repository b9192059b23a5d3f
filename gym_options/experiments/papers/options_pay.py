"""Where options pay, and that they cost little elsewhere: each claim beside its baselines."""

import importlib.util
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from gym_options import planning, plots
from gym_options._palette import PALETTE
from gym_options.agents import OptionCritic
from gym_options.experiments.errands import fewest_steps
from gym_options.experiments.papers import pay_subtask_dqn, pay_subtasks, pay_trials
from gym_options.experiments.papers.pay_trials import POINTS, TASKS, Trial
from gym_options.experiments.papers.study import Study, Table, median_and_range
from gym_options.experiments.results import Curve, SweepResult, mean_curve, write_curves
from gym_options.experiments.scoring import score
from gym_options.mdp import FiniteMDP

OURS, ONE = "four options", "one option"
BASELINE_RUNS = 3
"""The baselines of the tasks with a target have at most this many runs."""
ERRANDS = ["errands", "errands, another map", "errands, coordinates"]
TARGETS = {
    "MountainCar": -120,
    "MountainCarContinuous": 90,
    "T-maze of 20": 0.9,
    "T-maze of 50": 0.9,
}
NO_COST = ["four rooms", "nine rooms", "robot", "CartPole", "Acrobot", "Pendulum", "DoorKey-5x5"]
DURATIONS = "A2OC's durations"


def _agents(task: str, runs: int) -> dict[str, int]:
    """Return the number of runs of each agent on a task."""
    if task == DURATIONS:
        return {"cost 0": runs, "cost 0.03": runs}
    if task in NO_COST:
        return {OURS: runs, ONE: runs}
    few = min(runs, BASELINE_RUNS)
    stock = "RecurrentPPO" if task.startswith("T-maze") else "PPO"
    return {OURS: runs, ONE: few} | ({} if task in ERRANDS[1:] else {stock: few})


def run(study: Study) -> Table:
    if study.world:
        raise ValueError("options-pay runs on its own maps, so it takes no other")
    has_minigrid = importlib.util.find_spec("minigrid") is not None
    tasks = [task for task in TASKS if has_minigrid or task != "DoorKey-5x5"]
    study.begin(steps={task: TASKS[task].steps for task in TASKS}, share=pay_trials.SHARE_OF_STEPS)
    results: dict[str, SweepResult] = {}
    for task in tasks:
        results[task] = SweepResult({})
        for agent, runs in _agents(task, study.runs).items():
            results[task].runs |= study.sweep(
                f"{task}/{agent}", {agent: Trial}, "GridWorld-v0", runs=runs,
                settings={"task": task, "agent": agent}, train=Trial.train,
            ).runs  # fmt: skip
    _draw(study, results)
    table: Table = [["work", "target", "with options", "met", "baselines"], *_rows(results)]
    table += pay_subtasks.run(study)
    table += pay_subtask_dqn.run(study)
    return table + [["DoorKey-5x5", "", "not run: pip install minigrid", "", ""]] * (
        not has_minigrid
    )


def _each(result: SweepResult, agent: str, series: str) -> NDArray[np.float64]:
    """Return `[run, entry]`."""
    return np.array(result.series(agent, series))


def _met(met: NDArray[np.bool_]) -> str:
    return f"{np.count_nonzero(met)} of {met.size}"


def _baselines(result: SweepResult) -> str:
    others = [agent for agent in result.runs if agent != OURS]
    return "; ".join(
        f"{agent} {median_and_range(_each(result, agent, 'return'))}" for agent in others
    )


def _rows(results: dict[str, SweepResult]) -> Iterator[list[str]]:
    for task in ERRANDS:
        result, env = results[task], gym.make("Errands-v0", **TASKS[task].settings)
        best = planning.optimal_return(FiniteMDP.from_env(env), 1000)
        returns = _each(result, OURS, "return")[:, 0]
        distinct = np.array([len(set(x)) == len(x) for x in _each(result, OURS, "option")])
        there = _each(result, OURS, "beta_there").min(axis=1)
        elsewhere = _each(result, OURS, "beta_elsewhere").max(axis=1)
        yield [
            task,
            f"return {0.9 * best:.3g}; an option for each landmark, β 0.8 there and 0.1 elsewhere",
            f"{median_and_range(returns)}; β {np.median(there):.2f} and {np.median(elsewhere):.2f}",
            _met(distinct & (there >= 0.8) & (elsewhere <= 0.1) & (returns >= 0.9 * best)),
            _baselines(result),
        ]
    steps, most = _each(results["errands"], OURS, "route steps"), 1.25 * fewest_steps()
    tuned, fresh = (
        median_and_range(_each(results["errands"], ONE, f"{x} steps")) for x in ("route", "fresh")
    )
    flat = f"one option after 240,000: fine-tuned {tuned}, fresh {fresh}"
    yield [
        "steps of a route, after 40,000",
        f"{most:.3g}",
        median_and_range(steps),
        _met(steps <= most),
        flat,
    ]
    for task, least in TARGETS.items():
        returns = _each(results[task], OURS, "return")
        yield [
            task,
            f"return {least}",
            median_and_range(returns),
            _met(returns >= least),
            _baselines(results[task]),
        ]
    for task in (task for task in NO_COST if task in results):
        four, one = (_each(results[task], agent, "curve").mean() for agent in (OURS, ONE))
        floor = 0.0 if TASKS[task].goals else _untrained_return(task)
        share = (four - floor) / (one - floor) if one != floor else np.nan
        shown = f"{share:.2f} (mean {four:.3g})"
        yield [
            task,
            "0.9 of one option's area",
            shown,
            "yes" if share >= 0.9 else "no",
            f"one option {one:.3g}; untrained {floor:.3g}",
        ]
    free, costly = (_each(results[DURATIONS], f"cost {x}", "duration") for x in (0, 0.03))
    yield [
        DURATIONS,
        "under 2 with no cost, and 3 times that with 0.03",
        f"{median_and_range(free)}, then {median_and_range(costly)}",
        _met((free < 2) & (costly >= 3 * free)),
        "",
    ]


def _untrained_return(task: str) -> float:
    """The floor from which areas under learning curves are measured."""
    n = max(round(pay_trials.SHARE_OF_STEPS * 64), 1)
    model = OptionCritic("MlpPolicy", TASKS[task].make(1), n_options=1, seed=0)
    return score(model, TASKS[task].make(n), n, seed=0).mean_return


def _draw(study: Study, results: dict[str, SweepResult]) -> None:
    names = [*ERRANDS, "route", *list(results)[len(ERRANDS) :]]
    mosaic = np.array(names + ["."] * (-len(names) % 4)).reshape(-1, 4).tolist()
    axes = study.figure(mosaic, (16, 3.2 * len(mosaic)))
    everything: dict[str, Curve] = {}
    for task, result in results.items():
        curves, unit = result.curves("curve"), TASKS[task].steps // POINTS
        label = "goals in 1000 steps" if TASKS[task].goals else "return"
        middles = unit * (np.arange(POINTS) + 0.5)
        placed = {agent: curve.at(middles) for agent, curve in curves.items()}
        plots.learning_curves(placed, axes[task]).set(title=task, xlabel="step", ylabel=label)
        lines = np.array([curve.mean for curve in curves.values()])
        margin = 0.15 * np.ptp(lines) + 1e-9  # A few runs' intervals would hide the curves.
        axes[task].set_ylim(lines.min() - margin, lines.max() + margin)
        everything |= {f"{task}: {agent}": curve for agent, curve in curves.items()}
    for name, agent, series, steps in [
        ("frozen options", OURS, "route curve", pay_trials.ROUTE_STEPS),
        ("one option, fine-tuned", ONE, "route curve", pay_trials.FLAT_ROUTE_STEPS),
        ("one option, fresh", ONE, "fresh curve", pay_trials.FLAT_ROUTE_STEPS),
    ]:
        everything[f"route: {name}"] = curve = mean_curve(results["errands"].series(agent, series))
        colour = PALETTE[len(axes["route"].lines)]
        axes["route"].plot(
            np.arange(1, POINTS + 1) * steps / POINTS, curve.mean, color=colour, label=name
        )
    axes["route"].set(
        title="a route of six", xlabel="step, after the errands", ylabel="routes in 1000 steps"
    )
    axes["route"].spines[["top", "right"]].set_visible(False)
    axes["route"].legend(frameon=False)
    axes["route"].xaxis.set_major_formatter(EngFormatter(sep=""))
    write_curves(study.folder / "curves.csv", everything, "stage")
