"""Option-critic (thesis Algorithm 5 and 5.3.2), for tables and for linear weights.

After the step (s, o, a, r, s'), with V the greedy value or the mean under a learned mu:

    U      = Q(s', o) - beta(s', o) (Q(s', o) - V(s') + eta)
    Q      += alpha (r + gamma U - Q(s, o)), and Q_U(s, o, a) alike
    policy += alpha_pi A (1[a] - pi(. | s, o))
    termination(s', o) -= alpha_beta beta (1 - beta) (Q(s', o) - V(s') + eta)
    mu     += alpha_mu mu (Q(s', .) - V(s')), where an option is chosen

`policy` holds logits: the thesis's weights over the temperature T. Its step is alpha_pi / T;
the gradient's own factor 1 / temperature is left out. A is one of the three `ADVANTAGES`.

Two additions speed up control. `value_sharing` gives the other options' values a share of each
change, since much of it is common to all. `damping` weights the critic's step by the ratio
pi_new(a) / pi_old(a), to first order, so that a blunder that the policy has just dropped does not
stay in the values.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._jit import inline
from gym_options._sampling import Stream, categorical, sigmoid, softmax, uniform
from gym_options.agents.rules.choices import (
    ACTION,
    DIVERGED,
    HUGE,
    OPTION,
    START,
    STARTS,
    STEP,
    TERMINATED,
    X,
    bar_given,
    epsilon_greedy,
    greatest,
    greet,
    lift,
    raise_level,
    take,
)
from gym_options.agents.rules.weights import add, look, row_of, u64, value, values

ADVANTAGES = ("action_value", "intra_option", "augmented")
"""Q_U - Q as in Algorithm 5; the TD error (5.17); the sampled TD error (5.18)."""
ACTION_VALUE, INTRA_OPTION, AUGMENTED = range(3)

SPREAD_RATE = 0.002
LIMIT = 30.0
"""A normalised advantage is clipped to this size."""


class Memory(NamedTuple):
    phi: Any
    given: Any
    optimism: Any
    option_count: tuple[int, ...]
    action_count: tuple[int, ...]
    """Tuples as long as those counts, or empty: a tuple's length is known to the compiler."""
    q: Floats
    q_u: Floats
    policy: Floats
    """`[row, o * n_actions + a]`, as is `q_u`."""
    termination: Floats
    known_pi: Floats
    known_beta: Floats
    """In a table, the probabilities are kept up to date, so that acting never waits for them."""
    stale: Ints
    """The state and option whose `known_pi` is renewed at the next step, beside its other work."""
    bias: Floats
    mu: Floats
    """No columns where the policy over options is epsilon-greedy."""
    now: Ints
    spread: Floats
    """The running mean of the size of TD errors."""
    pi: Floats
    """The running option's policy at the last state, then scratch for another's."""
    scores: Floats
    """Scratch for Q(s', .), for the same with barred options, and for mu."""
    gamma: float
    critic_step: float
    critic_rate: float
    policy_rate: float
    termination_rate: float
    bias_rate: float
    mu_rate: float
    epsilon: float
    margin: float
    relative_margin: float
    counted: float
    """1 where the cost counts in the values (tau = gamma), else 0."""
    advantage: int
    baseline: bool
    normalize: bool
    update_all: bool
    value_sharing: float
    damping: float


@inline
def _policy(
    view: Any, given: Any, m: Memory, observation: Any, x: int, option: int, out: Floats
) -> None:
    if given is not None:
        values(None, row_of(given.policy, observation), option, 0, out)
    elif view is None:
        values(None, m.known_pi, x, option * len(out), out)
    else:
        values(view, m.policy, x, option * len(out), out)
        softmax(out, out)


@inline
def _beta(view: Any, m: Memory, x: int, option: int) -> float:
    if view is None and not m.bias_rate:
        return value(None, m.known_beta, x, option)
    return sigmoid(value(view, m.termination, x, option) + m.bias[u64(option)])


@inline
def _note_policy(view: Any, m: Memory, x: int, first: int, n: int) -> None:
    if view is None:
        values(None, m.policy, x, first, m.pi[1])
        softmax(m.pi[1], m.pi[1])
        for a in range(n):
            m.known_pi[u64(x), u64(first + a)] = m.pi[1, a]


@inline
def _note_beta(view: Any, m: Memory, x: int, option: int) -> None:
    if view is None:
        m.known_beta[u64(x), u64(option)] = sigmoid(value(None, m.termination, x, option))


@inline
def _limited(m: Memory, advantage: float, scale: float) -> float:
    return min(max(scale * advantage, -LIMIT), LIMIT) if m.normalize else advantage


