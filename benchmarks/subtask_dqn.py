"""`SubtaskDQN`'s speed beside stock DQN's."""

import functools

import gymnasium as gym
from stable_baselines3 import DQN

from benchmarks.harness import Row, benchmark, best_seconds
from gym_options.agents import SubtaskDQN
from gym_options.envs.generators import rooms
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.options import Subtask

STEPS = 4096
WORLD = {"layout": rooms(4, 7, start=True), "obs_type": "coords", "max_episode_steps": 400}
GIVEN = [Subtask(lambda place, row=row: place[0] == row) for row in (3, 5, 7)]
ALIKE = {"batch_size": 512, "train_freq": 2, "policy_kwargs": {"net_arch": [128, 64]}}


@benchmark
def speed():
    """Steps per second of `learn` in 16 rooms, from coordinates; best of 3. `SubtaskDQN` has its
    defaults, by which it replays 16 steps for each one taken. With its own defaults, stock DQN
    replays 8 in one env, and 0.5 in 16."""
    for work, n_envs, settings, target in [
        ("one env, DQN with its defaults", 1, {}, 0.5),
        ("16 envs, DQN with our batches, rate of updates and layers", 16, ALIKE, 0.5),
        ("16 envs, DQN with its defaults", 16, {}, None),
    ]:

        def env(n=n_envs):
            if n == 1:
                return gym.make("GridWorld-v0", **WORLD)
            return VecEnvAdapter(gym.make_vec("GridWorld-v0", n, **WORLD))

        models = [SubtaskDQN("MlpPolicy", env(), subtasks, seed=0) for subtasks in (8, GIVEN)]
        models.append(DQN("MlpPolicy", env(), seed=0, **settings))
        jobs = [functools.partial(x.learn, STEPS, reset_num_timesteps=False) for x in models]
        *ours, theirs = (STEPS / seconds for seconds in best_seconds(*jobs, repeats=3))
        for kind, rate in zip(("8 discovered", "3 given"), ours, strict=True):
            yield Row(
                f"{kind}; {work}",
                f"{target}x stock DQN" if target else "",
                f"{rate / theirs:.2f}x ({rate:,.0f} against {theirs:,.0f} steps/s)",
                target and rate >= target * theirs,
            )
