"""Acting with and without search through option models (Kumar and Precup, section 4)."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import planning, plots
from gym_options.agents import IntraOptionQLearning
from gym_options.discovery import hallway_options
from gym_options.experiments.papers.study import Study, Table, with_interval
from gym_options.mdp import FiniteMDP
from gym_options.options import primitive_options, random_options

TRIALS, ROLLOUTS, DEPTH, SAMPLED, LONGEST = 50, 100, 3, 6, 200
NEVER = -100.0
"""Values start at that of never arriving, or the greedy choice would be whatever is untried."""

CONDITIONS = {
    "(a) greedy, primitive": ("primitive", 0),
    "(b) greedy, hallway": ("hallway", 0),
    "(c) greedy, random": ("random", 0),
    "(d) search, primitive": ("primitive", ROLLOUTS),
    "(e) search, hallway": ("hallway", ROLLOUTS),
    "(f) search, random": ("random", ROLLOUTS),
}


class _Condition:
    """Learns option values off-policy, and takes the best option's likeliest action."""

    def __init__(self, env: gym.Env[Any, Any], seed: int, kind: str, rollouts: int) -> None:
        self.env, self.seed, self.rollouts = env, seed, rollouts
        self.options = primitive_options(env)
        if kind != "primitive":
            self.options += (
                hallway_options(env)
                if kind == "hallway"
                else random_options(env, terminations=(1, 1 / 4), seed=seed)
            )
        self.sampled = SAMPLED if kind == "random" else None

    def train(self) -> dict[str, Any]:
        env, options = self.env, self.options
        # A trial runs until the goal: the learner's env has no time limit.
        learner = IntraOptionQLearning(
            env.unwrapped, options, epsilon=1, optimistic=False, initial_value=NEVER, seed=self.seed
        )
        models = planning.option_models(FiniteMDP.from_env(env), options)
        search = planning.RolloutSearch(
            models, learner.q_values, DEPTH, options.initiation, self.sampled, self.seed
        )
        returns = np.zeros(TRIALS)
        for trial in range(TRIALS):
            search.set_guess(learner.learn(total_episodes=1).q_values)
            state = env.reset(seed=self.seed * TRIALS + trial)[0]
            for _ in range(LONGEST):
                action = options.policy[state, search.choose(state, self.rollouts)].argmax()
                state, reward, terminated, _, _ = env.step(action)
                returns[trial] += reward
                if terminated:
                    break
        return {"returns": returns}


def run(study: Study) -> Table:
    env = study.env("HallwayGrid-v0")
    hallway_options(env)
    settings = {
        name: {"kind": kind, "rollouts": rollouts} for name, (kind, rollouts) in CONDITIONS.items()
    }
    study.begin(
        env="HallwayGrid-v0",
        trials=TRIALS,
        depth=DEPTH,
        sampled=SAMPLED,
        longest_test=LONGEST,
        initial_value=NEVER,
        conditions=settings,
    )
    agents = dict.fromkeys(CONDITIONS, _Condition)
    result = study.sweep(
        "sweep", agents, "HallwayGrid-v0", settings=settings, train=_Condition.train
    )
    result.to_csv(study.folder / "curves.csv")
    ax = plots.learning_curves(result, study.figure("a", (8, 4.5))["a"], smooth=2)
    ax.axhline(
        planning.optimal_return(FiniteMDP.from_env(env), LONGEST), color="grey", linewidth=0.8
    )
    ax.set(
        xlabel="trials of random behaviour",
        ylabel="return of a test episode",
        title="Grey: the optimum",
    )
    columns = result.summary(window=slice(None)), result.summary(window=slice(-10, None))
    rows = ([name, *(with_interval(*column[name]) for column in columns)] for name in CONDITIONS)
    return [["condition", "return over all trials", "over the last 10"], *rows]
