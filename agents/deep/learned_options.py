"""The options of a trained network, as `Option` objects and as tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from gym_options._purity import Fixed
from gym_options.agents.deep.actions import Softmax
from gym_options.agents.deep.batches import each, stack, to_numpy, to_tensor
from gym_options.agents.deep.normalization import standardisations, standardised
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.spaces import check_observations
from gym_options.options import MarkovOptions, NotTabularError, Option, RandomPolicy, Tables


class LearnedOptions(MarkovOptions):
    """A copy of a network's options. Further training does not change it.

    They take raw observations. With `option_inputs`, they work in any env that has those inputs.

    Args:
        policy: the trained policy.
        normalizer: the `VecNormalize` that it was trained under, if any.
    """

    def __init__(self, policy: OptionCriticPolicy, normalizer: VecNormalize | None = None) -> None:
        self.policy, self.standardisations = policy.snapshot().cpu(), standardisations(normalizer)
        self.network = network = self.policy.network
        self.first_action = int(network.actions.space.start) if self._discrete else 0

    @property
    def _discrete(self) -> bool:
        return isinstance(self.network.actions, Softmax)

    def __len__(self) -> int:
        return self.policy.n_options

    def check_observations(self, space: Any) -> None:
        self.network.check_seen(space)

    @torch.no_grad()
    def run_actor(self, observations: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """Return the policies' rows and the termination logits for some single observations."""
        network = self.network
        seen = network.cut(standardised(stack(observations), self.standardisations))
        space = (network.option_encoder or network.encoder).space
        return network.run_actor(as_inputs(seen, space))[:2]

    def allowed(self, observations: Sequence[Any]) -> NDArray[np.bool_]:
        """Return `allowed[i, o]` for some single observations."""
        if self.policy.initiation is None:
            return np.ones((len(observations), len(self)), dtype=bool)
        tensors, _ = self.policy.obs_to_tensor(
            standardised(stack(observations), self.standardisations)
        )
        return np.asarray(self.policy.allowed(tensors))

    def tables_at(self, observations: Sequence[Any]) -> Tables:
        if not self._discrete:
            raise NotTabularError("options can be tabulated only for Discrete actions")
        policies, terminations = self.run_actor(observations)
        return Tables(
            policy=to_numpy(policies.double().softmax(2)),
            termination=to_numpy(terminations.double().sigmoid()),
            initiation=self.allowed(observations),
        )

    def option(self, index: int) -> Option:
        part = _LearnedOption(self, index)
        initiation = None if self.policy.initiation is None else part.initiation
        return Option(part, part.termination, initiation, f"learned {index}")


def as_inputs(seen: Any, space: spaces.Space[Any]) -> Any:
    """Check a batch of what the options see, and return it as tensors in the layout of `space`."""
    check_observations(seen, space)
    return each(_as_batch, space.spaces if isinstance(space, spaces.Dict) else space, seen)


def _as_batch(space: spaces.Space[Any], observations: NDArray[Any]) -> torch.Tensor:
    observations = maybe_transpose(observations, space)
    if observations.shape[1:] != space.shape:
        raise ValueError(f"the options take {space}, got the shape {observations.shape[1:]}")
    return to_tensor(observations, torch.device("cpu"))


class _LearnedOption(RandomPolicy, Fixed):
    def __init__(self, options: LearnedOptions, index: int) -> None:
        self.options, self.index = options, index

    def sample(self, observation: Any, uniform: Callable[[], float]) -> Any:
        stream = np.array([uniform() * 2**53], dtype=np.uint64)
        actor, policy = to_numpy(self.options.run_actor([observation])[0]), self.options.policy
        action = policy.choose_actions(actor, np.array([self.index]), stream, deterministic=False)
        return policy.network.actions.to_env(action)[0]

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        return np.asarray(self.options.tables_at([observation]).policy[0, self.index])

    def termination(self, observation: Any) -> float:
        return float(self.options.run_actor([observation])[1][0, self.index].sigmoid())

    def initiation(self, observation: Any) -> bool:
        return bool(self.options.allowed([observation])[0, self.index])
