"""Distributions for kernels. A stream is a SplitMix64 generator whose state is one uint64."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Stream = NDArray[np.uint64]

_EXP = np.append(np.exp(-np.arange(1280) / 32), 0.0)


def new_stream(seed: int | np.random.Generator | np.random.SeedSequence | None) -> Stream:
    """Start a stream. It is a plain array, so it is cheap to pass to a kernel and easy to save."""
    return np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64)


def uniform(stream: Stream) -> float:
    """Draw a number evenly.

    Args:
        stream: the source of random numbers.

    Returns:
        A number in [0, 1).
    """
    z = stream[0] + np.uint64(0x9E3779B97F4A7C15)
    stream[0] = z
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


def below(n: int, stream: Stream) -> int:
    """Draw an integer evenly.

    Args:
        n: how many there are to draw from.
        stream: the source of random numbers.

    Returns:
        One of 0 to n - 1.
    """
    return int(uniform(stream) * n)


def categorical(probabilities: NDArray[np.float64], stream: Stream) -> int:
    """Draw an index by its probability.

    Args:
        probabilities: one for each index.
        stream: the source of random numbers.

    Returns:
        The index. It is in range even if the probabilities hold NaN.
    """
    u, index = uniform(stream), 0
    for i in range(len(probabilities) - 1):
        u -= probabilities[i]
        index += u >= 0
    return index


def normal(stream: Stream) -> float:
    """Draw from the standard normal distribution (Box and Muller, 1958).

    Args:
        stream: the source of random numbers.

    Returns:
        The draw.
    """
    return math.sqrt(-2 * math.log(1 - uniform(stream))) * math.cos(2 * math.pi * uniform(stream))


def exp_negative(x: float) -> float:
    """exp(x) for x <= 0, to a relative 3e-9, and 0 below -40, without a library call."""
    steps = -32 * x if x > -40 else 1280.0
    k = np.int64(steps + 0.5)
    r = (k - steps) * (1 / 32)
    return float(_EXP[np.uint64(k)] * ((1 + r) + r * r * (1 / 2 + r * (1 / 6))))


def sigmoid(logit: float) -> float:
    """The logistic function.

    Args:
        logit: any number.

    Returns:
        1 / (1 + exp(-logit)).
    """
    small = exp_negative(-abs(np.float64(logit)))
    return (1.0 if logit > 0 else small) / (1 + small)


def softmax(logits: NDArray[Any], out: NDArray[np.float64]) -> None:
    """Write the softmax of some logits.

    Args:
        logits: one for each choice.
        out: where the probabilities go. It may be `logits`.
    """
    top, total = -math.inf, 0.0
    for k in range(len(out)):
        top = max(top, logits[k])
    for k in range(len(out)):
        out[k] = exp_negative(logits[k] - top)
        total += out[k]
    total = 1 / total
    for k in range(len(out)):
        out[k] *= total


def pick(probabilities: NDArray[np.float64], stream: Stream, deterministic: bool) -> int:
    """Draw an index, or take the likeliest."""
    if not deterministic:
        return categorical(probabilities, stream)
    best = 0
    for k in range(len(probabilities)):
        best = k if probabilities[k] > probabilities[best] else best
    return best
