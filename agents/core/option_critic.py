"""What the tabular and the linear option-critic share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options.agents.core.acting import ActingAgent, rows
from gym_options.agents.rules import option_critic
from gym_options.agents.rules.deciding import GREEDY, SOFTMAX, Actor
from gym_options.options import TabularOptions

RELATIVE_COST = 0.5
"""The default deliberation cost, in mean sizes of the TD error."""


class OptionCriticAgent(ActingAgent):
    """Option-critic on tables or features. `TabularOptionCritic` describes the settings."""

    rule = staticmethod(option_critic.respond)
    FIXED = ("temperature",)

    def __init__(
        self,
        env: gym.Env[Any, Any] | str,
        features: Any,
        n_options: int,
        *,
        deliberation_cost: float | None = None,
        cost_discount: float | None = 0,
        gamma: float = 0.99,
        critic_rate: float = 0.45,
        policy_rate: float | None = None,
        termination_rate: float = 2.0,
        mu_rate: float = 0.1,
        value_sharing: float = 0.5,
        damped: bool = True,
        temperature: float = 1.0,
        epsilon: float = 0.005,
        policy_over_options: str = "greedy",
        advantage: str = "intra_option",
        baseline: bool = True,
        normalize: bool = True,
        optimistic: bool = True,
        termination_bias: bool = False,
        update_all: bool = False,
        policies: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, features, seed)
        self.n_actions = self._count_actions()
        if policies is not None:
            if isinstance(policies, np.ndarray):
                policies = TabularOptions(policies, np.ones(policies.shape[:2]))
            policies = self._give(policies, tables_only=True)
            n_options = len(policies)
            if update_all and features is not None and len(policies.tables.policy) > 1:
                raise ValueError("update_all with features needs policies that ignore the state")
        self.n_choices = check.integer("n_options", n_options, 1, 100_000)
        if policy_rate is None:  # Bold steps need other options to fall back on.
            policy_rate = 0.05 * (1 if update_all else min(self.n_choices, 4))
        numbers = {
            "critic_rate": critic_rate,
            "policy_rate": policy_rate,
            "termination_rate": termination_rate,
        }
        numbers |= {
            "mu_rate": mu_rate,
            "value_sharing": value_sharing,
            "gamma": gamma,
            "epsilon": epsilon,
        }
        self._configure(
            n_options=self.n_choices,
            deliberation_cost=None
            if deliberation_cost is None
            else check.number("deliberation_cost", deliberation_cost, 0),
            cost_discount=check.choice("cost_discount", cost_discount, [None, 0, gamma]),
            temperature=check.positive("temperature", temperature),
            policy_over_options=check.choice(
                "policy_over_options", policy_over_options, ["greedy", "learned"]
            ),
            advantage=check.choice("advantage", advantage, option_critic.ADVANTAGES),
            baseline=bool(baseline),
            damped=bool(damped),
            normalize=bool(normalize),
            optimistic=bool(optimistic) and features is None,
            termination_bias=bool(termination_bias),
            update_all=bool(update_all),
            policies=policies,
            **{name: check.number(name, value, 0) for name, value in numbers.items()},
        )

    def _memory(self) -> option_critic.Memory:
        rows, n, norm, c = self.inputs.rows, self.n_choices, self.inputs.norm, self.settings
        cost, states = c["deliberation_cost"], 0 if self.inputs.features else rows
        return option_critic.Memory(
            self._view(),
            self.given,
            self._optimism(c["optimistic"]),
            (0,) * n
            if n == 4
            else (),  # Each length compiles anew, so only the usual ones are told.
            (0,) * self.n_actions if self.n_actions <= 6 else (),
            self._array("q", rows, n),
            self._array("q_u", rows, n * self.n_actions * (c["advantage"] == "action_value")),
            self._array("policy", rows, n * self.n_actions),
            self._array("termination", rows, n),
            self._array("known_pi", states, n * self.n_actions, fill=1 / self.n_actions),
            self._array("known_beta", states, n, fill=0.5),
            self._array("stale", 2, dtype=np.int64),
            self._array("bias", n),
            self._array("mu", rows, n * (c["policy_over_options"] == "learned")),
            self._now(n),
            self._array("spread", 1, fill=1e-300),
            self._array("pi", 2, self.n_actions),
            np.zeros((3, n)),
            self.gamma,
            c["critic_rate"],
            c["critic_rate"] / norm,
            c["policy_rate"] / c["temperature"] / norm * (self.given is None),
            c["termination_rate"] / norm,
            c["termination_rate"] * c["termination_bias"],
            c["mu_rate"] / norm,
            c["epsilon"],
            cost or 0.0,
            RELATIVE_COST * (cost is None),
            float(c["cost_discount"] != 0),
            option_critic.ADVANTAGES.index(c["advantage"]),
            c["baseline"],
            c["normalize"],
            c["update_all"],
            c["value_sharing"] * (not c["update_all"]),
            c["damped"] * norm * self.n_actions / max(self.n_actions - 1, 1),
        )

    def _actor(self) -> Actor:
        m = self.memory
        actor = (
            self._acting_by(m.mu, SOFTMAX)
            if m.mu.shape[1]
            else self._acting_by(m.q, GREEDY, m.epsilon)
        )
        return actor._replace(
            termination=m.termination, bias=m.bias, policy=m.policy, pi=np.zeros(self.n_actions)
        )

    def _heads(
        self, read: Callable[[Floats], Floats], states: NDArray[np.int64]
    ) -> tuple[Floats, Floats]:
        """Return `pi[i, o, a]` and `beta[i, o]`, given a reader of weights for those states."""
        from scipy.special import expit, softmax

        m = self.memory
        beta = expit(read(m.termination) + m.bias)
        if self.given is not None:
            return rows(self.given.policy, states), beta
        return softmax(read(m.policy).reshape(len(states), self.n_choices, -1), axis=2), beta
