"""Learning the values and models of given policies. With `features`, the values are linear."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import OptionAgent, options_setting
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.given_options import GivenOptions
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.settings import (
    decay_setting,
    features_setting,
    gamma_setting,
    inverse,
    number,
    policy_setting,
    setting,
)
from gym_options.agents.core.td_agent import TDAgent, trace_setting
from gym_options.agents.inspection import Inspection
from gym_options.agents.rules import option_models, option_values
from gym_options.agents.rules.deciding import TABLE, Chooser
from gym_options.options import Models, Option

STEPS_PER_WEIGHT = 2000
"""By default, a predictor's step size halves after this many steps for each of its weights."""
_BY_WEIGHTS = f"None is {STEPS_PER_WEIGHT} for each weight."


class TD(TDAgent):
    """TD(λ) for the state values of a policy, on- or off-policy."""

    policy: Any = policy_setting("the one to evaluate (default: uniform)")
    features: Any = features_setting(required=False)
    _: KW_ONLY
    behaviour: Any = policy_setting("the policy to follow (default: `policy`)")
    trace_decay: float = trace_setting()
    decay_steps: float | None = decay_setting(_BY_WEIGHTS)

    def _computed_defaults(self) -> dict[str, Any]:
        return {"decay_steps": STEPS_PER_WEIGHT * self._inputs.rows}

    def _set_up(self) -> None:
        self._choose_among(None)
        self.policy, self.behaviour = self._predicts("policy", self.policy, self.behaviour)

    def _build(self) -> Learner:
        return self._smdp_learner(trace_decay=self.trace_decay)


class _OptionValueTD(OptionAgent):
    """n-step TD for Q(s, o)."""

    options: Sequence[Option] = options_setting(markov=True)
    mu: Any = policy_setting("the policy over options (default: uniform)")
    features: Any = features_setting(required=False)
    _: KW_ONLY
    n_steps: int = setting(1, "rewards in a target.", lambda x, n: check.integer(x, n, 1, 10_000))
    learning_rate: float = number(0.1, "the step size, with features in units of 1 / |φ|².")
    decay_steps: float | None = decay_setting(_BY_WEIGHTS)
    gamma: float = gamma_setting()

    _expected = False

    def _computed_defaults(self) -> dict[str, Any]:
        return {"decay_steps": STEPS_PER_WEIGHT * self._inputs.rows * self._n_choices}

    def _set_up(self) -> None:
        self.options = self._take(self.options, tables_only=True)
        self.mu = self._policy_table("mu", self.mu)
        self._followed = self.mu[...]

    def _build(self) -> Learner:
        arrays, inputs, n, slots = self._arrays, self._inputs, self._n_choices, self.n_steps + 1
        limits = {"state": inputs.n_places(slots), "option": n}
        memory = option_values.Memory(
            features=inputs.slots(arrays, "features", slots),
            options=self._tables,
            mu=self._followed,
            execution=self._execution(limits["state"]),
            q=arrays.floats("q", inputs.rows, n),
            queue=arrays.records("queue", option_values.QUEUED, self.n_steps, below=limits),
            queued=arrays.integers("queued", 1, below=self.n_steps + 1),
            scratch=np.zeros(n),
            learning_rate=self.learning_rate / inputs.norm,
            decay=inverse(self.decay_steps),
            gamma=self.gamma,
            expected=self._expected,
        )
        return Learner(option_values.n_step_td, memory)

    def _chooser(self) -> Chooser:
        return Chooser(TABLE, self._followed)

    def _option_values(self, batch: Any, read: Reader) -> Floats:
        return read(self._memory.q)

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, o]`, or with features of the weights `[k, o]`."""
        return np.array(self._memory.q)


class AugmentedTD(_OptionValueTD):
    """n-step TD for Q(s, o) under `mu`, bootstrapping from the next option (5.14, 5.15)."""


class IntraOptionTD(_OptionValueTD):
    """n-step TD for Q(s, o) under `mu`, bootstrapping from the mean over terminations, U (5.16)."""

    _expected = True


class IntraOptionModelLearning(OptionAgent):
    """Learns all options' models at once, while following a flat behaviour."""

    options: Sequence[Option] = options_setting(markov=True)
    behaviour: Any = policy_setting("the policy over actions to follow (default: uniform)")
    _: KW_ONLY
    power: float = number(0.7, "the step size at a state's n-th visit is n ** -power.", high=1)
    gamma: float = gamma_setting()

    def _set_up(self) -> None:
        self._choose_among(None)
        self._modelled = GivenOptions(
            self.options, self.env, self._inputs, self._cut(), tables_only=True
        )
        self.options = self._modelled.options
        self.behaviour = self._policy_table("behaviour", self.behaviour)
        self._followed = self.behaviour[...]
        needed = self._modelled.tables.policy.any(axis=1)
        if len(missed := np.argwhere(needed & (self.behaviour == 0))):
            raise ValueError(
                f"behaviour never takes an option's action {missed[0, 1]} in state {missed[0, 0]}"
            )

    def _build(self) -> Learner:
        n = self._inputs.rows
        memory = option_models.Memory(
            options=self._modelled.tables,
            behaviour=self._followed,
            execution=self._execution(),
            models=self._arrays.floats("models", n, len(self.options), n + 1),
            visits=self._arrays.integers("visits", n),
            gamma=self.gamma,
            power=self.power,
        )
        return Learner(option_models.model_learning, memory)

    def _advance(self, steps: int, episodes: int) -> None:
        self._modelled.check_unchanged()
        super()._advance(steps, episodes)

    def _chooser(self) -> Chooser:
        return Chooser(TABLE, self._followed)

    def inspect(self, observations: Any) -> Inspection:
        """Return the options, and the values that their models give to choosing evenly among them.

        Args:
            observations: one observation, or a batch (a dict of arrays for a Dict space).

        Returns:
            Arrays with a row for each observation.
        """
        states, models = np.arange(self._inputs.rows), self._memory.models
        tables, batch = self._modelled.tables, self._inputs.batch(observations)[0]
        allowed = np.ones(models.shape[:2]) if tables.initiation is None else tables.initiation
        mu = check.normalised(1.0 * self._inputs.rows_of(allowed, states))
        mean = np.einsum("so,sox->sx", mu, models)
        v = np.linalg.lstsq(np.eye(len(states)) - mean[:, :-1], mean[:, -1])[0]
        return Inspection(
            q=models[batch] @ np.append(v, 1),
            beta=self._inputs.rows_of(tables.termination, batch),
            mu=mu[batch],
            policy=self._inputs.rows_of(tables.policy, batch),
            value=v[batch],
        )

    @property
    def models(self) -> Models:
        """A copy of the models, as `planning.option_models` returns them."""
        from scipy.sparse import csr_array

        models = self._memory.models
        return Models(models[..., -1].copy(), [csr_array(F[:, :-1]) for F in models.swapaxes(0, 1)])
