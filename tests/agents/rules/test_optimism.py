"""Optimism helps where rewards are sparse, and does no harm where steps cost."""

import gymnasium as gym
import numpy as np
import pytest

from gym_options import agents
from gym_options.agents.rules.optimism import NO_REWARDS, REWARDS, Optimism, note_reward
from gym_options.experiments import score


def episodes(env_id, optimistic):
    runs = (agents.QLearning(env_id, optimistic=optimistic, seed=seed) for seed in range(5))
    return np.mean([agent.learn(60_000).num_episodes for agent in runs])


def test_sparse_and_costly_worlds():
    assert episodes("FourRooms-v0", True) > 1.5 * episodes("FourRooms-v0", False)
    assert episodes("HallwayGrid-v0", True) == episodes("HallwayGrid-v0", False)
    agent = agents.QLearning("HallwayGrid-v0", seed=1).learn(60_000)
    assert score(agent, gym.make_vec("HallwayGrid-v0", 300), 300, seed=0).mean_return > -35


def noted(rewards):
    optimism = Optimism(np.array([tuple(NO_REWARDS.values())], REWARDS), np.zeros(1, bool))
    rises = [note_reward(optimism, reward, 0.99) for reward in rewards]
    return optimism.rewards[0].level, np.count_nonzero(rises)


@pytest.mark.parametrize(
    ("rewards", "level"),
    [([0, 1], 1), ([-1, 0, 1], 1), ([-3, -1, 10], 0), ([10, -1], 0), ([-0.5, 100], 95), ([2], 2)],
)
def test_the_level(rewards, level):
    assert noted(rewards)[0] == pytest.approx(level)


def test_rising_rewards_cost_few_passes_over_the_table():
    level, passes = noted(range(10_000))
    assert level > 8000 and passes < 50
