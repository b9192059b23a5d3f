"""What a deliberation cost does on four rooms (thesis Figures 5.6, 5.9 and 5.11)."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import plots
from gym_options.agents import TabularOptionCritic
from gym_options.experiments.episodes import run_episode
from gym_options.experiments.papers.study import Study, Table, move_legend_aside, with_interval
from gym_options.experiments.results import write_curves

COSTS = [0.0, 0.005, 0.01, 0.02, 0.03]
STAGES, STAGE_STEPS, N_ENVS = 30, 2048, 16


def _tabular(agent: Any) -> dict[str, Any]:
    return {"termination": agent.learn(total_episodes=2000).options.termination.ravel()}


def _deep_agent(env: gym.Env[Any, Any], seed: int, deliberation_cost: float) -> Any:
    from gym_options.agents import OptionCritic

    assert env.spec is not None
    return OptionCritic(
        "MlpPolicy", gym.make_vec(env.spec, N_ENVS), 4, deliberation_cost, seed=seed, device="cpu"
    )


def _deep(agent: Any) -> dict[str, Any]:
    series: dict[str, list[float]] = {"termination_rate": [], "mean_duration": [], "steps": []}
    for _ in range(STAGES):
        agent.learn(STAGE_STEPS, log_interval=10**9, reset_num_timesteps=False)
        for key in ("termination_rate", "mean_duration"):
            series[key].append(agent.option_statistics[key])
        series["steps"].append(
            np.mean([episode["l"] for episode in agent.ep_info_buffer] or [np.nan])
        )
    return series


def run(study: Study) -> Table:
    env = study.env("FourRooms-v0")
    tabular = {
        **TabularOptionCritic.PRESETS["thesis"],
        "termination_bias": True,
        "deliberation_cost": COSTS,
    }
    study.begin(
        env="FourRooms-v0",
        costs=COSTS,
        tabular=tabular,
        deep="OptionCritic",
        deep_steps=STAGES * STAGE_STEPS,
    )
    tables = study.sweep(
        "tabular", {"OC": TabularOptionCritic}, "FourRooms-v0", settings=tabular, train=_tabular
    )
    deep = study.sweep(
        "deep",
        {"OC": _deep_agent},
        "FourRooms-v0",
        settings={"deliberation_cost": COSTS},
        train=_deep,
    )
    curves = {
        f"cost {cost:g}": curve.at(np.arange(1, STAGES + 1))  # Each stage is measured at its end.
        for cost, curve in zip(COSTS, deep.curves("termination_rate").values(), strict=True)
    }
    write_curves(study.folder / "termination_rate.csv", curves, "step", STAGE_STEPS)

    axes = study.figure("abcde\nfffgh", (14, 7.5))
    table: Table = [
        [
            "cost",
            "tabular mean termination",
            "deep termination rate",
            "deep mean duration",
            "deep steps",
        ]
    ]
    for cost, name, key in zip(COSTS, tables.runs, "abcde", strict=True):
        betas = np.concatenate(tables.series(name, "termination")).reshape(-1, 4)
        plots.termination_densities(betas, axes[key]).set_title(f"tabular, cost {cost:g}")
        last = functools.partial(deep.summary, window=slice(-5, None))
        rate, intervals = (
            last("termination_rate")[name][0],
            (with_interval(*last(x)[name]) for x in ("mean_duration", "steps")),
        )
        table.append([cost, round(float(betas.mean()), 3), round(rate, 3), *intervals])
    plots.learning_curves(curves, axes["f"], unit=STAGE_STEPS).set(
        xlabel="step", ylabel="termination rate", title="OptionCritic"
    )
    move_legend_aside(axes["f"])
    for cost, key in ((COSTS[0], "g"), (COSTS[1], "h")):
        model = _deep_agent(env, 0, cost).learn(STAGES * STAGE_STEPS)
        episode = max((run_episode(model, env, seed) for seed in range(10)), key=len)
        plots.trajectory(env, episode, axes[key], legend=False).set_title(f"cost {cost:g}")
    return table
