"""The deep option-critic agents beside the stock SB3 algorithms."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.deep_speed import figure, release
from benchmarks.harness import Row, benchmark, best_seconds, clock, run_script
from gym_options import FiniteMDP, planning
from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments import score
from gym_options.experiments.atari import AGENTS, make_atari
from gym_options.experiments.comparison import ppo_settings

SEEDS = range(5)


def listed(values, digits=1):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def four_rooms(model, deterministic=False, episodes=2000, **settings):
    return score(
        model, gym.make_vec("FourRooms-v0", episodes, **settings), episodes, deterministic, seed=0
    )


class Until(BaseCallback):
    """Every 2048 steps, stops the training if `solved(model)`. Its own time does not count."""

    def __init__(self, solved):
        super().__init__()
        self.solved, self.seconds, self.reached = solved, 0.0, False

    def _on_training_start(self):
        self.began, self.due = clock(), 2048

    def _on_step(self):
        if self.num_timesteps > self.due:
            self.seconds += clock() - self.began
            self.reached, self.due = self.solved(self.model), self.due + 2048
            self.began = clock()
        return not self.reached


def time_until(model, solved, limit=200_000):
    """Return the seconds and steps until solved; infinite if it never is."""
    model.learn(limit, until := Until(solved))
    return (until.seconds, model.num_timesteps) if until.reached else (np.inf, np.inf)


def within(steps, **settings):
    def solved(model):
        quick = four_rooms(model, episodes=100, max_episode_steps=50, **settings)
        return (
            quick.mean_length < 1.3 * steps and four_rooms(model, **settings).mean_length <= steps
        )

    return solved


def warm_up():
    OptionCritic("MlpPolicy", "FourRooms-v0").learn(1)


def like_ours(env, seed, **more):
    """Stock PPO with `OptionCritic`'s default settings for this env."""
    ours = OptionCritic("MlpPolicy", env, seed=seed)
    settings = ppo_settings(ours)
    if isinstance(ours.action_space, gym.spaces.Box):
        settings["policy_kwargs"] = {"log_std_init": ours.policy.network.log_std[0, 0].item()}
    return PPO("MlpPolicy", env, seed=seed, **settings, **more)


@benchmark
def main_job():
    """The README's program with seeds 0 to 4, then 2000 episodes of each model. The optimum is
    12.06 steps. With a diversity near 0 the options are copies, as befits one task."""
    models = [OptionCritic("MlpPolicy", "FourRooms-v0", seed=seed).learn(60_000) for seed in SEEDS]
    scores = [four_rooms(model) for model in models]
    steps, durations = [s.mean_length for s in scores], [s.mean_duration for s in scores]
    greedy = [four_rooms(model, True).mean_length for model in models]
    yield Row("mean steps to the goal", "at most 14", listed(steps), max(steps) <= 14)
    yield Row("the same, with `deterministic=True`", "", listed(greedy))
    yield Row("mean option duration", "at least 3", listed(durations), min(durations) >= 3)
    yield Row("diversity", "", listed([s.diversity for s in scores], 2))


RELEASED = """
import numpy as np
from benchmarks.option_critic import *
warm_up()
models = (OptionCritic("MlpPolicy", "FourRooms-v0", seed=seed) for seed in SEEDS)
print(np.median([time_until(model, within(14))[0] for model in models]))
"""


@benchmark
def time_to_solve():
    """Training time on one FourRooms env until 2000 sampled episodes take at most 14 steps on
    average, checked every 2048 steps; medians of 5 seeds. Most of the lead over stock PPO is due to
    the default settings, not to options."""
    warm_up()
    makers = {
        "stock PPO": lambda seed: PPO("MlpPolicy", "FourRooms-v0", seed=seed),
        "PPO with our settings": lambda seed: like_ours("FourRooms-v0", seed),
        "`OptionCritic`, one option": lambda seed: OptionCritic(
            "MlpPolicy", "FourRooms-v0", 1, seed=seed
        ),
        "`OptionCritic`, 16 copies": lambda seed: OptionCritic(
            "MlpPolicy", gym.make_vec("FourRooms-v0", 16), seed=seed
        ),
        "`OptionCritic`, the README's program": lambda seed: OptionCritic(
            "MlpPolicy", "FourRooms-v0", seed=seed
        ),
    }
    runs = [[time_until(make(seed), within(14)) for make in makers.values()] for seed in SEEDS]
    medians, released = np.median(runs, axis=0), figure(RELEASED, folder=release().name)
    for work, (seconds, steps) in zip(makers, medians, strict=True):
        share = seconds / medians[0, 0]
        measured = f"{seconds:.1f} s, {steps:,.0f} steps; {share:.2f} of stock PPO's time"
        if "README" in work:
            yield Row(work, f"the first release's {released:.1f} s", measured, seconds <= released)
        else:
            yield Row(work, "", measured)


