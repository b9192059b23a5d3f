"""`FeatureWrapper`."""

import gymnasium as gym
import numpy as np
import pytest

from gym_options.features import OneHot, robot_features
from gym_options.wrappers import FeatureWrapper


def test_feature_wrapper():
    assert FeatureWrapper(gym.make("GridWorld-v0", layout=".SG"), OneHot(3)).reset()[
        0
    ].tolist() == [0, 1, 0]
    env = FeatureWrapper(gym.make("ColoredRooms-v0"), robot_features())
    assert env.observation_space.contains(env.reset()[0])
    with pytest.raises(ValueError, match="features are for 3 states"):
        FeatureWrapper(gym.make("FourRooms-v0"), OneHot(3))
    with pytest.raises(ValueError, match="7 finite numbers"):
        robot_features()([np.nan] * 7)
