"""Tabular option-critic, and actor-critic as its case of one option."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_options._encoding import Floats
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import start_of
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.numbered_options import for_observations, seen_states
from gym_options.agents.core.option_learner import (
    GradientAgent,
    OptionLearner,
    n_options_setting,
    probabilities,
)
from gym_options.options import MarkovOptions, TabularOptions

THESIS = {
    "deliberation_cost": 0.0,
    "critic_rate": 0.5,
    "policy_rate": 0.25,
    "termination_rate": 0.25,
    "value_sharing": 0.0,
    "damped": False,
    "temperature": 0.01,
    "epsilon": 0.01,
    "advantage": "action_value",
    "normalize": False,
    "optimistic": False,
    "update_all": False,
}


class _TabularGradient(GradientAgent):
    """The tables that the rule learns."""

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, o]`."""
        return np.array(self._memory.critic.q)

    @property
    def mu(self) -> Floats:
        """The policy over options, `mu[s, o]`."""
        states = np.arange(self._inputs.rows)
        return self._mu(states, np.asarray, self._allowed(None, states))

    @property
    def options(self) -> MarkovOptions:
        """A copy of the learned options: `TabularOptions`, if the observations are Discrete."""
        policy, termination = probabilities(self._memory.options, np.asarray)
        allowed, states, cut = None, self._seen.states, self._cut()
        assert states is not None and self._inputs.states is not None
        if self._tables is not None:
            rows = np.arange(states.n)  # For each thing that they see, a state that shows it.
            if cut is not None:
                rows = np.unique(seen_states(self._inputs.states, cut), return_index=True)[1]
            policy = self._inputs.rows_of(self._tables.policy, rows)
            allowed = self._allowed(None, rows)
        tables = TabularOptions(
            policy,
            termination,
            allowed,
            first_state=start_of(states.space),
            first_action=start_of(self.action_space),
        )
        return for_observations(tables, self.observation_space, cut)


class TabularOptionCritic(_TabularGradient, OptionLearner):
    """Learns options end to end (thesis Algorithm 5). The preset "thesis" has its settings.

    Example:
        >>> TabularOptionCritic("FourRooms-v0", n_options=4, seed=0).learn(10_000).options
        TabularOptions(4 options, 104 states)
    """

    n_options: int = n_options_setting()

    PRESETS = {"thesis": THESIS}

    def _set_up(self) -> None:
        cut = self._cut()
        seen = self._inputs if cut is None else Inputs(cut.space, None)
        self.n_options = self._learn_options(self.n_options, seen, cut)

    def _option_places(self, arrays: Arrays, features: Any, slots: int) -> tuple[Any, Any]:
        cut, states = self._cut(), self._inputs.states
        return None, None if cut is None or states is None else seen_states(states, cut)


class ActorCritic(_TabularGradient):
    """A softmax policy with a TD critic: option-critic with one option.

    It takes option-critic's presets, and refuses other values for what concerns only options.
    """

    PRESETS = {"thesis": {**THESIS, "advantage": "intra_option"}}

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        ending = "termination_rate", "termination_bias", "deliberation_cost", "cost_discount"
        choosing = "policy_over_options", "mu_rate", "epsilon", "value_sharing", "update_all"
        return dict.fromkeys([*ending, *choosing, "policies"], "with one option")

    def _set_up(self) -> None:
        self._learn_options(1, self._inputs, None)
        self._reports_options = False

    @property
    def policy(self) -> Floats:
        """A copy of `policy[s, a]`."""
        return probabilities(self._memory.options, np.asarray)[0][:, 0]
