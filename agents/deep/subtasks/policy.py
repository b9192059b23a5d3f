"""`SubtaskPolicy`: acting by a controller over options and actions."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options._running import OptionState, options_so_far
from gym_options._sampling import Stream, new_stream
from gym_options._subtask import Subtask
from gym_options.agents.deep import acting
from gym_options.agents.deep.actions import Softmax
from gym_options.agents.deep.batches import count, each, stack, to_numpy, to_tensor
from gym_options.agents.deep.encoders import Encoder, check_octaves
from gym_options.agents.deep.normalization import unnormalized
from gym_options.agents.deep.spaces import check_observations, critic_sizes
from gym_options.agents.deep.subtasks import losses
from gym_options.agents.deep.subtasks.calls import Status, SubtaskCalls
from gym_options.agents.deep.subtasks.laplacian import Laplacian
from gym_options.agents.deep.subtasks.network import SubtaskNetwork
from gym_options.agents.inspection import Inspection
from gym_options.agents.option_inputs import OptionInputs
from gym_options.options import Tables


def option_tables(subtask_q: NDArray[Any], status: Status, *, termination: float) -> Tables:
    """Return the options, which are greedy for their subtasks, and then each action as one."""
    actions, more = np.eye(subtask_q.shape[2]), ((0, 0), (0, subtask_q.shape[2]))
    return Tables(
        policy=actions[greedy_actions(subtask_q)],
        termination=np.pad(np.where(status.done, 1.0, termination), more, constant_values=1),
        initiation=np.pad(status.can_start, more, constant_values=True),
    )


def greedy_actions(subtask_q: NDArray[Any]) -> NDArray[np.int64]:
    """Return `[i, o + a]`, the action that each choice takes."""
    n, _, n_actions = subtask_q.shape
    return np.hstack([subtask_q.argmax(2), np.tile(np.arange(n_actions), (n, 1))])


def status_of(calls: SubtaskCalls, raw: Any, subtask_q: NDArray[Any]) -> Status:
    """Ask the given subtasks about raw observations, or else the discovered options' values."""
    return calls.status(raw) if len(calls) else losses.discovered_status(subtask_q.max(2))


