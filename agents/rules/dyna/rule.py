"""One step of Dyna with options: count it, back up some states, and act."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gym_options._choosing import best_of, epsilon_greedy_given
from gym_options._encoding import Floats, Ints
from gym_options._jit import kernel
from gym_options._records import record_type
from gym_options._sampling import Stream, below, uniform
from gym_options.agents.rules.dyna.experience import (
    ENOUGH_TRIES,
    Experience,
    note_state,
    note_step,
)
from gym_options.agents.rules.dyna.frontier import NONE, Frontier, begin_episode, exploring_action
from gym_options.agents.rules.dyna.options import Models, Subtasks, back_up_model, back_up_subtask
from gym_options.agents.rules.dyna.values import Values, back_up_value
from gym_options.agents.rules.equations import td_target
from gym_options.agents.rules.events import START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import Execution, act, ends, start

MARGIN = 0.1
"""An option is preferred to an action that is better by less than this share of a wasted step."""

TURNS = record_type(places=int, subgoals=int)
"""How many backups the sweeps of all places, and those of the subgoals, have had."""


class Memory(NamedTuple):
    """`options` is `OptionTables` over the places, and `execution` has a place as its state.

    Attributes:
        column_of: that of each action.
        state: `state[0]` is the last one.
        turns: `turns[0]` is a record of type `TURNS`.
        scores: scratch, for each column.
    """

    known: Experience
    options: Any
    subtasks: Subtasks
    models: Models
    values: Values
    frontier: Frontier
    execution: Execution
    column_of: Ints
    state: Ints
    turns: Any
    scores: Floats
    backups: int
    epsilon: float
    frozen: bool


def _back_up_options(m: Memory, place: int) -> None:
    options, gamma = m.options, m.values.gamma
    for column in range(len(m.scores)):
        runs = options.initiation[place, column] or options.termination[place, column] < 1
        if runs and m.values.action_of[column] < 0:
            j = m.subtasks.of_option[options.member[place, column]]
            if j >= 0 and not m.frozen:
                policy = options.policy[place, column]
                back_up_subtask(m.known, m.subtasks, j, place, gamma, policy)
            back_up_model(m.known, options, m.models, place, column, gamma)


def _plan(m: Memory, last_state: int, backups: int) -> None:
    """Back up the last state, and then some more.

    Those take turns: a sweep of all places, to and fro, and one of the subgoals alone, whose values
    are all that the options' models need. Each sweep is in the next context.
    """
    known, subgoals, turns = m.known, m.models.subgoals, m.turns[0]
    for i in range(1 + backups):
        state, only_value = last_state, subgoals.size[0] > 0 and i > 0
        only_value &= (turns.places + turns.subgoals) % 2 == 1
        if only_value:
            sweep, k = divmod(turns.subgoals, subgoals.size[0])
            place, turns.subgoals = subgoals.items[k], turns.subgoals + 1
        elif i > 0:
            n = known.places.size[0]
            sweep, k = divmod(turns.places, 2 * n)
            place, turns.places = known.places.items[min(k, 2 * n - 1 - k)], turns.places + 1
        else:
            sweep, place = 0, known.place[state]
        if i > 0:
            state = known.state_of[known.contexts.items[sweep % known.contexts.size[0]], place]
        if not only_value:
            _back_up_options(m, place)
        back_up_value(known, m.options, m.models, m.values, state)


def _score(m: Memory, state: int) -> None:
    """Back up a state, and write its `scores`: Q, with the `MARGIN` for options that know a way."""
    back_up_value(m.known, m.options, m.models, m.values, state)
    v, place = m.values.v[state], m.known.place[state]
    margin = MARGIN * max(v - td_target(m.known.paid[0].usual, m.values.gamma, v), 0.0)
    for column in range(len(m.scores)):
        m.scores[column] = m.values.by_column[column]
        if m.values.action_of[column] < 0:
            m.scores[column] += margin if m.models.unknown[place, column] < 1 else -math.inf


@kernel
def score_all(m: Memory, q: Floats, scores: Floats) -> None:
    """Write Q and the scores of every state, and change nothing."""
    for state in range(len(q)):
        before = m.values.v[state]
        _score(m, state)
        m.values.v[state] = before
        for column in range(len(m.scores)):
            q[state, column], scores[state, column] = m.values.by_column[column], m.scores[column]


def dyna(m: Memory, state: int, reward: float, event: int, stream: Stream) -> int:
    """Count the last step and plan. Then explore, or run the best option until another is."""
    known, now, place = m.known, m.execution.now[0], m.known.place[state]
    note_state(known, state, event == TERMINATED)
    if event == START:
        begin_episode(known, m.frontier, now.steps)
    else:
        note_step(known, m.state[0], now.action, reward, state, event == TERMINATED)
        # A step that has often been taken changes the counts little, and calls for less planning.
        news = min(ENOUGH_TRIES / known.steps.tries[m.state[0], now.action], 1.0)
        _plan(m, m.state[0], math.ceil(m.backups * news))
        if event != STEP:
            return 0

    _score(m, state)
    known.paid[0].most = max(known.paid[0].most, bounded(m.values.v[state]))
    ended = event == START or ends(m.options, now, place, stream)
    running = -math.inf if ended else m.scores[now.option]
    for column in range(len(m.scores)):
        if not m.options.initiation[place, column]:
            m.scores[column] = -math.inf
    best = best_of(m.scores)
    action = exploring_action(known, m.models.subgoals, m.values, m.frontier, state, now.steps)
    if uniform(stream) < m.epsilon:
        action = below(len(m.column_of), stream)
    if action != NONE:
        start(now, m.column_of[action], place)
    elif running < best.value:
        start(now, epsilon_greedy_given(best, m.scores, 0.0, stream), place)
    now.state, m.state[0] = place, state
    return act(m.options, m.execution, place, stream)