@inline
def _improve(
    m: Memory, option: int, pi: Floats, target: float, sampled: float, weight: float, scale: float
) -> None:
    """Update one option's critic and policy at the last state."""
    view, last, action, first = m.phi, m.now[X], m.now[ACTION], option * len(pi)
    q = value(view, m.q, last, option)
    estimate, baseline = sampled if m.advantage == AUGMENTED else target, q
    if m.advantage == ACTION_VALUE:
        add(
            view,
            m.q_u,
            last,
            first + action,
            m.critic_rate * (target - value(view, m.q_u, last, first + action)),
        )
        estimate, baseline = (
            value(view, m.q_u, last, first + action),
            q + m.critic_step * weight * (target - q),
        )
    step = m.policy_rate * weight * _limited(m, estimate - baseline * m.baseline, scale)
    for a in range(len(pi)):
        add(view, m.policy, last, first + a, step * ((a == action) - pi[a]))

    kept = max(1 + m.damping * min(step, 0.0) * (1 - pi[u64(action)]) ** 2, 0.0)
    step = m.critic_rate * weight * kept * (target - q)
    for o in range(m.q.shape[1]):
        add(view, m.q, last, o, step * (1.0 if o == option else m.value_sharing))


@inline
def respond(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Choose the next option, update from the last step, then act."""
    n, n_actions = len(m.option_count) or m.q.shape[1], len(m.action_count) or m.pi.shape[1]
    if m.q.shape[1] != n or m.scores.shape[1] != n or m.pi.shape[1] != n_actions:
        return DIVERGED  # Never taken. It lets the compiler unroll the short loops below.
    view, running = m.phi, m.now[OPTION]
    pi, other_pi, q, usable, mu = m.pi[0], m.pi[1], m.scores[0], m.scores[1], m.scores[2]
    _note_policy(view, m, m.stale[0], m.stale[1] * n_actions, n_actions)
    x = look(view, observation, m.now[X])
    rise = raise_level(m.optimism, reward)
    lift(m.optimism, m.q, rise)
    lift(m.optimism, m.q_u, rise)
    if event != TERMINATED:
        greet(m.optimism, x, m.q, m.q_u)
    values(view, m.q, x, 0, q)
    values(None, m.scores, 0, 0, usable)
    bar_given(m.given, observation, usable, -math.inf)
    top, place = greatest(usable)
    v = top
    if m.mu.shape[1]:
        values(view, m.mu, x, 0, mu)
        bar_given(m.given, observation, mu, -HUGE)
        softmax(mu, mu)
        v = 0.0
        for o in range(len(q)):
            v += mu[o] * q[o]

    scale = 1 / m.spread[0] if m.normalize else 1.0
    margin, beta = m.margin + m.relative_margin * m.spread[0], _beta(view, m, x, running)
    ended = (event == START) | (uniform(stream) < beta)
    chosen = (
        categorical(mu, stream)
        if m.mu.shape[1]
        else epsilon_greedy(usable, top, place, m.epsilon, stream)
    )
    option = chosen if ended else running
    for o in range(m.mu.shape[1]):
        add(
            view,
            m.mu,
            x,
            o,
            (ended and event != TERMINATED) * m.mu_rate * mu[o] * _limited(m, q[o] - v, scale),
        )

    if event != START:
        gamma, cost, action = m.gamma * (event != TERMINATED), m.counted * margin, m.now[ACTION]
        target = reward + gamma * (q[u64(running)] - beta * (q[u64(running)] - v + cost))
        delta = target - value(view, m.q, m.now[X], running)
        if not abs(delta) < HUGE:
            return DIVERGED
        m.spread[0] += SPREAD_RATE * (abs(delta) + 1e-300 - m.spread[0])
        _improve(
            m, running, pi, target, reward + gamma * (q[u64(option)] - cost * ended), 1.0, scale
        )
        m.stale[0], m.stale[1] = m.now[X], running
        if (x == m.now[X]) & (option == running):
            _note_policy(view, m, x, option * n_actions, n_actions)
        for o in range(len(q) if m.update_all else 0):
            if o != running:
                _policy(view, m.given, m, m.now[X], m.now[X], o, other_pi)
                target = reward + gamma * (q[o] - _beta(view, m, x, o) * (q[o] - v + cost))
                _improve(
                    m, o, other_pi, target, target, min(other_pi[action] / pi[action], 1.0), scale
                )
                _note_policy(view, m, m.now[X], o * n_actions, n_actions)
        if event != TERMINATED:
            step = -beta * (1 - beta) * _limited(m, q[u64(running)] - v + margin, scale)
            add(view, m.termination, x, running, m.termination_rate * step)
            _note_beta(view, m, x, running)
            m.bias[u64(running)] += m.bias_rate * step
        if event != STEP:
            return 0

    m.now[X], m.now[OPTION] = x, option
    m.now[STARTS] += ended
    _policy(view, m.given, m, observation, x, option, pi)
    return take(m.now, categorical(pi, stream))
