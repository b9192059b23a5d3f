"""Rules that learn about given options from every primitive step."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._jit import inline
from gym_options._sampling import Stream, categorical
from gym_options.agents.rules.choices import (
    ACTION,
    DIVERGED,
    HUGE,
    OPTION,
    START,
    STEP,
    TERMINATED,
    X,
    act,
    bar_given,
    decayed,
    draw_option,
    ends,
    epsilon_greedy,
    greatest,
    greet,
    lift,
    raise_level,
    start,
    take,
)
from gym_options.agents.rules.weights import add, look, row_of, u64, value, values


class QMemory(NamedTuple):
    given: Any
    optimism: Any
    by_action: Floats
    """The options' policies as `[s, a, o]`."""
    q: Floats
    q_u: Floats
    """`[s, a * n_options + o]`"""
    now: Ints
    scores: Floats
    gamma: float
    rate: float
    decay: float
    epsilon: float


@inline
def q_learning(m: QMemory, s: int, reward: float, event: int, stream: Stream) -> int:
    """Intra-option Q-learning (thesis 3.4), for every option that could have taken the action.

        Q_U(s, o, a) += alpha (r + gamma U(s', o) - Q_U(s, o, a))      Q = sum_a pi Q_U

    For a deterministic option Q_U is Q. For a stochastic one, this needs no importance weights.
    """
    n, last, action = len(m.scores), u64(m.now[X]), u64(m.now[ACTION])
    rise = raise_level(m.optimism, reward)
    lift(m.optimism, m.q, rise)
    lift(m.optimism, m.q_u, rise)
    if event != TERMINATED:
        greet(m.optimism, s, m.q, m.q_u)
    values(None, m.q, s, 0, m.scores)
    bar_given(m.given, s, m.scores, -math.inf)
    top, place = greatest(m.scores)
    if event != START:
        if not abs(reward + top) < HUGE:
            return DIVERGED
        gamma, rate = m.gamma * (event != TERMINATED), decayed(m.rate, m.now, m.decay)
        pi, beta, arrived = (
            row_of(m.by_action, last)[action],
            row_of(m.given.termination, s),
            m.q[u64(s)],
        )
        q, q_u = m.q[last], m.q_u[last, action * u64(n) :]
        for o in range(n):
            step = rate * (reward + gamma * (arrived[o] + beta[o] * (top - arrived[o])) - q_u[o])
            q_u[o] += step
            q[o] += pi[o] * step
        if event != STEP:
            return 0
    if event == START or ends(m.given, s, m.now[OPTION], stream):
        start(m.now, epsilon_greedy(m.scores, top, place, m.epsilon, stream))
    m.now[X] = s
    return act(m.given, s, m.now, stream)


class PairMemory(NamedTuple):
    phi: Any
    given: Any
    mu: Floats
    q: Floats
    now: Ints
    queue: Ints
    """The x and option of the last n steps, oldest first. Its last row holds their number."""
    rewards: Floats
    scores: Floats
    gamma: float
    rate: float
    decay: float
    expected: bool


@inline
def pair_td(m: PairMemory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Learn Q(s, o) of mu by n-step augmented TD (5.14, 5.15), or with U as the tail (5.16)."""
    n, x, option = len(m.rewards), look(m.phi, observation, m.now[X]), m.now[OPTION]
    drawn = draw_option(m.given, m.mu, observation, m.scores, stream)
    ended = event == START or ends(m.given, observation, option, stream)
    waiting = 0 if event == START else m.queue[n, 0]
    if waiting:
        m.rewards[waiting - 1] = reward
        tail = value(m.phi, m.q, x, drawn if ended else option)
        if m.expected:
            beta = row_of(m.given.termination, observation)[option]
            tail = (1 - beta) * value(m.phi, m.q, x, option)
            for o in range(len(m.scores)):
                tail += beta * m.scores[o] * value(m.phi, m.q, x, o)
        while waiting == n or (waiting and event != STEP):
            target = 0.0 if event == TERMINATED else tail
            for k in range(waiting - 1, -1, -1):
                target = m.rewards[k] + m.gamma * target
            delta = target - value(m.phi, m.q, m.queue[0, 0], m.queue[0, 1])
            if not abs(delta) < HUGE:
                return DIVERGED
            add(m.phi, m.q, m.queue[0, 0], m.queue[0, 1], decayed(m.rate, m.now, m.decay) * delta)
            waiting -= 1
            for k in range(waiting):
                m.queue[k, 0], m.queue[k, 1], m.rewards[k] = (
                    m.queue[k + 1, 0],
                    m.queue[k + 1, 1],
                    m.rewards[k + 1],
                )
    if event >= TERMINATED:
        return 0
    if ended:
        start(m.now, drawn)
    m.queue[waiting, 0], m.queue[waiting, 1], m.queue[n, 0], m.now[X] = (
        x,
        m.now[OPTION],
        waiting + 1,
        x,
    )
    return act(m.given, observation, m.now, stream)


class ModelMemory(NamedTuple):
    given: Any
    behaviour: Floats
    models: Floats
    """`[s, o, s']`, with the reward model in one more column."""
    visits: Ints
    now: Ints
    gamma: float
    power: float


@inline
def model_td(m: ModelMemory, s: int, reward: float, event: int, stream: Stream) -> int:
    """Learn (3.1) and (3.2) for all options from a flat behaviour, with importance weights."""
    if event != START:
        if not abs(reward) < HUGE:
            return DIVERGED
        last, action, gamma = m.now[X], m.now[ACTION], m.gamma * (event != TERMINATED)
        m.visits[last] += 1
        rate = m.visits[last] ** -m.power / row_of(m.behaviour, last)[action]
        for o in range(m.models.shape[1]):
            step = min(rate * row_of(m.given.policy, last)[o, action], 1.0)
            if step:
                beta, model, later = (
                    row_of(m.given.termination, s)[o],
                    m.models[last, o],
                    m.models[s, o],
                )
                for j in range(len(model)):
                    model[j] += step * (gamma * (1 - beta) * later[j] - model[j])
                model[s] += step * gamma * beta
                model[len(model) - 1] += step * reward
        if event != STEP:
            return 0
    m.now[X] = s
    return take(m.now, categorical(row_of(m.behaviour, s), stream))
