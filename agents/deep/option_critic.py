"""The clipped option-critic."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import FloatSchedule
from torch import Tensor

from gym_options import _checks as check
from gym_options.agents.deep import losses, returns
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.batches import each, to_tensor
from gym_options.agents.deep.defaults import Cooling, Defaults
from gym_options.agents.deep.heads import Heads, of_option
from gym_options.agents.deep.losses import Batch, split_steps, take_steps
from gym_options.agents.deep.network import BARRED
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.rollout import Rollout
from gym_options.agents.deep.scaling import ValueScale
from gym_options.agents.deep.settings import optional


class OptionCritic(OptionAlgorithm):
    """Option-critic with PPO's clipped updates and PPO's argument names.

    A setting that is None by default takes its value from `DEFAULTS`, by the kind of task.

    Args:
        policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy".
        env: an id, a Gymnasium env or vector env, or an SB3 `VecEnv`.
        n_options: how many options to learn.
        deliberation_cost: the cost η of ending an option, in reward units. None is 0 where the
            default `initial_termination` keeps the options long. Otherwise it follows the rewards'
            scale: it is `RELATIVE_COST` standard deviations of the advantages. A None that is
            assigned later always means the latter.
        cost_discount: the cost's horizon τ: None for gamma, or 0 for a mere margin.
        learning_rate: the step size, or a function of the share of training that remains. The
            default falls during the second half of each call of `learn`.
        n_steps: steps of each env in a rollout. None shares `ROLLOUT_SIZE` among the envs, or
            twice that for Box actions, with at least 16 for each.
        batch_size: steps in a minibatch.
        n_epochs: passes over each rollout.
        gamma: the discount.
        gae_lambda: λ of the returns.
        clip_range: how far a probability may move in one rollout's updates; or a schedule.
        clip_range_vf: the same for a value, in reward units; None does not clip.
        normalize_advantage: divide advantages by their spread. Otherwise they are in reward units.
        ent_coef: the entropy bonus of the options' policies.
        termination_ent_coef: the entropy bonus of the terminations.
        option_ent_coef: the entropy bonus of the policy over options.
        usage_ent_coef: an entropy bonus on the options' shares of the steps, to keep all in use.
        consistency_coef: with `option_inputs`, a penalty on choices among options that depend on
            what the options see. It leaves each option one job.
        diversity_coef: pushes the other options away from the running option's action.
        fading: how fast the leanings of `persistence` fade, in halvings for each 1000 steps. They
            fade only as far as the critic explains the returns, so they last until a sparse reward
            is found, and cost little where rewards are dense.
        vf_coef: the weight of the value loss.
        max_grad_norm: the gradient is clipped to this norm.
        target_kl: ends a rollout's updates once the policy has moved 1.5 times this far.
        update_all: every option learns from each step, with importance weights.
        initiation: where options can start: a table `[s, o]`, or a callable from one observation,
            as the policy sees it, to a mask.
        influence: learn an influence function beside the policy over options (thesis 5.5).
        shared: `option_inputs`, `sharing`, `persistence`, `compile`, `policy_kwargs`, `seed` and
            the other arguments of `gym_options.agents.deep.base.OptionAlgorithm`.

    Example:
        >>> model = OptionCritic("MlpPolicy", "CartPole-v1", n_options=2, seed=0).learn(512)
        >>> action, state = model.predict([0, 0, 0.1, 0])  # Pass `state` to the next call.
        >>> model.inspect([0, 0, 0.1, 0]).beta.shape
        (1, 2)
    """

    RELATIVE_COST = 0.4
    ROLLOUT_SIZE = 512
    MOST_HALVINGS = 5
    TRANSFER_BONUS = 0.1
    LENGTH_BY_COST = {"deliberation_cost": None, "initial_termination": 0.5}
    DEFAULTS = Defaults(
        usually={
            "learning_rate": Cooling(2e-3),
            "n_epochs": 4,
            "ent_coef": 0.02,
            # A cost would push on every β alike, and so on the features that π needs.
            "deliberation_cost": 0.0,
            "initial_termination": 0.1,
            "termination_ent_coef": 0.1,
            "option_ent_coef": 0.0,
            "usage_ent_coef": 0.0,
            "consistency_coef": 0.0,
            "sharing": 0.5,
            "fading": 0.0,
        },
        option_inputs={
            **LENGTH_BY_COST,
            "ent_coef": 0.04,
            "usage_ent_coef": 1.0,
            "consistency_coef": 0.15,
            "sharing": 0.0,
            "persistence": 2.0,
        },
        box_actions={
            "learning_rate": Cooling(1e-3),
            "n_epochs": 8,
            "ent_coef": 0.0,  # A bonus would widen a Gaussian for ever.
            "persistence": 3.0,
            "initial_termination": 0.07,
            # These three keep the options varied, and as long as exploring needs.
            "termination_ent_coef": 0.5,
            "option_ent_coef": 0.3,
            "deliberation_cost": 0.0,
            "fading": 0.5,
            "sharing": 0.85,
        },
        large_images={"learning_rate": 5e-4, **LENGTH_BY_COST},
    )
    n_epochs: Any
    FIXED = OptionAlgorithm.FIXED | {"influence"}
    CHECKS = OptionAlgorithm.CHECKS | dict.fromkeys(
        ["n_steps", "n_epochs"], optional(check.integer)
    )
    PRESETS = {
        "thesis": {
            "n_options": 8,
            "deliberation_cost": 0.01,
            "ent_coef": 0.01,
            "learning_rate": 2.5e-4,
        },
        "memory": {
            "persistence": 3.0,
            "initial_termination": 0.02,
            "fading": 0.0,
            "sharing": 0.0,
            "gae_lambda": 1.0,
            "termination_ent_coef": 0.0,
            "option_ent_coef": 0.05,
        },
        "ppo": {
            "learning_rate": 3e-4,
            "n_steps": 2048,
            "batch_size": 64,
            "n_epochs": 10,
            "gae_lambda": 0.95,
        },
    }

    def __init__(
        self,
        policy: str | type[OptionCriticPolicy],
        env: Any,
        n_options: int = 4,
        deliberation_cost: float | None = None,
        *,
        cost_discount: float | None = None,
        learning_rate: Any = None,
        n_steps: int | None = None,
        batch_size: int = 128,
        n_epochs: int | None = None,
        gamma: float = 0.99,
        gae_lambda: float = 0.9,
        clip_range: Any = 0.2,
        clip_range_vf: Any = None,
        normalize_advantage: bool = True,
        ent_coef: float | None = None,
        termination_ent_coef: float | None = None,
        option_ent_coef: float | None = None,
        usage_ent_coef: float | None = None,
        consistency_coef: float | None = None,
        diversity_coef: float = 0.0,
        fading: float | None = None,
        vf_coef: float = 1.0,
        max_grad_norm: float = 0.5,
        target_kl: float | None = None,
        update_all: bool = False,
        initiation: Any = None,
        influence: bool = False,
        _init_setup_model: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate=learning_rate, n_options=n_options, **shared)
        self.deliberation_cost = deliberation_cost
        self.cost_discount = cost_discount
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.gamma = gamma
        self.gae_lambda = gae_lambda
        self.clip_range = clip_range
        self.clip_range_vf = clip_range_vf
        self.normalize_advantage = normalize_advantage
        self.ent_coef = ent_coef
        self.termination_ent_coef = termination_ent_coef
        self.option_ent_coef = option_ent_coef
        self.usage_ent_coef = usage_ent_coef
        self.consistency_coef = consistency_coef
        self.diversity_coef = diversity_coef
        self.fading = fading
        self.vf_coef = vf_coef
        self.max_grad_norm = max_grad_norm
        self.target_kl = target_kl
        self.update_all = update_all
        self.initiation = initiation
        self.influence = influence
        self._halvings = 0.0
        if _init_setup_model:
            self._setup_model()

    @property
    def n_steps(self) -> int:
        """The steps of each env in a rollout."""
        size = self.ROLLOUT_SIZE * (2 if isinstance(self.action_space, spaces.Box) else 1)
        return int(vars(self)["n_steps"] or max(size // self.n_envs, 16))

    @n_steps.setter
    def n_steps(self, given: int | None) -> None:
        vars(self)["n_steps"] = given

    @property
    def rollout_length(self) -> int:
        return self.n_steps

    def _policy_settings(self) -> dict[str, Any]:
        return super()._policy_settings() | {"influence": self.influence}

    def _defaults(self) -> dict[str, Any]:
        values = super()._defaults()
        if self.persistence == 0 or self.option_inputs is not None:
            values["fading"] = 0.0
        if self.deliberation_cost is not None or self.initial_termination is not None:
            # The options' length is then the user's to set.
            values |= {} if isinstance(self.action_space, spaces.Box) else self.LENGTH_BY_COST
        return values

    def _apply_settings(self) -> None:
        super()._apply_settings()
        if self.consistency_coef and self.option_inputs is None:
            raise ValueError("consistency_coef needs option_inputs")
        if self.fading and not self.persistence:
            raise ValueError("fading needs persistence, whose leanings it fades")

    def transfer(self, env: Any, frozen: bool = True, **settings: Any) -> Self:
        """Make a new agent with these options, and with fresh values and policy over options.

        With frozen options only the choice among them explores. So if this agent has no
        `option_ent_coef`, the new one gets `TRANSFER_BONUS`, unless `settings` give another.

        Args:
            env: the new task, with the same actions and what the options see.
            frozen: keep the options as they are, so that only the choice among them learns.
            settings: settings of the new agent that differ from this one's.

        Returns:
            The new agent. This one is not changed.
        """
        if frozen and not self.option_ent_coef:
            settings.setdefault("option_ent_coef", self.TRANSFER_BONUS)
        return super().transfer(env, frozen, **settings)

    def loss_terms(self, heads: Heads, batch: Batch) -> dict[str, Tensor]:
        terms = super().loss_terms(heads, batch)
        mu = heads.mu
        terms["value_loss"] = losses.value_loss(heads, batch, weight=self.vf_coef)
        terms["option_loss"] = losses.option_loss(mu, batch)
        if weight := self.option_ent_coef:
            terms["option_entropy_loss"] = losses.option_entropy_loss(
                mu, heads.mu_logits, batch, weight=weight
            )
        if self.usage_ent_coef and not self.options_frozen:
            terms["usage_loss"] = self.usage_ent_coef * losses.usage_loss(heads, batch)
        if self.consistency_coef and not self.options_frozen:
            terms["consistency_loss"] = self.consistency_coef * self._inconsistency(heads, batch)
        if self.diversity_coef:
            terms["diversity_loss"] = self.diversity_coef * losses.overlap(heads, batch)
        if self.update_all:
            terms["other_policies_loss"] = losses.other_policies_loss(heads, batch)
            terms["other_values_loss"] = self.vf_coef * losses.other_values_loss(heads, batch)
        return terms

    def _inconsistency(self, heads: Heads, batch: Batch) -> Tensor:
        """Compare μ with what it would be if the options saw their inputs of another step."""
        network = self.policy.network
        assert network.option_inputs is not None
        elsewhere = each(lambda x: x.roll(1, dims=0), network.option_inputs(batch.observations))
        _, logits = network.run_critic(
            network.option_inputs.replaced(batch.observations, elsewhere), None
        )
        logits = logits if batch.allowed is None else logits.where(batch.allowed, BARRED)
        return losses.inconsistency(heads.log_mu, logits.log_softmax(1))

    def train(self, rollout: Rollout) -> None:
        self._descend(self._minibatches(self._batch(rollout)), alike=True)
        if not self.options_frozen:
            self._fade(steps=int(rollout.real.sum()))

    def _fade(self, *, steps: int) -> None:
        """Halve the options' differences fading · (R²)² times in 1000 steps.

        R² counts the errors of recent rollouts too, so a rare reward keeps it low between finds.
        """
        if self.fading and self._halvings < self.MOST_HALVINGS:
            halvings = self.fading * steps / 1000 * max(float(self._lasting_fit), 0) ** 2
            self.policy.network.merge_policies(keep=0.5**halvings)
            self._halvings += halvings

    @torch.no_grad()
    def _batch(self, rollout: Rollout) -> Batch:
        """Fix the advantages, targets and old probabilities of a rollout."""
        network, seen = self.policy.network, self._experience(rollout)
        steps, spread = seen.steps, network.advantage_scale.spread
        cost = (
            self.RELATIVE_COST * spread
            if self.deliberation_cost is None
            else self.deliberation_cost
        )
        self._cost = cost
        u = seen.arrival_values(0.0 if self.cost_discount == 0 else cost)
        others = seen.others() if self.update_all or self.diversity_coef else None
        if self.update_all and others is not None:
            all_errors = returns.all_option_errors(
                steps, q=seen.q, u=u, beta=seen.beta, mu=seen.mu, weight=others.weight,
                trace=self.gae_lambda,
            )  # fmt: skip
            errors = of_option(all_errors, steps.option)
        else:
            errors = returns.intra_option_errors(steps, q=seen.q, u=u, trace=self.gae_lambda)

        seen.follow_values(errors)
        self._explained_variance = seen.explained_variance(errors)
        network.advantage_scale.update(seen.real(errors))
        self._lasting_fit = seen.explained_variance(errors, unexplained=spread.square())
        unit: Tensor | float = 1.0
        baseline: Tensor | float = 0.0
        if self.normalize_advantage and rollout.real.sum() > 1:
            unit, baseline = spread.clamp(min=ValueScale.SMALLEST), seen.real(errors).mean()
        if self.update_all and others is not None:
            others = others._replace(
                target=network.value_scale.standardised(seen.q[: len(errors)] + all_errors),
                advantage=(all_errors - baseline) / unit,
            )
        batch = seen.batch(errors=errors, margin=cost, unit=unit, baseline=baseline, others=others)

        progress, bounds = self._current_progress_remaining, None
        if self.clip_range_vf is not None:
            old, reach = seen.real(seen.q_taken), FloatSchedule(self.clip_range_vf)(progress)
            bounds = network.value_scale.standardised(torch.stack([old - reach, old + reach], 1))
        clip_range = errors.new_full((), FloatSchedule(self.clip_range)(progress))
        return batch._replace(clip_range=clip_range, value_bounds=bounds)

    def _minibatches(self, batch: Batch) -> Iterator[Batch]:
        """Deal each epoch's shuffled steps into equal parts. The last is filled from the first."""
        size = min(self.batch_size, len(batch.option))
        n = -(-len(batch.option) // size)
        for _ in range(self.n_epochs):
            order = np.resize(self._rng.permutation(len(batch.option)), n * size)
            for minibatch in split_steps(take_steps(batch, to_tensor(order, self.device)), n):
                if self.target_kl is not None and (
                    losses.approximate_kl(self._drift(minibatch)[1]) > 1.5 * self.target_kl
                ):
                    return
                yield minibatch

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_cost", "_explained_variance", "_lasting_fit"]

    def dump_logs(self) -> None:
        if "_cost" in vars(self):
            self.logger.record("train/deliberation_cost", float(self._cost))
            self.logger.record("train/explained_variance", float(self._explained_variance))
        super().dump_logs()
