"""The option network as one flat policy on an `AugmentedStateWrapper` (thesis 3.7.1).

p(k, o', a | s, o) = π(a | s, o') * (β(s, o) μ(o' | s) if k else 1 - β(s, o))
"""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor
from torch.distributions import Bernoulli

from gym_options.agents.deep.actions import Gaussian
from gym_options.agents.deep.heads import Heads, of_option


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


def split_observation(observations: Any) -> tuple[Any, Tensor]:
    """Return the wrapped env's observations and the last options."""
    parts = dict(observations)
    last_option = parts.pop("option").long().reshape(-1)
    return parts["observation"] if list(parts) == ["observation"] else parts, last_option


def _choosing(heads: Heads, last_option: Tensor) -> Tensor:
    """The probability of choosing anew: β, or 1 at the start of an episode."""
    n = heads.mu_logits.shape[1]
    return of_option(heads.beta, last_option % n).where(last_option < n, 1).detach()


def values(heads: Heads, last_option: Tensor) -> Tensor:
    """Return U = (1 - β) Q + β V as a column. A loss on it trains Q alone."""
    q, beta = heads.q, _choosing(heads, last_option)
    kept, chosen = of_option(q, last_option % q.shape[1]), (heads.mu.detach() * q).sum(1)
    return kept.lerp(chosen, beta).unsqueeze(1)


def evaluate(heads: Heads, last_option: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return values, log-probabilities and entropies for rows of (terminate, option, action)."""
    n, terminate, action = heads.mu_logits.shape[1], actions[:, 0].float(), actions[:, 2:]
    running = last_option < n
    switched = (terminate > 0) | ~running
    option = torch.where(switched, actions[:, 1].long(), last_option)
    ending = Bernoulli(
        logits=of_option(heads.termination_logits, last_option % n), validate_args=False
    )
    log_pi, entropy = heads.actions.log_prob_and_entropy(
        heads.policy_of(option), action if isinstance(heads.actions, Gaussian) else action.long()
    )
    log_prob = (
        log_pi + running * ending.log_prob(terminate) + switched * of_option(heads.log_mu, option)
    )
    mu_entropy = -(heads.mu * heads.log_mu).sum(1)
    entropy = entropy + running * ending.entropy() + _choosing(heads, last_option) * mu_entropy
    return values(heads, last_option), log_prob, entropy
