"""Tabular option-critic, and actor-critic as its case of one option."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from gym_options._encoding import Floats
from gym_options.agents.core.option_critic import OptionCriticAgent
from gym_options.options import TabularOptions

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


class TabularOptionCritic(OptionCriticAgent):
    """Learns options end to end (thesis Algorithm 5). The preset "thesis" has its settings.

    Args:
        deliberation_cost: eta, in reward units. None follows the size of the TD errors.
        cost_discount: the cost's horizon tau: 0 for a mere margin, or None for gamma.
        critic_rate, policy_rate, termination_rate, mu_rate: step sizes. By default `policy_rate`
            is 0.05 for each option, up to 0.2.
        value_sharing: the share of a value's change that the other options' values get too.
        damped: weight the critic's step by how much of the action's probability the actor keeps.
        temperature: of the softmax policies.
        policy_over_options: "greedy" (with `epsilon`), or "learned" by its gradient.
        advantage: "action_value" (Algorithm 5), "intra_option" (5.17) or "augmented" (5.18).
        baseline: subtract Q(s, o) in the advantage.
        normalize: divide advantages by the mean size of recent TD errors.
        optimistic: values start at the best reward seen so far.
        termination_bias: give each option's termination a bias weight (Figure 5.6).
        update_all: every option learns from each step, with importance weights.
        policies: options or `policy[s, o, a]` to keep fixed, so that only terminations are learned.
    """

    PRESETS = {"thesis": THESIS}

    def __init__(self, env: gym.Env[Any, Any] | str, n_options: int = 4, **settings: Any) -> None:
        super().__init__(env, None, n_options, **settings)

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, o]`."""
        return np.array(self.memory.q)

    @property
    def options(self) -> TabularOptions:
        """A copy of the learned options."""
        states, first = np.arange(self.inputs.rows), self.inputs.first
        policy, termination = self._heads(np.asarray, states)
        allowed = self._allowed(states + first)
        return TabularOptions(
            policy, termination, allowed, first_state=first, first_action=self.first_action
        )

    @property
    def mu(self) -> Floats:
        """The policy over options, `mu[s, o]`."""
        m, allowed = self.memory, self._allowed(np.arange(self.inputs.rows) + self.inputs.first)
        scores = np.where(allowed, m.mu if m.mu.size else m.q, -np.inf)
        scores -= scores.max(axis=1, keepdims=True)
        best, epsilon = (np.exp(scores), 0.0) if m.mu.size else (scores == 0, m.epsilon)
        mu = (1 - epsilon) * best / best.sum(axis=1, keepdims=True)
        return np.asarray(mu + epsilon * allowed / allowed.sum(axis=1, keepdims=True))


class ActorCritic(TabularOptionCritic):
    """A softmax policy with a TD critic: option-critic with one option, and its settings."""

    PRESETS = {"thesis": {**THESIS, "advantage": "intra_option"}}
    flat = True

    def __init__(self, env: gym.Env[Any, Any] | str, **settings: Any) -> None:
        super().__init__(env, **{**settings, "n_options": 1, "deliberation_cost": 0.0})

    @property
    def policy(self) -> Floats:
        """A copy of `policy[s, a]`."""
        return self.options.policy[:, 0].copy()
