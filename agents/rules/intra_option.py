"""Intra-option Q-learning (thesis 3.4): each step teaches every option that could have taken it.

    Q_U(s, o, a) += α (r + γ U(s', o) - Q_U(s, o, a))        Q(s, o) = Σ_a π(a | s, o) Q_U(s, o, a)

For a deterministic option Q_U is Q. For a stochastic one, this needs no importance weights.
"""

import math
from typing import Any, NamedTuple

from gym_options._choosing import best_of, epsilon_greedy_given
from gym_options._encoding import Floats
from gym_options._sampling import Stream
from gym_options.agents.rules.equations import arrival_value, decayed, discount_after, td_target
from gym_options.agents.rules.events import START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import (
    Execution,
    act,
    ends,
    has_left,
    mask_unavailable,
    start,
)
from gym_options.agents.rules.optimism import raise_for_reward, raise_if_new
from gym_options.agents.rules.weights import row_of, u64, values


class Memory(NamedTuple):
    """`by_action` is the policies as `[s, a, o]`, and `q_u` is `[s, a * n_options + o]`."""

    options: Any
    by_action: Floats
    execution: Execution
    q: Floats
    q_u: Floats
    optimism: Any
    scratch: Floats
    learning_rate: float
    decay: float
    gamma: float
    epsilon: float


def _update(m: Memory, reward: float, discount: float, next_state: int, v: float) -> None:
    now, n_options = m.execution.now[0], len(m.scratch)
    state, action = u64(now.state), u64(now.action)
    alpha = decayed(m.learning_rate, now.steps, m.decay)
    pi, beta = row_of(m.by_action, state)[action], row_of(m.options.termination, next_state)
    q, q_u, next_q = m.q[state], m.q_u[state, action * u64(n_options) :], m.q[u64(next_state)]
    for o in range(n_options):
        ending = 1.0 if has_left(m.options, state, next_state, o) else beta[o]
        target = td_target(reward, discount, arrival_value(next_q[o], v, ending, cost=0.0))
        step = alpha * (target - q_u[o])
        q_u[o] += step
        q[o] += pi[o] * step


def q_learning(m: Memory, state: int, reward: float, event: int, stream: Stream) -> int:
    """Update all the options from the last step, then act by ε-greedy call-and-return."""
    now, q = m.execution.now[0], m.scratch
    if event != START:
        raise_for_reward(m.optimism, reward, m.gamma, m.q, m.q_u)
    if event != TERMINATED:
        raise_if_new(m.optimism, state, m.q, m.q_u)
    values(None, m.q, state, q)
    mask_unavailable(m.options, state, q, -math.inf)
    best = best_of(q)
    if event != START:
        _update(m, reward, discount_after(event, m.gamma), state, bounded(best.value))
        if event != STEP:
            return 0
    if event == START or ends(m.options, now, state, stream):
        start(now, epsilon_greedy_given(best, q, m.epsilon, stream), state)
    now.state = state
    return act(m.options, m.execution, state, stream)
