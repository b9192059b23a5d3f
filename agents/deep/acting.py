"""Drawing terminations, options and actions from the network's outputs, for each env in turn."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_options._choosing import epsilon_greedy, option_ends
from gym_options._jit import kernel
from gym_options._sampling import Stream, normal, pick, sigmoid, uniform

type Floats = NDArray[np.float32]
type Ints = NDArray[np.int64]
type Flags = NDArray[np.bool_]

LEARNED = -1.0
"""The `epsilon` that stands for a learned policy over options."""


def _gumbel(stream: Stream) -> float:
    """Noise that turns the greatest of some logits into a draw from their softmax."""
    return -math.log(-math.log(1 - uniform(stream)) + 1e-300)


@kernel
def terminate(
    logits: Floats,
    option: Ints,
    survival: NDArray[np.float64],
    stream: Stream,
    deterministic: bool,
    switched: Flags,
) -> bool:
    """Write which options end, and return whether any does. An option past the last means none."""
    some = False
    for i in range(len(option)):
        beta = sigmoid(logits[i, option[i]]) if 0 <= option[i] < logits.shape[1] else 1.0
        survival[i] *= 1 - beta
        switched[i] = option_ends(beta, survival[i], deterministic, stream)
        if switched[i]:
            survival[i], some = 1.0, True
    return some


@kernel
def choose_options(
    scores: Floats,
    allowed: Flags,
    epsilon: float,
    switched: Flags,
    stream: Stream,
    deterministic: bool,
    scratch: NDArray[np.float64],
    option: Ints,
) -> None:
    """Replace the options that ended, by the softmax of `scores` or ε-greedily on them.

    `allowed` has a row for each env, or one for all. `scratch` has room for a row of scores.
    """
    for i in range(len(option)):
        if not switched[i]:
            continue
        for o in range(len(scratch)):
            noise = _gumbel(stream) if epsilon == LEARNED and not deterministic else 0.0
            scratch[o] = scores[i, o] + noise if allowed[i % len(allowed), o] else -math.inf
        if epsilon == LEARNED or deterministic:
            option[i] = pick(scratch, stream, True)
        else:
            option[i] = epsilon_greedy(scratch, epsilon, stream)


@kernel
def choose_discrete(
    policies: Floats, option: Ints, choices: Ints, stream: Stream, deterministic: bool, action: Ints
) -> None:
    """Write each running option's action, whose number `k` has `choices[k]` logits."""
    for i in range(len(option)):
        first = 0
        for k in range(len(choices)):
            action[i, k], best = 0, -math.inf
            for a in range(choices[k]):
                score = policies[i, option[i], first + a] + (
                    0.0 if deterministic else _gumbel(stream)
                )
                if score > best:
                    action[i, k], best = a, score
            first += choices[k]


@kernel
def choose_continuous(
    policies: Floats, option: Ints, stream: Stream, deterministic: bool, action: Floats
) -> None:
    """Write each running option's Box action, given its means and log standard deviations."""
    size = action.shape[1]
    for i in range(len(option)):
        for k in range(size):
            mean, log_std = policies[i, option[i], k], policies[i, option[i], size + k]
            action[i, k] = mean if deterministic else mean + math.exp(log_std) * normal(stream)
