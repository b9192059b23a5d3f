"""Deep Q-learning of given or discovered subtasks, and of a controller over their options."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch import Tensor

from gym_options import _checks as check
from gym_options._running import OptionState, diversity
from gym_options._subtask import Subtask
from gym_options.agents.deep.batches import each, take, to_numpy, to_tensor
from gym_options.agents.deep.collecting import CallAndReturn
from gym_options.agents.deep.encoders import is_bounded_vector, is_vector
from gym_options.agents.deep.heads import of_option
from gym_options.agents.deep.off_policy import Replaying
from gym_options.agents.deep.rollout import Rollout
from gym_options.agents.deep.settings import CHECKS, optional
from gym_options.agents.deep.spaces import as_batch, parts_of
from gym_options.agents.deep.subtasks import losses, targets
from gym_options.agents.deep.subtasks.calls import checked_subtasks, differ
from gym_options.agents.deep.subtasks.losses import Batch
from gym_options.agents.deep.subtasks.network import Heads
from gym_options.agents.deep.subtasks.options import SubtaskOptions
from gym_options.agents.deep.subtasks.policy import SubtaskPolicy
from gym_options.agents.deep.subtasks.replay import (
    DictSubtaskReplayBuffer,
    Runs,
    SubtaskReplayBuffer,
)
from gym_options.agents.deep.transfer import sibling
from gym_options.agents.deep.updates import Updater
from gym_options.agents.inspection import Inspection
from gym_options.agents.option_inputs import OptionInputs

STEPS_FOR_AN_UPDATE = 32
OPTION_NOISE = 0.3
"""In training, options draw from a softmax at this share of their values' deviation."""


