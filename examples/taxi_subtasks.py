"""Taxi with four "drive to" subtasks, which see where the taxi is and nothing else."""

import gymnasium as gym
import numpy as np

from gym_options import FiniteMDP, planning
from gym_options.agents import OptionDyna
from gym_options.options import Subtask

taxi = gym.make("Taxi-v4")
parts = gym.spaces.MultiDiscrete([5, 5, 5, 4])  # Row, column, passenger and destination.
env = gym.wrappers.TransformObservation(taxi, lambda s: np.unravel_index(s, parts.nvec), parts)
drives = [
    Subtask(lambda cell, stand=stand: tuple(cell) == stand, name=f"drive to {colour}")
    for colour, stand in zip("RGYB", taxi.unwrapped.locs, strict=True)
]

agent = OptionDyna(env, drives, option_inputs=[0, 1], seed=0).learn(10_000)
learned = agent.episode_returns[-200:].mean()
best = planning.optimal_return(FiniteMDP.from_env(taxi), horizon=200)
print(f"return {learned:.2f} after 10,000 steps, optimum {best:.2f}")
assert learned > 0.85 * best
