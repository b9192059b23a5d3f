"""Features for the values and other features for the options, from the one vector a rule gets."""

import copy
import functools
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.sparse import csr_array

from gym_options._encoding import Floats, Ints, Part, Table
from gym_options._states import States
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.numbered_options import seen_states, unseen_part
from gym_options.agents.option_inputs import OptionInputs
from gym_options.features import DENSE


def side_by_side(whole: Inputs, seen: Inputs, cut: OptionInputs) -> tuple[Inputs, Inputs]:
    """Return the two, changed so that both encode what the first one's `prepare` returns.

    That is the observation, or its number, where the kernels can compute both maps. Otherwise it is
    the two dense feature vectors and then the number of what the options do not see, and the env is
    stepped in Python.
    """
    if not (whole.in_python or seen.in_python):
        if isinstance(whole.space, gym.spaces.Box):
            return whole, _reading(seen, cut.chosen, seen.spec, seen.room)
        if whole.states and seen.states:
            return whole, _by_whole_state(seen, seen_states(whole.states, cut))
    unseen = unseen_part(whole.space, cut)
    first = _reading(whole, range(whole.rows), DENSE, whole.rows + 1)
    first.states, first.in_python = None, True
    first.prepare = functools.partial(_both_dense, whole, seen, cut, unseen)
    return first, _reading(seen, range(whole.rows, whole.rows + seen.rows), DENSE, seen.rows + 1)


def _by_whole_state(seen: Inputs, rows: Ints) -> Inputs:
    indptr, indices, data = seen.spec
    table, changed = csr_array((data, indices, indptr))[rows], copy.copy(seen)
    changed.spec = Table(table.indptr.astype(np.int64), table.indices.astype(np.int64), table.data)
    return changed


def _reading(inputs: Inputs, entries: Any, spec: Any, room: int) -> Inputs:
    changed = copy.copy(inputs)
    changed.spec = Part(np.array(entries, np.int64), np.zeros(len(entries)), spec)
    changed.room = room
    return changed


def _both_dense(
    whole: Inputs, seen: Inputs, cut: OptionInputs, unseen: OptionInputs | None, observation: Any
) -> Floats:
    dense = np.zeros(whole.rows + seen.rows + 1)
    if unseen is not None:
        dense[-1] = States(unseen.space).number(unseen(observation))
    for first, inputs, part in (0, whole, observation), (whole.rows, seen, cut(observation)):
        indices, values = inputs.active(inputs.prepare(part))
        dense[first + indices] = values
    return dense
