"""The choices that all agents share: ε-greedy, and when a deterministic option ends."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._sampling import Stream, below, uniform

_LEAST_AVAILABLE = -1e300


class Best(NamedTuple):
    """The greatest of some values, and its index, which is -1 if several share it."""

    value: float
    sole: int


def best_of(values: NDArray[Any]) -> Best:
    """Return the greatest of some values."""
    top, sole = -math.inf, -1
    for k in range(len(values)):
        sole = k if values[k] > top else -1 if values[k] == top else sole
        top = values[k] if values[k] > top else top
    return Best(top, sole)


def epsilon_greedy_given(best: Best, values: NDArray[Any], epsilon: float, stream: Stream) -> int:
    """`epsilon_greedy`, for a caller that has `best_of(values)` already."""
    exploring = uniform(stream) < epsilon
    if best.sole >= 0 and not exploring:
        return best.sole
    floor, count = _LEAST_AVAILABLE if exploring else best.value, 0
    for k in range(len(values)):
        count += values[k] >= floor
    rank, chosen = below(count, stream), 0
    for k in range(len(values)):
        chosen = k if rank >= 0 and values[k] >= floor else chosen
        rank -= values[k] >= floor
    return chosen


def epsilon_greedy(values: NDArray[Any], epsilon: float, stream: Stream) -> int:
    """Draw the index of a greatest value or, with probability `epsilon`, any index.

    Args:
        values: one for each choice; minus infinity where a choice is not available.
        epsilon: the probability of exploring.
        stream: the source of random numbers.

    Returns:
        The index. Ties are broken evenly.
    """
    return epsilon_greedy_given(best_of(values), values, epsilon, stream)


def epsilon_greedy_value(values: NDArray[Any], epsilon: float) -> float:
    """Return the mean of the value that `epsilon_greedy` chooses.

    Args:
        values: one for each choice; minus infinity where a choice is not available.
        epsilon: the probability of exploring.

    Returns:
        (1 - ε) max + ε mean.
    """
    top, total, count = -math.inf, 0.0, len(values)
    for k in range(len(values)):
        top, total = values[k] if values[k] > top else top, total + values[k]
    if total == -math.inf:
        total, count = 0.0, 0
        for k in range(len(values)):
            if values[k] >= _LEAST_AVAILABLE:
                total, count = total + values[k], count + 1
    return (1 - epsilon) * top + epsilon / count * total


def epsilon_greedy_probabilities(values: NDArray[Any], epsilon: float) -> NDArray[np.float64]:
    """Return the probabilities with which `epsilon_greedy` chooses, for each row of a batch."""
    greedy, available = values == values.max(axis=1, keepdims=True), values >= _LEAST_AVAILABLE
    exploiting, exploring = (x / x.sum(axis=1, keepdims=True) for x in (greedy, available))
    return np.asarray((1 - epsilon) * exploiting + epsilon * exploring)


def past_median(survival: float) -> bool:
    """Whether a deterministic option ends, given its probability of having lasted until now.

    It ends at its median duration. Ending it only where beta exceeds a half could keep it for ever.
    """
    return not survival > 0.5


def option_ends(beta: float, survival: float, deterministic: bool, stream: Stream) -> bool:
    """Decide whether an option ends. `survival` is the product of 1 - beta, this step included."""
    return past_median(survival) if deterministic else uniform(stream) < beta
