"""The network of all deep option-critic agents."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn


class Layers(nn.Sequential):
    """A `Sequential` without each layer's hook checks, which cost as much as a small layer."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        for layer in self._modules.values():
            input = layer.forward(input)
        return input


class OptionNetwork(nn.Module):
    """Features, then an actor that holds the options and a critic that chooses among them.

    The actor's output row is `[policy of option 0, ..., policy of the last, termination logits]`.
    A policy is action logits, or for Box actions means and then log standard deviations.
    The critic's row is `[option values, logits of the policy over options]`. Its values are
    standardised: an option's value is `value_shift + value_scale * output`.
    """

    def __init__(
        self,
        extractor: BaseFeaturesExtractor,
        action_space: spaces.Space[Any],
        n_options: int,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        ortho_init: bool,
        log_std_init: float,
        influence: bool,
    ) -> None:
        super().__init__()
        self.extractor, self.n_options, self.influence = extractor, n_options, influence
        self.continuous = isinstance(action_space, spaces.Box)
        size = int(spaces.flatdim(action_space))
        if self.continuous:
            self.log_std = nn.Parameter(torch.full((n_options, size), float(log_std_init)))
        inputs = extractor.features_dim
        self.actor, self.critic = (
            Layers(*create_mlp(inputs, n_options * outputs, net_arch[key], activation_fn))
            for key, outputs in (("pi", size + 1), ("vf", 2 + influence))
        )
        self.value_shift, self.value_scale = 0.0, 1.0
        if ortho_init:
            self.apply(lambda module: BasePolicy.init_weights(module, math.sqrt(2)))
        with torch.no_grad():  # Start near uniform policies, even terminations and equal values.
            for head in (self.actor[-1], self.critic[-1]):
                for parameter in head.parameters():
                    parameter.mul_(0.01)
                    # Until a reward is seen, advantages are then zero and not magnified noise.
                    parameter[:n_options] *= head is self.actor[-1]

    def act(self, features: torch.Tensor) -> torch.Tensor:
        """Return the actor's rows."""
        rows = self.actor.forward(features)
        if not self.continuous:
            return rows
        means = rows[:, : -self.n_options].unflatten(1, self.log_std.shape)
        policies = torch.cat([means, self.log_std.expand_as(means)], dim=2)
        return torch.cat([policies.flatten(1), rows[:, -self.n_options :]], dim=1)

    def judge(self, features: torch.Tensor) -> torch.Tensor:
        """Return the critic's rows. An influence l scales mu to mu l / sum(mu l) (thesis 5.5)."""
        rows = self.critic.forward(features)
        if not self.influence:
            return rows
        q, mu, influence = rows.chunk(3, dim=1)
        return torch.cat([q, mu + nn.functional.logsigmoid(influence)], dim=1)

    def split(self, actor_rows: Any) -> tuple[Any, Any]:
        """Return `policy[i, o, :]` and the termination logits `[i, o]`, as tensors or arrays."""
        n = self.n_options
        return actor_rows[:, :-n].reshape(len(actor_rows), n, -1), actor_rows[:, -n:]

    def values(self, critic_rows: Any) -> Any:
        """Return `q[i, o]` in reward units."""
        return critic_rows[:, : self.n_options] * self.value_scale + self.value_shift

    def standardised(self, q: NDArray[Any]) -> NDArray[Any]:
        """Invert `values`."""
        return np.asarray((q - self.value_shift) / self.value_scale)

    @torch.no_grad()
    def rescale_values(self, shift: float, scale: float) -> None:
        """Change the standardisation and keep every value (van Hasselt et al., 2016)."""
        weight, bias = (p[: self.n_options] for p in self.critic[-1].parameters())
        weight *= self.value_scale / scale
        bias.mul_(self.value_scale).add_(self.value_shift - shift).div_(scale)
        self.value_shift, self.value_scale = shift, scale

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor([self.value_shift, self.value_scale], dtype=torch.float64)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.value_shift, self.value_scale = state.tolist()
