"""From the network's output rows to choices and values. See `OptionNetwork` for the rows."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from gym_options._jit import inline, kernel
from gym_options._sampling import Stream, normal, pick, sigmoid, softmax, uniform

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]

LEARNED = -1.0
"""The `epsilon` that stands for a learned policy over options."""


@inline
def _mu(critic: Floats, allowed: Flags, epsilon: float, out: Doubles) -> None:
    """The policy over options in use: the learned softmax, or epsilon-greedy on the values."""
    n, top, usable, ties = len(out), -math.inf, 0, 0
    for o in range(n):
        out[o] = critic[n + o if epsilon == LEARNED else o] if allowed[o] else -math.inf
        top = max(top, out[o])
        usable += allowed[o]
    if epsilon == LEARNED:
        softmax(out, out)
        return
    for o in range(n):
        ties += out[o] == top
    for o in range(n):
        out[o] = (out[o] == top) * (1 - epsilon) / ties + allowed[o] * epsilon / usable


@kernel
def terminate(
    actor: Floats,
    n: int,
    option: NDArray[np.int64],
    survival: Doubles,
    stream: Stream,
    deterministic: bool,
    switched: Flags,
) -> bool:
    """Write which options end, and return whether any does. Option `n` means none.

    Deterministically, an option ends at its median duration, when `survival` falls to a half.
    Ending it only where beta exceeds a half could keep it for ever.
    """
    some = False
    for i in range(len(option)):
        beta = sigmoid(actor[i, option[i] - n]) if 0 <= option[i] < n else 1.0
        survival[i] *= 1 - beta
        switched[i] = not survival[i] > 0.5 if deterministic else uniform(stream) < beta
        if switched[i]:
            survival[i], some = 1.0, True
    return some


@kernel
def choose_options(
    critic: Floats,
    allowed: Flags,
    epsilon: float,
    switched: Flags,
    stream: Stream,
    deterministic: bool,
    mu: Doubles,
    option: NDArray[np.int64],
) -> None:
    """Replace the options that ended. `allowed` has a row for each env, or one for all."""
    for i in range(len(option)):
        if switched[i]:
            _mu(critic[i], allowed[i % len(allowed)], epsilon, mu)
            option[i] = pick(mu, stream, deterministic)


@kernel
def choose_actions(
    actor: Floats,
    option: NDArray[np.int64],
    continuous: bool,
    stream: Stream,
    deterministic: bool,
    pi: Doubles,
    action: Floats,
) -> None:
    """Write each option's action. `pi` is as long as one option's policy."""
    width, size = len(pi), action.shape[1]
    for i in range(len(option)):
        policy = actor[i, option[i] * width : (option[i] + 1) * width]
        if not continuous:
            softmax(policy, pi)
            action[i, 0] = pick(pi, stream, deterministic)
            continue
        for k in range(size):
            action[i, k] = policy[k] + (
                0 if deterministic else math.exp(policy[size + k]) * normal(stream)
            )


@kernel
def estimate(
    actor: Floats,
    critic: Floats,
    allowed: Flags,
    epsilon: float,
    shift: float,
    scale: float,
    cost: float,
    out: Doubles,
) -> None:
    """Write Q, beta, mu, A = Q - V and U = Q - beta (A + eta). V is always the mean under mu."""
    q, beta, mu, advantage, u = out[0], out[1], out[2], out[3], out[4]
    n = q.shape[1]
    for i in range(len(q)):
        _mu(critic[i], allowed[i % len(allowed)], epsilon, mu[i])
        v = 0.0
        for o in range(n):
            q[i, o] = shift + scale * critic[i, o]
            v += mu[i, o] * q[i, o]
        for o in range(n):
            beta[i, o], advantage[i, o] = sigmoid(actor[i, o - n]), q[i, o] - v
            u[i, o] = q[i, o] - beta[i, o] * (advantage[i, o] + cost)
