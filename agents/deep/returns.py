"""Errors of λ-returns along a rollout of options. Equation numbers are those of Bacon (2018)."""

from typing import NamedTuple

import torch
from torch import Tensor

from gym_options.agents.deep.heads import of_option


class Steps(NamedTuple):
    """A rollout as tensors. Step `t` of env `e` is row `t * n_envs + e`.

    The states that are only bootstrapped from have rows after the steps'.

    Attributes:
        next_row: the row of the state arrived in; any row where the episode terminated.
        discount: γ, or 0 where the episode terminated.
        goes_on: whether the next row is a step of the same episode.
    """

    action: Tensor
    last_option: Tensor
    option: Tensor
    switched: Tensor
    reward: Tensor
    next_row: Tensor
    discount: Tensor
    goes_on: Tensor
    n_envs: int


def arrival_values(*, q: Tensor, beta: Tensor, value: Tensor, cost: Tensor | float) -> Tensor:
    """U(s, o) = Q(s, o) - β(s, o) (Q(s, o) - V(s) + η), the value of arriving with an option."""
    return q - beta * (q - value.unsqueeze(1) + cost)


def discounted_sums(errors: Tensor, *, decay: Tensor, n_envs: int) -> Tensor:
    """Solve x_t = errors_t + decay_t x_(t+1) for each env, in log2(steps) passes.

    After each pass, x_t holds twice as many terms, and decay_t is the weight of the rest.
    """
    errors, decay, stride = errors.clone(), decay.clone(), n_envs
    while stride < len(errors):
        errors[:-stride] += decay[:-stride] * errors[stride:]
        decay[:-stride] *= decay[stride:].clone()
        stride *= 2
    return errors


def intra_option_errors(steps: Steps, *, q: Tensor, u: Tensor, trace: float) -> Tensor:
    """The λ-return less Q(s, o), from the errors δ = r + γ U(s', o) - Q(s, o) of (5.17)."""
    arrived = u[steps.next_row, steps.option]
    errors = steps.reward + steps.discount * arrived - of_option(q, steps.option)
    if trace == 0:
        return errors
    decay = trace * steps.discount * steps.goes_on
    return discounted_sums(errors, decay=decay, n_envs=steps.n_envs)


def augmented_errors(
    steps: Steps, *, q: Tensor, u: Tensor, trace: float, cost: Tensor | float
) -> Tensor:
    """The same from δ = r - η 1[o ended] + γ Q(s', o') - Q(s, o) of (5.18), up to the option's end.

    The cost is paid on arrival, so it is discounted like Q(s', o'). Where the rollout does not show
    what followed, U(s', o) stands for the mean over it.
    """
    following = steps.next_row.clamp(max=len(steps.option) - 1)
    ended = steps.switched[following]
    sampled = q[steps.next_row, steps.option[following]] - cost * ended
    arrived = sampled.where(steps.goes_on, u[steps.next_row, steps.option])
    errors = steps.reward + steps.discount * arrived - of_option(q, steps.option)
    decay = trace * steps.discount * (steps.goes_on & ~ended)
    return discounted_sums(errors, decay=decay, n_envs=steps.n_envs)


def all_option_errors(
    steps: Steps, *, q: Tensor, u: Tensor, beta: Tensor, mu: Tensor, weight: Tensor, trace: float
) -> Tensor:
    """`intra_option_errors` as `[i, o]`, for every option as if it had taken each step.

    x(s, o) = δ(s, o) + γ λ [(1 - β) w x (s', o) + β Σ_o' μ w x (s', o')], where the `weight`
    w = min(1, π(a | s, o) / π(a | s, running option)) cuts the traces as in Retrace.
    """
    n, size = steps.n_envs, len(steps.option)
    discount = steps.discount.unsqueeze(1)
    errors = steps.reward.unsqueeze(1) + discount * u[steps.next_row] - q[:size]
    decay = trace * discount * steps.goes_on.unsqueeze(1)
    for first in range(size - 2 * n, -1, -n):
        now, then = slice(first, first + n), slice(first + n, first + 2 * n)
        kept = weight[then] * errors[then]
        chosen = (mu[then] * kept).sum(1, keepdim=True)
        errors[now] += decay[now] * torch.lerp(kept, chosen, beta[then])
    return errors