@benchmark
def throughput():
    """Steps per second of `learn` on CartPole-v1, with the stock algorithm's default network, batch
    and optimiser settings on both sides. Best of 3."""
    a2c = {"n_steps": 5, "use_rms_prop": True}
    dqn = {"buffer_size": 10**6, "target_update_interval": 10_000}
    for ours, peer, settings, n_envs, steps, target in [
        (A2OC, A2C, a2c, 1, 4000, 2),
        (A2OC, A2C, a2c, 8, 24_000, 2),
        (DQNOC, DQN, dqn, 1, 8000, 1),
    ]:
        models = [
            kind("MlpPolicy", make_vec_env("CartPole-v1", n_envs), seed=0, **settings)
            for kind in (ours, peer)
        ]
        mine, theirs = best_seconds(
            *(lambda m=m, steps=steps: m.learn(steps) for m in models), repeats=3
        )
        measured = f"{theirs / mine:.2f}x ({steps / mine:,.0f} steps/s)"
        yield Row(
            f"`{ours.__name__}`, {n_envs} envs",
            f"{target}x {peer.__name__}",
            measured,
            theirs / mine >= target,
        )


@benchmark
def cartpole():
    """Mean return of 20 deterministic episodes after 100,000 steps of CartPole-v1, with default
    settings and seeds 0 to 4."""

    def returns(kind):
        models = (kind("MlpPolicy", "CartPole-v1", seed=seed).learn(100_000) for seed in SEEDS)
        return [
            score(model, make_vec_env("CartPole-v1", 20), 20, True, seed=0).mean_return
            for model in models
        ]

    mine = returns(OptionCritic)
    yield Row("`OptionCritic`", "at least 475 in every seed", listed(mine, 0), min(mine) >= 475)
    for ours, peer in (A2OC, A2C), (DQNOC, DQN):
        mine, theirs = returns(ours), returns(peer)
        measured = f"{listed(mine, 0)}; {peer.__name__}: {listed(theirs, 0)}"
        yield Row(
            f"`{ours.__name__}`",
            f"mean no worse than {peer.__name__}'s",
            measured,
            np.mean(mine) >= np.mean(theirs),
        )


def final_returns(make, env_id, steps, seeds):
    """Return each seed's mean return of 20 deterministic episodes after training."""
    models = (make(seed).learn(steps) for seed in seeds)
    return [score(m, make_vec_env(env_id, 20), 20, True, seed=0).mean_return for m in models]


@benchmark
def pendulum():
    """Mean return of 20 deterministic episodes after 100,000 steps of one Pendulum-v1, with default
    settings, no wrappers, and seeds 0 to 9."""
    returns = final_returns(
        lambda seed: OptionCritic("MlpPolicy", "Pendulum-v1", seed=seed),
        "Pendulum-v1",
        100_000,
        range(10),
    )
    yield Row("`OptionCritic`", "each above -250", listed(returns, 0), min(returns) > -250)


@benchmark
def half_cheetah():
    """The same after 150,000 steps of one HalfCheetah-v5, with seeds 0 to 4. Only PPO has a
    `VecNormalize`. The two middle rows have seeds 0 to 2."""
    env_id = "HalfCheetah-v5"

    def normalised():
        return VecNormalize(make_vec_env(env_id))

    makers = {
        "stock PPO": lambda seed: PPO("MlpPolicy", normalised(), seed=seed),
        "PPO with our settings": lambda seed: like_ours(normalised(), seed),
        "`OptionCritic`, one option": lambda seed: OptionCritic("MlpPolicy", env_id, 1, seed=seed),
        "`OptionCritic`": lambda seed: OptionCritic("MlpPolicy", env_id, seed=seed),
    }
    means = []
    for work, make in makers.items():
        seeds = SEEDS if work in ("stock PPO", "`OptionCritic`") else SEEDS[:3]
        returns = final_returns(make, env_id, 150_000, seeds)
        means.append(np.mean(returns))
        measured = f"{means[-1]:.0f} ({listed(returns, 0)})"
        if work == "`OptionCritic`":
            yield Row(work, "at least stock PPO's mean", measured, means[-1] >= means[0])
        else:
            yield Row(work, "", measured)


@benchmark
def pixels():
    """`CnnPolicy` on 8 copies of FourRooms with `obs_type="pixels"` for 50,000 steps, then 1000
    sampled episodes. Default settings, seeds 0 to 4."""
    steps = []
    for seed in SEEDS:
        model = OptionCritic(
            "CnnPolicy", gym.make_vec("FourRooms-v0", 8, obs_type="pixels"), seed=seed
        )
        steps.append(
            four_rooms(
                model.learn(50_000), episodes=1000, obs_type="pixels", max_episode_steps=200
            ).mean_length
        )
    yield Row("mean steps to the goal", "at most 15", listed(steps), max(steps) <= 15)


