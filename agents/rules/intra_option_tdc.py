"""Intra-option TDC: each step teaches every option, with features and with no importance weights.

Option o has weights θ(o, a) for each first action a, so that Q(s, o) = Σ_a π(a | s, o) θ(o, a)·φ.
After the step (φ, a, r, φ'), for every o:

    δ(o)     = r + γ U(s', o) - θ(o, a)·φ        U = (1 - β) Q(s', o) + β Σ μ Q(s', ·)
    θ       += α (δ(o) ∇θ(o, a)·φ - γ (w(o, a)·φ) ∇U(s', o))
    w(o, a) += α_w (δ(o) - w(o, a)·φ) φ

μ is greedy in control. All the options that end correct those that μ chooses, and the sum of many
such corrections would swamp those options' own errors. So their mean is taken. That leaves the
fixed point, where w = 0, as it is.
"""

import math
from typing import Any, NamedTuple

from gym_options._choosing import best_of, epsilon_greedy_given
from gym_options._encoding import Floats
from gym_options._sampling import Stream
from gym_options.agents.rules.equations import (
    arrival_value,
    decayed,
    discount_after,
    expectation,
    td_target,
)
from gym_options.agents.rules.events import START, STEP, bounded
from gym_options.agents.rules.execution import (
    Execution,
    act,
    draw_option,
    ends,
    mask_unavailable,
    start,
)
from gym_options.agents.rules.smdp import Rates
from gym_options.agents.rules.weights import add_each, locate, row_of, u64, values


class Scratch(NamedTuple):
    """Each has an entry for each option, except `by_action`, which has one for each column of θ."""

    q: Floats
    mu: Floats
    scores: Floats
    delta: Floats
    phi_w: Floats
    by_action: Floats


class Memory(NamedTuple):
    """`theta` and `w` are `[row, a * n_options + o]`, and `by_action` is π as `[s, a, o]`.

    `target` and `behaviour` are policies over options, and None in control.
    """

    features: Any
    options: Any
    by_action: Floats
    execution: Execution
    theta: Floats
    w: Floats
    target: Any
    behaviour: Any
    scratch: Scratch
    rates: Rates
    gamma: float
    epsilon: float


def option_values(
    features: Any, theta: Floats, pi: Floats, state: int, by_action: Floats, q: Floats
) -> None:
    """Write Q(s, ·), given `pi[a, o]` there. `by_action` is scratch."""
    values(features, theta, state, by_action)
    for o in range(len(q)):
        q[o] = 0.0
    for a in range(len(pi)):
        q_a = by_action[a * len(q) :]
        for o in range(len(q)):
            q[o] += pi[a, o] * q_a[o]


def _update(m: Memory, reward: float, discount: float, observation: Any, next_state: int) -> None:
    now, features = m.execution.now[0], m.features
    q, mu, _, delta, phi_w, by_action = m.scratch
    n, first, v = len(q), now.action * len(q), bounded(expectation(mu, q))
    pi, beta = row_of(m.by_action, observation), row_of(m.options.termination, observation)
    alpha = decayed(m.rates.learning, now.steps, m.rates.decay)
    alpha_w = decayed(m.rates.correction, now.steps, m.rates.decay)

    values(features, m.theta, now.state, delta, first)
    values(features, m.w, now.state, phi_w, first)
    for o in range(n):
        delta[o] = td_target(reward, discount, arrival_value(q[o], v, beta[o], cost=0.0)) - delta[o]
    add_each(features, m.theta, now.state, delta, alpha, first)
    for o in range(n):
        delta[o] -= phi_w[o]
    add_each(features, m.w, now.state, delta, alpha_w, first)

    # Σ_o (w·φ) ∇U(s', o): each option's own share, and μ's share of those that end.
    ended = expectation(beta, phi_w) / n
    for a in range(len(pi)):
        gradient = by_action[a * n :]
        for o in range(n):
            gradient[o] = pi[a, o] * ((1 - beta[o]) * phi_w[o] + mu[o] * ended)
    add_each(features, m.theta, next_state, by_action, -alpha * discount, 0)


def _choose(m: Memory, target: Any, behaviour: Any, observation: Any, stream: Stream) -> int:
    """Draw the option to start if one ends here, and write the μ whose values are learned."""
    q, mu, scores = m.scratch.q, m.scratch.mu, m.scratch.scores
    if target is not None:
        draw_option(m.options, target, observation, mu, stream)
        return draw_option(m.options, behaviour, observation, scores, stream)
    for o in range(len(q)):
        scores[o], mu[o] = q[o], 0.0
    mask_unavailable(m.options, observation, scores, -math.inf)
    best = best_of(scores)
    mu[u64(epsilon_greedy_given(best, scores, 0.0, stream))] = 1.0
    return epsilon_greedy_given(best, scores, m.epsilon, stream)


def intra_option_tdc(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Update all the options from the last step, then act by call-and-return."""
    now, scratch = m.execution.now[0], m.scratch
    state = locate(m.features, observation, now.state)
    pi = row_of(m.by_action, observation)
    option_values(m.features, m.theta, pi, state, scratch.by_action, scratch.q)
    option = _choose(m, m.target, m.behaviour, observation, stream)
    if event != START:
        _update(m, reward, discount_after(event, m.gamma), observation, state)
        if event != STEP:
            return 0
    if event == START or ends(m.options, now, observation, stream):
        start(now, option, state)
    now.state = state
    return act(m.options, m.execution, observation, stream)
