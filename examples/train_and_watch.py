"""Train an option-critic on four rooms, and watch an episode."""

import gymnasium as gym

from gym_options.agents import OptionCritic
from gym_options.experiments import run_episode

model = OptionCritic("MlpPolicy", gym.make("FourRooms-v0"), n_options=4, seed=0).learn(60_000)
episode = run_episode(model, gym.make("FourRooms-v0", render_mode="human"))
print(f"{len(episode)} steps with the options {episode.options}")
assert episode.rewards.sum() == 1
