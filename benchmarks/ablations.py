"""Each bonus in `OptionCritic`'s defaults, against the same agent without it."""

import gymnasium as gym
import numpy as np

from benchmarks.harness import Row, benchmark
from gym_options.agents import OptionCritic
from gym_options.experiments.errands import roles
from gym_options.experiments.papers.pay_trials import TASKS, Task, learning_curve

SEEDS = range(100, 105)
OFFICE = """
###############
#....#...#....#
#.............#
#....#...#....#
##.####.####.##
#....#...#....#
#....#........#
#....#...#....#
###############
"""
ON_OFFICE = {"layout": OFFICE, "landmarks": [(1, 1), (1, 12), (7, 2), (6, 7)]}
TASKS = TASKS | {"errands in six rooms": Task("Errands-v0", 400_000, ON_OFFICE, n_envs=16)}


def without(bonuses, task, measure, seeds=SEEDS, policy="MlpPolicy", **settings):
    """Yield a row for the defaults, and one for each bonus set to 0."""
    for bonus in None, *bonuses:
        given = settings | {"stats_window_size": 10**6} | ({bonus: 0.0} if bonus else {})
        figures = [
            measure(OptionCritic(policy, TASKS[task].make(TASKS[task].n_envs), seed=seed, **given))
            for seed in seeds
        ]
        each = ", ".join(f"{figure:.2g}" for figure in figures)
        work = f"`{bonus}=0`" if bonus else "defaults"
        yield Row(f"{task}, {work}", "", f"{np.mean(figures):.3g} ({each})")


def area(steps, goals=False):
    return lambda model: np.mean(learning_curve(model, steps, goals=goals))


@benchmark
def entropy():
    """The mean of the learning curve, for each of 5 tuning seeds: the return over 30,000 steps of
    DoorKey-5x5 and of MountainCarContinuous, and the goals in 1000 steps over 80,000 steps of nine
    rooms."""
    bonuses = "ent_coef", "termination_ent_coef", "option_ent_coef"
    yield from without(bonuses, "DoorKey-5x5", area(30_000))
    yield from without(bonuses, "nine rooms", area(80_000, goals=True))
    yield from without(bonuses[1:], "MountainCarContinuous", area(30_000))


@benchmark
def errands():
    """How many of the four landmarks have an option of their own that ends there, after 400,000
    steps with `option_inputs=["position"]`, for each of 3 tuning seeds."""
    task = "errands in six rooms"

    def served(model):
        found = roles(model.learn(400_000), gym.make("Errands-v0", **ON_OFFICE))
        return len(set(found.option[(found.beta_there >= 0.8) & (found.beta_elsewhere <= 0.1)]))

    bonuses = "usage_ent_coef", "consistency_coef"
    yield from without(
        bonuses, task, served, SEEDS[:3], "MultiInputPolicy", option_inputs=["position"]
    )
