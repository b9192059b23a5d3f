"""A score on Pong. It takes about an hour of one core."""

import numpy as np

from benchmarks.harness import Row, benchmark, clock
from gym_options.experiments.atari import AGENTS, make_atari

GAMES, LIMIT = 32, 2 * 3600


@benchmark
def score():
    """`OptionCritic` with the settings of `gym-options atari Pong` and seed 0, until the last 32
    training games average +15. One run. The time is CPU time, the emulator's included."""
    kind, n_envs, settings = AGENTS["OptionCritic"]
    env = make_atari("Pong", n_envs)
    model = kind("CnnPolicy", env, seed=0, stats_window_size=GAMES, **settings)
    began, mean = clock(), -21.0
    while mean < 15 and clock() - began < LIMIT:
        model.learn(20 * 1024, reset_num_timesteps=False)
        mean = np.mean([game["r"] for game in model.ep_info_buffer])
        print(f"{model.num_timesteps:,} steps, {clock() - began:.0f} s: {mean:.1f}", flush=True)
    minutes = (clock() - began) / 60
    measured = f"{mean:+.1f} after {model.num_timesteps:,} steps and {minutes:.0f} minutes"
    yield Row("`OptionCritic`", "+15 within two hours of one core", measured, mean >= 15)
