"""Acting without learning: the kernel behind `predict`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats, Ints
from gym_options._jit import inline, kernel
from gym_options._sampling import Stream, pick, sigmoid, softmax, uniform
from gym_options.agents.rules.choices import bar_given, epsilon_greedy, greatest
from gym_options.agents.rules.weights import look, row_of, value, values

GREEDY, SOFTMAX, TABLE = range(3)
"""What `Actor.chooser` holds: weights of values, weights of logits, or probabilities by state."""


class Actor(NamedTuple):
    """Where `termination` or `policy` has no columns, the `given` options stand in."""

    phi: Any
    given: Any
    chooser: Floats
    kind: int
    epsilon: float
    termination: Floats
    bias: Floats
    policy: Floats
    scores: Floats
    pi: Floats


@inline
def _beta(actor: Actor, given: Any, observation: Any, x: int, option: int) -> float:
    if actor.termination.shape[1]:
        return sigmoid(value(actor.phi, actor.termination, x, option) + actor.bias[option])
    if given is None:
        return 1.0
    return float(row_of(given.termination, observation)[option])


@inline
def _choose(actor: Actor, observation: Any, x: int, deterministic: bool, stream: Stream) -> int:
    scores = actor.scores
    if actor.kind == TABLE:
        for o in range(len(scores)):
            scores[o] = math.log(row_of(actor.chooser, observation)[o])
    else:
        values(actor.phi, actor.chooser, x, 0, scores)
    bar_given(actor.given, observation, scores, -math.inf)
    if deterministic:
        return pick(scores, stream, True)
    if actor.kind == GREEDY:
        top, place = greatest(scores)
        return epsilon_greedy(scores, top, place, actor.epsilon, stream)
    softmax(scores, scores)
    return pick(scores, stream, False)


@inline
def _act(
    actor: Actor,
    given: Any,
    observation: Any,
    x: int,
    option: int,
    deterministic: bool,
    stream: Stream,
) -> int:
    if given is not None:
        return pick(row_of(given.policy, observation)[option], stream, deterministic)
    if not actor.policy.shape[1]:
        return option
    values(actor.phi, actor.policy, x, option * len(actor.pi), actor.pi)
    softmax(actor.pi, actor.pi)
    return pick(actor.pi, stream, deterministic)


@kernel
def decide(
    actor: Actor,
    observations: Any,
    option: Ints,
    survival: Floats,
    switched: NDArray[np.bool_],
    deterministic: bool,
    stream: Stream,
    action: Ints,
) -> None:
    """Take a call-and-return step at each observation. `switched` comes set for new episodes."""
    for i in range(len(observations)):
        x = look(actor.phi, observations[i], 0)
        if not switched[i] and 0 <= option[i] < len(actor.scores):
            beta = _beta(actor, actor.given, observations[i], x, option[i])
            survival[i] *= 1 - beta
            switched[i] = survival[i] <= 0.5 if deterministic else uniform(stream) < beta
        else:
            switched[i] = True
        if switched[i]:
            option[i], survival[i] = _choose(actor, observations[i], x, deterministic, stream), 1.0
        action[i] = _act(actor, actor.given, observations[i], x, option[i], deterministic, stream)
