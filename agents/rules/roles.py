"""A bonus that starts each option on a job of its own, when options see less than the agent.

A context is what the options do not see: the task, say. An option cannot act differently in two
contexts, so if several share it, it serves each badly, and the agent makes up for that by switching
at every step. The bonus favours the option that a context has used, unless others use it too:

    b(c, o) = share(c, o) - CROWDING Σ_{c' ≠ c} share(c', o)

It counts in choosing and in ending options, and not in the values. It fades as learning goes on.
"""

from typing import Any, NamedTuple

import numpy as np

from gym_options._encoding import Floats, Ints
from gym_options._jit import ByType
from gym_options.agents.rules.equations import decayed
from gym_options.agents.rules.weights import u64

SHARE_RATE = 0.01
CROWDING = 2.0
"""Above 1, a context leaves an option that it shares for one that is free."""


class Roles(NamedTuple):
    """`share[c, o]` is an option's recent share of a context's steps, and `load[o]` their sum.

    Attributes:
        context: that of each state; for an observation that is a vector, of its last entry.
        weight: of the bonus at first, in mean sizes of the TD error.
        decay: the inverse of the steps after which that has halved.
    """

    context: Ints
    share: Floats
    load: Floats
    weight: float
    decay: float


_key = ByType({np.ndarray: lambda vector: vector[len(vector) - 1], object: lambda state: state})


def add_bonus(roles: Any, observation: Any, steps: int, error_size: float, scores: Floats) -> None:
    """Add the bonus to each option's score."""
    if roles is not None:
        share = roles.share[u64(roles.context[u64(_key(observation))])]
        weight = error_size * decayed(roles.weight, steps, roles.decay)
        for o in range(len(scores)):
            scores[o] += weight * (share[o] - CROWDING * (roles.load[o] - share[o]))


def note_use(roles: Any, observation: Any, option: int) -> None:
    """Count a step of an option."""
    if roles is not None:
        share = roles.share[u64(roles.context[u64(_key(observation))])]
        for o in range(len(share)):
            change = SHARE_RATE * ((o == option) - share[o])
            share[o] += change
            roles.load[o] += change