class SubtaskPolicy(BasePolicy):
    """The `network` that learns, and the running average of its weights, which acts.

    Args:
        observation_space, action_space, lr_schedule: as SB3 passes them.
        subtasks, option_inputs, fourier_octaves: as in `SubtaskDQN`.
        net_arch: the hidden sizes of the controller and of the options. The representation's
            layers are no wider than the last.
        activation_fn: the hidden layers' activation, which follows a `LayerNorm`.
        convolve: take every Box of three axes for an image, as `CnnPolicy` does.
        normalize_observations: standardise Box observations by their running moments. None does so
            unless you bring a features extractor.
        features_extractor_class, features_extractor_kwargs: an extractor of your own, as in SB3.
        normalize_images: divide uint8 images by 255.
        transposed: whether SB3 has moved the images' channels; the agent sets it.
        optimizer_class, optimizer_kwargs: the optimiser, as in SB3.

    Attributes:
        names: those of the controller's `n_options` choices: the subtasks, and then the actions.
        epsilon, option_share, termination, normalizer: the agent keeps these up to date.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        subtasks: int | Sequence[Subtask] = 8,
        option_inputs: Sequence[str] | Sequence[int] | None = None,
        fourier_octaves: int = 0,
        net_arch: Any = (128, 64),
        activation_fn: type[nn.Module] = nn.ReLU,
        convolve: bool = False,
        normalize_observations: bool | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        transposed: bool = False,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        given = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__(observation_space, action_space, normalize_images=normalize_images)
        self._given = {**given, "lr_schedule": self._dummy_schedule}
        actions = Softmax(check.discrete("action", action_space, "; use OptionCritic"))
        check_octaves(fourier_octaves, observation_space, features_extractor_class)
        hidden = critic_sizes(net_arch, "SubtaskDQN")
        if normalize_observations is None:
            normalize_observations = features_extractor_class is None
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

        listed, discovered = ((), subtasks) if isinstance(subtasks, int) else (subtasks, 0)
        self.calls = SubtaskCalls(listed, observation_space, inputs)
        self.calls.transposed = transposed
        self.n_subtasks = len(listed) + discovered
        self.names = [
            *(subtask.name or f"subtask {o}" for o, subtask in enumerate(listed)),
            *(f"{('up', 'down')[o % 2]} f{o // 2 + 1}" for o in range(discovered)),
            *(f"action {actions.space.start + a}" for a in range(actions.outputs)),
        ]
        self.n_options = len(self.names)
        shared = encoder(observation_space)
        seen = observation_space if inputs is None else inputs.space
        apart = inputs is not None or (self.n_subtasks and shared.has_extractor)
        self.network = SubtaskNetwork(
            encoder=shared,
            option_encoder=encoder(seen) if apart else None,
            option_inputs=inputs,
            actions=actions,
            n_subtasks=self.n_subtasks,
            n_functions=(n_functions := -(-discovered // 2)),
            net_arch=hidden,
            activation_fn=activation_fn,
        )
        self.averaged = copy.deepcopy(self.network).requires_grad_(False).eval()
        self.laplacian = Laplacian(n_functions) if discovered else None
        self.reward_sizes: Tensor
        self.register_buffer("reward_sizes", torch.zeros(len(listed)))
        if optimizer_kwargs is None and optimizer_class is torch.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5, "fused": True}
        settings: dict[str, Any] = {"lr": lr_schedule(1), **(optimizer_kwargs or {})}
        self.optimizer = optimizer_class(self.network.parameters(), **settings)
        self.epsilon, self.option_share, self.termination = 0.0, 0.3, 0.05
        self.normalizer: VecNormalize | None = None
        self.stream = new_stream(int(torch.randint(2**62, ())))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._given | {"transposed": self.calls.transposed}

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict`."""
        self.stream = new_stream(seed)

    def train(self, mode: bool = True) -> SubtaskPolicy:
        """Set the mode of `network`. The average stays in evaluation mode."""
        self.training = mode
        self.network.train(mode)
        return self

    @functools.cached_property
    def _tensors(self) -> list[list[Tensor]]:
        """The parameters and then the buffers of the average and of the network."""
        kinds = nn.Module.parameters, nn.Module.buffers
        return [list(kind(x)) for kind in kinds for x in (self.averaged, self.network)]

    def _apply(self, *arguments: Any, **named: Any) -> Any:
        vars(self).pop("_tensors", None)  # Moving to a device makes new buffers.
        return super()._apply(*arguments, **named)

    @torch.no_grad()
    def update_average(self, *, targets: Tensor, errors: Tensor, tau: float) -> None:
        """Rescale both controllers to follow some targets, and move the average by `tau`."""
        layers = self.network.value_layer(), self.averaged.value_layer()
        self.network.value_scale.update(targets=targets, errors=errors, layers=layers)
        averages, parameters, copies, buffers = self._tensors
        torch._foreach_lerp_(averages, parameters, tau)
        torch._foreach_copy_(copies, buffers)

    def take_options(self, other: SubtaskPolicy) -> None:
        """Copy another policy's options as they act, and leave the controller as it is."""
        learned = {
            name: value
            for name, value in other.state_dict().items()
            if not name.startswith(("network.", "averaged."))
        }
        self.load_state_dict(learned, strict=False)
        for network in self.network, self.averaged:
            sources = other.averaged.option_modules()
            for theirs, ours in zip(sources, network.option_modules(), strict=True):
                ours.load_state_dict(theirs.state_dict())

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        check_observations(observation, self.observation_space)
        return super().obs_to_tensor(observation)

    def mu(self, q: NDArray[Any], can_start: NDArray[np.bool_]) -> NDArray[np.float64]:
        """μ(o | s): the best choice that can start, or with probability ε any.

        Of the random choices, `option_share` go to the options and the rest to the actions.
        """
        n = self.n_subtasks
        weights = np.full(q.shape, (1 - self.option_share) / (self.n_options - n))
        weights[:, :n] = self.option_share * can_start / np.maximum(can_start.sum(1), 1)[:, None]
        q = q.copy()
        q[:, :n][~can_start] = -np.inf
        best = ~(q < q.max(1, keepdims=True)) * (weights + 1e-12)
        greedy, exploring = (x / x.sum(1, keepdims=True) for x in (best, weights))
        return np.asarray((1 - self.epsilon) * greedy + self.epsilon * exploring)

    def decide(
        self,
        observations: Any,
        *,
        raw: Any,
        last_option: NDArray[np.int64],
        stream: Stream,
        deterministic: bool = False,
        survival: Any = None,
    ) -> tuple[NDArray[np.float32], OptionState]:
        """Take one call-and-return step: end options, and choose new ones.

        Args:
            observations: a batch of tensors.
            raw: the same as arrays, before any `VecNormalize`.
            last_option: each env's choice so far; `n_options` means none.
            stream: the random numbers.
            deterministic: take the best choices, and end options at their median durations.
            survival: each option's probability of having lasted so far.

        Returns:
            `Heads.subtask_q`, and the options' state.
        """
        network, option = self.averaged, last_option.astype(np.int64)
        switched = np.empty(len(option), dtype=bool)
        survival = np.zeros(len(option)) if survival is None else np.array(survival, dtype=float)
        with torch.inference_mode():
            values, features = network.run_options(network.cut(observations))
        done, can_start = status_of(self.calls, raw, subtask_q := to_numpy(values))
        logit = math.log(self.termination / max(1 - self.termination, 1e-30))
        logits = np.where(done, np.float32(np.inf), np.float32(logit))
        if acting.terminate(logits, option, survival, stream, deterministic, switched):
            with torch.inference_mode():
                q = network.run_controller(observations, features)
                scores = to_numpy(network.capped(q, values))
            allowed = np.ones(scores.shape, dtype=bool)
            allowed[:, : self.n_subtasks] = can_start
            if not deterministic:
                scores = np.log(self.mu(scores, can_start) + 1e-300).astype(np.float32)
            scratch = np.empty(self.n_options)
            acting.choose_options(
                scores, allowed, acting.LEARNED, switched, stream, deterministic, scratch, option
            )
        return subtask_q, OptionState(option, switched, survival)

    @torch.no_grad()
    def inspect(self, observations: Any, *, raw: Any) -> Inspection:
        """Return what `SubtaskDQN.inspect` does, for a batch that is given as to `decide`."""
        network = self.averaged
        heads = network(observations, represent=False)
        status = status_of(self.calls, raw, subtask_q := to_numpy(heads.subtask_q))
        tables = option_tables(subtask_q, status, termination=self.termination)
        widened = network.capped(heads.q, heads.subtask_q)
        value, _ = losses.best_choice(widened, to_tensor(tables.initiation, self.device))
        standard = losses.narrowed(widened, value=value, widening=losses.CONTROLLER_WIDENING)
        q = to_numpy(network.value_scale(standard)).astype(np.float64)
        mu = self.mu(to_numpy(widened), status.can_start)
        return Inspection(
            q=q, beta=tables.termination, mu=mu, policy=tables.policy, value=(mu * q).sum(axis=1)
        )

    def actions_of(self, subtask_q: NDArray[Any], option: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the action, counted from 0, that each env's choice takes."""
        actions = option - self.n_subtasks
        if len(running := np.flatnonzero(actions < 0)):
            actions[running] = subtask_q[running, option[running]].argmax(1)
        return actions

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[Any], OptionState]:
        """Choose actions: follow each env's option, or choose again where it ends.

        Args:
            observation: one observation, or a batch with one for each env.
            state: what the last call returned. Without it, the controller chooses afresh.
            episode_start: for each env, whether its episode has just begun.
            deterministic: take the best choices, and end options at their median durations.

        Returns:
            The actions, and the `state` to pass back in. `state.option` is each env's choice.
        """
        tensors, batched = self.obs_to_tensor(observation)
        last_option = options_so_far(state, episode_start, n=count(tensors), none=self.n_options)
        subtask_q, state = self.decide(
            tensors,
            raw=unnormalized(each(to_numpy, tensors), self.normalizer),
            last_option=last_option,
            stream=self.stream,
            deterministic=bool(deterministic),
            survival=None if state is None else state[2],
        )
        actions = self.network.actions.to_env(self.actions_of(subtask_q, state.option))
        return (actions if batched else actions.squeeze(axis=0)), state

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        actions, _ = self.predict(each(to_numpy, observation), deterministic=deterministic)
        return torch.as_tensor(actions, device=self.device)

    forward = _predict

    @torch.no_grad()
    def _greedy_actions(self, observations: Any) -> NDArray[np.int64]:
        seen = self.averaged.cut(self.obs_to_tensor(observations)[0])
        return greedy_actions(to_numpy(self.averaged.run_options(seen)[0]))

    def option_distances(self, observations: Any, running: NDArray[np.int64]) -> NDArray[Any]:
        """Return `[i, o]`, whether each choice acts unlike the running one, for a sequence."""
        actions = self._greedy_actions(stack(observations))
        return (actions != np.take_along_axis(actions, running[:, None], 1)).astype(np.float64)

    def option_actions(self, observations: Any, option: int, deterministic: bool) -> NDArray[Any]:
        """Return one choice's actions for a batch, whatever the terminations say."""
        return self.network.actions.to_env(self._greedy_actions(observations)[:, option])
