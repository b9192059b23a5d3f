"""Feature vectors as observations."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_options.features import as_features


class FeatureWrapper(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Observations become dense float32 vectors of features.

    Args:
        env: any env.
        features: `Features`, a table `[s, k]`, or a callable of the observation.
    """

    def __init__(self, env: gym.Env[Any, Any], features: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, features=features)
        super().__init__(env)
        self.features = as_features(features, env.observation_space)
        low, high = self.features.bounds
        self.observation_space = gym.spaces.Box(low, high, (self.features.n_features,), np.float32)

    def observation(self, observation: Any) -> Any:
        return self.features(observation).astype(np.float32)
