"""Options that are learned: softmax policies and sigmoid terminations, as tables or linear.

They are read at `seen`, which is a state's own `state` unless the options see less.
"""

from typing import Any, NamedTuple

import numpy as np

from gym_options._encoding import Floats, Ints
from gym_options._jit import ByType
from gym_options._sampling import sigmoid, softmax
from gym_options.agents.rules.weights import FeatureSlots, locate, u64, value, values


class OptionWeights(NamedTuple):
    """The logits `policy[row, o * n_actions + a]` and `termination[row, o]`, plus `bias[o]`.

    Attributes:
        features: those that the rows stand for; None for a table.
        narrowing: None if the options see all; else the `seen` of each state, or `features`.
    """

    features: Any
    narrowing: Any
    policy: Floats
    termination: Floats
    bias: Floats


def _same(narrowing: None, observation: Any, state: int, previous: int) -> int:
    return state


def _looked_up(narrowing: Ints, observation: Any, state: int, previous: int) -> int:
    return int(narrowing[u64(state)])


def _encoded(narrowing: FeatureSlots, observation: Any, state: int, previous: int) -> int:
    return locate(narrowing, observation, previous)


locate_seen = ByType({np.ndarray: _looked_up, FeatureSlots: _encoded, object: _same})
"""`locate_seen(narrowing, observation, state, previous)` is `locate` for the options."""


def policy_of(weights: OptionWeights, seen: int, option: int, out: Floats) -> None:
    """Write π(· | s, o)."""
    values(weights.features, weights.policy, seen, out, first=option * len(out))
    softmax(out, out)


def beta_of(weights: OptionWeights, seen: int, option: int) -> float:
    """β(s, o)."""
    logit = value(weights.features, weights.termination, seen, option)
    return sigmoid(logit + weights.bias[u64(option)])
