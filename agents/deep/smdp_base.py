"""What `SMDPDQN` and `SMDPPPO` share: the wrapper's gamma and masks, and true episode logs."""

import functools
import io
from pathlib import Path
from typing import Any, ClassVar, Self

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, is_vecenv_wrapped
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options._running import usage_logs
from gym_options.agents.deep.algorithm import DeepAlgorithm
from gym_options.agents.deep.batches import count, each, take, to_numpy
from gym_options.agents.deep.encoders import (
    SMALLEST_FOR_DQN_TRUNK,
    DictTrunks,
    ImageTrunk,
    fits_dqn_trunk,
    is_picture,
)
from gym_options.agents.deep.scaling import ValueScale, weight_and_bias
from gym_options.agents.deep.spaces import check_observations, parts_of
from gym_options.agents.inspection import Inspection
from gym_options.envs.vec_env import DUMMY_STEP
from gym_options.execution import Initiations
from gym_options.wrappers.preferences import Preferred
from gym_options.wrappers.smdp import SMDPSpec


class PrimitiveMonitor(VecEnvWrapper):
    """Puts undiscounted returns and primitive steps in `info["episode"]`, over a Monitor's."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._totals = np.zeros((self.num_envs, 2))

    def reset(self) -> Any:
        self._totals[:] = 0
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        if not np.isfinite(rewards).all():
            raise ValueError("env returned a NaN or infinite reward")
        for e, info in enumerate(infos):
            if DUMMY_STEP not in info:
                self._totals[e] += info["undiscounted_reward"], info["duration"]
            if dones[e]:
                score, steps = self._totals[e].tolist()
                info["episode"] = {**info.get("episode", {}), "r": score, "l": int(steps)}
                self._totals[e] = 0
        return observations, rewards, dones, infos


class _EnvFinder(cloudpickle.Pickler):
    """Walks through all that some callables refer to, and notes whether an env is among it."""

    found = False

    def persistent_id(self, value: Any) -> int | None:
        self.found |= (is_env := isinstance(value, gym.Env))
        return 0 if is_env else None


def _reads_an_env(initiations: Initiations) -> bool:
    (finder := _EnvFinder(io.BytesIO())).dump(initiations.tests)
    return finder.found


def _spread_bytes(keys: list[str], _: nn.Module, inputs: tuple[Any]) -> Any:
    """Show an extractor log(1 + x) for the bytes x of some images, in place of x / 255."""
    if not isinstance(seen := inputs[0], dict):
        return (255 * seen).log1p()
    return seen | {key: (255 * seen[key]).log1p() for key in keys}


def _spreading_extractor(kind: Any, keys: list[str], space: Any, **settings: Any) -> nn.Module:
    extractor: nn.Module = kind(space, **settings)
    extractor.register_forward_pre_hook(functools.partial(_spread_bytes, keys))
    return extractor


class SMDPAlgorithm(DeepAlgorithm):
    """The base of the agents that choose among given options.

    Attributes:
        num_timesteps: the decisions so far.
        primitive_steps: the wrapped env's steps so far.
        value_scale: gives the critic's outputs the rewards' units.
        stream: the random numbers of `predict`.
        option_names: the wrapper's options' names; an option with none has "".
        spreads_small_images: whether images too small for the DQN trunk are seen as log(1 + x).
            They often hold small codes, as MiniGrid's do, which x / 255 would all but erase.
    """

    DEFAULTS: ClassVar[dict[str, Any]]
    gamma: float
    smdp: SMDPSpec
    option_names: tuple[str, ...] = ()
    primitive_steps = 0
    _step_budget: int | None = None

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        gamma: float | None = None,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        settings = self.DEFAULTS | settings | {"_init_setup_model": False}
        super().__init__(policy, env, **settings)
        self.spreads_small_images = True
        self._read_wrapper(gamma)
        if _init_setup_model:
            self._setup_model()

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = DeepAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if not wrapped.has_attr("smdp"):
            raise ValueError("env must be wrapped in gym_options.wrappers.SMDPWrapper")
        return (
            wrapped if is_vecenv_wrapped(wrapped, PrimitiveMonitor) else PrimitiveMonitor(wrapped)
        )

    def _read_wrapper(self, gamma: float | None) -> None:
        """Take over the wrapper's settings. A `gamma` from elsewhere must agree with them."""
        if self.env is not None:
            specs = self.env.get_attr("smdp")
            gammas = {spec.gamma for spec in specs} | ({gamma} - {None})
            if len(gammas) > 1:
                raise ValueError(
                    f"gamma comes from the SMDPWrapper and must be one value, got {gammas}"
                )
            self.smdp, vars(self)["gamma"] = specs[0], specs[0].gamma
            self.option_names = specs[0].names
        # What an env says of its own state says nothing of another env, or of a saved copy.
        if "smdp" in vars(self) and _reads_an_env(self.smdp.initiations):
            self.smdp = self.smdp._replace(initiations=Initiations([]))

    def _apply_settings(self) -> None:
        super()._apply_settings()
        self._read_wrapper(self.gamma)

    def _policy_settings(self) -> dict[str, Any]:
        """Return `policy_kwargs`, with our trunk for images on which SB3's would fail."""
        settings = dict(self.policy_kwargs)
        pictures: list[Any] = [
            x for x in parts_of(self.observation_space).values() if is_picture(x)
        ]
        any_type = not settings.get("normalize_images", True)
        known = [x for x in pictures if is_image_space(x, normalized_image=any_type)]
        fit = all(min(x.shape[1:]) >= SMALLEST_FOR_DQN_TRUNK for x in known)
        if isinstance(self.observation_space, spaces.Dict):
            return settings if fit else {"features_extractor_class": DictTrunks} | settings
        if self.policy_class is not self.policy_aliases["CnnPolicy"]:
            return settings
        if not pictures:
            raise ValueError(
                f"CnnPolicy needs image observations, got {self.observation_space}; use MlpPolicy"
            )
        return settings if known and fit else {"features_extractor_class": ImageTrunk} | settings

    def _setup_model(self) -> None:
        given, self.policy_kwargs = (
            self.policy_kwargs,
            self._with_spreading(self._policy_settings()),
        )
        super()._setup_model()  # type: ignore[safe-super]
        self.policy_kwargs = given
        self._usage = np.zeros(spaces.flatdim(self.action_space))
        self.value_scale = ValueScale().to(self.device)
        for layer in self._value_layers():
            layer.register_forward_hook(self.value_scale.hook)
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def _with_spreading(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Make the log(1 + x) part of the extractor, so that a policy saved alone has it too."""
        parts = parts_of(self.observation_space)
        small = [key for key, x in parts.items() if is_image_space(x) and not fits_dqn_trunk(x)]
        own = self.policy_kwargs.keys() & {"features_extractor_class", "normalize_images"}
        stock = self.policy_class in self.policy_aliases.values()
        if own or not (stock and self.spreads_small_images and small):
            return settings
        name = "features_extractor_class"
        kind = settings.get(name, FlattenExtractor)
        return settings | {name: functools.partial(_spreading_extractor, kind, small)}

    def _value_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs are values."""
        raise NotImplementedError

    def _follow_values(self, *, targets: Tensor, errors: Tensor) -> None:
        layers = map(weight_and_bias, self._value_layers())
        self.value_scale.update(targets=targets.flatten(), errors=errors.flatten(), layers=layers)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "value_scale"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rng", "stream", "_usage", "_step_budget"]

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the env, the global generators (as SB3 does), training and `predict`.

        Args:
            seed: None draws one.
        """
        super().set_random_seed(seed)
        entropy = None if seed is None else [seed, self.num_timesteps]
        self._rng, self.stream = np.random.default_rng(entropy).spawn(2)

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict` alone.

        Args:
            seed: a whole number.
        """
        self.stream = np.random.default_rng(seed)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *more: Any,
        **named: Any,
    ) -> Any:
        if self.env is None:
            raise ValueError("env is missing: pass it to load, or call set_env")
        self._read_wrapper(self.gamma)
        if reset_num_timesteps:
            self.primitive_steps = 0
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *more, **named)

    def learn_steps(self, steps: int, **settings: Any) -> Self:
        """Learn for a number of primitive steps, where `learn` counts decisions.

        Schedules follow those steps too, so the budget is comparable with a flat agent's.

        Args:
            steps: of the wrapped env, over all its copies. The last options run to their ends.
            settings: `log_interval` or `tb_log_name`, as for `learn`.

        Returns:
            The agent.
        """
        self._step_budget = steps = check.integer("steps", steps)
        try:
            stop = ConvertCallback(lambda *_: self.primitive_steps < steps)
            return self.learn(steps, stop, reset_num_timesteps=True, **settings)
        finally:
            self._step_budget = None

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        if self._step_budget:
            num_timesteps = min(self.primitive_steps, self._step_budget)
        super()._update_current_progress_remaining(num_timesteps, total_timesteps)

    def dump_logs(self, *arguments: Any) -> None:
        """Write the logs, with each option's share of the steps since the last call.

        Args:
            arguments: those of the SB3 algorithm's `dump_logs`.
        """
        for key, share in usage_logs(self._usage, self.option_names).items():
            self.logger.record(key, share)
        self._usage[:] = 0
        super().dump_logs(*arguments)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        super()._update_info_buffer(infos, dones)
        for info in infos:
            if DUMMY_STEP in info:
                self.num_timesteps -= 1
            else:
                self.primitive_steps += int(info["duration"])
                self._usage[info["option"]] += info["duration"]
                self.logger.record_mean("options/mean_duration", info["duration"])
        self.logger.record("time/primitive_steps", self.primitive_steps)

    def _scorer(self) -> nn.Module:
        """Return the module that maps observations to the options' values or logits."""
        raise NotImplementedError

    def _ranks(
        self, scores: NDArray[Any], rng: np.random.Generator | None
    ) -> NDArray[np.floating[Any]]:
        """Return numbers whose greatest, among any options, is a draw among them; or the mode."""
        raise NotImplementedError

    @torch.no_grad()
    def _scores(self, observation: Any) -> tuple[NDArray[Any], bool]:
        self.policy.set_training_mode(False)
        check_observations(observation, self.observation_space)
        tensors, batched = self.policy.obs_to_tensor(observation)
        return to_numpy(self._scorer()(tensors)), batched

    def _masks(self, observation: Any, action_masks: Any, shape: tuple[int, ...]) -> Any:
        """Return the given masks, or what the observation alone says of the initiation sets."""
        if action_masks is not None:
            masks = np.asarray(action_masks, dtype=bool)
            if masks.shape not in (shape, shape[1:]):
                raise ValueError(f"action_masks must have the shape {shape}, got {masks.shape}")
            return np.broadcast_to(masks, shape)
        if not self.smdp.initiations.tests or self.smdp.observation_space != self.observation_space:
            return np.ones(shape, dtype=bool)
        if self._vec_normalize_env is not None:
            observation = self._vec_normalize_env.unnormalize_obs(observation)
        batch = each(np.asarray, observation)
        batch = batch if self.policy.is_vectorized_observation(batch) else take(batch, None)
        rows = [self.smdp.initiations(take(batch, i), required=False) for i in range(count(batch))]
        return np.array(rows, dtype=bool)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> Any:
        """Choose an option that can start.

        Args:
            observation: one observation, or a batch with one for each env.
            state: returned as it is.
            episode_start: not needed, since the agent has no memory.
            deterministic: take the best option, in place of a draw.
            action_masks: which options can start. Without them, the result also ranks the other
                options, and the `SMDPWrapper` that gets it runs the best that can start there.

        Returns:
            The options, and `state`.
        """
        scores, batched = self._scores(observation)
        ranks = self._ranks(scores, None if deterministic else self.stream)
        masks = self._masks(observation, action_masks, scores.shape)
        options = np.where(masks, ranks, -np.inf).argmax(axis=1)
        if not batched:
            options, ranks = options.squeeze(axis=0), ranks[0]
        return (Preferred.of(options, ranks) if action_masks is None else options), state

    def inspect(self, observations: Any, action_masks: Any = None) -> Inspection:
        """Return the chances of choosing each option, and the values.

        Args:
            observations: one raw observation, or a batch (a dict of arrays for a Dict space).
            action_masks: which options can start; needed if the observation alone does not say.

        Returns:
            Arrays with a row for each observation. The wrapper holds the options, so `beta` and
            `policy` are None; so is `q` for `SMDPPPO`, which learns no option values.
        """
        seen = self._as_seen(observations)
        scores = self._scores(seen)[0].astype(np.float64)
        return self._inspection(seen, scores, self._masks(seen, action_masks, scores.shape))

    def _inspection(self, seen: Any, scores: NDArray[Any], masks: NDArray[Any]) -> Inspection:
        raise NotImplementedError

    def export(self, path: str | Path) -> None:
        """Write the deterministic agent as a graph that runs without this library.

        The graph takes a batch of raw observations (an input for each key of a Dict) and their
        `action_masks`, and returns each one's option as `action`.

        Args:
            path: a `.onnx` file, which needs the `export` extra, or a `.pt2` file for
                `torch.export.load`.
        """
        from gym_options.agents.deep.export import ChooserStep, write

        write(ChooserStep(self, self._scorer(), self.value_scale), path)
