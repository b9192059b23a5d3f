"""Call-and-return inside a rule: starting options, acting by them and ending them."""

import math
from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._records import record_type
from gym_options._sampling import Stream, categorical, uniform
from gym_options.agents.rules.weights import row_of, u64

NOW = record_type(
    state=int,  # Where the last decision or step began, as `weights.locate` gave it.
    option=int,
    action=int,
    reward=float,  # The running option's discounted reward so far, R.
    discount=float,  # Its γ^k.
    ratio=float,  # Its importance ratio, ρ.
    steps=int,
    started=int,  # How many options have been started.
)


class Execution(NamedTuple):
    """`now[0]` is a record of type `NOW`, and `usage[o]` counts each option's steps."""

    now: Any
    usage: Ints


class OptionTables(NamedTuple):
    """Given options, with a row for each state or one for all. `initiation` may be None.

    In place of these tables, None stands for the primitive actions. With `member[s, column]`,
    sparse options share columns, and a rule's `option` is a column.
    """

    policy: Floats
    termination: Floats
    initiation: Any
    member: Any = None


def _member(member: Any, state: Any, column: int) -> int:
    if member is None:
        return column
    return int(member[u64(state), u64(column)])


def has_left(options: Any, state: int, next_state: Any, column: int) -> bool:
    """Whether a step has led to where another option has this one's column."""
    return _member(options.member, state, column) != _member(options.member, next_state, column)


def start(now: Any, option: int, state: int) -> None:
    """Make `option` the running one."""
    now.option, now.state, now.reward, now.discount = option, state, 0.0, 1.0
    now.started += 1


def collect(now: Any, reward: float, gamma: float) -> None:
    """Add a step to the running option's R and γ^k."""
    now.reward += now.discount * reward
    now.discount *= gamma


def take(execution: Execution, option: int, action: int) -> int:
    """Note the running option's next action, and return it."""
    now = execution.now[0]
    now.action = action
    now.steps += 1
    execution.usage[u64(option)] += 1
    return action


def act(options: Any, execution: Execution, observation: Any, stream: Stream) -> int:
    """Draw the running option's action."""
    option = execution.now[0].option
    if options is None:
        uniform(stream)  # Drawn all the same, so that primitive options give the very same run.
        return take(execution, option, action=option)
    action = categorical(row_of(options.policy, observation)[u64(option)], stream)
    return take(execution, _member(options.member, observation, option), action)


def termination_of(options: Any, observation: Any, option: int) -> float:
    """β(s, o)."""
    if options is None:
        return 1.0
    return float(row_of(options.termination, observation)[u64(option)])


def ends(options: Any, now: Any, observation: Any, stream: Stream) -> bool:
    """Draw whether the running option ends here."""
    u = uniform(stream)
    if options is None:
        return True
    beta = termination_of(options, observation, now.option)
    return (u < beta) | has_left(options, now.state, observation, now.option)


def _mask(initiation: Any, observation: Any, scores: Floats, masked: float) -> None:
    if initiation is not None:
        allowed = row_of(initiation, observation)
        for o in range(len(scores)):
            # As a plain choice, this compiles to a masked store, which stalls the reads after it.
            scores[o] = min(scores[o], math.inf if allowed[o] else masked)


def mask_unavailable(options: Any, observation: Any, scores: Floats, masked: float) -> None:
    """Lower the scores of the options that cannot start to `masked`."""
    if options is not None:
        _mask(options.initiation, observation, scores, masked)


def draw_option(options: Any, mu: Floats, observation: Any, out: Floats, stream: Stream) -> int:
    """Draw from μ over the options that can start, and leave those probabilities in `out`."""
    row, total = row_of(mu, observation), 0.0
    for o in range(len(out)):
        out[o] = row[o]
    mask_unavailable(options, observation, out, 0.0)
    for o in range(len(out)):
        total += out[o]
    for o in range(len(out)):
        out[o] /= total
    return categorical(out, stream)