@benchmark
def recovery():
    """After 60,000 steps of FourRooms (8 copies) the goal moves to a cell of the south-east room,
    drawn by the seed. Thousands of steps until sampled episodes are within 20% of the new optimum,
    for seeds 0 to 4; at most 150."""
    makers = {
        "stock PPO": lambda env, seed: PPO("MlpPolicy", env, n_steps=256, seed=seed),
        "PPO with our settings": like_ours,
        "`OptionCritic`, one option": lambda env, seed: OptionCritic(
            "MlpPolicy", env, 1, seed=seed
        ),
        "`OptionCritic`": lambda env, seed: OptionCritic("MlpPolicy", env, seed=seed),
    }
    medians = []
    for work, make in makers.items():
        needed = []
        for seed in SEEDS:
            goal = tuple(np.random.default_rng(seed).integers((8, 7), 12).tolist())
            timed = gym.make("FourRooms-v0", goal=goal, step_reward=-1, goal_reward=-1)
            fewest = -planning.optimal_return(FiniteMDP.from_env(timed), 1000)
            model = make(VecEnvAdapter(gym.make_vec("FourRooms-v0", 8)), seed).learn(60_000)
            model.set_env(VecEnvAdapter(gym.make_vec("FourRooms-v0", 8, goal=goal)))
            model.env.seed(seed)
            needed.append(time_until(model, within(1.2 * fewest, goal=goal), 150_000)[1] / 1000)
        medians.append(np.median(needed))
        measured = f"median {medians[-1]:.0f} ({listed(needed, 0)})"
        if work == "`OptionCritic`":
            yield Row(work, "half of stock PPO's", measured, medians[-1] <= medians[0] / 2)
        else:
            yield Row(work, "", measured)


@benchmark
def deliberation_cost():
    """Mean option duration of `OptionCritic` after 60,000 steps of FourRooms (8 copies), averaged
    over 5 seeds. The goal cuts options short: an episode lasts about 12 steps."""
    costs, durations = (0, 0.005, 0.01, 0.02, 0.03), []
    for cost in costs:
        models = (
            OptionCritic("MlpPolicy", gym.make_vec("FourRooms-v0", 8), 4, cost, seed=s)
            for s in SEEDS
        )
        durations.append(
            np.mean([four_rooms(model.learn(60_000)).mean_duration for model in models])
        )
    met = (np.diff(durations) > 0).all() and durations[-1] >= 3 * durations[0]
    yield Row(f"cost {', '.join(map(str, costs))}", "rises, to at least 3x", listed(durations), met)


@benchmark
def memory():
    """Peak resident memory of a new process that trains on 16 copies of FourRooms."""
    for kind, steps in ("OptionCritic", 40_000), ("A2OC", 100_000), ("DQNOC", 40_000):
        code = f"import gymnasium as gym; from gym_options.agents import {kind}\n"
        code += f"{kind}('MlpPolicy', gym.make_vec('FourRooms-v0', 16), seed=0).learn({{}})"
        _, short, long = (run_script(code.format(n))[1] for n in (200, steps, 10 * steps))
        measured = f"{1000 * short:.0f} MB and {1000 * long:.0f} MB"
        yield Row(
            f"`{kind}`, {steps:,} steps and ten times that", "flat", measured, long < 1.03 * short
        )


@benchmark
def atari():
    """Pong on the CPU: steps per second of CPU time, the emulator's included, with the
    command's default settings; DQN and `DQNOC` learn from the first step."""

    def rate(model, steps):
        began = clock()
        return model.learn(steps).num_timesteps / (clock() - began)

    small = {"buffer_size": 10_000, "learning_starts": 0}
    for name in "A2OC", "DQNOC":
        kind, n_envs, settings = AGENTS[name]
        model = kind(
            "CnnPolicy", make_atari("Pong", n_envs), **settings | (small if kind is DQNOC else {})
        )
        yield Row(f"`{name}`, {n_envs} envs", "", f"{rate(model, 2048):.0f} steps/s")
    stock = DQN("CnnPolicy", make_atari("Pong", 1), **small)
    yield Row("stock DQN, 1 env", "", f"{rate(stock, 2048):.0f} steps/s")
    ours, theirs = (
        sum(getattr(x, "nbytes", 0) for x in vars(m.replay_buffer).values()) for m in (model, stock)
    )
    yield Row(
        "`DQNOC`'s replay buffer",
        "no larger than DQN's",
        f"{ours / theirs:.3f} of its size",
        ours <= theirs,
    )
