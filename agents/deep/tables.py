"""Where states are few, the network runs once for each state and not once for each step."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from gym_options.agents.deep.batches import count, to_numpy
from gym_options.agents.deep.encoders import EmbeddingLinear, Encoder
from gym_options.agents.deep.heads import Heads
from gym_options.agents.deep.network import OptionNetwork, Tanh
from gym_options.agents.deep.scaling import AdvantageScale, Moments, ValueScale
from gym_options.agents.deep.spaces import parts_of

PLAIN = {OptionNetwork, Encoder, EmbeddingLinear, Tanh, ValueScale, AdvantageScale, Moments}
PLAIN |= {nn.Sequential, nn.ModuleDict, nn.Linear, nn.ReLU}
"""Modules whose output for a row is a fixed function of that row, as BatchNorm's is not."""
ROWS_PER_CALL = 100
"""One call of a small network costs about as much as this many more rows in a call."""


class States:
    """All observations of a Discrete space, or of a Dict of them, numbered in order."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.keyed = isinstance(space, spaces.Dict)
        self.sizes = {key: int(part.n) for key, part in parts_of(space).items()}  # type: ignore[attr-defined]
        self.n = math.prod(self.sizes.values())

    @classmethod
    def of(cls, network: OptionNetwork) -> States | None:
        """Return the network's states; None unless a table of its outputs can stand for it."""
        space = network.encoder.space
        if not all(isinstance(part, spaces.Discrete) for part in parts_of(space).values()):
            return None
        for module in network.modules():
            if type(module) not in PLAIN or module._forward_hooks or module._forward_pre_hooks:
                return None
        return cls(space)

    def observations(self, device: torch.device) -> Any:
        """Return them all, as one batch."""
        axes = [torch.arange(n, device=device) for n in self.sizes.values()]
        columns = [column.flatten() for column in torch.meshgrid(axes, indexing="ij")]
        return dict(zip(self.sizes, columns, strict=True)) if self.keyed else columns[0]

    def numbers(self, observations: Any) -> Tensor:
        """Return the place of each observation of a batch among `observations()`."""
        number: Any = None
        for key, n in self.sizes.items():
            part = (observations[key] if self.keyed else observations).flatten().long()
            number = part if number is None else number * n + part
        return number


def heads_at(
    network: OptionNetwork, states: States | None, observations: Any, allowed: Tensor | None
) -> Heads:
    """Return `network(observations, allowed)`, through a table if that is less work."""
    if states is None or allowed is not None or 2 * states.n > count(observations):
        return network(observations, allowed)
    numbers = states.numbers(observations)
    return network(states.observations(numbers.device)).rows(numbers)


class Outputs(NamedTuple):
    """What acting needs of the network. The critic's `scores` are needed only if an option ends."""

    policies: NDArray[Any]
    termination_logits: NDArray[Any]
    scores: Callable[[], NDArray[Any]]


def outputs_at(network: OptionNetwork, observations: Any) -> Outputs:
    """Run the network for acting, under `torch.inference_mode`."""
    policies, logits, features = network.run_actor(network.cut(observations))
    return Outputs(
        to_numpy(policies),
        to_numpy(logits),
        lambda: to_numpy(network.run_critic(observations, features)[1]),
    )


class OutputTable:
    """Stands for `outputs_at` during a rollout. It is filled anew if a parameter changes."""

    def __init__(self, network: OptionNetwork, states: States) -> None:
        self.states, self.parameters = states, list(network.parameters())
        self.versions: list[int] = []

    def __call__(self, network: OptionNetwork, observations: Any) -> Outputs:
        if self.versions != (versions := [parameter._version for parameter in self.parameters]):
            everywhere = outputs_at(network, self.states.observations(self.parameters[0].device))
            self.versions, self.all, self.scores = versions, everywhere, everywhere.scores()
        rows = to_numpy(self.states.numbers(observations))
        policies, logits, _ = self.all
        return Outputs(policies.take(rows, 0), logits.take(rows, 0), lambda: self.scores[rows])


def reader(network: OptionNetwork, *, calls: int) -> Callable[[OptionNetwork, Any], Outputs]:
    """Return `outputs_at`, or a table for it if that is less work for so many calls."""
    states = States.of(network) if calls > 2 else None
    if states is None or states.n > (calls - 2) * ROWS_PER_CALL:
        return outputs_at
    return OutputTable(network, states)
