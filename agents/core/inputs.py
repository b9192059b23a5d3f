"""How an agent sees observations: as states of a table, or through features."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.rules.weights import View
from gym_options.features import FunctionFeatures, StateFunctionFeatures, as_features


class Inputs:
    """Checks observations before a kernel sees them, and reads weights for batches of them.

    Attributes:
        rows: the number of states or features.
        n_states: None unless observations are Discrete.
        norm: what step sizes are divided by.
    """

    def __init__(self, space: gym.Space[Any], features: Any) -> None:
        self.space = space
        self.features = None if features is None else as_features(features, space)
        if self.features is None:
            check.discrete("observation", space, "; use a linear or a deep agent for other spaces")
        self.n_states: int | None = None
        self.first = 0
        if discrete := isinstance(space, gym.spaces.Discrete):
            self.n_states, self.first = int(space.n), int(space.start)
        self.rows: int = self.features.n_features if self.features else self.n_states or 0
        self.norm = self.features.squared_norm if self.features else 1.0
        self.in_python = isinstance(self.features, FunctionFeatures | StateFunctionFeatures)
        self.example: Any = 0 if discrete else np.zeros(1)
        self.prepare: Callable[[Any], Any] = self._state
        if self.features is not None and (self.in_python or not discrete):
            self.prepare = self.features.prepare

    def _state(self, observation: Any) -> Any:
        state = observation - self.first
        if not 0 <= state < self.n_states:
            raise ValueError(f"the observation {observation!r} is outside {self.space}")
        return state

    def view(self, slots: int = 2) -> View | None:
        """Return room for the features of `slots` states; None for a table."""
        if self.features is None:
            return None
        shape = slots, self.features.room
        return View(
            self.features.spec,
            np.zeros(shape, np.int64),
            np.zeros(shape),
            np.zeros(slots, np.int64),
        )

    def batch(self, observation: Any) -> tuple[Any, bool]:
        """Return a batch of observations, and whether one was given."""
        if self.space.shape is None:
            return [observation], False
        given = np.asarray(observation)
        batched = given.shape != self.space.shape
        if given.shape[batched:] != self.space.shape:
            raise ValueError(f"observations must have shape {self.space.shape}, got {given.shape}")
        return given if batched else given[None], batched

    def states(self, observations: Any) -> NDArray[np.int64]:
        """Return a batch's rows in tables over states; zeros where states have no numbers."""
        if self.n_states is None:
            return np.zeros(len(observations), dtype=np.int64)
        states = observations.astype(np.int64) - self.first
        if np.count_nonzero(states.view(np.uint64) >= self.n_states):  # Negatives wrap around.
            raise ValueError(f"the observations {observations} are not all in {self.space}")
        return np.asarray(states)

    def prepared(self, observations: Any) -> NDArray[Any]:
        """Return a checked batch as the kernels take it."""
        if self.n_states is None or self.in_python:
            return np.array([self.prepare(observation) for observation in observations])
        return self.states(observations)

    def reader(self, observations: Any) -> Callable[[Floats], Floats]:
        """Return a function from weights `[row, j]` to their values `[i, j]` for a batch."""
        if self.features is None:
            states = self.states(observations)
            return lambda weights: weights[states]
        active = [self.features.active(observation) for observation in observations]
        return lambda weights: np.array([values @ weights[indices] for indices, values in active])
