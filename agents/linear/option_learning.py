"""Option-critic with linear policies, terminations and values."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from gym_options._encoding import Floats
from gym_options._markov import Member
from gym_options._purity import Reads
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import start_of
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.option_learner import OptionLearner, n_options_setting, probabilities
from gym_options.agents.core.settings import features_setting, flag, setting
from gym_options.agents.linear.two_feature_maps import side_by_side
from gym_options.agents.option_inputs import OptionInputs
from gym_options.agents.rules.option_weights import OptionWeights
from gym_options.options import MarkovOptions, Option, Tables


class _LinearOptions(MarkovOptions):
    """A copy of an agent's options. `fixed` stands in for their policies and initiation sets."""

    def __init__(
        self,
        weights: OptionWeights,
        seen: Inputs,
        cut: OptionInputs | None,
        fixed: MarkovOptions | None,
        first_action: int,
    ) -> None:
        self.weights = copy.deepcopy(weights._replace(features=None, narrowing=None))
        self.seen, self.cut, self.fixed, self.first_action = seen, cut, fixed, first_action

    def __len__(self) -> int:
        return len(self.weights.bias)

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        space = self.seen.space
        if not self.cut and space.shape is not None and np.shape(observations)[1:] != space.shape:
            raise ValueError(
                f"the options observe {space}, got {observations[0]!r}; "
                "for a planner, pass tabulate(options, env)"
            )
        batch = self.seen.stacked(map(self.cut, observations) if self.cut else observations)
        policy, termination = probabilities(self.weights, self.seen.reader(batch))
        if self.fixed is None:
            return Tables(policy, termination, np.ones(termination.shape, dtype=bool))
        return self.fixed.tables_at(observations)._replace(termination=termination)

    def option(self, index: int) -> Option:
        option = super().option(index)
        everywhere = self.fixed is None or self.fixed[index].initiation is None
        initiation = None if everywhere else option.initiation
        return Option(option.policy, option.termination, initiation, f"learned {index}")


class LinearOptionCritic(OptionLearner):
    """`TabularOptionCritic` with features. Step sizes are in units of 1 / |φ|².

    Example:
        >>> from gym_options.features import robot_features
        >>> len(LinearOptionCritic("ColoredRooms-v0", robot_features()).options)
        4
    """

    features: Any = features_setting()
    n_options: int = n_options_setting()
    _: KW_ONLY
    option_features: Any = setting(None, "with `option_inputs`, the features of those inputs.")
    optimistic: bool = flag(False, "must stay False: only tables have optimistic values.")

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        return super()._idle(settings) | {"optimistic": "with features"}

    def _set_up(self) -> None:
        cut, seen = self._cut(), self._inputs
        if (cut is None) != (self.option_features is None):
            raise ValueError("option_inputs and option_features go together; pass both or neither")
        if cut is not None:
            seen = Inputs(cut.space, self.option_features)
            self.option_features = seen.features
            self._inputs, self._within = side_by_side(self._inputs, seen, cut)
        self.n_options = self._learn_options(self.n_options, seen, cut)

    def _option_places(self, arrays: Arrays, features: Any, slots: int) -> tuple[Any, Any]:
        if self.option_inputs is None:
            return features, None
        own = self._within.slots(arrays, "option_features", slots)
        return own, own

    def _of_the_options(self) -> tuple[str, ...]:
        own = "features" if self.option_inputs is None else "option_features"
        return *super()._of_the_options(), own

    @property
    def weights(self) -> Floats:
        """A copy of the critic's weights `[k, o]`."""
        return np.array(self._memory.critic.q)

    @property
    def options(self) -> Sequence[Option]:
        """A copy of the learned options: `MarkovOptions`, unless callable features are in doubt."""
        seen, first = self._seen, start_of(self.action_space)
        options = _LinearOptions(self._memory.options, seen, self._cut(), self.policies, first)
        features: Any = seen.features
        if not seen.in_python or Reads(features.function).doubt is None:
            return options
        members = [Member(options, o) for o in range(len(options))]
        return [Option(x, x.termination, x.initiation, f"learned {x.index}") for x in members]
