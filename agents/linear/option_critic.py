"""Option-critic with linear policies, terminations and values."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options._encoding import Floats
from gym_options._purity import Reads
from gym_options.agents.core.option_critic import OptionCriticAgent
from gym_options.options import MarkovOptions, Member, Option, Tables


class _LinearOptions(MarkovOptions):
    """The options of an agent that learns no further."""

    def __init__(self, agent: LinearOptionCritic) -> None:
        self.agent, self.first_action = agent, agent.first_action

    def __len__(self) -> int:
        return self.agent.n_choices

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        agent, inputs = self.agent, self.agent.inputs
        batch = np.asarray(observations)
        if batch.shape[1:] != inputs.space.shape:
            raise ValueError(
                f"the options observe {inputs.space}, got {observations[0]!r}; "
                "for a planner, pass tabulate(options, env)"
            )
        policy, termination = agent._heads(inputs.reader(batch), inputs.states(batch))
        return Tables(policy, termination, agent._allowed(batch))

    def option(self, index: int) -> Option:
        option, given = super().option(index), self.agent.given
        everywhere = given is None or given.initiation is None
        initiation = None if everywhere else option.initiation
        return Option(option.policy, option.termination, initiation, f"learned {index}")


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
        """A copy of the critic's weights `[k, o]`."""
        return np.array(self.memory.q)

    @property
    def options(self) -> Sequence[Option]:
        """A copy of the learned options: `MarkovOptions`, unless callable features are in doubt."""
        snapshot = copy.copy(self)
        snapshot._arrays = copy.deepcopy(self._arrays)
        options = _LinearOptions(snapshot)
        features: Any = self.inputs.features
        if not self.inputs.in_python or Reads(features.function).doubt is None:
            return options
        members = [Member(options, o) for o in range(len(options))]
        return [Option(x, x.termination, x.initiation, f"learned {x.index}") for x in members]
