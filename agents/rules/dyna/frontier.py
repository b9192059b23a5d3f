"""Exploring: the way to the nearest action that is still to be tried, by breadth-first search.

Each move is tried a few times. In each context, so is each action at the options' exits, once:
that is where something is likely to happen. If the agent then still knows of nothing to gain, so
is every action.

A search goes only as far as an untried action could still beat the present state's value.
Optimistic values would explore too, but each lure that they drop must be unlearned in every state.
"""

from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._records import record_type
from gym_options.agents.rules.dyna.counts import Counts, Roster
from gym_options.agents.rules.dyna.experience import (
    Experience,
    arrival_column,
    borrowed_tries,
    is_imagined,
)
from gym_options.agents.rules.dyna.values import Values, is_hopeless
from gym_options.agents.rules.equations import td_target
from gym_options.agents.rules.weights import u64

LEAST_CHANCE = 0.1
"""A way is made of outcomes that are at least this likely."""
NONE = -1

SEARCH = record_type(
    way=int,  # The number of the present way.
    tried=int,  # Whether this episode has tried anything.
    travelled=int,  # Its steps along ways.
    in_vain=int,  # Those of the episodes since anything was tried.
)


class Frontier(NamedTuple):
    """`action[s]` leads along the way numbered `way[s]`. `search[0]` is a record of type `SEARCH`.

    Attributes:
        tries: how often each move is to be tried.
        resume: the step before which not to search, and not to search thoroughly. A search in vain
            is followed by a step of rest for each state that it looked at.
        queue: scratch, as are the rest.
        parent: 1 more than the state from which a search reached this one by `via`, or 0.
        chance: that of that step.
    """

    tries: int
    search: Any
    resume: Ints
    way: Ints
    action: Ints
    queue: Ints
    parent: Ints
    via: Ints
    chance: Floats


def _untried(known: Experience, subgoals: Roster, tries: int, state: int, thorough: bool) -> int:
    """Return an action that is still to be tried in a state, or `NONE`."""
    place, chosen = u64(known.place[state]), NONE
    for a in range(known.unusual.shape[1]):
        if known.moves.tries[place, a] < tries:
            chosen, tries = a, known.moves.tries[place, a]
    if known.shared and chosen == NONE and (thorough or subgoals.has[place]):
        for a in range(known.unusual.shape[1]):
            chosen = chosen if known.steps.tries[state, a] else a
    return chosen


def _reach(
    f: Frontier, counts: Counts, row: int, a: int, state_of: Any, parent: int, n: int
) -> int:
    """Queue the likely outcomes of one action after the first `n` states. Return the new `n`."""
    k = u64(counts.newest[row, a])
    while k:
        outcome = counts.outcomes[k]
        chance, k = outcome.count / counts.tries[row, a], u64(outcome.older)
        state = u64(state_of[u64(outcome.next_state)])
        if outcome.terminated or chance < LEAST_CHANCE:
            continue
        if not f.parent[state]:
            f.queue[n], f.parent[state], f.chance[state] = state, parent + 1, 0.0
            n += 1
        if f.parent[state] == parent + 1 and chance > f.chance[state]:
            f.via[state], f.chance[state] = a, chance
    return n


def _expand(known: Experience, f: Frontier, same_state: Ints, state: int, n: int) -> int:
    if is_imagined(known, state):
        return _reach(f, known.steps, state, arrival_column(known), same_state, state, n)
    for a in range(known.unusual.shape[1]):
        if borrowed_tries(known, state, a):
            in_context = known.state_of[known.context[state]]
            n = _reach(f, known.moves, known.place[state], a, in_context, state, n)
        else:
            n = _reach(f, known.steps, state, a, same_state, state, n)
    return n


def _lay_way(known: Experience, f: Frontier, start: int, end: int) -> None:
    state = end
    while state != start:
        before = f.parent[state] - 1
        if f.via[state] != arrival_column(known):
            f.way[before], f.action[before] = f.search[0].way, f.via[state]
        state = before


def _search(
    known: Experience, subgoals: Roster, values: Values, f: Frontier, start: int, thorough: bool
) -> int:
    """Lay a way to an untried action, or back to the present way. Return the states looked at."""
    paid, head, n, layer_end = known.paid[0], 0, 1, 1
    f.queue[0], f.parent[start], hope = start, start + 1, paid.most
    while head < n and hope >= values.v[start]:
        state = f.queue[head]
        is_real = not is_imagined(known, state)
        wanted = is_real and _untried(known, subgoals, f.tries, state, thorough) != NONE
        if wanted or f.way[state] == f.search[0].way:
            _lay_way(known, f, start, state)
            break
        head, n = head + 1, _expand(known, f, values.same_state, state, n)
        if head == layer_end:
            layer_end, hope = n, td_target(paid.usual, values.gamma, hope)
    for i in range(n):
        f.parent[f.queue[i]] = 0
    return head


def begin_episode(f: Frontier, steps: int, hopeless: bool) -> None:
    """Search again while that gets somewhere. If ways lead nowhere, leave time for the task."""
    search = f.search[0]
    if search.tried:
        f.resume[0] = 0
    elif search.travelled and not hopeless:
        search.in_vain += search.travelled
        f.resume[0] = steps + search.in_vain
    search.way, search.tried, search.travelled = search.way + 1, 0, 0


def exploring_action(
    known: Experience, subgoals: Roster, values: Values, f: Frontier, state: int, steps: int
) -> int:
    """Return an action to try here, or one that leads to such, or `NONE`."""
    search = f.search[0]
    for thorough in range(1 + (known.shared and is_hopeless(known, values, state))):
        action = _untried(known, subgoals, f.tries, state, thorough > 0)
        if action != NONE:
            search.way, search.in_vain, f.resume[thorough] = search.way + 1, 0, 0
            search.tried |= not thorough
            return action
        if f.way[state] != search.way and steps >= f.resume[thorough]:
            looked_at = _search(known, subgoals, values, f, state, thorough > 0)
            f.resume[thorough] = 0 if f.way[state] == search.way else steps + looked_at
        if f.way[state] == search.way:
            f.way[state], search.travelled = 0, search.travelled + 1
            return int(f.action[state])
    return NONE
