"""The part of an observation that the options see."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_options import _checks as check
from gym_options._states import check_same_states


class OptionInputs:
    """Some keys of a Dict observation, or some entries of a vector or a Tuple.

    Args:
        chosen: the keys, or the indices.
        space: the whole observation's space.

    Attributes:
        space: the space of what the options see.
    """

    def __init__(self, chosen: Sequence[str] | Sequence[int], space: spaces.Space[Any]) -> None:
        listed = [] if isinstance(chosen, str) or np.ndim(chosen) != 1 else list(chosen)
        if not listed or len(set(listed)) < len(listed):
            raise ValueError(
                f"option_inputs must list keys or indices of the observation, each once; "
                f"got {chosen!r}"
            )
        self.chosen: list[Any]
        self.space: spaces.Space[Any]
        if isinstance(space, spaces.Dict):
            self.chosen = [check.choice("each of option_inputs", k, space.keys()) for k in listed]
            self.space = spaces.Dict({key: space[key] for key in self.chosen})
        elif any(isinstance(key, str) for key in listed) or not _length(space):
            raise ValueError(
                f"env lacks the option_inputs {listed}: they must be keys of a Dict or indices of "
                f"a vector, and it observes {space}"
            )
        else:
            last = _length(space) - 1
            self.chosen = [check.integer("each of option_inputs", i, 0, last) for i in listed]
            self.space = _entries(space, self.chosen)

    def __call__(self, observation: Any) -> Any:
        """Cut one observation or a batch, of arrays or of tensors, to what the options see."""
        if isinstance(self.space, spaces.Dict):
            present = observation if isinstance(observation, Mapping) else {}
            if missing := [key for key in self.chosen if key not in present]:
                raise ValueError(f"the observation lacks the option_inputs {missing}")
            return {key: observation[key] for key in self.space}
        if isinstance(self.space, spaces.Tuple):
            return tuple(observation[i] for i in self.chosen)
        given = np.asarray(observation) if isinstance(observation, list | tuple) else observation
        return given[..., self.chosen]

    def replaced(self, observations: Any, seen: Any) -> Any:
        """Return a batch of tensors in which what the options see is `seen` instead."""
        if isinstance(self.space, spaces.Dict):
            return observations | seen
        observations = observations.clone()
        observations[..., self.chosen] = seen
        return observations


def _length(space: spaces.Space[Any]) -> int:
    """Return the number of entries of a vector or a Tuple, and 0 for any other space."""
    shape = (len(space),) if isinstance(space, spaces.Tuple) else space.shape or ()
    return shape[0] if len(shape) == 1 else 0


def _entries(space: spaces.Space[Any], indices: list[int]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([space[i] for i in indices])
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low[indices], space.high[indices], dtype=space.dtype.type)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec[indices], start=space.start[indices])
    return spaces.MultiBinary(len(indices))


def check_seen_states(
    known: spaces.Space[Any], inputs: OptionInputs | None, given: spaces.Space[Any]
) -> None:
    """Refuse observations of which learned options would see other states than those `known`."""
    seen = given if inputs is None else OptionInputs(inputs.chosen, given).space
    check_same_states(known, seen, who="the options")
