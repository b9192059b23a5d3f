"""The loss terms of all deep option-critic agents, as gradients of the network's output rows.

For a row in state s, with o the option that arrived there and a the action taken, we ascend

    policy        sum_o' weight(o') [ clip(pi(a | s, o')) advantage(o') + c_pi H(pi) ]
                  - c_d mean over the other options of clip(pi(a | s, o')) min(1, pi / running pi)
    termination   - beta(s, o) (Q(s, o) - V(s) + eta)                   + c_beta H(beta)
    choice        beta(s, o) sum_o' mu(o' | s) (Q(s, o') - V(s))        + c_mu H(mu)
    value         - c_Q sum_o' weight(o') (Q(s, o') - target(o'))^2

These are the terms of Theorem 5.2. Each probability is clipped as in PPO: it earns nothing for
moving further than `clip_range` from its old value. torch carries the gradients on through the
network; taking these few through autograd as well would triple the time of a small update.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._jit import inline, kernel
from gym_options._sampling import sigmoid

Floats = NDArray[np.float32]


class Batch(NamedTuple):
    """What is fixed about each row while the network changes."""

    action: Floats
    last_option: NDArray[np.int64]
    option: NDArray[np.int64]
    weight: Floats
    advantage: Floats
    target: NDArray[np.float64]
    """Standardised, like the critic's outputs."""
    option_advantage: NDArray[np.float64]
    """Q - V."""
    old_actor: Floats
    old_mu: NDArray[np.float64]


class Coefficients(NamedTuple):
    """The constants of the loss. Advantages and `margin` are multiplied by `advantage_scale`."""

    margin: float = 0.0
    advantage_scale: float = 1.0
    clip_range: float = math.inf
    value: float = 0.5
    policy_entropy: float = 0.0
    termination_entropy: float = 0.0
    mu_entropy: float = 0.0
    diversity: float = 0.0
    continuous: bool = False
    learn_mu: bool = True


@inline
def _log_softmax(logits: NDArray[Any], out: NDArray[np.float64]) -> None:
    top, total = -math.inf, 0.0
    for k in range(len(logits)):
        top = max(top, float(logits[k]))
    for k in range(len(logits)):
        total += math.exp(logits[k] - top)
    shift = top + math.log(total)
    for k in range(len(logits)):
        out[k] = logits[k] - shift


@inline
def _pull(advantage: float, ratio: float, clip_range: float) -> float:
    """The derivative of min(ratio A, clip(ratio) A) by the log-probability."""
    return 0.0 if (ratio - 1) * np.sign(advantage) > clip_range else advantage * ratio


@inline
def _through_softmax(
    log_p: NDArray[np.float64], pulls: NDArray[np.float64], entropy: float, out: Floats
) -> None:
    """Write the gradient of sum_k pulls[k] log p[k] + entropy H(p) by the logits."""
    total = 0.0
    for k in range(len(out)):
        pulls[k] -= entropy * math.exp(log_p[k]) * log_p[k]
        total += pulls[k]
    for k in range(len(out)):
        out[k] = pulls[k] - total * math.exp(log_p[k])


@inline
def log_likelihood(
    policy: Floats, action: Floats, continuous: bool, log_p: NDArray[np.float64]
) -> float:
    """log pi(action), less a constant. For logits, `log_p` is left holding all of log pi."""
    if not continuous:
        _log_softmax(policy, log_p)
        return float(log_p[int(action[0])])
    total, size = 0.0, len(action)
    for k in range(size):
        total -= (
            0.5 * ((action[k] - policy[k]) * math.exp(-policy[size + k])) ** 2 + policy[size + k]
        )
    return total


@kernel
def ascent(
    batch: Batch,
    rows: NDArray[np.int64],
    actor: Floats,
    critic: Floats,
    c: Coefficients,
    d_actor: Floats,
    d_critic: Floats,
    scratch: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    """Write the gradients for `batch[rows[i]]` at the outputs `actor[i]` and `critic[i]`.

    `d_actor` and `d_critic` start at zero. `totals` gathers the weight, squared value error,
    approximate KL divergence and clipped weight of the policy terms.
    """
    n = batch.weight.shape[1]
    width = actor.shape[1] // n - 1
    log_p, old_log_p, pulls, logits = scratch[0], scratch[1], scratch[2], scratch[3, :n]
    for i in range(len(rows)):
        row = rows[i]
        action = batch.action[row]
        first = batch.option[row] * width
        taken = log_likelihood(
            batch.old_actor[row, first : first + width], action, c.continuous, log_p
        )
        for o in range(n):
            weight = batch.weight[row, o]
            if weight == 0 and c.diversity == 0:
                continue
            error = batch.target[row, o] - critic[i, o]
            d_critic[i, o] = 2 * c.value * weight * error

            first = o * width
            policy, out = actor[i, first : first + width], d_actor[i, first : first + width]
            old = batch.old_actor[row, first : first + width]
            log_ratio = log_likelihood(policy, action, c.continuous, log_p)
            before = log_likelihood(old, action, c.continuous, old_log_p)
            log_ratio -= before
            ratio = math.exp(min(log_ratio, 20.0))
            gain = weight * c.advantage_scale * batch.advantage[row, o]
            if o != batch.option[row]:
                gain -= c.diversity / (n - 1) * math.exp(min(before - taken, 0.0))
            pull = _pull(gain, ratio, c.clip_range)
            if c.continuous:
                for k in range(len(action)):
                    precision = math.exp(-policy[len(action) + k])
                    z = (action[k] - policy[k]) * precision
                    out[k] = pull * z * precision
                    out[len(action) + k] = pull * (z * z - 1) + weight * c.policy_entropy
            else:
                for k in range(width):
                    pulls[k] = pull * (k == action[0])
                _through_softmax(log_p, pulls, weight * c.policy_entropy, out)
            totals[0] += weight
            totals[1] += weight * error**2
            totals[2] += weight * (ratio - 1 - log_ratio)
            totals[3] += weight * (abs(ratio - 1) > c.clip_range)

        last, old_beta = batch.last_option[row], 1.0
        if last < n:
            column = n * width + last
            beta, old_beta = sigmoid(actor[i, column]), sigmoid(batch.old_actor[row, column])
            gain = -c.advantage_scale * (batch.option_advantage[row, last] + c.margin)
            ratio = beta / old_beta if gain > 0 else (1 - beta) / (1 - old_beta)
            slope = gain * (not ratio - 1 > c.clip_range) - c.termination_entropy * actor[i, column]
            d_actor[i, column] = beta * (1 - beta) * slope

        if c.learn_mu:
            old_mu = batch.old_mu[row]
            for o in range(n):  # An option that cannot start stays out.
                logits[o] = critic[i, n + o] if old_mu[o] > 0 else -1e9
            _log_softmax(logits, log_p)
            for o in range(n):
                gain = c.advantage_scale * old_beta * old_mu[o] * batch.option_advantage[row, o]
                pulls[o] = _pull(gain, math.exp(log_p[o]) / (old_mu[o] + 1e-300), c.clip_range)
            _through_softmax(log_p, pulls, old_beta * c.mu_entropy, d_critic[i, n:])
