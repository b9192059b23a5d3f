"""Option-critic with linear policies, terminations and values."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options._encoding import Floats
from gym_options.agents.core.option_critic import OptionCriticAgent
from gym_options.options import Option, RandomPolicy


class _LinearOption(RandomPolicy):
    def __init__(self, agent: LinearOptionCritic, o: int) -> None:
        self.agent, self.o = agent, o

    def _read(self, head: int, observation: Any) -> Any:
        inputs = self.agent.inputs
        batch = inputs.batch(observation)[0]
        return self.agent._heads(inputs.reader(batch), inputs.states(batch))[head][0, self.o]

    def probabilities(self, observation: Any) -> Floats:
        return np.asarray(self._read(0, observation))

    def sample(self, observation: Any, uniform: Callable[[], float]) -> int:
        sums = self.probabilities(observation).cumsum()
        return self.agent.first_action + int(sums[:-1].searchsorted(uniform(), side="right"))

    def termination(self, observation: Any) -> float:
        return float(self._read(1, observation))


class LinearOptionCritic(OptionCriticAgent):
    """`TabularOptionCritic` with features. Step sizes are in units of 1 / |phi|^2."""

    needs_features = True

    def __init__(
        self, env: gym.Env[Any, Any] | str, features: Any, n_options: int = 4, **settings: Any
    ) -> None:
        super().__init__(env, features, n_options, **settings)
        self._configure(features=self.inputs.features)

    @property
    def weights(self) -> Floats:
        """The critic's weights `[k, o]`."""
        return self.memory.q

    @property
    def options(self) -> list[Option]:
        """A copy of the learned options."""
        snapshot = copy.copy(self)
        snapshot._arrays = copy.deepcopy(self._arrays)
        parts = [_LinearOption(snapshot, o) for o in range(self.n_choices)]
        given = self.settings["policies"]
        return [
            Option(p, p.termination, given and given[p.o].initiation, f"learned {p.o}")
            for p in parts
        ]
