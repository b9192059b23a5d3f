"""One step of Dyna with options: count it, back up some states, and act."""

import math
from typing import Any, NamedTuple

from gym_options._choosing import best_of, epsilon_greedy_given
from gym_options._encoding import Floats, Ints
from gym_options._jit import kernel
from gym_options._records import record_type
from gym_options._sampling import Stream, below, uniform
from gym_options.agents.rules.dyna.counts import Roster
from gym_options.agents.rules.dyna.experience import (
    ENOUGH_TRIES,
    Experience,
    note_state,
    note_step,
)
from gym_options.agents.rules.dyna.frontier import NONE, Frontier, begin_episode, exploring_action
from gym_options.agents.rules.dyna.options import (
    Models,
    Subtasks,
    back_up_model,
    back_up_subtask,
    can_run,
)
from gym_options.agents.rules.dyna.values import (
    Values,
    back_up_value,
    is_hopeless,
    shift_rewards,
    shift_values,
)
from gym_options.agents.rules.equations import td_target
from gym_options.agents.rules.events import START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import Execution, act, ends, start
from gym_options.agents.rules.weights import u64

MARGIN = 0.1
"""An option is preferred to an action that is better by less than this share of a wasted step."""

LEAST_NEWS = 1 / 32
"""Even the best known step earns this share of the backups."""

TURNS = record_type(
    places=int,  # The backups so far in the sweeps of all places.
    subgoals=int,  # Those in the sweeps of the subgoals.
    earned=float,  # Those that are still to be done.
)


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
    for column in range(u64(len(m.scores))):
        if m.values.action_of[column] < 0 and can_run(options, place, column):
            j = m.subtasks.of_option[options.member[place, column]]
            if j >= 0 and not m.frozen:
                policy = options.policy[place, column]
                back_up_subtask(m.known, m.subtasks, j, place, gamma, policy)
            back_up_model(m.known, options, m.models, place, column, gamma)


def _count(m: Memory, action: int, reward: float, next_state: int, terminated: bool) -> None:
    """Count the last step, and mend what rested on the rewards before it."""
    paid = m.known.paid[0]
    least, usual = paid.least, paid.usual
    note_step(m.known, m.state[0], action, reward, next_state, terminated)
    if paid.least != least:
        shift_values(m.values, paid.least - least)
    if paid.usual != usual and m.known.shared:  # As when the models come from another task.
        shift_rewards(m.models, paid.usual - usual, m.values.gamma)


def _next_in_sweeps(known: Experience, subgoals: Roster, turns: Any) -> tuple[int, bool]:
    """Return the next state to back up, and whether its value is all that is wanted.

    Two sweeps take turns: one of all places, to and fro, and one of the subgoals alone, whose
    values are all that the options' models need. Each sweep is in the next context.
    """
    n, of_subgoals = known.places.size[0], (turns.places + turns.subgoals) % 2 == 1
    if of_subgoals and subgoals.size[0]:
        sweep, k = divmod(turns.subgoals, subgoals.size[0])
        place, turns.subgoals = subgoals.items[k], turns.subgoals + 1
    else:
        sweep, k = divmod(turns.places, 2 * n)
        place, turns.places = known.places.items[min(k, 2 * n - 1 - k)], turns.places + 1
        of_subgoals = False
    context = known.contexts.items[sweep % max(known.contexts.size[0], 1)]
    return known.state_of[context, place], of_subgoals


def _plan(m: Memory, last_state: int, tries: int) -> None:
    """Back up the last state and then others. A step that was often tried brings little news."""
    known, turns = m.known, m.turns[0]
    turns.earned += (1 + m.backups) * min(max((ENOUGH_TRIES / tries) ** 2, LEAST_NEWS), 1.0)
    backups = min(int(turns.earned), 1 + m.backups)
    turns.earned -= backups
    for i in range(backups):
        state, only_value = last_state, False
        if i > 0 or (tries > ENOUGH_TRIES and m.backups > 0):
            state, only_value = _next_in_sweeps(known, m.models.subgoals, turns)
        if not only_value:
            _back_up_options(m, u64(known.place[state]))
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
    if event != START:
        _count(m, now.action, reward, state, event == TERMINATED)
        _plan(m, m.state[0], known.steps.tries[m.state[0], now.action])
        if event != STEP:
            return 0

    _score(m, state)
    known.paid[0].most = max(known.paid[0].most, bounded(m.values.v[state]))
    if event == START:
        begin_episode(m.frontier, now.steps, is_hopeless(known, m.values, state))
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
