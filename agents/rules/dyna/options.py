"""Backups of the options at one place, through the counted moves x, a -> x'.

A subtask has a reward g of its own, and its option is greedy in

    q(x, a) = Σ P(x' | x, a) (g + γ_g max q(x', ·)),  where q is 0 once the subtask is done.

An option's model is (3.1) and (3.2) of Bacon (2018), with P_o = Σ_a π(a | x) P(x' | x, a):

    r(x)    = Σ P_o (reward + γ (1 - β(x')) r(x'))
    p(x, e) = Σ P_o γ ((1 - β(x')) p(x', e) + β(x') 1[x' = e])

p is kept only for the option's *exits* e: the places where it has been seen to end. What the model
does not account for yet, such as an untried action, is the discounted share `unknown`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats, Ints
from gym_options.agents.rules.dyna.counts import Roster, join
from gym_options.agents.rules.dyna.experience import Experience, reward_of
from gym_options.agents.rules.execution import has_left
from gym_options.agents.rules.weights import u64

ARRIVAL_GAMMA = 0.99
"""γ_g of a subtask whose g is 1 for arriving. One with a reward of its own has the agent's γ."""


class Subtasks(NamedTuple):
    """`q[x, j, a]` is minus infinity for an untried action, and `v[x, j]` is its maximum or 0.

    Attributes:
        of_option: each option's subtask j, or -1.
        done: `[x, j]`.
        rewarded: whether subtask j has a reward of its own, which is then `rewards[outcome, j]`.
    """

    of_option: Ints
    done: NDArray[np.bool_]
    rewarded: NDArray[np.bool_]
    rewards: Floats
    q: Floats
    v: Floats


class Models(NamedTuple):
    """`reward[x, column]`, `unknown[x, column]`, and `arrival[x, column, i]` at `exits[o, i]`.

    Attributes:
        spilled: the options that have ended in more places than `exits` has room for.
        subgoals: the places that are an exit of some option.
        scratch: as long as a row of `exits`.
    """

    reward: Floats
    unknown: Floats
    arrival: Floats
    exits: Ints
    n_exits: Ints
    spilled: NDArray[np.bool_]
    subgoals: Roster
    scratch: Floats


def can_run(options: Any, place: int, column: int) -> bool:
    """Whether an option can start or go on at a place."""
    return bool(options.initiation[place, column] or options.termination[place, column] < 1)


def back_up_subtask(
    known: Experience, subtasks: Subtasks, j: int, place: int, gamma: float, policy: Floats
) -> None:
    """Back up subtask j, and write its option's `policy`: all 0 while it knows of no way."""
    moves, rewarded, q = known.moves, subtasks.rewarded[j], subtasks.q[place, j]
    gamma = gamma if rewarded else ARRIVAL_GAMMA
    best, top = -1, -math.inf if rewarded else 0.0
    for a in range(len(q)):
        total, k = 0.0, u64(moves.newest[place, a])
        if k:
            while k:
                outcome = moves.outcomes[k]
                arrived = u64(outcome.next_state)
                gain = subtasks.rewards[k, j] if rewarded else subtasks.done[arrived, j]
                later = 0.0 if outcome.terminated else subtasks.v[arrived, j]
                total += outcome.count * (gain + gamma * later)
                k = u64(outcome.older)
            q[a] = total / moves.tries[place, a]
        if q[a] > top:
            best, top = a, q[a]
    subtasks.v[place, j] = top if best >= 0 else 0.0
    for a in range(len(q)):
        policy[a] = a == best


def _exit_index(models: Models, option: int, place: int) -> int:
    """Find or make room for an exit. Return -1 if there is none left."""
    n = models.n_exits[option]
    for i in range(n):
        if models.exits[option, i] == place:
            return i
    if n == models.exits.shape[1]:
        models.spilled[option] = True
        return -1
    models.exits[option, n], models.n_exits[option], models.scratch[n] = place, n + 1, 0.0
    join(models.subgoals, place)
    return int(n)


def back_up_model(
    known: Experience, options: Any, models: Models, place: int, column: int, gamma: float
) -> None:
    """Back up the model of the option that has a column at a place."""
    moves, arrival, option = known.moves, models.scratch, u64(options.member[place, column])
    reward, unknown = 0.0, 1.0
    for i in range(u64(models.n_exits[option])):
        arrival[i] = 0.0
    for a in range(options.policy.shape[2]):
        pi, k = options.policy[place, column, a], u64(moves.newest[place, a])
        if not (pi and k):
            continue
        unknown -= pi
        per_try = pi / moves.tries[place, a]
        while k:
            outcome = moves.outcomes[k]
            p, arrived, k = per_try * outcome.count, u64(outcome.next_state), u64(outcome.older)
            reward += p * reward_of(known, outcome)
            if outcome.terminated:
                continue
            left = has_left(options, place, arrived, column)
            beta = 1.0 if left else options.termination[arrived, column]
            ending, going_on = p * gamma * beta, p * gamma * (1 - beta)
            if ending:
                i = _exit_index(models, option, outcome.next_state)
                if i < 0:
                    unknown += ending
                else:
                    arrival[i] += ending
            if going_on:
                reward += going_on * models.reward[arrived, column]
                unknown += going_on * models.unknown[arrived, column]
                for i in range(u64(models.n_exits[option])):
                    arrival[i] += going_on * models.arrival[arrived, column, i]
    models.reward[place, column], models.unknown[place, column] = reward, unknown
    for i in range(u64(models.n_exits[option])):
        models.arrival[place, column, i] = arrival[i]
