"""Advantage option-critic (thesis 5.4.3)."""

from typing import Any

import torch
from torch import Tensor, nn, optim

from gym_options.agents.deep import losses, returns
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.defaults import Defaults
from gym_options.agents.deep.heads import Heads
from gym_options.agents.deep.losses import Batch
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.rollout import Rollout
from gym_options.agents.deep.scaling import ValueScale
from gym_options.agents.deep.settings import optional


class A2OC(OptionAlgorithm):
    """Synchronous A2OC, with A2C's argument names.

    Returns run for up to `n_steps` and are cut where the option terminates. The policies follow
    the augmented advantage estimator (5.18), and options are chosen ε-greedily. V(s) is
    max_o Q(s, o), so without a deliberation cost no option gains by going on (Figure 5.9).

    Args:
        policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy".
        env: an id, a Gymnasium env or vector env, or an SB3 `VecEnv`.
        n_options: how many options to learn.
        deliberation_cost: the cost η of ending an option, in reward units. None follows the
            rewards' scale: it is `RELATIVE_COST` standard deviations of the values.
        cost_discount: the cost's horizon τ: None for gamma, or 0 for a mere margin.
        epsilon: the share of options that are chosen at random.
        learning_rate: the step size, or a function of the share of training that remains.
        n_steps: steps of each env in an update. None is 16, or 8 for Box actions.
        gamma: the discount.
        gae_lambda: λ of the returns. None is 1, or 0.8 for Box actions.
        ent_coef: the entropy bonus of the options' policies. None is 0.005, or 0 for Box actions.
        termination_ent_coef: the entropy bonus of the terminations.
        vf_coef: the weight of the value loss.
        max_grad_norm: the gradient is clipped to this norm.
        rms_prop_eps: RMSprop's ε.
        use_rms_prop: use RMSprop in place of Adam.
        normalize_advantage: standardise the advantages of each update.
        normalize_values: standardise the critic's targets, and scale advantages alike.
        shared: `option_inputs`, `sharing`, `persistence`, `compile`, `policy_kwargs`, `seed` and
            the other arguments of `gym_options.agents.deep.base.OptionAlgorithm`.
    """

    RELATIVE_COST = 0.05
    DEFAULTS = Defaults(
        usually={"ent_coef": 0.005, "sharing": 0.5, "n_steps": 16, "gae_lambda": 1.0},
        box_actions={"ent_coef": 0.0, "sharing": 0.8, "n_steps": 8, "gae_lambda": 0.8},
    )
    CHECKS = OptionAlgorithm.CHECKS | {
        name: optional(OptionAlgorithm.CHECKS[name]) for name in ("n_steps", "gae_lambda")
    }
    FIXED = OptionAlgorithm.FIXED | {"use_rms_prop", "rms_prop_eps"}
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
        deliberation_cost: float | None = None,
        *,
        cost_discount: float | None = None,
        epsilon: float = 0.1,
        learning_rate: Any = 1e-3,
        n_steps: int | None = None,
        gamma: float = 0.99,
        gae_lambda: float | None = None,
        ent_coef: float | None = None,
        termination_ent_coef: float = 0.002,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        rms_prop_eps: float = 1e-5,
        use_rms_prop: bool = False,
        normalize_advantage: bool = False,
        normalize_values: bool = True,
        _init_setup_model: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate=learning_rate, n_options=n_options, **shared)
        self.deliberation_cost = deliberation_cost
        self.cost_discount = cost_discount
        self.epsilon = epsilon
        self.n_steps: Any = n_steps
        self.gamma = gamma
        self.gae_lambda: Any = gae_lambda
        self.ent_coef = ent_coef
        self.termination_ent_coef = termination_ent_coef
        self.vf_coef = vf_coef
        self.max_grad_norm = max_grad_norm
        self.rms_prop_eps = rms_prop_eps
        self.use_rms_prop = use_rms_prop
        self.normalize_advantage = normalize_advantage
        self.normalize_values = normalize_values
        if _init_setup_model:
            self._setup_model()

    @property
    def rollout_length(self) -> int:
        return int(self.n_steps)

    def _policy_settings(self) -> dict[str, Any]:
        settings = super()._policy_settings() | {"epsilon": self.epsilon}
        if self.use_rms_prop and "optimizer_class" not in self.policy_kwargs:
            settings["optimizer_class"] = optim.RMSprop
            settings["optimizer_kwargs"] = {
                "alpha": 0.99,
                "eps": self.rms_prop_eps,
                "foreach": True,
            }
        return settings

    def _apply_settings(self) -> None:
        super()._apply_settings()
        self.policy.set_epsilon(self.epsilon)

    def loss_terms(self, heads: Heads, batch: Batch) -> dict[str, Tensor]:
        value_loss = losses.value_loss(heads, batch, weight=self.vf_coef)
        return super().loss_terms(heads, batch) | {"value_loss": value_loss}

    @torch.no_grad()
    def train(self, rollout: Rollout) -> None:
        seen, scale = self._experience(rollout), self.policy.network.value_scale.scale
        # Until the first update, the scale is not yet the rewards'.
        relative = self.RELATIVE_COST * scale if self._n_updates else 0.0
        margin = relative if self.deliberation_cost is None else self.deliberation_cost
        cost = 0.0 if self.cost_discount == 0 else margin
        errors = returns.augmented_errors(
            seen.steps, q=seen.q, u=seen.arrival_values(cost), trace=self.gae_lambda, cost=cost
        )
        if self.normalize_values:
            seen.follow_values(errors)
        unit, baseline = scale, errors.new_zeros(())
        if self.normalize_advantage and rollout.real.sum() > 1:
            spread, baseline = torch.std_mean(seen.real(errors))
            unit = spread.clamp(min=ValueScale.SMALLEST)
        batch = seen.batch(errors=errors, margin=margin, unit=unit, baseline=baseline)
        self._descend([batch])
