"""What the tabular and the linear option-critic share: their settings, and the rule's memory."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._states import States
from gym_options.agents.core.acting import ActingAgent, OptionAgent
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import Learner
from gym_options.agents.core.inputs import Inputs, Reader
from gym_options.agents.core.numbered_options import seen_states, unseen_part
from gym_options.agents.core.settings import flag, gamma_setting, number, one_of, setting
from gym_options.agents.option_inputs import OptionInputs
from gym_options.agents.rules import option_gradient as rule
from gym_options.agents.rules.deciding import GREEDY, SOFTMAX, Chooser
from gym_options.agents.rules.option_weights import OptionWeights
from gym_options.agents.rules.roles import Roles
from gym_options.options import TabularOptions

RELATIVE_COST = 0.5
"""The default deliberation cost, in mean sizes of the TD error."""
N_OPTIONS = 4
ROLE_STEPS_PER_ROW = 1000
"""The `role_bonus` halves after this many steps for each state or feature."""


def n_options_setting() -> Any:
    """Declare `n_options`."""
    return setting(
        N_OPTIONS, "how many to learn.", lambda name, n: check.integer(name, n, 1, 10**5)
    )


def probabilities(weights: OptionWeights, read: Reader) -> tuple[Floats, Floats]:
    """Return `pi[i, o, a]` and `beta[i, o]`, given a reader of the options' weights."""
    from scipy.special import expit, softmax

    beta = expit(read(weights.termination) + weights.bias)
    return softmax(read(weights.policy).reshape(*beta.shape, -1), axis=2), beta


