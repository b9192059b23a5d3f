"""SMDP-TDC(lambda), for control and for prediction.

An option runs k steps from phi to phi' and collects R; delta = R + gamma^k theta.phi' - theta.phi.

    theta += alpha rho (delta e - gamma^k (1 - lambda) (e.w) phi')
    w     += alpha_w (rho delta e - (phi.w) phi)

With lambda = 0, e is phi. Primitive options give TDC; alpha_w = 0 gives TD, Sarsa and Q-learning.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._jit import inline
from gym_options._sampling import Stream
from gym_options.agents.rules.choices import (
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
    gather,
    greatest,
    greet,
    lift,
    raise_level,
    start,
)
from gym_options.agents.rules.weights import (
    add,
    fade,
    look,
    mark,
    traced_add,
    traced_value,
    value,
    values,
)


class Memory(NamedTuple):
    phi: Any
    given: Any
    trace: Any
    optimism: Any
    theta: Floats
    w: Floats
    now: Ints
    sums: Floats
    """The running option's R, gamma^k and rho."""
    scores: Floats
    target: Any
    behaviour: Any
    gamma: float
    rate: float
    correction_rate: float
    decay: float
    trace_decay: float
    epsilon: float
    on_policy: bool


@inline
def _update(
    m: Memory, column: int, x: int, next_column: int, later: float, discount: float, rho: float
) -> bool:
    last = m.now[X]
    delta = m.sums[0] + discount * later - value(m.phi, m.theta, last, column)
    if not abs(delta) < HUGE:
        return False
    rate = decayed(m.rate, m.now, m.decay)
    mark(m.phi, m.trace, last, column, m.theta.shape[1])
    traced_add(m.phi, m.trace, m.theta, last, column, rate * rho * delta)
    if m.correction_rate:
        ahead, here = (
            traced_value(m.phi, m.trace, m.w, last, column),
            value(m.phi, m.w, last, column),
        )
        add(m.phi, m.theta, x, next_column, -rate * rho * discount * (1 - m.trace_decay) * ahead)
        rate = decayed(m.correction_rate, m.now, m.decay)
        traced_add(m.phi, m.trace, m.w, last, column, rate * rho * delta)
        add(m.phi, m.w, last, column, -rate * here)
    return True


@inline
def control(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Learn Q(s, o) with a column of weights for each option, acting epsilon-greedily.

    phi' belongs to the greedy option (Greedy-GQ, with traces cut on exploring) or, on-policy, to
    the next one. At a time limit it belongs to the running option, if that goes on.
    """
    ended = True
    if event != START:
        gather(m.sums, reward, m.gamma)
        lift(m.optimism, m.theta, raise_level(m.optimism, reward))
        ended = ends(m.given, observation, m.now[OPTION], stream)
    if ended or event != STEP:
        x, running = look(m.phi, observation, m.now[X]), m.now[OPTION]
        if event != TERMINATED:
            greet(m.optimism, x, m.theta, m.theta[:, :0])
        values(m.phi, m.theta, x, 0, m.scores)
        kept = m.scores[running]
        bar_given(m.given, observation, m.scores, -math.inf)
        top, place = greatest(m.scores)
        option = backed = epsilon_greedy(m.scores, top, place, m.epsilon, stream)
        if not m.on_policy and m.scores[option] < top:
            backed = epsilon_greedy(m.scores, top, place, 0.0, stream)
        if event != START:
            later = m.scores[backed] if ended else kept
            discount = 0.0 if event == TERMINATED else m.sums[1]
            if not _update(
                m,
                running,
                x,
                backed if ended else running,
                later if discount else 0.0,
                discount,
                1.0,
            ):
                return DIVERGED
        fade(m.trace, m.sums[1] * m.trace_decay * (event == STEP and option == backed))
        if event >= TERMINATED:
            return 0
        m.now[X], m.sums[0], m.sums[1] = x, 0.0, 1.0
        start(m.now, option)
    return act(m.given, observation, m.now, stream)


@inline
def prediction(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Learn V(s) of `target` in one column, choosing options by `behaviour`; rho is their ratio."""
    if event != START:
        gather(m.sums, reward, m.gamma)
    if event != STEP or ends(m.given, observation, m.now[OPTION], stream):
        x, rho = look(m.phi, observation, m.now[X]), m.sums[2]
        discount = 0.0 if event == TERMINATED else m.sums[1]
        if event != START and not _update(m, 0, x, 0, value(m.phi, m.theta, x, 0), discount, rho):
            return DIVERGED
        fade(m.trace, rho * discount * m.trace_decay * (event == STEP))
        if event >= TERMINATED:
            return 0
        option = draw_option(m.given, m.behaviour, observation, m.scores, stream)
        chance = m.scores[option]
        draw_option(m.given, m.target, observation, m.scores, stream)
        m.now[X], m.sums[0], m.sums[1], m.sums[2] = x, 0.0, 1.0, m.scores[option] / chance
        start(m.now, option)
    return act(m.given, observation, m.now, stream)
