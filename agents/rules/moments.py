"""The sums behind SMDP-LSTD and linear option expectation models."""

from __future__ import annotations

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
    draw_option,
    ends,
    gather,
    start,
)
from gym_options.agents.rules.weights import look


class Memory(NamedTuple):
    phi: Any
    given: Any
    mu: Floats
    outer: Floats
    """Sums of phi phi^T, for each option or in one block for all."""
    onward: Floats
    """Sums of gamma^k phi phi'^T."""
    paid: Floats
    """Sums of R phi."""
    now: Ints
    sums: Floats
    scores: Floats
    gamma: float


@inline
def accumulate(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Follow mu, and add each finished option to the sums."""
    if event != START:
        if not abs(reward) < HUGE:
            return DIVERGED
        gather(m.sums, reward, m.gamma)
    if event != STEP or ends(m.given, observation, m.now[OPTION], stream):
        view, last, block = m.phi, m.now[X], m.now[OPTION] % len(m.paid)
        x = look(view, observation, last)
        for k in range(0 if event == START else view.counts[last]):
            i, phi = view.indices[last, k], view.values[last, k]
            m.paid[block, i] += phi * m.sums[0]
            for j in range(view.counts[last]):
                m.outer[block, i, view.indices[last, j]] += phi * view.values[last, j]
            for j in range(0 if event == TERMINATED else view.counts[x]):
                m.onward[block, i, view.indices[x, j]] += phi * m.sums[1] * view.values[x, j]
        if event >= TERMINATED:
            return 0
        m.now[X], m.sums[0], m.sums[1] = x, 0.0, 1.0
        start(m.now, draw_option(m.given, m.mu, observation, m.scores, stream))
    return act(m.given, observation, m.now, stream)
