"""Two hand-written options turn a continuous control task into a choice between two things."""

import gymnasium as gym
import numpy as np

from gym_options.agents import SMDPPPO
from gym_options.experiments import score
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper


def push(force):
    """Push one way until the car rolls back."""
    return Option(lambda x: np.array([force]), lambda x: x[1] * force < 0, name=f"push {force:+}")


env = SMDPWrapper(gym.make("MountainCarContinuous-v0"), [push(-1.0), push(1.0)], gamma=0.99)
model = SMDPPPO("MlpPolicy", env, n_steps=128, seed=0).learn(1000)
result = score(model, env, episodes=20, seed=0)
print(f"return {result.mean_return:.1f}; an option lasts {result.mean_duration:.0f} steps")
assert result.mean_return > 80
