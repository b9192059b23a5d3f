"""The options' distributions over each kind of action space.

An option's policy in a state is a row of `width` numbers: logits, or for Box actions the means and
then the log standard deviations. An action is a row of `size` numbers that count from 0.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, distributions
from torch.nn import functional


class Actions:
    """The base of the kinds. Leading axes of `policy` and `action` broadcast.

    Attributes:
        size: the numbers in an action.
        outputs: the numbers that the network gives for each option.
        choices: how many values each number of an action can take; empty for Box actions.
    """

    def __init__(self, space: Any, choices: Any) -> None:
        self.space, self.choices = space, np.array(choices, dtype=np.int64).ravel()
        self.size = math.prod(space.shape)
        self.outputs = int(self.choices.sum())

    def distribution(self, policy: Tensor) -> distributions.Distribution:
        """Return the policies as a torch distribution."""
        raise NotImplementedError

    def log_prob_and_entropy(self, policy: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return log π(action) and H(π), as `distribution` would, in fewer operations."""
        raise NotImplementedError

    def summary(self, policy: Tensor) -> Tensor:
        """Return the probabilities, or the means."""
        raise NotImplementedError

    def mode(self, policy: Tensor) -> Tensor:
        """Return the likeliest action."""
        raise NotImplementedError

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the total variation between two policies; its mean over an action's numbers."""
        return (self.summary(first) - self.summary(second)).abs().sum(-1) / (2 * self.size)

    def leanings(self, n_options: int) -> Tensor:
        """Return `[o, outputs]` that, added to the outputs, make each option favour one action."""
        option = torch.arange(n_options)
        favourites = [functional.one_hot(option % n, n) for n in self.choices.tolist()]
        return torch.cat(favourites, dim=1).float()

    def to_env(self, actions: NDArray[Any]) -> NDArray[Any]:
        """Turn a batch of actions into the env's."""
        return (actions.reshape(-1, *self.space.shape) + self.space.start).astype(self.space.dtype)


class Softmax(Actions):
    """Discrete actions."""

    def __init__(self, space: spaces.Discrete[Any]) -> None:
        super().__init__(space, [space.n])

    def distribution(self, policy: Tensor) -> distributions.Distribution:
        return distributions.Categorical(logits=policy, validate_args=False)

    def log_prob_and_entropy(self, policy: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return _softmax_terms(policy, action)

    def summary(self, policy: Tensor) -> Tensor:
        return policy.softmax(-1)

    def mode(self, policy: Tensor) -> Tensor:
        return policy.argmax(-1, keepdim=True)


def _softmax_terms(logits: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    log_p = logits.log_softmax(-1)
    taken = log_p.gather(-1, index.expand(*log_p.shape[:-1], 1)).squeeze(-1)
    return taken, (log_p.exp() * -log_p.detach()).sum(-1)  # The gradient is exact, as Σ ∇p = 0.


class Softmaxes(Actions):
    """MultiDiscrete actions, whose numbers are drawn independently."""

    def __init__(self, space: spaces.MultiDiscrete) -> None:
        super().__init__(space, space.nvec)
        self.sizes: list[int] = self.choices.tolist()

    def _padded(self, policy: Tensor) -> Tensor:
        """Return `logits[..., number, value]`, in which a value past a number's last is barred."""
        parts = policy.split(self.sizes, dim=-1)
        longest = max(self.sizes)
        return torch.stack(
            [functional.pad(x, (0, longest - x.shape[-1]), value=-1e9) for x in parts], dim=-2
        )

    def distribution(self, policy: Tensor) -> distributions.Distribution:
        numbers = distributions.Categorical(logits=self._padded(policy), validate_args=False)
        return distributions.Independent(numbers, 1, validate_args=False)

    def log_prob_and_entropy(self, policy: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        log_prob, entropy = _softmax_terms(self._padded(policy), action.unsqueeze(-1))
        return log_prob.sum(-1), entropy.sum(-1)

    def summary(self, policy: Tensor) -> Tensor:
        return torch.cat([x.softmax(-1) for x in policy.split(self.sizes, dim=-1)], dim=-1)

    def mode(self, policy: Tensor) -> Tensor:
        return self._padded(policy).argmax(-1)


class Bits(Softmaxes):
    """MultiBinary actions: a softmax over 0 and 1 for each bit."""

    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__(spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8))  # type: ignore[arg-type]

    def _padded(self, policy: Tensor) -> Tensor:
        return policy.unflatten(-1, (-1, 2))

    def summary(self, policy: Tensor) -> Tensor:
        return self._padded(policy).softmax(-1)[..., 1]

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return 2 * super().distance(first, second)


class Gaussian(Actions):
    """Box actions. Draws are learned from as they are, and clipped or rounded for the env."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, [])
        self.outputs, self.whole = self.size, not np.issubdtype(space.dtype, np.floating)
        self.range = torch.tensor((space.high - space.low).ravel()).float().clamp(min=1e-6)

    def distribution(self, policy: Tensor) -> distributions.Distribution:
        mean, log_std = policy.chunk(2, dim=-1)
        numbers = distributions.Normal(mean, log_std.exp(), validate_args=False)
        return distributions.Independent(numbers, 1, validate_args=False)

    def log_prob_and_entropy(self, policy: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = policy.chunk(2, dim=-1)
        log_volume = log_std.sum(-1) + self.size * math.log(2 * math.pi) / 2
        squared_distance = ((action - mean) / log_std.exp()).square().sum(-1)
        return -0.5 * squared_distance - log_volume, log_volume + self.size / 2

    def summary(self, policy: Tensor) -> Tensor:
        return self.mode(policy).unflatten(-1, self.space.shape or (1,))

    def mode(self, policy: Tensor) -> Tensor:
        return policy[..., : self.size]

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """It is exact where the deviations are equal, and takes their mean where they are not."""
        (mean, log_std), (other_mean, other_log_std) = first.chunk(2, -1), second.chunk(2, -1)
        gap = (mean - other_mean).abs() / (log_std.exp() + other_log_std.exp())
        return (gap / math.sqrt(2)).erf().mean(-1)

    def leanings(self, n_options: int) -> Tensor:
        """A pair of options leans each way along each axis, by a sixth of its range.

        Once each axis has its pair, the next pairs lean half as far.
        """
        option = torch.arange(n_options).unsqueeze(1)
        pair, sign = option // 2, 1 - 2 * (option % 2)
        on_axis = pair % self.size == torch.arange(self.size)
        return on_axis * sign * 0.5 ** (pair // self.size) * self.range / 6

    def to_env(self, actions: NDArray[Any]) -> NDArray[Any]:
        space = self.space
        clipped = np.minimum(np.maximum(actions.reshape(-1, *space.shape), space.low), space.high)
        return np.asarray(clipped.round() if self.whole else clipped, dtype=space.dtype)


def actions_of(space: spaces.Space[Any]) -> Actions:
    """Return the kind of distribution for an action space."""
    if isinstance(space, spaces.Discrete):
        return Softmax(space)
    if isinstance(space, spaces.MultiDiscrete):
        return Softmaxes(space)
    if isinstance(space, spaces.MultiBinary):
        return Bits(space)
    if isinstance(space, spaces.Box):
        return Gaussian(space)
    raise ValueError(
        f"env must have a Discrete, MultiDiscrete, MultiBinary or Box action space, got {space}; "
        "use gymnasium.wrappers.TransformAction"
    )
