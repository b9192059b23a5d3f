"""Advantages and value targets for a rollout of options."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._jit import kernel
from gym_options.agents.deep.losses import Batch, Floats, log_likelihood
from gym_options.agents.deep.policy import Estimates, OptionCriticPolicy


class Rollout(NamedTuple):
    """Steps of `n_envs` envs; step `t` of env `e` is row `t * n_envs + e`.

    `observations` goes on past the steps' rows, with the states that are only bootstrapped from.
    """

    observations: Any
    action: Floats
    last_option: NDArray[np.int64]
    option: NDArray[np.int64]
    switched: NDArray[np.bool_]
    reward: Floats
    next_row: NDArray[np.int64]
    """The row of the state arrived in, or -1 if the episode terminated."""


@kernel
def _errors(
    option: NDArray[np.int64],
    switched: NDArray[np.bool_],
    reward: Floats,
    next_row: NDArray[np.int64],
    q: NDArray[np.float64],
    u: NDArray[np.float64],
    gamma: float,
    trace: float,
    cost: float,
    cut: bool,
    weight: Floats,
    error: Floats,
) -> None:
    """Write the lambda-return less Q(s, o), for the running option.

    Its one-step errors are (5.17). With `cut` they are (5.18), and returns end with the option.
    """
    for i in range(len(reward) - 1, -1, -1):
        o, j = option[i], next_row[i]
        if j < 0:
            later = 0.0
        elif j >= len(reward):
            later = u[j, o]
        elif cut and switched[j]:
            later = q[j, option[j]] - cost
        else:
            later = (q[j, o] if cut else u[j, o]) + trace * error[j, option[j]]
        weight[i, o], error[i, o] = 1, reward[i] + gamma * later - q[i, o]


@kernel
def _all_errors(
    option: NDArray[np.int64],
    action: Floats,
    reward: Floats,
    next_row: NDArray[np.int64],
    policies: Floats,
    continuous: bool,
    q: NDArray[np.float64],
    u: NDArray[np.float64],
    beta: NDArray[np.float64],
    mu: NDArray[np.float64],
    gamma: float,
    trace: float,
    scratch: NDArray[np.float64],
    weight: Floats,
    error: Floats,
) -> None:
    """The same for every option, weighted by min(1, pi(a | s, o) / pi(a | s, running option))."""
    for i in range(len(reward) - 1, -1, -1):
        j = next_row[i]
        traced = trace if 0 <= j < len(reward) else 0.0
        chosen = 0.0
        for o in range(q.shape[1] if traced else 0):
            chosen += mu[j, o] * weight[j, o] * error[j, o]
        taken = log_likelihood(policies[i, option[i]], action[i], continuous, scratch)
        for o in range(q.shape[1]):
            own = log_likelihood(policies[i, o], action[i], continuous, scratch)
            later = u[j, o] if j >= 0 else 0.0
            if traced:
                later += traced * (
                    (1 - beta[j, o]) * weight[j, o] * error[j, o] + beta[j, o] * chosen
                )
            weight[i, o] = math.exp(min(own - taken, 0.0))
            error[i, o] = reward[i] + gamma * later - q[i, o]


def make_batch(
    policy: OptionCriticPolicy,
    rollout: Rollout,
    estimates: Estimates,
    *,
    gamma: float,
    trace: float,
    cost: float,
    cut: bool = False,
    update_all: bool = False,
) -> Batch:
    """Return the batch of a rollout, with `target` still in reward units."""
    r, e, n = rollout, estimates, len(rollout.reward)
    weight, error = np.zeros((2, n, policy.n_options), dtype=np.float32)
    if update_all:
        policies = np.ascontiguousarray(policy.network.split(e.actor)[0])
        _all_errors(
            r.option, r.action, r.reward, r.next_row, policies, policy.network.continuous,
            e.q, e.u, e.beta, e.mu, gamma, trace, np.empty(policies.shape[2]), weight, error,
        )  # fmt: skip
    else:
        _errors(
            r.option,
            r.switched,
            r.reward,
            r.next_row,
            e.q,
            e.u,
            gamma,
            trace,
            cost,
            cut,
            weight,
            error,
        )
    return Batch(
        r.action,
        r.last_option,
        r.option,
        weight,
        error,
        e.q[:n] + error,
        e.advantage,
        e.actor,
        e.mu,
    )
