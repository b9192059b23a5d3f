"""The option network as one flat policy on an `AugmentedStateWrapper` (thesis 3.7.1).

p(k, o', a | s, o) = pi(a | s, o') * (beta(s, o) mu(o' | s) if k else 1 - beta(s, o))
"""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from torch.distributions import Bernoulli, Categorical, Distribution, Independent, Normal

from gym_options.agents.deep.network import OptionNetwork


def inner_spaces(observations: Any, actions: Any) -> tuple[Any, Any, int]:
    """Return the wrapped env's observation and action spaces, and the number of options."""
    parts = dict(observations.spaces) if isinstance(observations, spaces.Dict) else {}
    if "option" not in parts or not isinstance(actions, spaces.MultiDiscrete | spaces.Box):
        raise ValueError("env must be wrapped in AugmentedStateWrapper, or n_options must be given")
    n_options = int(parts.pop("option").n) - 1  # type: ignore[attr-defined]
    inner = parts["observation"] if list(parts) == ["observation"] else spaces.Dict(parts)
    if isinstance(actions, spaces.Box):
        return inner, spaces.Box(actions.low[2:], actions.high[2:]), n_options
    return inner, spaces.Discrete(actions.nvec[2]), n_options


def split_observation(observations: Any) -> tuple[Any, torch.Tensor]:
    """Return the wrapped env's observations and the last options."""
    parts = dict(observations)
    last_option = parts.pop("option").long().reshape(-1)
    return parts["observation"] if list(parts) == ["observation"] else parts, last_option


class Choices:
    """The distributions of terminating and of the next option, and the value on arrival."""

    def __init__(self, network: OptionNetwork, features: torch.Tensor, last: torch.Tensor) -> None:
        n, critic = network.n_options, network.judge(features)
        self.policies, terminations = network.split(network.act(features))
        self.running, last = last < n, (last % n)[:, None]
        self.ending = Bernoulli(logits=terminations.gather(1, last)[:, 0], validate_args=False)
        self.mu = Categorical(logits=critic[:, n:], validate_args=False)
        # U = (1 - beta) Q + beta V. The value loss trains Q alone.
        self.beta = torch.where(self.running, self.ending.probs, 1).detach()
        q, beta = network.values(critic), self.beta[:, None]
        v = (self.mu.probs.detach() * q).sum(1, keepdim=True)
        self.values: torch.Tensor = (1 - beta) * q.gather(1, last) + beta * v


def evaluate(
    network: OptionNetwork, features: torch.Tensor, last_option: torch.Tensor, actions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return values, log-probabilities and entropies for rows of (terminate, option, action)."""
    choices = Choices(network, features, last_option)
    terminate = actions[:, 0].float()
    switched = (terminate > 0) | ~choices.running
    option = torch.where(switched, actions[:, 1].long(), last_option)
    rows = choices.policies[torch.arange(len(option)), option]
    pi: Distribution
    if network.continuous:
        mean, log_std = rows.chunk(2, dim=1)
        pi, action = Independent(Normal(mean, log_std.exp(), False), 1, False), actions[:, 2:]
    else:
        pi, action = Categorical(logits=rows, validate_args=False), actions[:, 2]
    log_prob = (
        pi.log_prob(action)
        + choices.running * choices.ending.log_prob(terminate)
        + switched * choices.mu.log_prob(option)
    )
    entropy = (
        pi.entropy()
        + choices.running * choices.ending.entropy()
        + choices.beta * choices.mu.entropy()
    )
    return choices.values, log_prob, entropy
