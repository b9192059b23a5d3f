"""Where states are few, the network runs once for each state and not once for each step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from gym_options._states import States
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


def states_of(network: OptionNetwork) -> States | None:
    """Return the network's states; None unless a table of its outputs can stand for it."""
    space = network.encoder.space
    if not all(isinstance(part, spaces.Discrete) for part in parts_of(space).values()):
        return None
    for module in network.modules():
        if type(module) not in PLAIN or module._forward_hooks or module._forward_pre_hooks:
            return None
    return States(space)


def _every_observation(states: States, device: torch.device) -> Any:
    return states.observation(torch.arange(states.n, device=device))


def _numbers(states: States, observations: Any) -> Tensor:
    """`States.numbers` of tensors, which stay on their device."""
    fastest, *others = (column.flatten().long() for column in states.columns(observations))
    return sum((x.stride * y for x, y in zip(states.axes[1:], others, strict=True)), fastest)


def heads_at(
    network: OptionNetwork, states: States | None, observations: Any, allowed: Tensor | None
) -> Heads:
    """Return `network(observations, allowed)`, through a table if that is less work."""
    if states is None or allowed is not None or 2 * states.n > count(observations):
        return network(observations, allowed)
    numbers = _numbers(states, observations)
    return network(_every_observation(states, numbers.device)).rows(numbers)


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
            device = self.parameters[0].device
            everywhere = outputs_at(network, _every_observation(self.states, device))
            self.versions, self.all, self.scores = versions, everywhere, everywhere.scores()
        rows = to_numpy(_numbers(self.states, observations))
        policies, logits, _ = self.all
        return Outputs(policies.take(rows, 0), logits.take(rows, 0), lambda: self.scores[rows])


def reader(network: OptionNetwork, *, calls: int) -> Callable[[OptionNetwork, Any], Outputs]:
    """Return `outputs_at`, or a table for it if that is less work for so many calls."""
    states = states_of(network) if calls > 2 else None
    if states is None or states.n > (calls - 2) * ROWS_PER_CALL:
        return outputs_at
    return OutputTable(network, states)
