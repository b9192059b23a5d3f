"""The clipped option-critic."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import FloatSchedule, obs_as_tensor

from gym_options import _checks as check
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.losses import Batch, Coefficients
from gym_options.agents.deep.policy import OptionCriticPolicy, each
from gym_options.agents.deep.returns import Rollout, make_batch


class OptionCritic(OptionAlgorithm):
    """Option-critic with PPO's clipped updates and PPO's argument names.

    Args:
        deliberation_cost: the cost eta of ending an option, in reward units. None follows the
            rewards' scale: it is `RELATIVE_COST` standard deviations of the advantages.
        cost_discount: the cost's horizon tau: None for gamma, or 0 for a mere margin.
        n_steps: steps of each env in a rollout. None shares `ROLLOUT_SIZE` among the envs.
        termination_ent_coef, option_ent_coef: entropy bonuses of the terminations and of the
            policy over options, which keep options from collapsing.
        usage_ent_coef: an entropy bonus on the options' shares of a rollout, to keep all in use.
        diversity_coef: pushes the other options away from the running option's action.
        update_all: every option learns from each step, with importance weights.
        initiation, influence: see `OptionCriticPolicy`.
        sb3: `policy_kwargs`, `seed`, `device`, `verbose`, `tensorboard_log`, `stats_window_size`.
    """

    RELATIVE_COST = 0.5
    ROLLOUT_SIZE = 512
    PRESETS = {
        "thesis": {
            "n_options": 8,
            "deliberation_cost": 0.01,
            "ent_coef": 0.01,
            "learning_rate": 2.5e-4,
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
        learning_rate: Any = 1e-3,
        n_steps: int | None = None,
        batch_size: int = 128,
        n_epochs: int = 4,
        gamma: float = 0.99,
        gae_lambda: float = 0.7,
        clip_range: Any = 0.2,
        clip_range_vf: None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.07,
        termination_ent_coef: float = 0.15,
        option_ent_coef: float = 0.15,
        usage_ent_coef: float = 0.3,
        diversity_coef: float = 0.015,
        vf_coef: float = 1.0,
        max_grad_norm: float = 0.5,
        target_kl: float | None = None,
        update_all: bool = False,
        initiation: Any = None,
        influence: bool = False,
        _init_setup_model: bool = True,
        **sb3: Any,
    ) -> None:
        super().__init__(policy, env, n_options, learning_rate, gamma, max_grad_norm, **sb3)
        if deliberation_cost is not None:
            check.number("deliberation_cost", deliberation_cost, 0)
        self.deliberation_cost = deliberation_cost
        self.cost_discount = check.choice("cost_discount", cost_discount, [None, 0, gamma])
        self._given_n_steps = None if n_steps is None else check.integer("n_steps", n_steps)
        self.batch_size = check.integer("batch_size", batch_size)
        self.n_epochs = check.integer("n_epochs", n_epochs)
        self.gae_lambda = check.number("gae_lambda", gae_lambda, 0, 1)
        self.clip_range = (
            clip_range if callable(clip_range) else check.positive("clip_range", clip_range)
        )
        check.choice("clip_range_vf (values are standardised instead)", clip_range_vf, [None])
        self.normalize_advantage = normalize_advantage
        self.ent_coef = check.number("ent_coef", ent_coef, 0)
        self.termination_ent_coef = check.number("termination_ent_coef", termination_ent_coef, 0)
        self.option_ent_coef = check.number("option_ent_coef", option_ent_coef, 0)
        self.usage_ent_coef = check.number("usage_ent_coef", usage_ent_coef, 0)
        self.diversity_coef = check.number("diversity_coef", diversity_coef, 0)
        self.vf_coef = check.number("vf_coef", vf_coef, 0)
        self.target_kl = None if target_kl is None else check.positive("target_kl", target_kl)
        self.update_all, self.initiation, self.influence = update_all, initiation, influence
        self._advantage_spread = 0.0
        if _init_setup_model:
            self._setup_model()

    def _policy_settings(self) -> dict[str, Any]:
        return {"initiation": self.initiation, "influence": self.influence}

    def _setup_model(self) -> None:
        super()._setup_model()
        self.n_steps = self._given_n_steps or max(self.ROLLOUT_SIZE // self.n_envs, 16)

    def _prepare(self, rollout: Rollout, tensors: Any) -> tuple[Batch, Coefficients]:
        """Fix the advantages, targets and old probabilities of a rollout."""
        n_rows = len(next(iter(tensors.values())) if isinstance(tensors, dict) else tensors)
        with torch.no_grad():
            chunks = (slice(i, i + 1024) for i in range(0, n_rows, 1024))
            parts = [self._outputs(each(lambda x, rows=rows: x[rows], tensors)) for rows in chunks]
        outputs = [torch.cat(part) for part in zip(*parts, strict=True)]
        cost = self.deliberation_cost
        cost = self.RELATIVE_COST * self._advantage_spread if cost is None else float(cost)
        self.logger.record("train/deliberation_cost", cost)
        counted = 0.0 if self.cost_discount == 0 else cost
        batch = make_batch(
            self.policy,
            rollout,
            self._estimates(outputs, rollout.observations, counted),
            gamma=self.gamma,
            trace=self.gae_lambda,
            cost=counted,
            update_all=self.update_all,
        )
        running = np.arange(len(rollout.option)), rollout.option
        advantages = batch.advantage[running]
        self._track_values(batch.target[running], advantages)
        # It shrinks slowly, so that a rollout without rewards is not magnified into noise.
        self._advantage_spread = max(float(advantages.std()), 0.95 * self._advantage_spread)
        usage = (np.bincount(rollout.option, minlength=self.n_options) + 1) / (
            len(advantages) + self.n_options
        )
        bonus = -self.usage_ent_coef * self._advantage_spread * np.log(usage)
        batch.option_advantage[:] += bonus - batch.old_mu @ bonus[:, None]
        if self.normalize_advantage and len(advantages) > 1:
            batch.advantage[:] -= advantages.mean()
        return batch._replace(target=self.policy.network.standardised(batch.target)), Coefficients(
            margin=cost,
            advantage_scale=1 / max(self._advantage_spread, 1e-8)
            if self.normalize_advantage
            else 1.0,
            clip_range=float(FloatSchedule(self.clip_range)(self._current_progress_remaining)),
            value=self.vf_coef,
            policy_entropy=self.ent_coef,
            termination_entropy=self.termination_ent_coef,
            mu_entropy=self.option_ent_coef,
            diversity=self.diversity_coef,
            continuous=self.policy.network.continuous,
        )

    def train(self, rollout: Rollout) -> None:
        tensors = obs_as_tensor(rollout.observations, self.device)
        batch, coefficients = self._prepare(rollout, tensors)
        size = len(rollout.reward)
        for _ in range(self.n_epochs):
            for rows in np.array_split(
                self._rng.permutation(size), max(size // self.batch_size, 1)
            ):
                index = torch.from_numpy(rows).to(self.device)
                outputs = self._outputs(
                    each(lambda x, index=index: x.index_select(0, index), tensors)
                )
                weight, _, divergence, _ = self._totals.tolist()
                gradients = self._gradients(outputs, batch, rows, coefficients)
                divergence = (self._totals[2] - divergence) / (self._totals[0] - weight)
                if self.target_kl is not None and divergence > 1.5 * self.target_kl:
                    return
                self._descend(outputs, gradients)
