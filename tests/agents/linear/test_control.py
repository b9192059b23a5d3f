"""Control with features."""

import gymnasium as gym
import pytest

from gym_options import agents
from gym_options.experiments import score
from gym_options.features import TileCoding, robot_features
from tests.helpers import room


@pytest.mark.parametrize("kind", [agents.TDC, agents.LinearOptionCritic])
def test_linear_control(kind):
    robot = kind("ColoredRooms-v0", robot_features(), seed=0).learn(2e5)
    assert robot.compiled and score(robot, gym.make("ColoredRooms-v0"), 20, seed=0).mean_length < 25
    car = gym.make("MountainCar-v0")
    assert (
        kind(car, TileCoding(car.observation_space), seed=0)
        .learn(150_000)
        .episode_returns[-50:]
        .mean()
        > -170
    )
    grid = kind(room(obs_type="coords"), TileCoding([0, 0], [4, 4]), seed=0).learn(20_000)
    assert grid.compiled and grid.episode_lengths[-200:].mean() < 4.5
