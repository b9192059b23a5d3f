"""The options of a trained network, as `Option` objects."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, softmax
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents.deep.policy import OptionCriticPolicy, to_numpy
from gym_options.options import Option, RandomPolicy


class _NetworkOption(RandomPolicy):
    def __init__(self, policy: OptionCriticPolicy, normalizer: VecNormalize | None, o: int) -> None:
        self.policy, self.normalizer, self.o = policy, normalizer, o

    def _tensors(self, observation: Any) -> Any:
        if self.normalizer is not None:
            observation = self.normalizer.normalize_obs(observation)
        return self.policy.obs_to_tensor(observation)[0]

    @torch.no_grad()
    def _row(self, observation: Any) -> NDArray[np.float32]:
        return to_numpy(self.policy.network.act(self.policy.features(self._tensors(observation))))

    def sample(self, observation: Any, uniform: Callable[[], float]) -> Any:
        stream, option = np.array([uniform() * 2**53], dtype=np.uint64), np.array([self.o])
        return self.policy.to_env(
            self.policy.choose_actions(self._row(observation), option, stream, False)
        )[0]

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        policies, _ = self.policy.network.split(self._row(observation).astype(np.float64))
        return np.asarray(softmax(policies[0, self.o]))

    def termination(self, observation: Any) -> float:
        return float(expit(self.policy.network.split(self._row(observation))[1][0, self.o]))

    def initiation(self, observation: Any) -> bool:
        return bool(self.policy.allowed(self._tensors(observation))[0, self.o])


def learned_options(
    policy: OptionCriticPolicy, normalizer: VecNormalize | None = None
) -> list[Option]:
    """Copy a policy's options. Further training does not change the copy."""
    snapshot = copy.deepcopy(policy, {id(policy.optimizer): None}).cpu().eval()
    normalizer = copy.deepcopy(normalizer)
    parts = [_NetworkOption(snapshot, normalizer, o) for o in range(policy.n_options)]
    masked = policy.initiation is not None
    return [
        Option(p, p.termination, p.initiation if masked else None, f"learned {p.o}") for p in parts
    ]
