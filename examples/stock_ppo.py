"""Stock PPO learns options when terminating and choosing are part of its action."""

import gymnasium as gym
from stable_baselines3 import PPO

from gym_options.agents import OptionCriticPolicy
from gym_options.experiments import score
from gym_options.wrappers import AugmentedStateWrapper

env = AugmentedStateWrapper(gym.make("GridWorld-v0"), n_options=4, deliberation_cost=0.01)
model = PPO(OptionCriticPolicy, env, n_steps=512, gamma=0.9, learning_rate=1e-3, seed=0).learn(
    12_000
)
steps = score(model, env, seed=0).mean_length
print(f"{steps:.1f} steps to the goal")
assert steps < 12