class GradientAgent(ActingAgent):
    """Runs the option-critic rule. A subclass calls `_learn_options` in `_set_up`."""

    _: KW_ONLY
    gamma: float = gamma_setting()
    critic_rate: float = number(0.45, "the values' step size.")
    policy_rate: float | None = number(
        None,
        "the policies' step size. None is 0.05 for each option, up to 0.2; with `update_all` or "
        "`option_inputs`, 0.05 in all.",
    )
    termination_rate: float = number(2.0, "the terminations' step size.")
    mu_rate: float = number(0.1, "the step size of a learned policy over options.")
    deliberation_cost: float | None = number(
        None, "η, in reward units. None follows the size of the TD errors."
    )
    cost_discount: float | None = setting(
        0, "the cost's horizon τ: 0 for a mere margin, or None for gamma."
    )
    policy_over_options: str = one_of(
        ["greedy", "learned"], "greedy", '"greedy" (with `epsilon`), or "learned" by its gradient.'
    )
    epsilon: float = number(0.005, "the chance of a random option.", high=1)
    temperature: float = setting(1.0, "of the softmax policies.", check.positive)
    advantage: str = one_of(
        rule.ADVANTAGES,
        "intra_option",
        '"action_value" (Algorithm 5), "intra_option" (5.17) or "augmented" (5.18).',
    )
    baseline: bool = flag(True, "subtract Q(s, o) in the advantage.")
    normalize: bool = flag(True, "divide advantages by the mean size of recent TD errors.")
    value_sharing: float = number(
        0.5, "the share of a value's change that the other options' values get too.", high=1
    )
    damped: bool = flag(
        True, "weight the critic's step by how much of the action's probability the actor keeps."
    )
    optimistic: bool = flag(True, "values start at a level that follows the best reward so far.")
    termination_bias: bool = flag(False, "give each termination a bias weight (Figure 5.6).")
    update_all: bool = flag(False, "every option learns from each step, with importance weights.")
    policies: Any = setting(
        None, "options or `policy[s, o, a]` to keep fixed, so that only terminations are learned."
    )

    _frozen = False

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        idle = {}
        if settings.get("policy_over_options") == "learned":
            idle["epsilon"] = 'with policy_over_options="learned"'
        else:
            idle["mu_rate"] = 'unless policy_over_options="learned"'
        if settings.get("update_all"):
            idle["value_sharing"] = "with update_all"
        if settings.get("policies") is not None:
            idle |= dict.fromkeys(["policy_rate", "temperature"], "on fixed policies")
        return idle

    def _computed_defaults(self) -> dict[str, Any]:
        if self.policies is not None:
            return {}
        # Bold steps need other options to fall back on, as one with a job of its own has not.
        alone = self.update_all or self._cut() is not None
        return {"policy_rate": 0.05 * (1 if alone else min(self._n_choices, 4))}

    def _learn_options(self, n_options: int, seen: Inputs, cut: OptionInputs | None) -> int:
        """Set up `n_options`, or those of `policies`, that read `seen`. Return how many."""
        if check.choice("cost_discount", self.cost_discount, [None, 0, self.gamma]):
            self.cost_discount = None
        if isinstance(fixed := self.policies, np.ndarray):
            fixed = TabularOptions(fixed, np.ones(fixed.shape[:2]))
        self.policies = self._choose_among(fixed, cut, tables_only=True)
        if self._tables is None:
            self._n_choices = n_options
        elif n_options not in (N_OPTIONS, self._n_choices):
            raise ValueError(f"n_options is {n_options}, but policies has {self._n_choices}")
        elif self.update_all and self._inputs.features and len(self._tables.policy) > 1:
            raise ValueError("update_all with features needs policies that ignore the state")
        self._seen, self._reports_options = seen, True
        return self._n_choices

    def _option_places(self, arrays: Arrays, features: Any, slots: int) -> tuple[Any, Any]:
        """Return the `features` and the `narrowing` of `OptionWeights`, given the critic's."""
        return features, None

    def _option_weights(self, arrays: Arrays, features: Any, slots: int) -> OptionWeights:
        rows, n = self._seen.rows, self._n_choices
        own_features, narrowing = self._option_places(arrays, features, slots)
        return OptionWeights(
            features=own_features,
            narrowing=narrowing,
            policy=self._arrays.floats("policy", rows, n * self._n_actions),
            termination=self._arrays.floats("termination", rows, n),
            bias=self._arrays.floats("bias", n),
        )

    def _roles(self) -> Roles | None:
        return None

    def _rates(self) -> rule.Rates:
        norm, option_norm, n_actions = self._inputs.norm, self._seen.norm, self._n_actions
        policy_rate = 0.0 if self._frozen or self._tables else self.policy_rate or 0.0
        termination_rate = 0.0 if self._frozen else self.termination_rate
        return rule.Rates(
            critic=self.critic_rate / norm,
            critic_gain=self.critic_rate,
            policy=policy_rate / self.temperature / option_norm,
            termination=termination_rate / option_norm,
            bias=termination_rate * self.termination_bias,
            mu=self.mu_rate / norm,
            value_sharing=0.0 if self.update_all else self.value_sharing,
            damping=self.damped * option_norm * n_actions / max(n_actions - 1, 1),
        )

    def _build(self) -> Learner:
        arrays, rows = self._arrays, self._inputs.rows
        n, n_actions = self._n_choices, self._n_actions
        features, places = self._inputs.slots(arrays, "features", 2), self._seen.n_places(2)
        known = None
        if features is None:
            known = rule.Probabilities(
                pi=arrays.floats("known_pi", places, n * n_actions, fill=1 / n_actions),
                beta=arrays.floats("known_beta", places, n, fill=0.5),
            )
        memory = rule.Memory(
            features=features,
            fixed=self._tables,
            execution=self._execution(),
            critic=rule.Critic(
                q=arrays.floats("q", rows, n),
                q_u=arrays.floats("q_u", rows, n * n_actions * (self.advantage == "action_value")),
                mu=arrays.floats("mu", rows, n * (self.policy_over_options == "learned")),
            ),
            options=self._option_weights(arrays, features, 2),
            probabilities=known,
            optimism=self._optimism(self.optimistic and features is None),
            roles=self._roles(),
            recent=arrays.records(
                "recent",
                rule.RECENT,
                below={"seen": places, "stale_seen": places, "stale_option": n},
                fill={"error_size": rule.LEAST_ERROR_SIZE},
            ),
            pi=arrays.floats("pi", 2, n_actions),
            scratch=np.zeros((3, n)),
            rates=self._rates(),
            settings=rule.Settings(
                gamma=self.gamma,
                epsilon=self.epsilon,
                cost=self.deliberation_cost or 0.0,
                relative_cost=RELATIVE_COST * (self.deliberation_cost is None),
                cost_in_values=float(self.cost_discount != 0),
                advantage=rule.ADVANTAGES.index(self.advantage),
                biased=self.termination_bias,
                baseline=self.baseline,
                normalize=self.normalize,
                update_all=self.update_all,
            ),
            # Each length compiles anew, so only the usual ones are told.
            sizes=((0,) * n if n == N_OPTIONS else (), (0,) * n_actions if n_actions <= 6 else ()),
        )
        return Learner(rule.option_critic, memory)

    def _chooser(self) -> Chooser:
        critic = self._memory.critic
        if self.policy_over_options == "learned":
            return Chooser(SOFTMAX, critic.mu)
        return Chooser(GREEDY, critic.q, self.epsilon)

    def _learned_options(self, features: Any) -> OptionWeights:
        return self._option_weights(Arrays(), features, 1)

    def _option_values(self, batch: Any, read: Reader) -> Floats:
        return read(self._memory.critic.q)

    def _seen_batch(self, observations: Any, batch: NDArray[Any]) -> NDArray[Any]:
        """Return what the options see of some observations, as `self._seen` reads it."""
        return batch if (cut := self._cut()) is None else self._seen.batch(cut(observations))[0]

    def _options_at(self, observations: Any, batch: NDArray[Any]) -> tuple[Floats, Floats]:
        read = self._seen.reader(self._seen_batch(observations, batch))
        pi, beta = probabilities(self._memory.options, read)
        return self._inputs.rows_of(self._tables.policy, batch) if self._tables else pi, beta


