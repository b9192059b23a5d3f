"""Events, and the choices that every rule makes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats, Ints
from gym_options._jit import inline
from gym_options._sampling import Stream, below, categorical, uniform
from gym_options.agents.rules.weights import row_of, u64

START, STEP, TERMINATED, TRUNCATED = range(4)
"""What led to an observation."""
DIVERGED = -1
"""Returned in place of an action when a TD error is NaN or beyond `HUGE`. Nothing was changed."""
HUGE = 1e100

X, OPTION, ACTION, STEPS, STARTS, USAGE = range(6)
"""Entries of a rule's `now`: the last decision's `x`, the running option and its last action, then
counts of steps, of options started and, from `USAGE` on, of each option's steps."""


class Given(NamedTuple):
    """Options as tables, with a row for each state or one for all. `initiation` may be None."""

    policy: Floats
    termination: Floats
    initiation: Any


class Optimism(NamedTuple):
    """Tabular values start at `level[0]`, the best reward so far, and rise with it."""

    level: Floats
    seen: NDArray[np.bool_]


@inline
def raise_level(optimism: Any, reward: float) -> float:
    """Return by how much values must rise."""
    if optimism is None:
        return 0.0
    rise = reward - optimism.level[0] if optimism.level[0] < reward < HUGE else 0.0
    if rise:
        optimism.level[0] = reward
    return float(rise)


@inline
def lift(optimism: Any, w: Floats, rise: float) -> None:
    """Raise the values of the states seen so far."""
    if optimism is not None and rise > 0:
        for s in range(len(w)):
            for j in range(w.shape[1]):
                w[s, j] += rise * optimism.seen[s]


@inline
def greet(optimism: Any, s: int, w: Floats, other: Floats) -> None:
    """Start the values of a state at its first visit. `other` may have no columns."""
    if optimism is not None and not optimism.seen[u64(s)]:
        optimism.seen[s] = True
        for j in range(w.shape[1]):
            w[s, j] += optimism.level[0]
        for j in range(other.shape[1]):
            other[s, j] += optimism.level[0]


@inline
def bar(initiation: Any, observation: Any, scores: Floats, barred: float) -> None:
    """Overwrite the scores of the options that cannot start."""
    if initiation is not None:
        allowed = row_of(initiation, observation)
        for o in range(len(scores)):
            # As a plain choice, this compiles to a masked store, which stalls the reads after it.
            scores[o] = min(scores[o], math.inf if allowed[o] else barred)


@inline
def greatest(scores: Floats) -> tuple[float, int]:
    """The maximum, and its place or, if several scores share it, -1."""
    top, place = -math.inf, -1
    for o in range(len(scores)):
        place = o if scores[o] > top else -1 if scores[o] == top else place
        top = scores[o] if scores[o] > top else top
    return top, place


@inline
def epsilon_greedy(scores: Floats, top: float, place: int, epsilon: float, stream: Stream) -> int:
    """Choose evenly among the `greatest` scores or, with `epsilon`, among all finite ones."""
    exploring = uniform(stream) < epsilon
    if place >= 0 and not exploring:
        return place
    floor, count = -HUGE * HUGE if exploring else top, 0
    for o in range(len(scores)):
        count += scores[o] >= floor
    rank, chosen = below(count, stream), 0
    for o in range(len(scores)):
        chosen = o if rank >= 0 and scores[o] >= floor else chosen
        rank -= scores[o] >= floor
    return chosen


@inline
def start(now: Ints, option: int) -> None:
    """Make `option` the running one."""
    now[OPTION] = option
    now[STARTS] += 1


@inline
def take(now: Ints, action: int) -> int:
    """Note the running option's next action, and return it."""
    now[ACTION] = action
    now[STEPS] += 1
    now[u64(USAGE + now[OPTION])] += 1
    return action


@inline
def ends(given: Any, observation: Any, option: int, stream: Stream) -> bool:
    """Draw whether an option ends here. `given=None` stands for the primitive actions."""
    u = uniform(stream)  # Drawn either way, so that primitive options give the very same run.
    if given is None:
        return True
    return bool(u < row_of(given.termination, observation)[u64(option)])


@inline
def act(given: Any, observation: Any, now: Ints, stream: Stream) -> int:
    """Draw the running option's action."""
    if given is None:
        uniform(stream)
        return take(now, now[OPTION])
    return take(now, categorical(row_of(given.policy, observation)[u64(now[OPTION])], stream))


@inline
def bar_given(given: Any, observation: Any, scores: Floats, barred: float) -> None:
    """`bar` by the given options' initiation sets."""
    if given is not None:
        bar(given.initiation, observation, scores, barred)


@inline
def draw_option(given: Any, mu: Floats, observation: Any, out: Floats, stream: Stream) -> int:
    """Draw from mu over the options that can start, and leave those probabilities in `out`."""
    row, total = row_of(mu, observation), 0.0
    for o in range(len(out)):
        out[o] = row[o]
    bar_given(given, observation, out, 0.0)
    for o in range(len(out)):
        total += out[o]
    for o in range(len(out)):
        out[o] /= total
    return categorical(out, stream)


@inline
def gather(sums: Floats, reward: float, gamma: float) -> None:
    """Add a step to the running option's discounted reward, `sums[0]`, and discount, `sums[1]`."""
    sums[0] += sums[1] * reward
    sums[1] *= gamma


@inline
def decayed(rate: float, now: Ints, decay: float) -> float:
    """The step size after the steps so far; `decay` is the inverse of `decay_steps`."""
    return rate / (1 + now[STEPS] * decay) if decay else rate
