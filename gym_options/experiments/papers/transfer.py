"""Learning in four rooms before and after the goal moves (thesis 5.4.1, Figures 5.4 and 5.5)."""

from typing import Any

import numpy as np

from gym_options import plots
from gym_options.agents import ActorCritic, Sarsa, TabularOptionCritic
from gym_options.experiments.catalog import agent_class, make_agent
from gym_options.experiments.papers.study import Study, Table, move_legend_aside, with_interval

EPISODES = 1000


def run(study: Study) -> Table:
    agents: dict[str, Any] = {"SARSA": Sarsa, "AC": ActorCritic}
    settings: dict[str, Any] = {name: kind.PRESETS["thesis"] for name, kind in agents.items()}
    for n in (2, 4, 6, 8):
        agents[f"OC-{n}"] = TabularOptionCritic
        settings[f"OC-{n}"] = {**TabularOptionCritic.PRESETS["thesis"], "n_options": n}
    agents["OC-default"] = TabularOptionCritic
    world: dict[str, Any] = {"move_goal_after": EPISODES} | (
        {"goal_choices": None} if study.world else {}
    )
    for name, kind in study.agents.items():
        if name in agents:
            raise ValueError(f"the agent name {name} is taken")
        agents[name] = agent_class(kind) if isinstance(kind, str) else kind
        make_agent(agents[name], study.env("FourRooms-v0", **world), 0, {})
    env = study.env("FourRooms-v0", **world)
    example = TabularOptionCritic(env, seed=0, **settings["OC-4"])
    defaults = TabularOptionCritic(env).settings
    del defaults["option_inputs"]
    study.begin(
        env="FourRooms-v0",
        episodes=2 * EPISODES,
        agents={**settings, "OC-default": defaults},
        **world,
    )
    result = study.sweep(
        "sweep", agents, "FourRooms-v0", world, settings=settings, total_episodes=2 * EPISODES
    )
    result.to_csv(study.folder / "curves.csv", "lengths")

    ax = plots.learning_curves(result, study.figure("a", (9, 4.5))["a"], series="lengths", smooth=5)
    ax.set(
        ylim=(0.7 * float(np.min([line.get_ydata() for line in ax.lines])), 1000),
        yscale="log",
        title=f"The goal moves after {EPISODES} episodes ({study.runs} runs, 95% intervals)",
    )
    move_legend_aside(ax)
    options, axes = (
        example.learn(total_episodes=2 * EPISODES).options,
        study.figure("abcd\nefgh", (11, 5.5), "options"),
    )
    for o, (top, bottom) in enumerate(zip("abcd", "efgh", strict=True)):
        label = "termination" if o == 3 else None
        plots.termination_map(env, options, o, axes[top], label=label).set_title(f"option {o}")
        plots.policy_arrows(env, options, o, axes[bottom])

    windows = [slice(100), slice(EPISODES - 100, EPISODES), slice(EPISODES, None)]
    columns = [result.summary("lengths", window) for window in windows]
    header = ["agent", "steps in episodes 0-99", "900-999", "1000-1999"]
    return [
        header,
        *([name, *(with_interval(*column[name]) for column in columns)] for name in agents),
    ]
