"""A one-step model by maximum likelihood: for each state and action, a list of what followed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Ints
from gym_options._records import record_type

OUTCOME = record_type(
    next_state=np.int32,
    terminated=np.int32,
    older=np.int32,  # The pair's next outcome in the list, or 0 after the last.
    pair=np.int32,  # state * columns + action
    count=float,
    reward=float,  # The mean of `rewards_seen` rewards.
    rewards_seen=float,
)


class Counts(NamedTuple):
    """`newest[s, a]` starts a list in `outcomes`, whose entries 1 to `size[0]` are in use."""

    tries: Ints
    newest: Ints
    outcomes: Any
    size: Ints


def count(counts: Counts, state: int, action: int, next_state: int, terminated: bool) -> int:
    """Count a step, and return the index of its outcome."""
    k = counts.newest[state, action]
    while k and not (
        counts.outcomes[k].next_state == next_state and counts.outcomes[k].terminated == terminated
    ):
        k = counts.outcomes[k].older
    if not k:
        k = counts.size[0] = counts.size[0] + 1
        new = counts.outcomes[k]
        new.next_state, new.terminated = next_state, terminated
        new.older, new.pair = counts.newest[state, action], state * counts.tries.shape[1] + action
        counts.newest[state, action] = k
    counts.tries[state, action] += 1
    counts.outcomes[k].count += 1
    return int(k)


def average_in(outcome: Any, reward: float) -> None:
    """Add a reward to an outcome's mean."""
    outcome.rewards_seen += 1
    outcome.reward += (reward - outcome.reward) / outcome.rewards_seen


class Roster(NamedTuple):
    """A set of numbers: the first `size[0]` of `items`, in the order in which they joined."""

    items: Ints
    has: NDArray[np.bool_]
    size: Ints


def join(roster: Roster, item: int) -> None:
    """Add a number to a set."""
    if not roster.has[item]:
        roster.has[item], roster.items[roster.size[0]] = True, item
        roster.size[0] += 1
