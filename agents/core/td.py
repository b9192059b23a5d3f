"""The agents of the SMDP rule: control and prediction, with tables or features."""

from __future__ import annotations

from typing import Any

import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import ActingAgent
from gym_options.agents.rules import smdp
from gym_options.agents.rules.deciding import GREEDY, TABLE, Actor
from gym_options.agents.rules.weights import Trace


def inverse(decay_steps: float | None) -> float:
    """Return the rules' `decay` for a step size that halves after `decay_steps`, or never."""
    return 0.0 if decay_steps is None else 1 / check.positive("decay_steps", decay_steps)


class TDAgent(ActingAgent):
    """Controls, or with a `target` policy predicts. Subclasses fix or name the settings."""

    learning_rate: float
    decay_steps: float | None
    trace_decay: float
    correction_rate = 0.0
    epsilon = 0.0
    initial_value = 0.0
    on_policy = False
    optimistic = False
    _target: Floats | None = None
    _behaviour: Floats | None = None

    @property
    def rule(self) -> Any:
        return smdp.control if self._target is None else smdp.prediction

    def _predicts(self, name: str, target: Any, behaviour: Any) -> None:
        self._target = self._table(name, target)
        self._behaviour = self._target if behaviour is None else self._table("behaviour", behaviour)
        if len(missed := np.argwhere((self._target > 0) & (self._behaviour == 0))):
            raise ValueError(
                f"behaviour never makes the choice {missed[0, 1]} of {name} in state {missed[0, 0]}"
            )

    def _memory(self) -> smdp.Memory:
        shape, trace = (self.inputs.rows, self.n_choices if self._target is None else 1), None
        if self.trace_decay:
            cells, place = (
                self._array(name, shape[0] * shape[1] + 1, dtype=np.int64)
                for name in ("cells", "place")
            )
            trace = Trace(
                cells,
                self._array("trace", len(cells)),
                self._array("count", 1, dtype=np.int64),
                place,
            )
        return smdp.Memory(
            self._view(),
            self.given,
            trace,
            self._optimism(self.optimistic),
            self._array("theta", *shape, fill=self.initial_value),
            self._array("w", shape[0] * ("correction_rate" in self.settings), shape[1]),
            self._now(self.n_choices),
            self._array("sums", 3),
            np.zeros(self.n_choices),
            self._target,
            self._behaviour,
            self.gamma,
            self.learning_rate / self.inputs.norm,
            self.correction_rate / self.inputs.norm * ("correction_rate" in self.settings),
            inverse(self.decay_steps),
            self.trace_decay,
            self.epsilon,
            bool(self.on_policy),
        )

    def _actor(self) -> Actor:
        if self._target is None:
            return self._acting_by(self._weights, GREEDY, self.epsilon)
        return self._acting_by(self._target, TABLE)

    @property
    def _weights(self) -> Floats:
        theta: Floats = self.memory.theta
        return theta if self._target is None else theta[:, 0]

    @property
    def weights(self) -> Floats:
        """A copy of theta: `[row, choice]` for control and `[row]` for prediction.

        Assign to it to start from other weights.
        """
        return self._weights.copy()

    @weights.setter
    def weights(self, weights: Any) -> None:
        self._assign(check.array("weights", weights, self._weights.shape))

    def _assign(self, weights: Floats) -> None:
        self._weights[...] = weights
        if self.memory.optimism is not None:  # They would be raised at each state's first visit.
            self.memory.optimism.seen[:] = True

    def values(self, observation: Any) -> Any:
        """Return Q for each choice, or in prediction V, at an observation or a batch of them."""
        observations, batched = self.inputs.batch(observation)
        values = self.inputs.reader(observations)(self._weights)
        return values if batched else values[0]
