"""Every feature on a usual input and on a far larger one."""

import functools
import io
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO

from benchmarks.harness import Row, benchmark, best_seconds, clock
from gym_options import FiniteMDP, agents, discovery, planning, plots
from gym_options.envs.generators import maze, rooms
from gym_options.experiments import Curve, Episode, run_episode, score
from gym_options.features import robot_features
from gym_options.options import random_options
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper


def drawn(plot, *arguments):
    figure = Figure()
    plot(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def saved(agent):
    with tempfile.TemporaryDirectory() as folder:
        agent.save(Path(folder, "agent"))
        type(agent).load(Path(folder, "agent"))


def on_maze(side):
    make = functools.partial(gym.make, "GridWorld-v0", layout=maze(side), slip_prob=0.2)
    env, shown = make(), make(render_mode="rgb_array", max_episode_steps=20)
    mdp = FiniteMDP.from_env(env)
    uniform, few = np.full((mdp.n_states, 4), 0.25), random_options(env, 2, (0.5, 0.1))
    agent, logits = agents.TabularOptionCritic(env, seed=0), np.zeros((mdp.n_states, 4, 4))
    shown.reset(seed=0)
    return {
        "`gym.make`": make,
        "`solve`": lambda: planning.solve(mdp),
        "`value_iteration`": lambda: planning.value_iteration(mdp),
        "`policy_iteration`": lambda: planning.policy_iteration(mdp),
        "`evaluate`": lambda: planning.evaluate(mdp, uniform),
        "`stationary_distribution`": lambda: planning.stationary_distribution(mdp, uniform),
        "Gauss-Seidel `splitting().iterate()`": lambda: planning.splitting(
            mdp, uniform, "gauss_seidel"
        ).iterate(),
        "`solve`, 4 options": lambda: planning.solve(mdp, few),
        "`evaluate_options`": lambda: planning.evaluate_options(mdp, few, uniform),
        "`option_gradient`": lambda: planning.option_gradient(
            mdp, logits, logits[:, 0], logits[:, 0]
        ),
        "8 `eigenoptions`": lambda: discovery.eigenoptions(mdp, 8),
        "4 `bottleneck_options`": lambda: discovery.bottleneck_options(mdp, 4),
        "a million steps of `TabularOptionCritic`": lambda: agent.learn(1e6),
        "its save and load": lambda: saved(agent),
        "2048 steps of `OptionCritic`": lambda: agents.OptionCritic("MlpPolicy", env).learn(2048),
        "20 frames": lambda: [(shown.step(t % 4), shown.render()) for t in range(20)],
        "`policy_arrows`": lambda: drawn(plots.policy_arrows, env, agent.options, 0),
    }


def with_options(n):
    env = gym.make("FourRooms-v0")
    tabular, deep = agents.TabularOptionCritic(env, n), agents.OptionCritic("MlpPolicy", env, n)
    stock = PPO(agents.OptionCriticPolicy, AugmentedStateWrapper(env, n), n_steps=512)
    return {
        "a million steps of `TabularOptionCritic`": lambda: tabular.learn(1e6),
        "2048 steps of `OptionCritic`": lambda: deep.learn(2048),
        "its save and load": lambda: saved(deep),
        "512 steps of stock PPO": lambda: stock.learn(512),
        "`score`, 200 episodes": lambda: score(tabular, gym.make("FourRooms-v0"), 200),
    }


def with_random_options(n):
    env = gym.make("FourRooms-v0")
    options, mdp = random_options(env, n // 5), FiniteMDP.from_env(env)
    wrapped, learners = (
        SMDPWrapper(env, options),
        [k(env, options) for k in (agents.SMDPQLearning, agents.IntraOptionQLearning)],
    )
    return {
        "`solve`": lambda: planning.solve(mdp, options),
        "`option_models`": lambda: list(planning.option_models(mdp, options).transition),
        "100,000 steps of `SMDPQLearning`": lambda: learners[0].learn(1e5),
        "100,000 steps of `IntraOptionQLearning`": lambda: learners[1].learn(1e5),
        "1000 `SMDPWrapper` episode starts": lambda: [
            (wrapped.reset(), wrapped.step(t % n)) for t in range(1000)
        ],
    }


def with_features(side):
    env, features = gym.make("ColoredRooms-v0"), robot_features(side, side)
    tdc, critic = agents.TDC(env, features), agents.LinearOptionCritic(env, features)
    return {
        "200,000 steps of `TDC`": lambda: tdc.learn(2e5),
        "200,000 steps of `LinearOptionCritic`": lambda: critic.learn(2e5),
        "its save and load": lambda: saved(critic),
        "the robot's `value_map`": lambda: drawn(plots.value_map, env, tdc.values),
    }


def with_steps(n):
    env, rng = (
        gym.make("GridWorld-v0", layout=rooms(3, 5), goal=[], max_episode_steps=n),
        np.random.default_rng(0),
    )
    agent = agents.TabularOptionCritic(env, seed=0)
    episode: Episode = run_episode(agent, env, 0)
    return {
        "`run_episode`": lambda: run_episode(agent, env, 0),
        "`trajectory`": lambda: drawn(plots.trajectory, env, episode),
        "`option_timeline`": lambda: drawn(plots.option_timeline, episode),
        "`learning_curves`": lambda: drawn(
            plots.learning_curves, {"a": Curve(*rng.random((3, n)))}
        ),
    }


def with_rooms(across):
    env = gym.make("GridWorld-v0", layout=rooms(across, 9))
    return {"`hallway_options`": lambda: discovery.hallway_options(env)}


@benchmark
def scaling():
    """One timed call after a warm-up, on each of two sizes."""
    for sizes, jobs, pair in [
        ("maze of side 61 and 201", on_maze, (61, 201)),
        ("4 and 64 learned options", with_options, (4, 64)),
        ("200 and 2000 random options", with_random_options, (200, 2000)),
        ("1204 and 12,292 features", with_features, (10, 32)),
        ("100,000 and a million steps", with_steps, (10**5, 10**6)),
        ("9 and 100 rooms", with_rooms, (3, 10)),
    ]:
        small, large = map(jobs, pair)
        for name in small:
            (a,), began = best_seconds(small[name], repeats=1), clock()
            large[name]()
            b = clock() - began
            yield Row(
                f"{name}: {sizes}", "", f"{1000 * a:,.0f} and {1000 * b:,.0f} ms ({b / a:.1f}x)"
            )
