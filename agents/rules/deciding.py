"""Acting without learning: the kernel behind `predict`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._choosing import epsilon_greedy, option_ends
from gym_options._encoding import Floats, Ints
from gym_options._jit import Kernel
from gym_options._sampling import Stream, pick, softmax
from gym_options.agents.rules.execution import mask_unavailable, termination_of
from gym_options.agents.rules.option_weights import beta_of, locate_seen, policy_of
from gym_options.agents.rules.weights import locate, row_of, value, values

GREEDY, SOFTMAX, TABLE, GREEDY_BY_ACTION = range(4)


class Chooser(NamedTuple):
    """A policy over options. By `kind`, `weights` give values, logits or probabilities.

    With `GREEDY_BY_ACTION`, column `a * n_options + o` is an option's value after the action a.
    """

    kind: int
    weights: Floats
    epsilon: float = 0.0


class Actor(NamedTuple):
    """What `predict` reads.

    Attributes:
        given: `OptionTables`, or None for the primitive actions.
        learned: `OptionWeights` or None. Their terminations take the place of the given ones, and
            their policies serve if none are given.
        scores, pi: scratch, with an entry for each option and for each action.
    """

    features: Any
    chooser: Chooser
    given: Any
    learned: Any
    scores: Floats
    pi: Floats


def _seen(learned: Any, observation: Any, state: int) -> int:
    if learned is None:
        return state
    return int(locate_seen(learned.narrowing, observation, state, 0))


def _beta(given: Any, learned: Any, observation: Any, seen: int, option: int) -> float:
    if learned is None:
        return termination_of(given, observation, option)
    return beta_of(learned, seen, option)


def _mean_over_actions(actor: Actor, given: Any, observation: Any, state: int) -> None:
    if given is not None:
        pi, weights, n = row_of(given.policy, observation), actor.chooser.weights, len(actor.scores)
        for o in range(n):
            actor.scores[o] = 0.0
            for a in range(pi.shape[1]):
                actor.scores[o] += pi[o, a] * value(actor.features, weights, state, a * n + o)


def _choose(actor: Actor, observation: Any, state: int, deterministic: bool, stream: Stream) -> int:
    chooser, scores = actor.chooser, actor.scores
    if chooser.kind == TABLE:
        for o in range(len(scores)):
            scores[o] = np.log(row_of(chooser.weights, observation)[o])
    elif chooser.kind == GREEDY_BY_ACTION:
        _mean_over_actions(actor, actor.given, observation, state)
    else:
        values(actor.features, chooser.weights, state, scores)
    mask_unavailable(actor.given, observation, scores, -math.inf)
    if chooser.kind in (GREEDY, GREEDY_BY_ACTION) and not deterministic:
        return epsilon_greedy(scores, chooser.epsilon, stream)
    if not deterministic:
        softmax(scores, scores)
    return pick(scores, stream, deterministic)


def _write_policy(
    given: Any, learned: Any, observation: Any, seen: int, option: int, pi: Floats
) -> None:
    if given is not None:
        values(None, row_of(given.policy, observation), option, pi)
    elif learned is not None:
        policy_of(learned, seen, option, pi)
    else:
        for a in range(len(pi)):
            pi[a] = a == option


@Kernel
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
    given, learned = actor.given, actor.learned
    for i in range(len(observations)):
        state = locate(actor.features, observations[i], 0)
        seen = _seen(learned, observations[i], state)
        if not switched[i] and 0 <= option[i] < len(actor.scores):
            beta = _beta(given, learned, observations[i], seen, option[i])
            survival[i] *= 1 - beta
            switched[i] = option_ends(beta, survival[i], deterministic, stream)
        else:
            switched[i] = True
        if switched[i]:
            option[i] = _choose(actor, observations[i], state, deterministic, stream)
            survival[i] = 1.0
        _write_policy(given, learned, observations[i], seen, option[i], actor.pi)
        action[i] = pick(actor.pi, stream, deterministic)
