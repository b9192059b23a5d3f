"""What `OptionCritic`, `A2OC` and `DQNOC` share: the network, the loss and its gradient step."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from gym_options import _checks as check
from gym_options._running import diversity
from gym_options.agents.deep import losses
from gym_options.agents.deep.batches import to_numpy
from gym_options.agents.deep.collecting import CallAndReturn
from gym_options.agents.deep.defaults import Defaults
from gym_options.agents.deep.experience import Experience
from gym_options.agents.deep.heads import Heads, of_option
from gym_options.agents.deep.initiation import checked_initiation
from gym_options.agents.deep.learned_options import LearnedOptions
from gym_options.agents.deep.losses import Batch
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.rollout import Rollout
from gym_options.agents.deep.tables import heads_at, states_of
from gym_options.agents.deep.transfer import transferred
from gym_options.agents.deep.updates import CompiledUpdater, Updater
from gym_options.agents.inspection import Inspection
from gym_options.agents.presets import Presets


class OptionAlgorithm(CallAndReturn, Presets):
    """The base of the deep option-critics. They all take these arguments.

    Args:
        policy: "MlpPolicy", "CnnPolicy" (for images), "MultiInputPolicy" (for a Dict), or a
            subclass of `OptionCriticPolicy`.
        env: an id, a Gymnasium env or vector env, or an SB3 `VecEnv`.
        learning_rate: the step size, or a function of the share of training that remains.
        n_options: how many options to learn.
        option_inputs: the keys of a Dict observation, or the indices of a vector, that the options
            see. The values and the policy over options see everything.
        sharing: the share of each option's policy logits and value that is the mean of all options.
            It lets every option learn from every step, so that having several costs little.
        persistence: how strongly each option favours an action of its own at the start: the lead
            of that action's logit, or for Box actions that many sixths of the range.
        initial_termination: each option's probability of ending, at the start. The terminations'
            entropy bonus is relative to it, and so draws them back to it.
        normalize_observations: standardise Box observations, except large images, by their running
            mean and deviation. None does so unless you bring a features extractor.
        fourier_octaves: octaves of sines and cosines to add for each bounded entry of a vector, so
            that near places are told apart. None is 4 if `option_inputs` leave the options at most
            four such numbers, as a position is, and otherwise 0.
        compile: compile each update whole with `torch.compile`. That takes a C++ compiler and
            some tens of seconds, and then saves most of a small network's time.
        bfloat16: run the image trunk, or your features extractor, in bfloat16.
        policy_kwargs: arguments of `OptionCriticPolicy`.
        use_sde: must be False.
        stats_window_size: how many episodes the logged means cover.
        tensorboard_log: a folder for TensorBoard's logs.
        verbose: 1 prints the logs.
        seed: fixes the run. On a GPU that also takes `torch.use_deterministic_algorithms`.
        device: where the network runs.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), OptionCriticPolicy
    )
    FIXED = CallAndReturn.FIXED | {
        "n_options",
        "option_inputs",
        "sharing",
        "persistence",
        "initial_termination",
        "normalize_observations",
        "fourier_octaves",
    }
    DEFAULTS: ClassVar[Defaults]

    gamma: float
    max_grad_norm: float
    ent_coef: float | None
    termination_ent_coef: float | None
    deliberation_cost: float | None

    def __init__(
        self,
        policy: str | type[OptionCriticPolicy],
        env: Any,
        *,
        learning_rate: Any = 1e-3,
        n_options: int = 4,
        option_inputs: Sequence[str] | Sequence[int] | None = None,
        sharing: float | None = None,
        persistence: float | None = None,
        initial_termination: float | None = None,
        normalize_observations: bool | None = None,
        fourier_octaves: int | None = None,
        compile: bool = False,
        bfloat16: bool = False,
        policy_kwargs: dict[str, Any] | None = None,
        use_sde: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
    ) -> None:
        super().__init__(
            policy,
            env,
            policy_base=OptionCriticPolicy,
            policy_kwargs=policy_kwargs,
            learning_rate=learning_rate,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            use_sde=use_sde,
        )
        self.n_options = n_options
        self.option_inputs = option_inputs
        self.sharing = sharing
        self.persistence: Any = persistence
        self.initial_termination: Any = initial_termination
        self.normalize_observations = normalize_observations
        self.fourier_octaves = fourier_octaves
        self.compile = compile
        self.bfloat16 = bfloat16
        self.stats_window_size = stats_window_size

    def _policy_settings(self) -> dict[str, Any]:
        """Return the arguments of the policy that follow from the agent's settings."""
        standardise = self.normalize_observations
        if standardise is None:
            standardise = "features_extractor_class" not in self.policy_kwargs
        return {
            "n_options": self.n_options,
            "option_inputs": self.option_inputs,
            "sharing": self.sharing,
            "convolve": self.convolves,
            "normalize_observations": standardise,
            "fourier_octaves": self.fourier_octaves,
        }

    def _setup_model(self) -> None:
        self._begin_setup()
        for name in self.policy_kwargs.keys() & {
            "n_options",
            "option_inputs",
            "sharing",
            "initiation",
        }:
            setattr(self, name, self.policy_kwargs.pop(name))
        self._fill_in_defaults()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space,
            self.action_space,
            self.lr_schedule,
            **self._policy_settings() | self.policy_kwargs,
        ).to(self.device)
        self.policy.network.start_options(
            persistence=self.persistence, termination=self.initial_termination
        )
        self._seed_streams(self.seed)
        self._updater = Updater(self._loss, self.policy.optimizer)
        self.freeze_options(self.options_frozen)
        self._finish_setup()

    def _defaults(self) -> dict[str, Any]:
        """Return what None means, for this kind of task, in each setting that can be None."""
        return self.DEFAULTS.for_task(
            self.observation_space,
            self.action_space,
            option_inputs=self.option_inputs,
            own_extractor="features_extractor_class" in self.policy_kwargs,
        )

    def _fill_in_defaults(self) -> None:
        for name, value in self._defaults().items():
            if getattr(self, name) is None:
                setattr(self, name, value)

    def _apply_settings(self) -> None:
        self._fill_in_defaults()
        super()._apply_settings()
        network = self.policy.network
        encoders = [x for x in (network.encoder, network.option_encoder) if x is not None]
        if self.bfloat16 and not any(encoder.has_extractor for encoder in encoders):
            raise ValueError("bfloat16 needs images, or a features_extractor_class")
        for encoder in encoders:
            encoder.in_bfloat16 = self.bfloat16
        self.policy.initiation = checked_initiation(
            vars(self).get("initiation"), self.observation_space, self.n_options
        )
        check.choice("cost_discount", vars(self).get("cost_discount"), [None, 0, self.gamma])

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_last_batch", "_states"]

    # Learning.

    def loss_terms(self, heads: Heads, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of the loss. They are summed, and each is logged as `train/NAME`.

        Override this to add a term, or to replace one by using its name.

        Args:
            heads: the network's outputs for the batch's states, with gradients.
            batch: what is fixed about the steps.

        Returns:
            A tensor of one number for each name.
        """
        log_prob, entropy = heads.actions.log_prob_and_entropy(
            heads.policy_of(batch.option), batch.action
        )
        logit = of_option(heads.termination_logits, batch.last_option)
        beta = logit.sigmoid()
        terms = {
            "policy_loss": losses.policy_loss(log_prob, batch),
            "termination_loss": losses.termination_loss(beta, batch),
        }
        if (weight := self._policy_entropy_weight()) is not None:
            terms["entropy_loss"] = losses.entropy_loss(entropy, weight=weight)
        if weight := self.termination_ent_coef:
            terms["termination_entropy_loss"] = losses.termination_entropy_loss(
                logit, beta, batch, weight=weight, prior=self.initial_termination
            )
        return terms

    def _policy_entropy_weight(self) -> Tensor | float | None:
        return self.ent_coef or None

    def _loss(self, batch: Batch) -> dict[str, Tensor]:
        heads = heads_at(self.policy.network, self._states, batch.observations, batch.allowed)
        return self.loss_terms(heads, batch)

    def _experience(self, rollout: Rollout) -> Experience:
        return Experience(
            rollout, self.policy, gamma=self.gamma, options_learn=not self.options_frozen
        )

    def _descend(self, minibatches: Iterable[Batch], *, alike: bool = False) -> None:
        """Take a gradient step on each one. Only the sums for the log then leave the device.

        `alike` promises that they all have the same shapes, so that only the first is checked.
        """
        kind, optimizer = CompiledUpdater if self.compile else Updater, self.policy.optimizer
        if type(self._updater) is not kind or self._updater.optimizer is not optimizer:
            self._updater = kind(self._loss, optimizer)
        self._states = states_of(self.policy.network)
        with self._updater.steps(max_grad_norm=self.max_grad_norm, alike=alike):
            for minibatch in minibatches:
                if not self.policy.training:
                    self._enter_training_mode()
                self._updater.step(minibatch)
                self._n_updates += 1
                self._last_batch = minibatch
        self._read_losses()

    def _enter_training_mode(self) -> None:
        self.policy.set_training_mode(True)
        for module in self.policy.network.option_modules() if self.options_frozen else ():
            module.eval()

    @torch.no_grad()
    def _drift(self, batch: Batch) -> tuple[Heads, Tensor]:
        """Return the heads, and the log of π over what it was before the updates."""
        self.policy.set_training_mode(False)
        heads = self.policy.network(batch.observations, batch.allowed)
        log_prob, _ = heads.actions.log_prob_and_entropy(
            heads.policy_of(batch.option), batch.action
        )
        return heads, log_prob - batch.old_log_prob

    def dump_logs(self) -> None:
        """Write the logs: means of the loss terms and option statistics since the last call."""
        record = self.logger.record
        if (batch := vars(self).pop("_last_batch", None)) is not None:
            heads, log_ratio = self._drift(batch)
            usage = self._counts.statistics()["usage"]
            record(
                "options/diversity", diversity(to_numpy(heads.distances_from(batch.option)), usage)
            )
            record("train/approx_kl", losses.approximate_kl(log_ratio).item())
            if batch.clip_range is not None:
                clipped = log_ratio.expm1().abs() > batch.clip_range
                record("train/clip_fraction", clipped.float().mean().item())
            if (log_std := self.policy.network.log_std) is not None:
                record("train/std", log_std.detach().exp()[batch.option].mean().item())
        super().dump_logs()

    # Using what was learned.

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Choose actions: follow each env's option, or choose another where it ends.

        Args:
            observation: one observation, or a batch with one for each env. As everywhere in SB3, a
                model that was trained under `VecNormalize` takes them normalised.
            state: what the last call returned. Without it, options are chosen afresh.
            episode_start: for each env, whether its episode has just begun.
            deterministic: take modes, and end each option at its median duration.

        Returns:
            The actions, and the `state` to pass back in. `state.option` is each env's option.
        """
        return self.policy.predict(observation, state, episode_start, deterministic)

    def freeze_options(self, frozen: bool = True) -> Self:
        """Fix the options' policies and terminations, so that only the choice among them learns.

        Args:
            frozen: False lets them learn again.

        Returns:
            The agent.
        """
        self.options_frozen, network = frozen, self.policy.network
        for module in network.option_modules():
            module.requires_grad_(not frozen)
        if network.log_std is not None:
            network.log_std.requires_grad_(not frozen)
        self.policy.optimizer.zero_grad()
        self.policy.set_training_mode(False)
        return self

    def transfer(self, env: Any, frozen: bool = True, **settings: Any) -> Self:
        """Make a new agent with these options, and with fresh values and policy over options.

        Args:
            env: the new task. It must have the same actions, and what the options see: their
                `option_inputs`, or without those the same observations.
            frozen: keep the options as they are, so that only the choice among them learns.
            settings: settings of the new agent that differ from this one's, except those that
                the network is built from.

        Returns:
            The new agent. This one is not changed.
        """
        return transferred(self, env, settings).freeze_options(frozen)

    @property
    def options(self) -> LearnedOptions:
        """A copy of the learned options, as callables of the env's raw observations."""
        return LearnedOptions(self.policy, self.get_vec_normalize_env())

    @torch.no_grad()
    def inspect(self, observations: Any) -> Inspection:
        """Return the options' values, terminations, chances of being chosen and policies.

        Args:
            observations: one raw observation, or a batch (a dict of arrays for a Dict space).

        Returns:
            Arrays with a row for each observation.
        """
        self.policy.set_training_mode(False)
        heads = self.policy.heads(self.policy.obs_to_tensor(self._as_seen(observations))[0])

        def array(tensor: Tensor) -> Any:
            return to_numpy(tensor).astype(np.float64)

        return Inspection(
            q=array(heads.q),
            beta=array(heads.beta),
            mu=array(heads.mu),
            policy=array(heads.actions.summary(heads.policy_rows)),
            value=array(heads.value),
        )

    def export(self, path: str | Path) -> None:
        """Write the deterministic agent as a graph that runs without this library.

        The graph takes a batch of raw observations (an input for each key of a Dict) and the
        option state, `option` and `survival`. It returns `action`, `next_option` and
        `next_survival`. At the start of an episode, `option` is `n_options`.

        Args:
            path: a `.onnx` file, which needs the `export` extra, or a `.pt2` file for
                `torch.export.load`.
        """
        from gym_options.agents.deep.export import OptionCriticStep, write

        write(OptionCriticStep(self, self.policy), path)
