"""Deep Q-network with option-critic (thesis 5.4.2)."""

from collections.abc import Iterator
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import polyak_update
from torch import Tensor, nn, optim

from gym_options.agents.deep import losses, returns
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.batches import each
from gym_options.agents.deep.defaults import Defaults
from gym_options.agents.deep.heads import Heads, of_option
from gym_options.agents.deep.losses import Batch, Replay
from gym_options.agents.deep.off_policy import Replaying
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.replay import Samples
from gym_options.agents.deep.rollout import Rollout


class DQNOC(Replaying, OptionAlgorithm):
    """DQN-OC, with DQN's argument names.

    The critic learns by intra-option Q-learning from replayed (s, o, r, s') and a target network.
    The policies (by the estimator 5.17) and the terminations learn only from the last `train_freq`
    steps. Options are chosen ε-greedily, and as in Q-learning every update takes V(s) to be the
    value of the best option, max_o Q(s, o).

    Args:
        policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy".
        env: an id, a Gymnasium env or vector env, or an SB3 `VecEnv`.
        n_options: how many options to learn.
        deliberation_cost: the margin η of the termination gradient (τ = 0), in reward units. None
            follows the rewards' scale: it is `RELATIVE_COST` standard deviations of the values.
        learning_rate: the step size, or a function of the share of training that remains.
        buffer_size: how many steps are kept for replay.
        learning_starts: the steps before the first update, counted across saves.
        batch_size: replayed steps in an update.
        tau: the share of the way that the target network moves at each of its updates.
        gamma: the discount.
        train_freq: steps of each env between updates.
        gradient_steps: updates each time; -1 is one for each step taken.
        replay_buffer_class: a kind of SB3 `ReplayBuffer`, whose actions will be options.
        replay_buffer_kwargs: its arguments.
        optimize_memory_usage: keep each observation once, as in DQN.
        n_steps: the steps in a replayed return.
        target_update_interval: steps between updates of the target network.
        exploration_fraction: the share of the first `learn` call over which ε falls.
        exploration_initial_eps: ε at the start.
        exploration_final_eps: ε from then on.
        ent_coef: the entropy bonus of the options' policies. None is 0.02, or 0 for Box actions.
        initial_ent_coef: falls to `ent_coef` as ε does, so that the policies do not commit to what
            an untrained critic says. None is 0.5, or 0 for Box actions.
        termination_ent_coef: the entropy bonus of the terminations.
        max_grad_norm: the gradient is clipped to this norm.
        normalize_values: standardise the critic's targets, and scale and centre advantages.
        shared: `option_inputs`, `sharing`, `persistence`, `compile`, `policy_kwargs`, `seed` and
            the other arguments of `gym_options.agents.deep.base.OptionAlgorithm`.
    """

    RELATIVE_COST = 0.05
    DEFAULTS = Defaults(
        usually={"ent_coef": 0.02, "initial_ent_coef": 0.5, "sharing": 0.0},
        box_actions={"ent_coef": 0.0, "initial_ent_coef": 0.0},
    )
    default_log_interval = 250
    PRESETS = {
        "thesis": {
            "n_options": 8,
            "deliberation_cost": 0.001,
            "learning_rate": 2.5e-4,
            "buffer_size": 1_000_000,
            "learning_starts": 50_000,
            "target_update_interval": 40_000,
            "exploration_final_eps": 0.1,
            "ent_coef": 0.01,
            "initial_ent_coef": 0.01,
            "termination_ent_coef": 0.0,
            "normalize_values": False,
            "policy_kwargs": {
                "activation_fn": nn.ReLU,
                "optimizer_class": optim.RMSprop,
                "optimizer_kwargs": {"alpha": 0.95, "eps": 0.01},
            },
        }
    }

    def __init__(
        self,
        policy: str | type[OptionCriticPolicy],
        env: Any,
        n_options: int = 4,
        deliberation_cost: float | None = None,
        *,
        learning_rate: Any = 5e-4,
        buffer_size: int = 10_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: Any = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 200,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        ent_coef: float | None = None,
        initial_ent_coef: float | None = None,
        termination_ent_coef: float = 0.002,
        max_grad_norm: float = 10.0,
        normalize_values: bool = True,
        _init_setup_model: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate=learning_rate, n_options=n_options, **shared)
        self.deliberation_cost = deliberation_cost
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.batch_size = batch_size
        self.tau = tau
        self.gamma = gamma
        self.train_freq = train_freq
        self.gradient_steps = gradient_steps
        self.replay_buffer_class = replay_buffer_class
        self.replay_buffer_kwargs = replay_buffer_kwargs or {}
        self.optimize_memory_usage = optimize_memory_usage
        self.n_steps = n_steps
        self.target_update_interval = target_update_interval
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.ent_coef = ent_coef
        self.initial_ent_coef = initial_ent_coef
        self.termination_ent_coef = termination_ent_coef
        self.max_grad_norm = max_grad_norm
        self.normalize_values = normalize_values
        self._target_updated_at = 0
        if _init_setup_model:
            self._setup_model()

    @property
    def rollout_length(self) -> int:
        return int(self.train_freq.frequency)

    @property
    def exploration_rate(self) -> float:
        """ε. It follows `lifetime_steps`, so neither loading nor reading it changes it."""
        return self._falling(
            self.exploration_initial_eps, self.exploration_final_eps, steps=self.lifetime_steps
        )

    def _policy_settings(self) -> dict[str, Any]:
        return super()._policy_settings() | {"epsilon": self.exploration_rate}

    def _setup_model(self) -> None:
        super()._setup_model()
        self.target = self.policy.snapshot()
        self._entropy_now = torch.zeros((), device=self.device)

    def _apply_settings(self) -> None:
        super()._apply_settings()
        if self.train_freq.unit != TrainFrequencyUnit.STEP:
            raise ValueError("train_freq must count steps, since the options learn from fresh ones")
        self.policy.set_epsilon(self.exploration_rate)
        # The critic needs no actions, so the buffer keeps the option in their place.
        self._update_buffer(spaces.Discrete(self.n_options))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "target"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_entropy_now"]

    def collect_rollout(self, callback: BaseCallback) -> Rollout | None:
        self.policy.set_epsilon(self.exploration_rate)
        self.logger.record("rollout/exploration_rate", self.policy.epsilon)
        callback.update_locals({"replay_buffer": self.replay_buffer})
        return super().collect_rollout(callback)

    def _after_step(self, rollout: Rollout, t: int, dones: Any, infos: Any) -> None:
        self._keep_step(rollout, t, actions=rollout.options[t], dones=dones, infos=infos)

    def _policy_entropy_weight(self) -> Tensor:
        return self._entropy_now

    def loss_terms(self, heads: Heads, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of the loss, as `OptionAlgorithm` does.

        Args:
            heads: the network's outputs for the fresh steps.
            batch: what is fixed about those. The replayed steps are in `batch.replay`.
        """
        assert batch.replay is not None
        terms = {} if batch.replay.only else super().loss_terms(heads, batch)
        return terms | {"value_loss": losses.replay_loss(batch.replay)}

    def _loss(self, batch: Batch) -> dict[str, Tensor]:
        """Run the network once, on the fresh steps and the replayed ones together."""
        replay, n = batch.replay, len(batch.option)
        assert replay is not None
        both = each(
            lambda fresh, old: torch.cat(
                [fresh, old.reshape(-1, *fresh.shape[1:]).to(fresh.dtype)]
            ),
            batch.observations,
            replay.observations,
        )
        heads = self.policy.network(both)
        replay = replay._replace(standard_q=of_option(heads.standard_q[n:], replay.option))
        return self.loss_terms(heads[:n], batch._replace(replay=replay))

    @torch.no_grad()
    def train(self, rollout: Rollout) -> None:
        held = self.replay_buffer.size() * self.n_envs
        enough = min(self.learning_starts, self.batch_size, self.buffer_size // 2)
        if self.lifetime_steps <= self.learning_starts or held < max(enough, 2 * self.n_envs):
            return
        self._entropy_now.fill_(
            self._falling(self.initial_ent_coef or 0, self.ent_coef or 0, steps=self.lifetime_steps)
        )
        self._descend(self._batches(rollout))
        if self.lifetime_steps - self._target_updated_at >= self.target_update_interval:
            self._target_updated_at = self.lifetime_steps
            self._update_target()

    @torch.no_grad()
    def _batches(self, rollout: Rollout) -> Iterator[Batch]:
        network, seen = self.policy.network, self._experience(rollout)
        errors = returns.intra_option_errors(
            seen.steps, q=seen.q, u=seen.arrival_values(0.0), trace=0
        )
        fresh = None
        for _ in range(int(rollout.real.sum()) if self.gradient_steps < 0 else self.gradient_steps):
            observations, option, target = self._replayed()
            if self.normalize_values:
                # The fresh steps' errors stand in for the replayed ones', which would need a pass.
                typical = seen.real(errors).square().mean().sqrt().expand_as(target)
                network.value_scale.update(
                    targets=target, errors=typical, layers=[network.value_layer()]
                )
            replay = Replay(
                observations, option, network.value_scale.standardised(target), fresh is not None
            )
            if fresh is None:
                unit, mean = network.value_scale.scale, network.advantage_scale.mean
                margin = self.deliberation_cost
                fresh = seen.batch(
                    errors=errors,
                    margin=self.RELATIVE_COST * unit if margin is None else margin,
                    unit=unit,
                    baseline=mean,
                )
                if self.normalize_values:  # A lagging critic would else praise every action.
                    share = min(len(fresh.option) / 50, 0.5)
                    mean.lerp_(seen.real(errors).mean().nan_to_num(0, 0, 0), share)
            yield fresh._replace(replay=replay)

    def _replayed(self) -> tuple[Any, Tensor, Tensor]:
        """Return replayed observations, their options and the targets R + γⁿ U(s', last option).

        U takes β from the network as it is, and Q from the target network.
        """
        sample = self.replay_buffer.sample(self.batch_size, env=self._vec_normalize_env)
        arrived, network = sample.next_observations, self.policy.network
        if self.policy.training:
            self.policy.set_training_mode(False)
        self.target.initiation = self.policy.initiation
        heads = self.target.heads(arrived)
        beta = network.run_actor(network.cut(arrived))[1].sigmoid()
        u = returns.arrival_values(q=heads.q, beta=beta, value=heads.best_value, cost=0.0)
        last = sample.last_actions if isinstance(sample, Samples) else sample.actions
        discounts = self.gamma if sample.discounts is None else sample.discounts
        target = sample.rewards + discounts * (1 - sample.dones) * u.gather(1, last.long())
        return sample.observations, sample.actions[:, 0].long(), target[:, 0]

    def _update_target(self) -> None:
        online, target = self.policy.network, self.target.network
        if online.state_dict().keys() != target.state_dict().keys():
            self.target = self.policy.snapshot()  # The network has been pruned, or the like.
            return
        # Averaging weights makes sense only once they stand for values in the same units.
        target.value_scale.adopt(
            online.value_scale.shift, online.value_scale.scale, layers=[target.value_layer()]
        )
        polyak_update(online.parameters(), target.parameters(), self.tau)
        for new, old in zip(online.buffers(), target.buffers(), strict=True):
            old.copy_(new)