class OptionLearner(GradientAgent, OptionAgent):
    """An option-critic whose options can be frozen, and moved to another task."""

    _: KW_ONLY
    role_bonus: float = number(
        5.0,
        "with `option_inputs`, a bonus that starts each option on a job of its own, in mean sizes "
        "of the TD error. It fades as learning goes on. What the options do not see must be made "
        "of Discrete parts.",
    )

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        idle = super()._idle(settings)
        if settings.get("option_inputs") is None or "epsilon" in idle:
            idle["role_bonus"] = "without option_inputs and a greedy policy over options"
        return idle

    def _roles(self) -> Roles | None:
        cut, states = self._cut(), self._inputs.states
        if cut is None or self.policy_over_options == "learned":
            return None
        if (unseen := unseen_part(self.observation_space, cut)) is None:
            idle = {"role_bonus": "unless the options miss a part that is Discrete"}
            self._refuse_if_idle("role_bonus", self.role_bonus, idle)
            return None
        n_contexts = States(unseen.space).n
        return Roles(
            share=self._arrays.floats("roles.share", n_contexts, self._n_choices),
            load=self._arrays.floats("roles.load", self._n_choices),
            context=seen_states(states, unseen) if states else np.arange(n_contexts),
            weight=0.0 if self._frozen or self._tables else self.role_bonus,
            decay=1 / (ROLE_STEPS_PER_ROW * self._inputs.rows),
        )

    def freeze_options(self, frozen: bool = True) -> Self:
        """Keep the options as they are, so that only the choice among them learns.

        Args:
            frozen: False lets them learn again.

        Returns:
            The agent.
        """
        self._frozen = bool(frozen)
        self._changed()
        return self

    def _of_the_options(self) -> tuple[str, ...]:
        return "n_options", "policies", "termination_bias"

    def _take_options(self, source: Self, frozen: bool) -> None:
        for name in {"policy", "termination", "bias", "known_pi", "known_beta"} & set(self._arrays):
            self._arrays[name][...] = source._arrays[name]
        for field in "stale_seen", "stale_option":
            self._arrays["recent"][field] = source._arrays["recent"][field]
        self.freeze_options(frozen)

    def _more_to_save(self) -> dict[str, Any]:
        return {"frozen": self._frozen}

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self.freeze_options(saved.get("frozen", False))
