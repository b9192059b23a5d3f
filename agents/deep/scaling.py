"""Running standardisation of observations and of values, so that no setting needs their units."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Moments(nn.Module):
    """A running mean and variance over the first axis, of about the last `memory` rows."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], memory: float = math.inf) -> None:
        super().__init__()
        self.memory = memory
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def update(self, rows: Tensor) -> None:
        """Take in more rows."""
        variance, mean = torch.var_mean(rows, dim=0, correction=0)
        share = len(rows) / self.count.add_(len(rows)).clamp_(max=max(self.memory, len(rows)))
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean.lerp_(mean, share)


class Standardise(nn.Module):
    """Shifts and scales each entry of an observation by its running mean and deviation."""

    LIMIT = 10.0
    """Outputs are clipped to this, since an entry that has been constant has no deviation."""

    gain: Tensor
    offset: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = Moments(shape)
        self.register_buffer("gain", torch.ones(shape))
        self.register_buffer("offset", torch.zeros(shape))

    def update(self, observations: Tensor) -> None:
        """Follow the observations, unless some are not finite: the loss reports those."""
        moments = self.moments
        moments.update(observations.where(observations.isfinite(), moments.mean))
        self.gain.copy_((moments.variance + 1e-8).rsqrt())
        self.offset.copy_(-moments.mean * self.gain)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.addcmul(self.offset, observations, self.gain).clamp(-self.LIMIT, self.LIMIT)


class ValueScale(nn.Module):
    """Turns a critic's outputs into values: value = shift + scale * output (PopArt).

    The shift and scale follow the targets, so that the outputs stay near mean 0 and variance 1
    whatever the rewards' size (van Hasselt et al., 2016). A critic that starts at zero then learns
    the same outputs from any positive multiple of the rewards.
    """

    MEMORY = 10_000
    """Roughly how many recent targets count."""
    SMALLEST = 1e-15
    """The scale until a reward has been seen."""

    shift: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.moments = Moments((2,), self.MEMORY)  # Of the targets, and of the errors.
        self.register_buffer("shift", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, outputs: Tensor) -> Tensor:
        return self.shift + self.scale * outputs

    def hook(self, layer: nn.Module, inputs: object, outputs: Tensor) -> Tensor:
        """`forward`, as a forward hook for the last layer of another library's critic."""
        return self.forward(outputs)

    def standardised(self, values: Tensor) -> Tensor:
        """Return the outputs that stand for these values."""
        return (values - self.shift) / self.scale

    @torch.no_grad()
    def update(
        self, *, targets: Tensor, errors: Tensor, layers: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        """Follow new targets, and change the critics' last layers so that every value stays.

        Args:
            targets: what the values should be.
            errors: the targets less the values. The scale covers them too, or targets that are
                all alike would be out of a small step's reach.
            layers: the weights and biases that make the outputs, of each critic that uses this.
        """
        moments = self.moments
        moments.update(torch.stack([targets, errors], dim=1).nan_to_num(0, 0, 0))
        shift, mean_error = moments.mean
        spread = torch.stack(
            [moments.variance[0], moments.variance[1] + mean_error.square(), (0.01 * shift) ** 2]
        )
        self.adopt(shift, spread.max().sqrt().clamp(min=self.SMALLEST), layers=layers)

    @torch.no_grad()
    def adopt(
        self, shift: Tensor, scale: Tensor, *, layers: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        """Take another shift and scale, and change the layers so that every value stays."""
        ratio, offset = self.scale / scale, (self.shift - shift) / scale
        for weight, bias in layers:
            weight.mul_(ratio)
            bias.mul_(ratio).add_(offset)
        self.shift.copy_(shift)
        self.scale.copy_(scale)


class AdvantageScale(nn.Module):
    """The size of recent advantages, in reward units.

    Attributes:
        spread: their standard deviation. It shrinks slowly, so that a rollout without rewards is
            not magnified into noise.
        mean: their mean, which `DQNOC` follows.
    """

    spread: Tensor
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("spread", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(()))

    def update(self, advantages: Tensor) -> None:
        """Follow the advantages of a rollout."""
        now = advantages.std(correction=0).nan_to_num(0, 0)
        self.spread.copy_(now.maximum(0.95 * self.spread))


def weight_and_bias(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the parameters of a linear layer, under whatever names pruning has given them."""
    weight, bias = sorted(layer.parameters(), key=Tensor.dim, reverse=True)[:2]
    return weight, bias
