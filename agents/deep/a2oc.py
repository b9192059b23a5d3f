"""Advantage option-critic (thesis 5.4.3)."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn, optim

from gym_options import _checks as check
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.losses import Coefficients
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.returns import Rollout, make_batch


class A2OC(OptionAlgorithm):
    """Synchronous A2OC, with A2C's argument names.

    Returns run for up to `n_steps` and are cut where the option terminates. The policies follow
    the augmented advantage estimator (5.18), and options are chosen epsilon-greedily.

    Args:
        deliberation_cost: the cost eta of ending an option, in reward units.
        cost_discount: the cost's horizon tau: None for gamma, or 0 for a mere margin.
        epsilon: the share of options that are chosen at random.
        normalize_values: standardise the critic's targets and scale advantages alike.
        sb3: `policy_kwargs`, `seed`, `device`, `verbose`, `tensorboard_log`, `stats_window_size`.
    """

    default_log_interval = 100
    PRESETS = {
        "thesis": {
            "n_options": 8,
            "deliberation_cost": 0.01,
            "learning_rate": 7e-4,
            "n_steps": 5,
            "ent_coef": 0.01,
            "termination_ent_coef": 0.0,
            "use_rms_prop": True,
            "normalize_values": False,
            "policy_kwargs": {"activation_fn": nn.ReLU},
        }
    }

    def __init__(
        self,
        policy: str | type[OptionCriticPolicy],
        env: Any,
        n_options: int = 4,
        deliberation_cost: float = 0.01,
        *,
        cost_discount: float | None = None,
        epsilon: float = 0.1,
        learning_rate: Any = 1e-3,
        n_steps: int = 16,
        gamma: float = 0.99,
        gae_lambda: float = 1.0,
        ent_coef: float = 0.005,
        termination_ent_coef: float = 0.002,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        rms_prop_eps: float = 1e-5,
        use_rms_prop: bool = False,
        normalize_advantage: bool = False,
        normalize_values: bool = True,
        _init_setup_model: bool = True,
        **sb3: Any,
    ) -> None:
        super().__init__(policy, env, n_options, learning_rate, gamma, max_grad_norm, **sb3)
        self.deliberation_cost = check.number("deliberation_cost", deliberation_cost, 0)
        self.cost_discount = check.choice("cost_discount", cost_discount, [None, 0, gamma])
        self.epsilon = check.number("epsilon", epsilon, 0, 1)
        self.n_steps = check.integer("n_steps", n_steps)
        self.gae_lambda = check.number("gae_lambda", gae_lambda, 0, 1)
        self.ent_coef = check.number("ent_coef", ent_coef, 0)
        self.termination_ent_coef = check.number("termination_ent_coef", termination_ent_coef, 0)
        self.vf_coef = check.number("vf_coef", vf_coef, 0)
        self.normalize_advantage, self.normalize_values = normalize_advantage, normalize_values
        if use_rms_prop and "optimizer_class" not in self.policy_kwargs:
            rms_prop = {"alpha": 0.99, "eps": rms_prop_eps, "foreach": True}
            optimiser = {"optimizer_class": optim.RMSprop, "optimizer_kwargs": rms_prop}
            self.policy_kwargs = {**self.policy_kwargs, **optimiser}
        if _init_setup_model:
            self._setup_model()

    def _policy_settings(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon}

    def train(self, rollout: Rollout) -> None:
        network, rows = self.policy.network, np.arange(len(rollout.reward))
        outputs = self._outputs(obs_as_tensor(rollout.observations, self.device))
        cost = 0.0 if self.cost_discount == 0 else self.deliberation_cost
        batch = make_batch(
            self.policy,
            rollout,
            self._estimates(outputs, rollout.observations, cost),
            gamma=self.gamma,
            trace=self.gae_lambda,
            cost=cost,
            cut=True,
        )
        spread = network.value_scale
        if self.normalize_advantage and len(rows) > 1:
            spread = float(batch.advantage[rows, rollout.option].std()) + 1e-8
        coefficients = Coefficients(
            margin=self.deliberation_cost,
            advantage_scale=1 / spread,
            value=self.vf_coef,
            policy_entropy=self.ent_coef,
            termination_entropy=self.termination_ent_coef,
            continuous=network.continuous,
            learn_mu=False,
        )
        standardised = batch._replace(target=network.standardised(batch.target))
        self._descend(outputs, self._gradients(outputs, standardised, rows, coefficients))
        if self.normalize_values:
            self._track_values(
                batch.target[rows, rollout.option], batch.advantage[rows, rollout.option]
            )
