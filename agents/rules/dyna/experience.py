"""What the agent has counted.

A state is a *place*, which the options see, in a *context*, which they do not. `steps` counts whole
steps. `moves` counts the places alone, in all contexts together; if the options see everything, it
is `steps` itself.

With `moves`, a state *borrows* what it has not tried for itself: the move is as in other contexts,
and the context stays. That leads to states that do not exist, such as standing on a landmark that
is still wanted. For those, a last column of `steps` counts what came of arriving there.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Ints
from gym_options._records import record_type
from gym_options.agents.rules.dyna.counts import Counts, Roster, average_in, count, join

ENOUGH_TRIES = 16
"""A pair that has been tried this often is known fairly well."""

PAID = record_type(
    least=float,  # The least reward, or 0.
    usual=float,  # The greatest reward that is not positive: the cost that a step cannot avoid.
    most=float,  # The greatest reward or value, or 0.
    costs_seen=int,
)


class Experience(NamedTuple):
    """`state_of[context[s], place[s]]` is `s`, and `paid[0]` is a record of type `PAID`.

    Attributes:
        shared: whether `moves` is apart from `steps`.
        unusual: `[s, a]`, the pairs that have done what their move does not explain.
        settled: the contexts that no longer rely on the options' models alone.
    """

    steps: Counts
    moves: Counts
    shared: bool
    place: Ints
    context: Ints
    state_of: Ints
    places: Roster
    contexts: Roster
    visited: NDArray[np.bool_]
    unusual: NDArray[np.bool_]
    settled: NDArray[np.bool_]
    paid: Any


def arrival_column(known: Experience) -> int:
    """The column of `steps` after those of the actions."""
    return int(known.unusual.shape[1])


def is_imagined(known: Experience, state: int) -> bool:
    """Whether every arrival that was expected in this state has led elsewhere."""
    return not known.visited[state] and known.steps.tries[state, arrival_column(known)] > 0


def borrowed_tries(known: Experience, state: int, action: int) -> int:
    """How many tries a pair makes up from its move, to have `ENOUGH_TRIES`."""
    if not known.shared or known.unusual[state, action]:
        return 0
    if not known.moves.tries[known.place[state], action]:
        return 0
    return int(max(ENOUGH_TRIES - known.steps.tries[state, action], 0))


def reward_of(known: Experience, outcome: Any) -> float:
    """An outcome's mean reward. A move may have none yet, and then pays the usual one."""
    return float(outcome.reward if outcome.rewards_seen else known.paid[0].usual)


def note_state(known: Experience, state: int, terminal: bool) -> None:
    """Note an arrival."""
    join(known.places, known.place[state])
    if not terminal:
        join(known.contexts, known.context[state])
        known.visited[state] = True


def _note_reward(paid: Any, reward: float) -> None:
    paid.least, paid.most = min(paid.least, reward), max(paid.most, reward)
    if reward <= 0:
        paid.usual = max(paid.usual, reward) if paid.costs_seen else reward
        paid.costs_seen += 1


def note_step(
    known: Experience, state: int, action: int, reward: float, next_state: int, terminated: bool
) -> None:
    """Count a step."""
    steps, moves = known.steps, known.moves
    _note_reward(known.paid[0], reward)
    average_in(steps.outcomes[count(steps, state, action, next_state, terminated)], reward)
    if not known.shared:
        return
    context, next_place = known.context[state], known.place[next_state]
    known.settled[context] |= steps.tries[state, action] >= ENOUGH_TRIES
    move = moves.outcomes[count(moves, known.place[state], action, next_place, False)]
    expected = known.state_of[context, next_place]
    if terminated or next_state != expected:
        known.unusual[state, action] = True
        arrival = count(steps, expected, arrival_column(known), next_state, terminated)
        average_in(steps.outcomes[arrival], reward - reward_of(known, move))
    else:
        known.unusual[state, action] |= move.rewards_seen > 0 and reward != move.reward
        average_in(move, reward)
