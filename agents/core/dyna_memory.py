"""The arrays of the Dyna rule, with their limits. Those of the counted outcomes grow."""

import functools
from typing import Any

import numpy as np

from gym_options._encoding import Ints
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.rules.dyna.counts import OUTCOME, Counts, Roster
from gym_options.agents.rules.dyna.experience import PAID, Experience
from gym_options.agents.rules.dyna.frontier import SEARCH, Frontier
from gym_options.agents.rules.dyna.options import Models

FIRST_ROOM = 4096
GROWING = "steps.outcomes", "moves.outcomes", "subtasks.rewards"


def _lists_end(counts: Counts) -> bool:
    """Whether the lists of outcomes stay within those in use, and have no loop."""
    size, older = counts.size[0], counts.outcomes["older"]
    in_use = counts.newest.max() <= size < len(older)
    return bool(in_use and (older < np.arange(len(older)).clip(1)).all())


def _is_a_set(roster: Roster) -> bool:
    return np.array_equal(np.sort(roster.items[: roster.size[0]]), np.flatnonzero(roster.has))


def _counts(arrays: Arrays, name: str, n_states: int, columns: int) -> Counts:
    limits = {"next_state": n_states, "pair": n_states * columns}
    counts = Counts(
        tries=arrays.integers(f"{name}.tries", n_states, columns),
        newest=arrays.integers(f"{name}.newest", n_states, columns),
        outcomes=arrays.records(f"{name}.outcomes", OUTCOME, FIRST_ROOM, below=limits),
        size=arrays.integers(f"{name}.size", 1),
    )
    arrays.require(f"{name}.outcomes", functools.partial(_lists_end, counts))
    return counts


def _roster(arrays: Arrays, name: str, n: int) -> Roster:
    roster = Roster(
        items=arrays.integers(f"{name}.items", n, below=n),
        has=arrays.flags(f"{name}.has", n),
        size=arrays.integers(f"{name}.size", 1, below=n + 1),
    )
    arrays.require(f"{name}.items", functools.partial(_is_a_set, roster))
    return roster


def experience(arrays: Arrays, place: Ints, context: Ints, n_actions: int, shared: bool) -> Any:
    """Return the `Experience` of states that have these places and contexts."""
    n_states, n_places, n_contexts = len(place), int(place.max()) + 1, int(context.max()) + 1
    state_of = np.zeros((n_contexts, n_places), np.int64)
    state_of[context, place] = np.arange(n_states)
    steps = _counts(arrays, "steps", n_states, n_actions + 1)
    return Experience(
        steps=steps,
        moves=_counts(arrays, "moves", n_places, n_actions) if shared else steps,
        shared=shared,
        place=place,
        context=context,
        state_of=state_of,
        places=_roster(arrays, "places", n_places),
        contexts=_roster(arrays, "contexts", n_contexts),
        visited=arrays.flags("visited", n_states),
        unusual=arrays.flags("unusual", n_states, n_actions),
        settled=arrays.flags("settled", n_contexts),
        paid=arrays.records("paid", PAID),
    )


def models(arrays: Arrays, shape: tuple[int, ...], n_options: int, max_exits: int) -> Models:
    """Return models that know nothing yet, for a `shape` of places and columns."""
    n_places, columns = shape
    return Models(
        reward=arrays.floats("models.reward", n_places, columns),
        unknown=arrays.floats("models.unknown", n_places, columns, fill=1),
        arrival=arrays.floats("models.arrival", n_places, columns, max_exits),
        exits=arrays.integers("models.exits", n_options, max_exits, below=n_places),
        n_exits=arrays.integers("models.n_exits", n_options, below=max_exits + 1),
        spilled=arrays.flags("models.spilled", n_options),
        subgoals=_roster(arrays, "models.subgoals", n_places),
        scratch=np.zeros(max_exits),
    )


def frontier(arrays: Arrays, n_states: int, n_actions: int, tries: int) -> Frontier:
    """Return the state of a search that has not begun."""
    queue, parent, via = np.zeros((3, n_states), np.int64)
    return Frontier(
        tries=tries,
        search=arrays.records("search", SEARCH, fill={"way": 1}),
        resume=arrays.integers("search.resume", 2),
        way=arrays.integers("search.way", n_states),
        action=arrays.integers("search.action", n_states, below=n_actions),
        queue=queue,
        parent=parent,
        via=via,
        chance=np.zeros(n_states),
    )


def resize(arrays: Arrays, room: int) -> None:
    """Give the growing arrays this many rows."""
    for name in arrays.keys() & GROWING:
        old = arrays[name]
        arrays[name] = np.zeros((room, *old.shape[1:]), old.dtype)
        arrays[name][: len(old)] = old[:room]
