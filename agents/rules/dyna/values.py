"""Backups of the task's values at one state s, which is the place x in the context c.

    Q(s, a) = Σ P(s' | s, a) (r + γ V(s'))            through the counts
    Q(s, o) = r(x, o) + Σ_e p(x, o, e) V(c, e)        through the option's model
    V(s)    = the greatest of these

What is unknown counts as the least that a value can be. Values then rise from below, and only so
can an option's model carry a value further than a step does.

With contexts, the models know nothing that is particular to one of them. So once a context is
`settled`, an option there is worth no more than its first step.
"""

import math
from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options.agents.rules.dyna.counts import Counts
from gym_options.agents.rules.dyna.experience import (
    Experience,
    arrival_column,
    borrowed_tries,
    is_imagined,
    reward_of,
)
from gym_options.agents.rules.dyna.options import Models, can_run
from gym_options.agents.rules.equations import expectation, td_target
from gym_options.agents.rules.weights import u64

LONGEST_HORIZON = 10_000


class Values(NamedTuple):
    """`v[s]` counts only where it is above the least reward `for_ever`.

    Attributes:
        same_state: the numbers of the states, in order.
        action_of: the action that each column is, or -1 for a longer option.
        by_action: the last backup's Q(s, a).
        by_column: its Q(s, o).
    """

    v: Floats
    gamma: float
    same_state: Ints
    action_of: Ints
    by_action: Floats
    by_column: Floats


def for_ever(reward: float, gamma: float) -> float:
    """The value of a reward at every step."""
    return reward / max(1 - gamma, 1 / LONGEST_HORIZON)


def is_hopeless(known: Experience, values: Values, state: int) -> bool:
    """Whether a state knows of nothing better than walking on for ever."""
    return bool(values.v[state] <= (1 - 1e-6) * for_ever(known.paid[0].usual, values.gamma))


def shift_values(values: Values, change: float) -> None:
    """Follow a change of the least reward, so that the values stay below the true ones."""
    for state in range(len(values.v)):
        values.v[state] += for_ever(change, values.gamma)


def shift_rewards(models: Models, change: float, gamma: float) -> None:
    """Add `change` to each step's reward in the models, whose episodes must never terminate."""
    for place in range(len(models.reward)):
        for column in range(models.reward.shape[1]):
            accounted = 1 - models.unknown[place, column]
            for i in range(models.arrival.shape[2]):
                accounted -= models.arrival[place, column, i]
            models.reward[place, column] += for_ever(change, gamma) * accounted


def _summed_targets(
    known: Experience, values: Values, counts: Counts, k: Any, state_of: Ints, least: float
) -> float:
    """Σ count (r + γ V(s')) over the list of outcomes that starts at `k`."""
    total = 0.0
    while k:
        outcome = counts.outcomes[k]
        later = max(values.v[u64(state_of[u64(outcome.next_state)])], least)
        discount = 0.0 if outcome.terminated else values.gamma
        total += outcome.count * td_target(reward_of(known, outcome), discount, later)
        k = u64(outcome.older)
    return total


def _action_value(known: Experience, values: Values, state: int, a: int, least: float) -> float:
    steps, moves = known.steps, known.moves
    tries, borrowed = steps.tries[state, a], borrowed_tries(known, state, a)
    first = u64(steps.newest[state, a])
    total = _summed_targets(known, values, steps, first, values.same_state, least)
    if borrowed:
        place, in_context = known.place[state], known.state_of[known.context[state]]
        first, share = u64(moves.newest[place, a]), borrowed / moves.tries[place, a]
        total += share * _summed_targets(known, values, moves, first, in_context, least)
    return total / (tries + borrowed) if tries + borrowed else least


def _arrival_value(known: Experience, values: Values, state: int, least: float) -> float:
    """V of an imagined state. An arrival takes no time, so one step's discount is taken back."""
    steps, column = known.steps, arrival_column(known)
    first = u64(steps.newest[state, column])
    total = _summed_targets(known, values, steps, first, values.same_state, least)
    return float(total / steps.tries[state, column] / values.gamma)


def back_up_value(
    known: Experience, options: Any, models: Models, values: Values, state: int
) -> None:
    """Back up V(s), and leave Q(s, ·) in `by_action` and `by_column`."""
    state = u64(state)
    place, context = u64(known.place[state]), u64(known.context[state])
    least, in_context = for_ever(known.paid[0].least, values.gamma), known.state_of[context]
    for a in range(len(values.by_action)):
        values.by_action[a] = _action_value(known, values, state, a, least)
    best = -math.inf
    for column in range(u64(len(values.by_column))):
        if values.action_of[column] >= 0:
            q = values.by_action[u64(values.action_of[column])]
        elif not can_run(options, place, column):
            q = least
        else:
            option = u64(options.member[place, column])
            q = models.reward[place, column] + models.unknown[place, column] * least
            for i in range(u64(models.n_exits[option])):
                later = max(values.v[u64(in_context[u64(models.exits[option, i])])], least)
                q += models.arrival[place, column, i] * later
            if known.settled[context]:
                q = min(q, expectation(options.policy[place, column], values.by_action))
        values.by_column[column] = q
        best = max(best, q if options.initiation[place, column] else -math.inf)
    if known.shared and is_imagined(known, state) and values.gamma > 0:
        best = _arrival_value(known, values, state, least)
    values.v[state] = best
