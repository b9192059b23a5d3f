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
        each = ", ".join(f"{figure:.3g}" for figure in figures)
        work = f"`{bonus}=0`" if bonus else "defaults"
        yield Row(f"{task}, {work}", "", f"{np.mean(figures):.3g} ({each})")


def area(steps):
    return lambda model: np.mean(learning_curve(model, steps, goals=False))


@benchmark
def entropy():
    """The mean of the learning curve, for each of 5 tuning seeds: the return over 30,000 steps of
    DoorKey-5x5 and of MountainCarContinuous. For MountainCar it is the return in the last tenth of
    150,000 steps. With Discrete actions the policy over options has no bonus."""
    discrete, box = (
        ("ent_coef", "termination_ent_coef"),
        ("termination_ent_coef", "option_ent_coef"),
    )
    yield from without(discrete, "DoorKey-5x5", area(30_000))
    yield from without(
        discrete[1:], "MountainCar", lambda model: learning_curve(model, 150_000, goals=False)[-1]
    )
    yield from without(box, "MountainCarContinuous", area(30_000))


@benchmark
def moved_goal():
    """Goals in 1000 steps over the 40,000 steps after the goal moves to (9, 9), for each of 5
    tuning seeds. The agent has had 40,000 steps with the old goal."""

    def goals(model):
        model.learn(40_000).set_env(gym.make_vec("FourRooms-v0", 8, goal=(9, 9)))
        model.env.seed(model.seed)
        model.ep_info_buffer.clear()
        return np.mean(learning_curve(model, 40_000, goals=True))

    yield from without(["ent_coef"], "four rooms", goals)


@benchmark
def errands():
    """How many of the four landmarks have an option of their own that ends there, after 150,000
    steps with `option_inputs=["position"]`, for each of 5 tuning seeds."""
    task = "errands in six rooms"

    def served(model):
        found = roles(model.learn(150_000), gym.make("Errands-v0", **ON_OFFICE))
        return len(set(found.option[(found.beta_there >= 0.8) & (found.beta_elsewhere <= 0.1)]))

    bonuses = "usage_ent_coef", "consistency_coef", "ent_coef", "termination_ent_coef"
    yield from without(bonuses, task, served, SEEDS, "MultiInputPolicy", option_inputs=["position"])
