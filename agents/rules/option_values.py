"""Q(s, o) of a given policy over options, by n-step TD on the pairs (s, o).

    Q(s_t, o_t) += α (r_t+1 + ... + γ^(n-1) r_t+n + γ^n tail - Q(s_t, o_t))

The tail is Q(s', o') of the option that runs next (5.14, 5.15), or its mean U(s', o) (5.16).
"""

from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._records import record_type
from gym_options._sampling import Stream
from gym_options.agents.rules.equations import arrival_value, decayed, td_target
from gym_options.agents.rules.events import START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import (
    Execution,
    act,
    draw_option,
    ends,
    start,
    termination_of,
)
from gym_options.agents.rules.weights import add, locate, value

QUEUED = record_type(state=int, option=int, reward=float)


class Memory(NamedTuple):
    """`queue` has room for n records of type `QUEUED`, oldest first, and holds `queued[0]`."""

    features: Any
    options: Any
    mu: Floats
    execution: Execution
    q: Floats
    queue: Any
    queued: Ints
    scratch: Floats
    learning_rate: float
    decay: float
    gamma: float
    expected: bool


def _mean_tail(m: Memory, observation: Any, state: int, option: int, mu: Floats) -> float:
    v = 0.0
    for o in range(len(mu)):
        v += mu[o] * value(m.features, m.q, state, o)
    beta = termination_of(m.options, observation, option)
    return arrival_value(value(m.features, m.q, state, option), v, beta, cost=0.0)


def _update_oldest(m: Memory, queued: int, tail: float) -> None:
    """Update the oldest of the queued steps, and take it out."""
    queue, target = m.queue, tail
    for k in range(queued - 1, -1, -1):
        target = td_target(queue[k].reward, m.gamma, target)
    delta = bounded(target - value(m.features, m.q, queue[0].state, queue[0].option))
    alpha = decayed(m.learning_rate, m.execution.now[0].steps, m.decay)
    add(m.features, m.q, queue[0].state, queue[0].option, alpha * delta)
    for k in range(queued - 1):
        older, newer = queue[k], queue[k + 1]
        older.state, older.option, older.reward = newer.state, newer.option, newer.reward


def n_step_td(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Follow μ, and update each step once n more have followed or the episode is over."""
    now, mu = m.execution.now[0], m.scratch
    state = locate(m.features, observation, now.state)
    drawn = draw_option(m.options, m.mu, observation, mu, stream)
    ended = event == START or ends(m.options, now, observation, stream)
    queued = 0 if event == START else m.queued[0]
    if queued:
        m.queue[queued - 1].reward = reward
        if event == TERMINATED:
            tail = 0.0
        elif m.expected:
            tail = _mean_tail(m, observation, state, now.option, mu)
        else:
            tail = value(m.features, m.q, state, drawn if ended else now.option)
        while queued == len(m.queue) or (queued and event != STEP):
            _update_oldest(m, queued, tail)
            queued -= 1
    if event >= TERMINATED:
        return 0
    if ended:
        start(now, drawn, state)
    now.state = m.queue[queued].state = state
    m.queue[queued].option, m.queued[0] = now.option, queued + 1
    return act(m.options, m.execution, observation, stream)