class SubtaskDQN(Replaying, CallAndReturn):
    """Learns an option for each subtask, and a controller, off-policy from one replay buffer.

    The controller chooses among the options and the actions, in that order. It learns by
    intra-option Q-learning, so an option that takes k steps is discounted by γ^k.

    Args:
        policy: "MlpPolicy", "CnnPolicy" (for images), "MultiInputPolicy" (for a Dict), or a
            subclass of `SubtaskPolicy`.
        env: an id, a Gymnasium env or vector env, or an SB3 `VecEnv`, with Discrete actions.
        subtasks: a list of `Subtask`, or how many to discover. Each discovered one climbs or
            descends an eigenfunction of the Laplacian of the steps so far.
        option_inputs: the keys of a Dict observation, or the indices of a vector, that the subtasks
            and their options see. The controller sees everything.
        learning_rate: the step size, or a function of the share of training that remains.
        buffer_size: how many steps are kept for replay.
        learning_starts: the steps before the first update, counted across saves.
        batch_size: replayed steps in an update, rounded down to whole runs.
        n_steps: the length of a replayed run of steps, and so of the longest return.
        trace_decay: λ, by which the errors of a run's later steps count.
        tau: the share of the way that the averaged network, which acts, moves at each update.
        gamma: the controller's discount.
        subtask_gamma: the subtasks' discount. None is 0.95, or 0.9 for discovered ones.
        termination: an option's probability of ending at a step that does not achieve its subtask.
        train_freq: steps of each env between updates. None makes that about 32 steps in all.
        gradient_steps: updates each time; -1 is one for each step taken, and None one for 32.
        exploration_fraction: the share of the first `learn` call over which ε falls. It starts to
            fall once rewards differ or an episode terminates; until then there is nothing to gain.
        exploration_initial_eps: ε, the share of random choices, at the start.
        exploration_final_eps: ε from then on.
        option_share: the share of the random choices that are options, and not actions.
        fourier_octaves: octaves of sines and cosines to add for each bounded entry of a vector.
            None is 5 if the options see at most three numbers, as in a position, and otherwise 0.
        max_grad_norm: the gradient is clipped to this norm.
        policy_kwargs: arguments of `SubtaskPolicy`.
        stats_window_size: how many episodes the logged means cover.
        tensorboard_log: a folder for TensorBoard's logs.
        verbose: 1 prints the logs.
        seed: fixes the run. On a GPU that also takes `torch.use_deterministic_algorithms`.
        device: where the network runs.

    Attributes:
        n_options: the controller's choices: the subtasks' options and the actions.
        option_names: one for each choice.
        times_achieved: how many training steps have made each given subtask done.
    """

    policy: SubtaskPolicy  # type: ignore[assignment]
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), SubtaskPolicy
    )
    FIXED = CallAndReturn.FIXED | {"subtasks", "option_inputs", "fourier_octaves"}
    CHECKS = CHECKS | {
        "subtasks": checked_subtasks,
        "learning_rate": lambda name, x: x if callable(x) else check.number(name, x, 0),
        "trace_decay": CHECKS["gae_lambda"],
        "subtask_gamma": optional(CHECKS["gamma"]),
        **dict.fromkeys(["termination", "tau"], functools.partial(check.number, low=1e-6, high=1)),
        "option_share": functools.partial(check.number, low=0, high=0.99),
        "train_freq": optional(CHECKS["train_freq"]),
        "gradient_steps": optional(CHECKS["gradient_steps"]),
    }
    default_log_interval = 250
    optimize_memory_usage = False
    replay_buffer_kwargs: dict[str, Any] = {}

    def __init__(
        self,
        policy: str | type[SubtaskPolicy],
        env: Any,
        subtasks: int | Sequence[Subtask] = 8,
        option_inputs: Sequence[str] | Sequence[int] | None = None,
        *,
        learning_rate: Any = 2e-3,
        buffer_size: int = 100_000,
        learning_starts: int = 500,
        batch_size: int = 512,
        n_steps: int = 8,
        trace_decay: float = 0.9,
        tau: float = 0.05,
        gamma: float = 0.98,
        subtask_gamma: float | None = None,
        termination: float = 0.05,
        train_freq: Any = None,
        gradient_steps: int | None = None,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.02,
        option_share: float = 0.3,
        fourier_octaves: int | None = None,
        max_grad_norm: float = 10.0,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            policy_base=SubtaskPolicy,
            policy_kwargs=policy_kwargs,
            learning_rate=learning_rate,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
        )
        self.subtasks = subtasks
        self.option_inputs = option_inputs
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.batch_size = batch_size
        self.n_steps = n_steps
        self.trace_decay = trace_decay
        self.tau = tau
        self.gamma = gamma
        self.subtask_gamma = subtask_gamma
        self.termination = termination
        self.train_freq = train_freq
        self.gradient_steps = gradient_steps
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.option_share = option_share
        self.fourier_octaves = fourier_octaves
        self.max_grad_norm = max_grad_norm
        self.stats_window_size = stats_window_size
        self._first_reward: float | None = None
        self._informed_at: int | None = None
        if _init_setup_model:
            self._setup_model()

    # Setting up.

    def _setup_model(self) -> None:
        self._begin_setup()
        if own := self.policy_kwargs.keys() & (self.FIXED | {"transposed"}):
            raise ValueError(f"policy_kwargs cannot hold {min(own)}, which the agent sets")
        if self.fourier_octaves is None:
            self.fourier_octaves = 5 if self._options_see_a_position() else 0
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space,
            self.action_space,
            self.lr_schedule,
            subtasks=self.subtasks,
            option_inputs=self.option_inputs,
            fourier_octaves=self.fourier_octaves,
            **{"convolve": self.convolves} | self.policy_kwargs,
        ).to(self.device)
        self.n_options, self.option_names = self.policy.n_options, self.policy.names
        keyed = isinstance(self.observation_space, spaces.Dict)
        self.replay_buffer_class = DictSubtaskReplayBuffer if keyed else SubtaskReplayBuffer
        self.times_achieved: NDArray[np.int64]
        vars(self).setdefault("times_achieved", np.zeros(len(self.policy.calls), dtype=np.int64))
        self._seed_streams(self.seed)
        self._updater = Updater(self._loss, self.policy.optimizer)
        self.freeze_options(self.options_frozen)
        self._finish_setup()

    def _options_see_a_position(self) -> bool:
        space = self.observation_space
        seen = (
            space if self.option_inputs is None else OptionInputs(self.option_inputs, space).space
        )
        vectors = [part for part in parts_of(seen).values() if is_vector(part)]
        few = sum(map(spaces.flatdim, vectors)) <= 3 and any(map(is_bounded_vector, vectors))
        return few and "features_extractor_class" not in self.policy_kwargs

    def _apply_settings(self) -> None:
        super()._apply_settings()
        if self.train_freq is not None and self.train_freq.unit != TrainFrequencyUnit.STEP:
            raise ValueError("train_freq must count steps, not episodes")
        if self.batch_size < 2 * self.n_steps:
            raise ValueError(
                f"batch_size must hold two runs of n_steps={self.n_steps}, got {self.batch_size}"
            )
        self._inform_policy()
        self._update_buffer(self.action_space, calls=self.policy.calls)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._inform_policy()

    def _inform_policy(self) -> None:
        policy = self.policy
        policy.epsilon, policy.option_share = self.exploration_rate, self.option_share
        policy.termination = self.termination
        policy.normalizer, policy.calls.transposed = self._vec_normalize_env, self.transposes_images

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_followed", "_raw"]

    # Acting.

    @property
    def rollout_length(self) -> int:
        if self.train_freq is None:
            return max(round(STEPS_FOR_AN_UPDATE / self.n_envs), 1)
        return int(self.train_freq.frequency)

    @property
    def exploration_rate(self) -> float:
        """ε. It follows `lifetime_steps`, so neither loading nor reading it changes it."""
        steps = 0 if self._informed_at is None else self.lifetime_steps - self._informed_at
        return self._falling(self.exploration_initial_eps, self.exploration_final_eps, steps=steps)

    def collect_rollout(self, callback: BaseCallback) -> Rollout | None:
        callback.update_locals({"replay_buffer": self.replay_buffer})
        rollout = super().collect_rollout(callback)
        self.policy.epsilon = self.exploration_rate
        return rollout

    def _decider(self) -> Callable[[Any, Any], tuple[NDArray[Any], OptionState]]:
        return self._decide

    def _decide(self, observations: Any, tensors: Any) -> tuple[NDArray[Any], OptionState]:
        self._raw = observations if self._vec_normalize_env is None else self._last_original_obs
        subtask_q, state = self.policy.decide(
            tensors, raw=self._raw, last_option=self._last_option, stream=self._stream
        )
        if (state.option < self.policy.n_subtasks).any():
            subtask_q = self._with_noise(subtask_q)
        return self.policy.actions_of(subtask_q, state.option)[:, None], state

    def _with_noise(self, subtask_q: NDArray[Any]) -> NDArray[Any]:
        """Let options explore, and with probability ε act at random after a step that did nothing.

        Without that, an option that is still poor spends its time pushing against a wall.
        """
        buffer, noise = self.replay_buffer, self._rng.gumbel(size=subtask_q.shape)
        began, arrived = (
            take(x, buffer.pos - 1) for x in (buffer.observations, buffer.next_observations)
        )
        stuck = ~differ(began, arrived) & (self._rng.random(self.n_envs) < self.policy.epsilon)
        temperature = OPTION_NOISE * subtask_q.std(axis=2, keepdims=True) + 1e-12
        return np.asarray(subtask_q * ~stuck[:, None, None] + temperature * noise)

    def _after_step(self, rollout: Rollout, t: int, dones: Any, infos: Any) -> None:
        buffer, actions = self.replay_buffer, self.policy.network.actions.to_env(rollout.actions[t])
        row = buffer.pos
        self._keep_step(rollout, t, actions=actions, dones=dones, infos=infos)
        if len(self.times_achieved):
            self.times_achieved += buffer.achieved(row).sum(axis=0)
        if self._informed_at is None:
            if self._first_reward is None:
                self._first_reward = float(buffer.rewards[row, 0])
            terminated = buffer.dones[row] > buffer.timeouts[row]
            if (
                buffer.real[row] & (terminated | (buffer.rewards[row] != self._first_reward))
            ).any():
                self._informed_at = self.lifetime_steps

    def _values(self, observations: Any, option: NDArray[np.int64], _: Any) -> Tensor:
        q = to_tensor(np.asarray(self.policy.inspect(observations, raw=self._raw).q), self.device)
        return of_option(q, to_tensor(option, self.device)).unsqueeze(1)

    def _log_probs(self, observations: Any, option: NDArray[np.int64], rows: Any) -> Tensor:
        """Zeros, since the options are deterministic."""
        return torch.zeros(len(option), device=self.device)

    # Learning.

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        before = self.lifetime_steps
        with super()._learning():
            yield
        if self.never_achieved and self.lifetime_steps > before:
            warnings.warn(
                f"never achieved in training: {', '.join(self.never_achieved)}",
                stacklevel=4,
            )

    @property
    def never_achieved(self) -> list[str]:
        """The given subtasks that no training step has made done, by place and name."""
        given = self.policy.calls.subtasks
        return [given[o].label(o) for o in np.flatnonzero(self.times_achieved == 0).tolist()]

    def loss_terms(self, heads: Heads, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of the loss. They are summed, and each is logged as `train/NAME`.

        Override this to add a term, or to replace one by using its name.

        Args:
            heads: the network's outputs for `batch.runs.states`, with gradients.
            batch: what is fixed about the steps.

        Returns:
            A tensor of one number for each name.
        """
        runs, n = batch.runs, len(batch.target)
        terms = {"controller_loss": losses.controller_loss(heads.q[:n], batch)}
        if self._options_learn:
            terms["subtask_loss"] = losses.subtask_loss(heads.subtask_q[:n], batch)
            if (laplacian := self.policy.laplacian) is not None:
                terms |= laplacian.loss_terms(
                    heads.f[:n], later_f=heads.f[runs.later_row], n_runs=runs.steps.n_envs
                )
        return terms

    @property
    def _options_learn(self) -> bool:
        return self.policy.n_subtasks > 0 and not self.options_frozen

    def _loss(self, runs: Runs) -> dict[str, Tensor]:
        heads = self.policy.network(runs.states, represent=self._options_learn)
        usual = 0.95 if len(self.policy.calls) else 0.9
        batch, self._followed = targets.fixed_for(
            self.policy,
            runs,
            heads,
            options_learn=self._options_learn,
            subtask_gamma=usual if self.subtask_gamma is None else self.subtask_gamma,
            trace=self.trace_decay,
        )
        return self.loss_terms(heads, batch)

    @torch.no_grad()
    def train(self, rollout: Rollout) -> None:
        network, buffer = self.policy.network, self.replay_buffer
        fresh = each(lambda x: to_tensor(x[:-1][rollout.real], self.device), rollout.observations)
        network.follow(fresh, options_too=not self.options_frozen)
        enough = min(self.learning_starts, self.batch_size, self.buffer_size // 2)
        if self.lifetime_steps <= self.learning_starts or buffer.size() * self.n_envs < enough:
            return
        steps, updates = int(rollout.real.sum()), self.gradient_steps
        if updates is None:
            updates = max(round(steps / STEPS_FOR_AN_UPDATE), 1)
        if not network.training:
            network.train()
            for module in network.option_modules() if self.options_frozen else ():
                module.eval()
        with self._updater.steps(max_grad_norm=self.max_grad_norm):
            for _ in range(steps if updates < 0 else updates):
                n_runs = self.batch_size // self.n_steps
                self._updater.step(buffer.sample_runs(n_runs, self._vec_normalize_env))
                self._n_updates += 1
                self.policy.update_average(**self._followed, tau=self.tau)
        self._read_losses()

    def dump_logs(self) -> None:
        """Write the logs: means of the loss terms and option statistics since the last call."""
        record, rollout = self.logger.record, self.rollout_buffer
        record("rollout/exploration_rate", self.exploration_rate)
        for o, times in enumerate(self.times_achieved.tolist()):
            record(f"options/achieved_{o}", times)
        if rollout is not None and self._counts.steps.any():
            last = [take(rollout.observations, (-2, e)) for e in range(self.n_envs)]
            distances = self.policy.option_distances(last, rollout.options[-1])
            record("options/diversity", diversity(distances, self._counts.statistics()["usage"]))
        super().dump_logs()

    # Using what was learned.

    def freeze_options(self, frozen: bool = True) -> Self:
        """Fix the options as they act now, so that only the controller learns.

        Args:
            frozen: False lets them learn again.

        Returns:
            The agent.
        """
        self.options_frozen, policy = frozen, self.policy
        for module, average in zip(
            policy.network.option_modules(), policy.averaged.option_modules(), strict=True
        ):
            module.requires_grad_(not frozen)
            if frozen:
                module.load_state_dict(average.state_dict())
        policy.optimizer.zero_grad()
        policy.set_training_mode(False)
        return self

    def transfer(self, env: Any, frozen: bool = True, **settings: Any) -> Self:
        """Make a new agent with these subtasks and options, and with a fresh controller.

        Args:
            env: the new task. It must have the same actions, and what the options see: their
                `option_inputs`, or without those the same observations.
            frozen: keep the options as they are, so that only the controller learns.
            settings: settings of the new agent that differ from this one's, except those that
                the network is built from.

        Returns:
            The new agent. This one is not changed.
        """
        new: Self = sibling(self, env, settings)
        new.policy.take_options(self.policy)
        new.times_achieved = self.times_achieved.copy()
        return new.freeze_options(frozen)

    @property
    def options(self) -> SubtaskOptions:
        """A copy of the subtasks' options and then the actions, which take raw observations."""
        return SubtaskOptions(self.policy)

    def inspect(self, observations: Any) -> Inspection:
        """Return the values, terminations, chances of being chosen and policies of the choices.

        Args:
            observations: one raw observation, or a batch (a dict of arrays for a Dict space).

        Returns:
            Arrays with a row for each observation, and a column for each subtask and then for each
            action.
        """
        seen, _ = self.policy.obs_to_tensor(self._as_seen(observations))
        raw, _ = self.policy.obs_to_tensor(as_batch(observations, self.observation_space))
        return self.policy.inspect(seen, raw=each(to_numpy, raw))

    @torch.no_grad()
    def representation(self, observations: Any) -> NDArray[np.float64]:
        """Return the learned eigenfunctions of the Laplacian, from which subtasks are discovered.

        Args:
            observations: one raw observation, or a batch (a dict of arrays for a Dict space).

        Returns:
            `f[i, j]`, smoothest first and without the constant one. Option 2j climbs column j, and
            option 2j + 1 descends it.
        """
        if self.policy.laplacian is None:
            raise ValueError("there is a representation only if subtasks is a number above 0")
        tensors, _ = self.policy.obs_to_tensor(self._as_seen(observations))
        return to_numpy(self.policy.averaged(tensors).f).astype(np.float64)
