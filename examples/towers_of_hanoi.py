"""A new env on the compiled path: the Towers of Hanoi, with a hand that sometimes fumbles."""

import gymnasium as gym
import numpy as np

from gym_options.agents import QLearning
from gym_options.kernels import check_dynamics, register_dynamics, uniform, vector_form

MOVES = ((0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1))


def shift(pegs, action):
    """Move a peg's top disc, if the rules allow. `pegs[d]` is the peg of disc d, smallest first."""
    source, target = MOVES[action]
    for disc in range(len(pegs)):
        if pegs[disc] == target:
            return
        if pegs[disc] == source:
            pegs[disc] = target
            return


class Hanoi(gym.Env):
    def __init__(self, discs=5, fumble=0.1):
        self.discs, self.fumble = discs, fumble
        self.observation_space = gym.spaces.MultiDiscrete([3] * discs)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pegs = np.zeros(self.discs, np.int64)
        return self.pegs.copy(), {}

    def step(self, action):
        if self.np_random.random() >= self.fumble:
            shift(self.pegs, action)
        return self.pegs.copy(), -1.0, bool(self.pegs.min() == 2), False, {}


def world(env, copies):
    return {"state": np.zeros((copies, env.discs), np.int64), "fumble": env.fumble}


def begin(world, i, stream):
    world.state[i] = 0


def move(world, i, action, stream):
    if uniform(stream) >= world.fumble:
        shift(world.state[i], action)
    return -1.0, world.state[i].min() == 2


def observe(world, i):
    return world.state[i]


register_dynamics(Hanoi, world=world, begin=begin, move=move, observe=observe)
gym.register("Hanoi-v0", Hanoi, vector_entry_point=vector_form(Hanoi), max_episode_steps=1000)

if __name__ == "__main__":
    check_dynamics("Hanoi-v0")
    agent = QLearning("Hanoi-v0", seed=0).learn(1_000_000)
    steps = agent.episode_lengths[-200:].mean()
    print(f"compiled: {agent.compiled}; {steps:.1f} moves, and the optimum is {31 / 0.9:.1f}")
    assert agent.compiled and steps < 37

    envs = gym.make_vec("Hanoi-v0", 1024)
    observations, _ = envs.reset(seed=0)
    print(envs.step(agent.predict(observations)[0])[0][:3])
