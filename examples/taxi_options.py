"""Taxi with four "drive to" options, and pick-up and drop-off as primitive ones."""

import gymnasium as gym

from gym_options import FiniteMDP, planning
from gym_options.agents import SMDPQLearning
from gym_options.discovery import subgoal_options
from gym_options.options import primitive_options

env = gym.make("Taxi-v4")
taxi, mdp = env.unwrapped, FiniteMDP.from_env(env)
places = [[s for s in range(500) if tuple(taxi.decode(s))[:2] == place] for place in taxi.locs]
options = subgoal_options(mdp, places) + primitive_options(env)[4:]
options.names[:4] = [f"drive to {colour}" for colour in "RGYB"]

agent = SMDPQLearning(env, options, epsilon=0.001, seed=0).learn(total_episodes=50_000)
learned, best = agent.episode_returns[-1000:].mean(), planning.optimal_return(mdp, horizon=200)
print(f"return {learned:.2f}, optimum {best:.2f}")
assert learned > 0.9 * best
