"""Deep Q-network with option-critic (thesis 5.4.2)."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from stable_baselines3.common.utils import obs_as_tensor, polyak_update
from torch import nn, optim

from gym_options import _checks as check
from gym_options._files import replacing
from gym_options.agents.deep.base import OptionAlgorithm
from gym_options.agents.deep.exploration import Exploration
from gym_options.agents.deep.losses import Batch, Coefficients
from gym_options.agents.deep.policy import OptionCriticPolicy, each, to_numpy
from gym_options.agents.deep.returns import Rollout, make_batch


class DQNOC(OptionAlgorithm):
    """DQN-OC, with DQN's argument names.

    The critic learns by intra-option Q-learning from replayed (s, o, r, s') and a target network.
    The policies (by the estimator 5.17) and the terminations learn only from the last `train_freq`
    steps. Options are chosen epsilon-greedily.

    Args:
        deliberation_cost: the margin eta of the termination gradient (tau = 0), in reward units.
        exploration_fraction: the share of the first `learn` call over which epsilon falls.
        initial_ent_coef: falls to `ent_coef` as epsilon does, so that the policies do not commit
            to what an untrained critic says.
        normalize_values: standardise the critic's targets and scale advantages alike.
        sb3: `policy_kwargs`, `seed`, `device`, `verbose`, `tensorboard_log`, `stats_window_size`.
    """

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
        deliberation_cost: float = 0.01,
        *,
        learning_rate: Any = 5e-4,
        buffer_size: int = 10_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        target_update_interval: int = 200,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        ent_coef: float = 0.02,
        initial_ent_coef: float = 0.5,
        termination_ent_coef: float = 0.002,
        max_grad_norm: float = 10.0,
        normalize_values: bool = True,
        _init_setup_model: bool = True,
        **sb3: Any,
    ) -> None:
        super().__init__(policy, env, n_options, learning_rate, gamma, max_grad_norm, **sb3)
        self.deliberation_cost = check.number("deliberation_cost", deliberation_cost, 0)
        self.buffer_size = check.integer("buffer_size", buffer_size)
        self.learning_starts = check.integer("learning_starts", learning_starts, 0)
        self.batch_size = check.integer("batch_size", batch_size)
        self.tau = check.number("tau", tau, 0, 1)
        if isinstance(train_freq, tuple) and train_freq[1:] == ("step",):
            train_freq = train_freq[0]
        self.train_freq = self.n_steps = check.integer("train_freq", train_freq)
        self.gradient_steps = check.integer("gradient_steps", gradient_steps, -1)
        self.replay_buffer_class = replay_buffer_class
        self.replay_buffer_kwargs = replay_buffer_kwargs or {}
        self.optimize_memory_usage = optimize_memory_usage
        self.target_update_interval = check.integer(
            "target_update_interval", target_update_interval
        )
        self._exploration = Exploration(
            exploration_initial_eps, exploration_final_eps, exploration_fraction
        )
        self.ent_coef = check.number("ent_coef", ent_coef, 0)
        self.initial_ent_coef = check.number("initial_ent_coef", initial_ent_coef, 0)
        self.termination_ent_coef = check.number("termination_ent_coef", termination_ent_coef, 0)
        self.normalize_values = normalize_values
        self._target_updated_at, self._advantage_mean = 0, 0.0
        if _init_setup_model:
            self._setup_model()

    @property
    def exploration_rate(self) -> float:
        """Epsilon. It follows `lifetime_steps`, so neither loading nor reading it changes it."""
        return self._exploration(self.lifetime_steps)

    def _policy_settings(self) -> dict[str, Any]:
        return {"epsilon": self.exploration_rate}

    def _setup_model(self) -> None:
        super()._setup_model()
        self.target = copy.deepcopy(self.policy, {id(self.policy.optimizer): None}).eval()
        is_dict = isinstance(self.observation_space, spaces.Dict)
        buffer: Any = self.replay_buffer_class or (DictReplayBuffer if is_dict else ReplayBuffer)
        # The critic needs no actions, so the buffer keeps the option in their place.
        self.replay_buffer = buffer(
            self.buffer_size,
            self.observation_space,
            spaces.Discrete(self.n_options),
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **self.replay_buffer_kwargs,
        )

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "target"], []

    def save_replay_buffer(self, path: Any) -> None:
        """Pickle the replay buffer, which `save` leaves out."""
        with replacing(path if str(path).endswith(".pkl") else f"{path}.pkl") as scratch:
            save_to_pkl(scratch, self.replay_buffer)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load what `save_replay_buffer` wrote."""
        self.replay_buffer = load_from_pkl(path)
        self.replay_buffer.device = self.device

    def collect_rollout(self, callback: BaseCallback) -> Rollout | None:
        self._exploration.plan(self._total_timesteps)
        self.policy.epsilon = self.exploration_rate
        self.logger.record("rollout/exploration_rate", self.policy.epsilon)
        return super().collect_rollout(callback)

    def _after_step(
        self, option: Any, observations: Any, rewards: Any, dones: Any, infos: Any, new_obs: Any
    ) -> None:
        normalizer = self._vec_normalize_env
        if normalizer is not None:
            observations, rewards = self._last_original_obs, normalizer.get_original_reward()
            new_obs = self._last_original_obs = normalizer.get_original_obs()
        if np.count_nonzero(dones):
            new_obs = each(np.array, new_obs)
            for e in np.flatnonzero(dones):
                final = infos[e]["terminal_observation"]
                final = final if normalizer is None else normalizer.unnormalize_obs(final)
                each(lambda batch, row, e=e: batch.__setitem__(e, row), new_obs, final)
        copies = each(np.asarray, observations), each(np.asarray, new_obs)  # `add` edits dicts.
        self.replay_buffer.add(*copies, option, rewards, dones, infos)

    @torch.no_grad()
    def _replay(self) -> tuple[Any, Any, Any]:
        """Return replayed observations, their options and the targets r + gamma U(s', o)."""
        sample = self.replay_buffer.sample(self.batch_size, env=self._vec_normalize_env)
        arrived, network = sample.next_observations, self.policy.network
        actor = to_numpy(network.act(self.policy.features(arrived)))
        critic = to_numpy(self.target.network.judge(self.target.features(arrived)))
        self.target.epsilon = self.policy.epsilon
        u = self.target.estimates(actor, critic, arrived, 0.0).u
        option, reward, done = (
            to_numpy(x)[:, 0] for x in (sample.actions, sample.rewards, sample.dones)
        )
        return (
            sample.observations,
            option,
            reward + self.gamma * (1 - done) * u[np.arange(len(u)), option],
        )

    def _centre(self, batch: Batch) -> None:
        """Take recent advantages' mean off: a lagging critic would else praise every action."""
        mean = float(batch.advantage.sum()) / len(batch.option)
        batch.advantage[:] -= self._advantage_mean
        self._advantage_mean += min(len(batch.option) / 50, 0.5) * (mean - self._advantage_mean)

    def _update(self, rollout: Rollout | None) -> None:
        """Step the critic on replay and, in the same pass, the options on `rollout`."""
        network = self.policy.network
        observations, option, target = self._replay()
        if rollout is not None:
            fresh = obs_as_tensor(rollout.observations, self.device)
            observations = each(
                lambda a, b: torch.cat([a, b.reshape(-1, *a.shape[1:])]), fresh, observations
            )
        outputs = self._outputs(observations)
        if rollout is None:
            gradients = [np.zeros(output.shape, dtype=np.float32) for output in outputs]
        else:
            estimates = self._estimates(
                [x.detach()[: -len(option)] for x in outputs], rollout.observations, 0.0
            )
            batch = make_batch(
                self.policy, rollout, estimates, gamma=self.gamma, trace=0.0, cost=0.0
            )
            coefficients = Coefficients(
                margin=self.deliberation_cost,
                advantage_scale=1 / network.value_scale,
                value=0.0,
                policy_entropy=self._exploration(
                    self.lifetime_steps, (self.initial_ent_coef, self.ent_coef)
                ),
                termination_entropy=self.termination_ent_coef,
                continuous=network.continuous,
                learn_mu=False,
            )
            if self.normalize_values:
                self._centre(batch)
            batch = batch._replace(target=network.standardised(batch.target))
            gradients = self._gradients(
                outputs, batch, np.arange(len(rollout.reward)), coefficients
            )
        replayed = np.arange(-len(option), 0), option
        error = to_numpy(outputs[1])[replayed] - network.standardised(target)
        gradients[1][replayed] = error.clip(-1, 1) / len(option)  # The Huber loss, as in DQN.
        self._descend(outputs, gradients)
        if self.normalize_values:
            self._track_values(target, error * network.value_scale)

    def train(self, rollout: Rollout) -> None:
        if (
            self.replay_buffer.size() * self.n_envs <= self.learning_starts
            and not self.replay_buffer.full
        ):
            return
        for step in range(len(rollout.reward) if self.gradient_steps < 0 else self.gradient_steps):
            self._update(None if step else rollout)
        if self.lifetime_steps - self._target_updated_at >= self.target_update_interval:
            self._target_updated_at = self.lifetime_steps
            online, target = self.policy.network, self.target.network
            target.rescale_values(online.value_shift, online.value_scale)
            polyak_update(online.parameters(), target.parameters(), self.tau)
            polyak_update(online.buffers(), target.buffers(), 1.0)
