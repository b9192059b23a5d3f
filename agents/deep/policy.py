"""`OptionCriticPolicy`: the option network as an SB3 policy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from gym_options import _checks as check
from gym_options._running import OptionState
from gym_options._sampling import Stream, new_stream
from gym_options.agents.deep import acting, augmented
from gym_options.agents.deep.network import OptionNetwork
from gym_options.agents.deep.safety import check_observation_space
from gym_options.wrappers.augmented_state import MAX_OPTIONS


class Estimates(NamedTuple):
    """The actor's rows, and arrays `[i, o]` in reward units: see `acting.estimate`."""

    actor: NDArray[np.float32]
    q: NDArray[np.float64]
    beta: NDArray[np.float64]
    mu: NDArray[np.float64]
    advantage: NDArray[np.float64]
    u: NDArray[np.float64]


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)


def each(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply a function to batches of observations, key by key if they are dicts."""
    if isinstance(batches[0], dict):
        return {key: function(*(batch[key] for batch in batches)) for key in batches[0]}
    return function(*batches)


class OptionCriticPolicy(BasePolicy):
    """Intra-option policies, terminations, option values and a policy over options.

    Without `n_options`, the spaces must be those of an `AugmentedStateWrapper`, and stock `PPO` and
    `A2C` can train it. The features extractor follows the observation space: the DQN trunk for
    images, one extractor for each key of a Dict, and otherwise none.

    Args:
        net_arch: hidden sizes, or `dict(pi=..., vf=...)`. Default: [64, 64], or none on the trunk.
        initiation: a table `[s, o]`, or a callable from one observation to a mask over options.
        influence: learn an influence function beside the policy over options (thesis 5.5).
        epsilon: choose options epsilon-greedily on their values, in place of a learned policy.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        n_options: int | None = None,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        ortho_init: bool = True,
        log_std_init: float = 0.0,
        initiation: Callable[[Any], Any] | NDArray[Any] | None = None,
        influence: bool = False,
        epsilon: float | None = None,
        use_sde: bool = False,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        share_features_extractor: bool = True,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        given = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__(observation_space, action_space, normalize_images=normalize_images)
        self._given = {**given, "lr_schedule": self._dummy_schedule}
        check.choice("use_sde", use_sde, [False])
        check.choice("share_features_extractor", share_features_extractor, [True])
        self.augmented = n_options is None
        if n_options is None:
            if initiation is not None or epsilon is not None:
                raise ValueError("initiation and epsilon do not work under a stock algorithm")
            observation_space, action_space, n_options = augmented.inner_spaces(
                observation_space, action_space
            )
        self.n_options = check.integer("n_options", n_options, 1, MAX_OPTIONS)
        check_observation_space(observation_space)
        if not isinstance(action_space, spaces.Box):
            check.discrete("action", action_space, "; Box is allowed too")
        self.inner_observation_space, self.inner_action_space = observation_space, action_space
        self.epsilon = epsilon
        self.initiation = initiation
        self._everywhere = np.ones((1, self.n_options), dtype=bool)
        if initiation is not None and not callable(initiation):
            n_states = int(check.discrete("observation", observation_space).n)
            self.initiation = check.array("initiation", initiation, (n_states, n_options), 0, 1) > 0

        extractor_class = features_extractor_class or self._extractor_for(observation_space)
        if net_arch is None:
            net_arch = [] if extractor_class is NatureCNN else [64, 64]
        self.network = OptionNetwork(
            extractor_class(observation_space, **features_extractor_kwargs or {}),
            action_space,
            self.n_options,
            net_arch if isinstance(net_arch, dict) else {"pi": net_arch, "vf": net_arch},
            activation_fn,
            ortho_init,
            log_std_init,
            influence,
        )
        if optimizer_kwargs is None and optimizer_class is torch.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5, "fused": True}
        settings: dict[str, Any] = {"lr": lr_schedule(1), **(optimizer_kwargs or {})}
        self.optimizer = optimizer_class(self.parameters(), **settings)
        # SB3 seeds torch before it builds a policy, so this follows the algorithm's seed.
        self.stream = new_stream(int(torch.randint(2**62, ())))

    @staticmethod
    def _extractor_for(space: spaces.Space[Any]) -> type[BaseFeaturesExtractor]:
        if isinstance(space, spaces.Dict):
            return CombinedExtractor
        return (
            NatureCNN
            if is_image_space(space) and sorted(space.shape or ())[1] >= 36
            else FlattenExtractor
        )

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict`."""
        self.stream = new_stream(seed)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**self._given, "epsilon": self.epsilon}

    def features(self, observations: Any) -> torch.Tensor:
        """Extract features from a batch of the env's own observations, as tensors."""
        space = self.inner_observation_space
        inputs = preprocess_obs(observations, space, self.normalize_images)
        features: torch.Tensor = self.network.extractor(inputs)
        return features

    def allowed(self, observations: Any) -> NDArray[np.bool_]:
        """Return `mask[i, o]` for a batch of observations, or one row if all may always start."""
        if self.initiation is None:
            return self._everywhere
        observations = each(lambda x: to_numpy(x) if torch.is_tensor(x) else x, observations)
        if callable(self.initiation):
            if isinstance(observations, dict):
                rows = zip(*observations.values(), strict=True)
                observations = [dict(zip(observations, row, strict=True)) for row in rows]
            masks = [self.initiation(observation) for observation in observations]
            mask = check.array("initiation masks", masks, (None, self.n_options), 0, 1) > 0
        else:
            mask = self.initiation[observations.reshape(-1)]
        if not (some := mask.any(axis=1)).all():
            raise ValueError(
                f"no option can start at the observation {observations[some.argmin()]}"
            )
        return mask

    @property
    def _epsilon(self) -> float:
        return acting.LEARNED if self.epsilon is None else float(self.epsilon)

    def estimates(
        self, actor: NDArray[Any], critic: NDArray[Any], observations: Any, cost: float
    ) -> Estimates:
        """Read the network's output rows, for a deliberation cost that counts in the values."""
        out, network = np.empty((5, len(actor), self.n_options)), self.network
        shift, scale, allowed = network.value_shift, network.value_scale, self.allowed(observations)
        acting.estimate(actor, critic, allowed, self._epsilon, shift, scale, cost, out)
        return Estimates(actor, out[0], out[1], out[2], out[3], out[4])

    def choose_actions(
        self, actor: NDArray[Any], option: NDArray[np.int64], stream: Stream, deterministic: bool
    ) -> NDArray[np.float32]:
        """Return a row for each env: an action's index, or an unclipped Box action."""
        continuous, width = self.network.continuous, actor.shape[1] // self.n_options - 1
        action = np.empty((len(option), width // 2 if continuous else 1), dtype=np.float32)
        acting.choose_actions(
            actor, option, continuous, stream, deterministic, np.empty(width), action
        )
        return action

    def to_env(self, actions: NDArray[np.float32]) -> NDArray[Any]:
        """Shift or clip rows of `choose_actions` into the env's action space."""
        space: Any = self.inner_action_space
        if self.network.continuous:
            return actions.reshape(-1, *space.shape).clip(space.low, space.high).astype(space.dtype)
        return np.asarray(actions[:, 0].astype(np.int64) + space.start)

    def decide(
        self,
        features: torch.Tensor,
        last_option: NDArray[np.int64],
        allowed: NDArray[np.bool_],
        stream: Stream,
        deterministic: bool = False,
        survival: Any = None,
    ) -> tuple[NDArray[np.float32], OptionState]:
        """Take one call-and-return step. A `last_option` of `n_options` means none."""
        network, n = self.network, self.n_options
        actor, option = to_numpy(network.act(features)), last_option.astype(np.int64)
        switched = np.empty(len(option), dtype=bool)
        survival = np.zeros(len(option)) if survival is None else np.array(survival, dtype=float)
        if acting.terminate(actor, n, option, survival, stream, deterministic, switched):
            critic, mu = to_numpy(network.judge(features)), np.empty(n)
            acting.choose_options(
                critic, allowed, self._epsilon, switched, stream, deterministic, mu, option
            )
        action = self.choose_actions(actor, option, stream, deterministic)
        return action, OptionState(option, switched, survival)

    def _joined(self, actions: NDArray[np.float32], state: OptionState) -> NDArray[Any]:
        rows = np.column_stack([state.switched, state.option, actions])
        return rows.astype(self.action_space.dtype)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], OptionState]:
        """Return actions, and the `state` to pass back in. Without it, options start afresh."""
        if self.training:
            self.set_training_mode(False)
        tensors, batched = self.obs_to_tensor(observation)
        if self.augmented:
            tensors, last = augmented.split_observation(tensors)
        with torch.no_grad():
            features = self.features(tensors)
            n = len(features)
            if state is not None and [np.shape(part) for part in state] != [(n,)] * 3:
                raise ValueError(f"state must be what predict returned for the same {n} envs")
            if self.augmented:
                last_option = to_numpy(last)
            else:
                last_option = np.full(n, self.n_options) if state is None else np.asarray(state[0])
                if episode_start is not None:
                    starts = np.broadcast_to(episode_start, n)
                    last_option = np.where(starts, self.n_options, last_option)
            survival = None if state is None else state[2]
            actions, state = self.decide(
                features,
                last_option,
                self.allowed(tensors),
                self.stream,
                bool(deterministic),
                survival,
            )
        if self.augmented:
            clipped = self.to_env(actions) if self.network.continuous else actions
            actions = self._joined(clipped, state)
        else:
            actions = self.to_env(actions)
        return (actions if batched else actions[0]), state

    def _predict(self, observation: Any, deterministic: bool = False) -> torch.Tensor:
        return self.forward(observation, deterministic)[0]

    # The interface that stock PPO and A2C call, on the spaces of an AugmentedStateWrapper.

    def _augmented_features(self, observations: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.augmented:
            raise ValueError("this call needs a policy made for an AugmentedStateWrapper's spaces")
        inner, last_option = augmented.split_observation(observations)
        return self.features(inner), last_option

    def forward(
        self, obs: Any, deterministic: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return (terminate, option, action) rows, their states' values and log-probabilities."""
        features, last_option = self._augmented_features(obs)
        decision = self.decide(
            features, to_numpy(last_option), self._everywhere, self.stream, deterministic
        )
        actions = torch.as_tensor(self._joined(*decision), device=features.device)
        values, log_prob, _ = augmented.evaluate(self.network, features, last_option, actions)
        return actions, values, log_prob

    def evaluate_actions(
        self, obs: Any, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the values, and the actions' log-probabilities and entropies."""
        return augmented.evaluate(self.network, *self._augmented_features(obs), actions)

    def predict_values(self, obs: Any) -> torch.Tensor:
        """Return the values of augmented states."""
        return augmented.Choices(self.network, *self._augmented_features(obs)).values
