"""The agents of the SMDP rule: control and prediction, with tables or features."""

import functools
from dataclasses import KW_ONLY
from typing import Any, cast

import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import ActingAgent
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.settings import decay_setting, gamma_setting, inverse, number
from gym_options.agents.rules import smdp, traces
from gym_options.agents.rules.deciding import GREEDY, TABLE, Chooser


def trace_setting() -> Any:
    """Declare `trace_decay`."""
    return number(0.0, "λ, for each decision.", high=1)


class TDAgent(ActingAgent):
    """Controls or, once `_predicts` has been called, predicts."""

    _: KW_ONLY
    learning_rate: float = number(0.1, "the step size, with features in units of 1 / |φ|².")
    gamma: float = gamma_setting()
    decay_steps: float | None = decay_setting("None keeps them constant.")

    _policies = cast(Any, None)  # In prediction, the target and the behaviour.

    def _predicts(self, name: str, target: Any, behaviour: Any) -> tuple[Floats, Floats]:
        """Check a policy to evaluate and one to follow, and return their tables."""
        target = self._policy_table(name, target)
        behaviour = target if behaviour is None else self._policy_table("behaviour", behaviour)
        if len(missed := np.argwhere((target > 0) & (behaviour == 0))):
            raise ValueError(
                f"behaviour never makes the choice {missed[0, 1]} of {name} in state {missed[0, 0]}"
            )
        self._policies = target[...], behaviour[...]
        return target, behaviour

    def _trace(self, n_weights: int) -> traces.Trace:
        arrays, room = self._arrays, n_weights + 1
        trace = traces.Trace(
            cells=arrays.integers("trace.cells", room, below=n_weights),
            values=arrays.floats("trace.amounts", room),
            size=arrays.integers("trace.size", 1, below=room),
            place=arrays.integers("trace.place", room, below=room),
        )
        arrays.require("trace.place", functools.partial(traces.is_consistent, trace))
        return trace

    def _rates(self, correction_rate: float, trace_decay: float) -> smdp.Rates:
        return smdp.Rates(
            learning=self.learning_rate / self._inputs.norm,
            correction=correction_rate / self._inputs.norm,
            decay=inverse(self.decay_steps),
            trace_decay=trace_decay,
        )

    def _smdp_learner(
        self,
        *,
        trace_decay: float,
        correction_rate: float | None = None,
        epsilon: float = 0.0,
        on_policy: bool = False,
        optimistic: bool = False,
        initial_value: float = 0.0,
    ) -> Learner:
        inputs, (target, behaviour) = self._inputs, self._policies or (None, None)
        rows, columns = inputs.rows, self._n_choices if target is None else 1
        memory = smdp.Memory(
            features=inputs.slots(self._arrays, "features", 2),
            options=self._tables,
            execution=self._execution(),
            theta=self._arrays.floats("theta", rows, columns, fill=initial_value),
            w=self._arrays.floats("w", 0 if correction_rate is None else rows, columns),
            trace=self._trace(rows * columns) if trace_decay else None,
            optimism=self._optimism(optimistic),
            target=target,
            behaviour=behaviour,
            scratch=np.zeros(self._n_choices),
            rates=self._rates(correction_rate or 0.0, trace_decay),
            gamma=self.gamma,
            epsilon=epsilon,
            on_policy=on_policy,
        )
        return Learner(smdp.control if target is None else smdp.prediction, memory)

    def _chooser(self) -> Chooser:
        if self._policies is None:
            return Chooser(GREEDY, self._weights, self._memory.epsilon)
        return Chooser(TABLE, self._policies[0])

    def _option_values(self, batch: Any, read: Reader) -> Floats | None:
        return read(self._weights) if self._policies is None else None

    def _state_values(self, read: Reader) -> Floats:
        return read(self._weights)

    @property
    def _weights(self) -> Floats:
        theta: Floats = self._memory.theta
        return theta if self._policies is None else theta[:, 0]

    @property
    def weights(self) -> Floats:
        """A copy of theta: `[row, choice]` for control and `[row]` for prediction.

        Assign to it to start from other weights.
        """
        return np.asarray(self._by_option(self._weights.copy()))

    @weights.setter
    def weights(self, weights: Any) -> None:
        weights = check.array("weights", weights, self.weights.shape)
        self._assign(weights if self._packing is None else self._packing.gathered(weights))

    def _assign(self, weights: Floats) -> None:
        self._weights[...] = weights
        if self._memory.optimism is not None:  # They would be raised at each state's first visit.
            self._memory.optimism.visited[:] = True

    def values(self, observation: Any) -> Any:
        """Read the learned values.

        Args:
            observation: one, or a batch.

        Returns:
            Q for each choice, or in prediction V.
        """
        batch, batched = self._inputs.batch(observation)
        if self._policies is None:
            q = self._option_values(batch, self._inputs.reader(batch))
            values = self._by_option(q, batch)
        else:
            values = self.inspect(observation).value
        return values if batched else values[0]
