"""How an agent sees observations: as states of a table, or through features."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats, encode_one
from gym_options._states import States, is_finite, unbatched
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.rules.weights import FeatureSlots
from gym_options.features import (
    Features,
    FunctionFeatures,
    StateFunctionFeatures,
    TableFeatures,
    as_features,
)

type Reader = Callable[[Floats], Floats]
"""From weights `[row, j]` to their values `[i, j]` at a batch of observations."""


class Inputs:
    """Checks observations before a kernel sees them, and reads weights for batches of them.

    Args:
        space: the observation space.
        features: in any form that agents take, or None for a table.

    Attributes:
        states: the numbering, if the kernels get states' numbers; None if they get vectors.
        rows: the number of states or features.
        norm: what step sizes are divided by.
        in_python: whether `prepare` runs a user's code, so that the env must be stepped.
        prepare: checks one observation, and returns it as the kernels take it.
    """

    def __init__(self, space: gym.Space[Any], features: Any) -> None:
        self.space, self.states = space, None
        is_table = isinstance(features, TableFeatures) or not callable(features)
        is_discrete = isinstance(space, gym.spaces.Discrete)
        if is_finite(space) and (is_table or is_discrete):
            self.states = None if isinstance(features, FunctionFeatures) else States(space)
        elif features is None:
            raise ValueError(
                "env must have a Discrete observation space, or a Dict, Tuple or MultiDiscrete of "
                f"such, got {space}; use a linear or a deep agent for other spaces"
            )
        numbered = space if is_discrete or not self.states else gym.spaces.Discrete(self.states.n)
        self.features: Features | None = None
        self.rows, self.norm, self.in_python = self.states.n if self.states else 0, 1.0, False
        self.spec: Any = None
        if features is not None:
            self.features = found = as_features(features, numbered)
            self.rows, self.norm = found.n_features, found.squared_norm
            self.spec, self.room = found.spec, found.room
            self.in_python = isinstance(found, FunctionFeatures | StateFunctionFeatures)
        self.prepare: Callable[[Any], Any] = (
            self.states.number if self.states and not self.in_python else found.prepare
        )

    @property
    def example(self) -> Any:
        """A value of the type that `prepare` returns."""
        return 0 if self.states else np.zeros(1)

    def slots(self, arrays: Arrays, name: str, n: int) -> FeatureSlots | None:
        """Return room in `arrays` for the features of `n` states; None for a table."""
        if self.spec is None:
            return None
        return FeatureSlots(
            spec=self.spec,
            indices=arrays.integers(f"{name}.indices", n, self.room, below=self.rows),
            values=arrays.floats(f"{name}.values", n, self.room),
            counts=arrays.integers(f"{name}.counts", n, below=self.room + 1),
        )

    def n_places(self, slots: int) -> int:
        """Return how many values a rule's `state` can take."""
        return self.rows if self.spec is None else slots

    def batch(self, observations: Any) -> tuple[NDArray[Any], bool]:
        """Return one observation or a batch as the kernels take a batch, and whether it was one."""
        if self.states and not self.in_python:
            states = self.states.numbers(observations)
            return states.reshape(-1), states.ndim > 0
        singles, batched = unbatched(self.space, observations)
        return self.stacked(singles), batched

    def stacked(self, singles: Any) -> NDArray[Any]:
        """Return a sequence of single observations as the kernels take a batch."""
        kind = np.int64 if self.states else np.float64
        return np.array([self.prepare(observation) for observation in singles], dtype=kind)

    def rows_of(self, table: NDArray[Any], batch: NDArray[Any]) -> NDArray[Any]:
        """Return a batch's rows of a table that has one for each state, or one for all."""
        return table[batch if len(table) > 1 else np.zeros(len(batch), np.int64)]

    def reader(self, batch: NDArray[Any]) -> Reader:
        """Return the reader of weights at a `batch`."""
        if self.spec is None:
            return lambda weights: weights[batch]
        active = [self.active(x) for x in batch]
        return lambda weights: np.array([values @ weights[indices] for indices, values in active])

    def active(self, prepared: Any) -> tuple[NDArray[np.int64], Floats]:
        """Return the indices and values of a prepared observation's non-zero features."""
        indices, values = np.empty(self.room, dtype=np.int64), np.empty(self.room)
        count = encode_one(self.spec, prepared, indices, values)
        return indices[:count], values[:count]
