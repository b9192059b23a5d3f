"""`OptionCriticPolicy`: the option network as an SB3 policy."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options._running import OptionState, options_so_far
from gym_options._sampling import Stream, new_stream
from gym_options.agents.deep import acting, augmented, migration
from gym_options.agents.deep.actions import Gaussian, actions_of
from gym_options.agents.deep.batches import count, each, stack, to_numpy, to_tensor
from gym_options.agents.deep.encoders import Encoder, check_octaves, fits_dqn_trunk
from gym_options.agents.deep.heads import Heads
from gym_options.agents.deep.initiation import allowed_at, check_some_can_start, checked_initiation
from gym_options.agents.deep.network import OptionNetwork
from gym_options.agents.deep.spaces import check_observation_space, check_observations, layer_sizes
from gym_options.agents.deep.tables import Outputs, outputs_at
from gym_options.agents.option_inputs import OptionInputs
from gym_options.wrappers.augmented_state import MAX_OPTIONS


class OptionCriticPolicy(BasePolicy):
    """Intra-option policies, terminations, option values and a policy over options.

    Args:
        observation_space, action_space, lr_schedule: as SB3 passes them.
        n_options: how many options there are. Without it, the spaces must be those of an
            `AugmentedStateWrapper`, and stock `PPO` and `A2C` can train the policy.
        net_arch: hidden sizes, or `dict(pi=..., vf=...)` for the actor and the critic (`qf` may
            stand for `vf`, and a missing key is no layer). Default: [64, 64], or none after the
            DQN trunk.
        activation_fn: the hidden layers' activation.
        ortho_init: start the linear and convolutional layers orthogonal.
        log_std_init: the log standard deviation of Box actions at the start; by default that of a
            fifth of their range.
        initiation: a table `[s, o]`, or a callable from one observation to a mask over options.
        influence: learn an influence function beside the policy over options (thesis 5.5).
        epsilon: choose options ε-greedily on their values, in place of a learned policy.
        option_inputs: the keys or indices of the observation that the options see; None is all.
        sharing: the share of each option's policy logits and value that is the mean of all options.
        convolve: take every Box of three axes for an image, as `CnnPolicy` does. Otherwise only
            uint8 images are convolved, and outside a Dict only from 36 x 36 pixels.
        normalize_observations: standardise Box observations by the moments that our agents track.
        fourier_octaves: octaves of sines and cosines to add for each bounded entry of a vector.
        use_sde: must be False.
        features_extractor_class, features_extractor_kwargs: an extractor of your own, as in SB3.
            Without a class, the arguments are the image trunk's.
        share_features_extractor: whether the actor and the critic share the extractor. With
            `option_inputs` they cannot.
        normalize_images: divide uint8 images by 255.
        optimizer_class, optimizer_kwargs: the optimiser, as in SB3.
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
        log_std_init: float | None = None,
        initiation: Callable[[Any], Any] | NDArray[Any] | None = None,
        influence: bool = False,
        epsilon: float | None = None,
        option_inputs: Sequence[str] | Sequence[int] | None = None,
        sharing: float = 0.0,
        convolve: bool = False,
        normalize_observations: bool = False,
        fourier_octaves: int = 0,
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
        self.augmented = n_options is None
        if n_options is None:
            if initiation is not None or epsilon is not None or normalize_observations:
                raise ValueError(
                    "initiation, epsilon and normalize_observations do not work under a stock "
                    "algorithm"
                )
            observation_space, action_space, n_options = augmented.inner_spaces(
                observation_space, action_space
            )
        self.n_options = check.integer("n_options", n_options, 1, MAX_OPTIONS)
        check_observation_space(observation_space)
        check_octaves(fourier_octaves, observation_space, features_extractor_class)
        self.initiation = checked_initiation(initiation, observation_space, self.n_options)
        self._everywhere = np.ones((1, self.n_options), dtype=bool)
        inputs = None if option_inputs is None else OptionInputs(option_inputs, observation_space)

        def encoder(space: spaces.Space[Any]) -> Encoder:
            return Encoder(
                space,
                extractor_class=features_extractor_class,
                extractor_kwargs=features_extractor_kwargs or {},
                convolve=convolve,
                normalize_images=normalize_images,
                standardise=normalize_observations,
                octaves=fourier_octaves,
            )

        shared = encoder(observation_space)
        own = None
        if inputs is not None or not share_features_extractor:
            own = encoder(observation_space if inputs is None else inputs.space)
        if net_arch is None:
            on_trunk = fits_dqn_trunk(observation_space) and (
                shared.trunks or type(shared.extractor).__name__ == "NatureCNN"
            )
            net_arch = [] if on_trunk else [64, 64]
        self.network = OptionNetwork(
            encoder=shared,
            option_encoder=own,
            option_inputs=inputs,
            actions=actions_of(action_space),
            n_options=self.n_options,
            net_arch=layer_sizes(net_arch),
            activation_fn=activation_fn,
            ortho_init=ortho_init,
            log_std_init=log_std_init,
            influence=influence,
            greedy=epsilon is not None,
            sharing=check.number("sharing", sharing, 0, 0.99),
        )
        self._epsilon = acting.LEARNED
        if epsilon is not None:
            self.set_epsilon(epsilon)
        if optimizer_kwargs is None and optimizer_class is torch.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5, "fused": True}
        self.optimizer_class, self.optimizer_kwargs = optimizer_class, optimizer_kwargs or {}
        settings: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = optimizer_class(self.parameters(), **settings)
        migration.accept_format_1(self)
        # SB3 seeds torch before it builds a policy, so this follows the algorithm's seed.
        self.stream = new_stream(int(torch.randint(2**62, ())))

    @property
    def epsilon(self) -> float | None:
        """The share of options that are chosen at random; None under a learned policy."""
        return self._epsilon if self.network.greedy else None

    def set_epsilon(self, epsilon: float) -> None:
        """Set the share of options that an ε-greedy policy chooses at random.

        Args:
            epsilon: from 0 to 1.
        """
        if epsilon != self._epsilon:
            self._epsilon = check.number("epsilon", epsilon, 0, 1)
            self.network.epsilon.fill_(epsilon)

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict`.

        Args:
            seed: a whole number.
        """
        self.stream = new_stream(seed)

    def snapshot(self) -> Self:
        """Return a copy in evaluation mode, without the optimiser."""
        memo: dict[int, Any] = {id(self.optimizer): None}
        for module in self.modules():  # Pruning keeps the weights that it computed last.
            memo |= {id(x): x.detach().clone() for x in vars(module).values() if torch.is_tensor(x)}
        return copy.deepcopy(self, memo).eval().requires_grad_(False)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**self._given, "epsilon": self.epsilon, "initiation": self.initiation}

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        check_observations(observation, self.observation_space)
        return super().obs_to_tensor(observation)

    def allowed(self, observations: Any) -> NDArray[np.bool_] | None:
        """Return `allowed[i, o]`, whether each option can start; None if all always can.

        Args:
            observations: a batch of arrays or of tensors.
        """
        if self.initiation is not None:
            observations = each(lambda x: to_numpy(x) if torch.is_tensor(x) else x, observations)
        return allowed_at(self.initiation, observations, self.n_options)

    def heads(self, observations: Any) -> Heads:
        """Run the network.

        Args:
            observations: a batch of the env's own, as tensors.

        Returns:
            Its outputs, with gradients.
        """
        allowed = self.allowed(observations)
        heads: Heads = self.network(
            observations, None if allowed is None else to_tensor(allowed, self.device)
        )
        return heads

    def decide(
        self,
        observations: Any,
        *,
        last_option: NDArray[np.int64],
        allowed: NDArray[np.bool_] | None,
        stream: Stream,
        deterministic: bool = False,
        survival: Any = None,
        read: Callable[[OptionNetwork, Any], Outputs] = outputs_at,
    ) -> tuple[NDArray[Any], OptionState]:
        """Take one call-and-return step: end options, choose new ones, and choose their actions.

        Args:
            observations: a batch of tensors.
            last_option: each env's option so far; `n_options` means none.
            allowed: which options can start; None is all.
            stream: the random numbers.
            deterministic: take modes, and end options at their median durations.
            survival: each option's probability of having lasted so far.
            read: gives the network's outputs.

        Returns:
            The actions, as rows for `network.actions.to_env`, and the options' state.
        """
        option = last_option.astype(np.int64)
        switched = np.empty(len(option), dtype=bool)
        survival = np.zeros(len(option)) if survival is None else np.array(survival, dtype=float)
        with torch.inference_mode():
            policies, logits, get_scores = read(self.network, observations)
            if acting.terminate(logits, option, survival, stream, deterministic, switched):
                if allowed is not None:
                    check_some_can_start(allowed, switched, observations)
                scores = get_scores()
                allowed = self._everywhere if allowed is None else allowed
                scratch = np.empty(scores.shape[1])
                acting.choose_options(
                    scores, allowed, self._epsilon, switched, stream, deterministic, scratch, option
                )
        actions = self.choose_actions(policies, option, stream, deterministic)
        return actions, OptionState(option, switched, survival)

    def choose_actions(
        self, policies: NDArray[Any], option: NDArray[np.int64], stream: Stream, deterministic: bool
    ) -> NDArray[Any]:
        """Return the running options' actions. Box actions are not clipped.

        Args:
            policies: `Heads.policy_rows`, as an array.
            option: the running option of each row.
            stream: the random numbers.
            deterministic: take modes.
        """
        kind = self.network.actions
        if isinstance(kind, Gaussian):
            action: NDArray[Any] = np.empty((len(option), kind.size), dtype=np.float32)
            acting.choose_continuous(policies, option, stream, deterministic, action)
        else:
            action = np.empty((len(option), kind.size), dtype=np.int64)
            acting.choose_discrete(policies, option, kind.choices, stream, deterministic, action)
        return action

    def _joined(self, actions: NDArray[Any], state: OptionState) -> NDArray[Any]:
        rows = np.column_stack([state.switched, state.option, actions])
        return rows.astype(self.action_space.dtype)

    def _split(self, observations: Any) -> tuple[Any, Tensor]:
        """Return the env's own observations and the last options, which only a wrapper shows."""
        if self.augmented:
            return augmented.split_observation(observations)
        return observations, torch.full((count(observations),), self.n_options, device=self.device)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], OptionState]:
        """Choose actions by call-and-return.

        Args:
            observation: one observation, or a batch with one for each env.
            state: what the last call returned. Without it, options are chosen afresh.
            episode_start: for each env, whether its episode has just begun.
            deterministic: take modes, and end each option at its median duration.

        Returns:
            The actions, and the `state` to pass back in.
        """
        if self.training:
            self.set_training_mode(False)
        tensors, batched = self.obs_to_tensor(observation)
        tensors, shown = self._split(tensors)
        last_option = options_so_far(state, episode_start, n=len(shown), none=self.n_options)
        rows, state = self.decide(
            tensors,
            last_option=to_numpy(shown) if self.augmented else last_option,
            allowed=self.allowed(tensors),
            stream=self.stream,
            deterministic=bool(deterministic),
            survival=None if state is None else state[2],
        )
        actions = self.network.actions.to_env(rows)
        if self.augmented:
            actions = self._joined(actions, state)
        return (actions if batched else actions.squeeze(axis=0)), state

    @torch.no_grad()
    def option_distances(self, observations: Any, running: NDArray[np.int64]) -> NDArray[Any]:
        """Return `[i, o]`, each option's total variation from the running one, for a sequence.

        Args:
            observations: single ones.
            running: the option that ran at each.
        """
        heads = self.heads(self._split(self.obs_to_tensor(stack(observations))[0])[0])
        return to_numpy(heads.distances_from(to_tensor(running, self.device)))

    @torch.no_grad()
    def option_actions(self, observations: Any, option: int, deterministic: bool) -> NDArray[Any]:
        """Return one option's actions for a batch, whatever the terminations say.

        Args:
            observations: a batch.
            option: the one to follow.
            deterministic: take modes.
        """
        self.set_training_mode(False)
        inner, _ = self._split(self.obs_to_tensor(observations)[0])
        policies = to_numpy(self.network.run_actor(self.network.cut(inner))[0])
        running = np.full(len(policies), option)
        rows = self.choose_actions(policies, running, self.stream, bool(deterministic))
        return self.network.actions.to_env(rows)

    # The calls of SB3's actor-critic policies. On the spaces of an AugmentedStateWrapper, an action
    # is (terminate, option, action). Otherwise it is the env's, under an option chosen afresh.

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.forward(observation, deterministic)[0]

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return actions for a batch of tensors, the states' values and the log-probabilities.

        Args:
            obs: a batch of tensors.
            deterministic: take modes.
        """
        inner, last_option = self._split(obs)
        rows, state = self.decide(
            inner,
            last_option=to_numpy(last_option),
            allowed=self.allowed(inner),
            stream=self.stream,
            deterministic=deterministic,
        )
        rows = self._joined(rows, state) if self.augmented else rows
        actions = to_tensor(rows, self.device).reshape(-1, *self.action_space.shape or ())
        values, log_prob, _ = self.evaluate_actions(obs, actions)
        return actions, values, log_prob

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the states' values, the actions' log-probabilities, and the entropies.

        Args:
            obs: a batch of tensors.
            actions: what was done at each.
        """
        inner, last_option = self._split(obs)
        heads = self.heads(inner)
        if self.augmented:
            return augmented.evaluate(heads, last_option, actions)
        rows = actions.reshape(len(actions), 1, -1)
        log_pi, entropy = heads.actions.log_prob_and_entropy(
            heads.policy_rows, rows if isinstance(heads.actions, Gaussian) else rows.long()
        )
        log_prob = (heads.log_mu + log_pi).logsumexp(1)
        return augmented.values(heads, last_option), log_prob, (heads.mu * entropy).sum(1)

    def predict_values(self, obs: Any) -> Tensor:
        """Return a column with each state's value, in reward units.

        Args:
            obs: a batch of tensors.
        """
        inner, last_option = self._split(obs)
        return augmented.values(self.heads(inner), last_option)
