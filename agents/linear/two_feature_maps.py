"""Features for the values and other features for the options, from the one vector a rule gets."""

from __future__ import annotations

import copy
import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options._encoding import Floats, Part
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.option_inputs import OptionInputs
from gym_options.features import DENSE


def side_by_side(whole: Inputs, seen: Inputs, cut: OptionInputs) -> tuple[Inputs, Inputs]:
    """Return the two, changed so that both encode what the first one's `prepare` returns.

    That is the observation itself where the kernels can compute both maps. Otherwise it is the two
    dense feature vectors, end to end, and the env is stepped in Python.
    """
    if isinstance(whole.space, gym.spaces.Box) and not (whole.in_python or seen.in_python):
        return whole, _reading(seen, cut.chosen, seen.spec, seen.room)
    first = _reading(whole, range(whole.rows), DENSE, whole.rows + 1)
    first.states, first.in_python = None, True
    first.prepare = functools.partial(_both_dense, whole, seen, cut)
    return first, _reading(seen, range(whole.rows, whole.rows + seen.rows), DENSE, seen.rows + 1)


def _reading(inputs: Inputs, entries: Any, spec: Any, room: int) -> Inputs:
    changed = copy.copy(inputs)
    changed.spec = Part(np.array(entries, np.int64), np.zeros(len(entries)), spec)
    changed.room = room
    return changed


def _both_dense(whole: Inputs, seen: Inputs, cut: OptionInputs, observation: Any) -> Floats:
    dense = np.zeros(whole.rows + seen.rows)
    for first, inputs, part in (0, whole, observation), (whole.rows, seen, cut(observation)):
        indices, values = inputs.active(inputs.prepare(part))
        dense[first + indices] = values
    return dense
