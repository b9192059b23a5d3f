"""SMDP-TDC(λ), for control and for prediction.

An option runs k steps from φ to φ' and collects R.

    δ  = R + γ^k θ·φ' - θ·φ
    θ += α ρ (δ e - γ^k (1 - λ) (e·w) φ')
    w += α_w (ρ δ e - (φ·w) φ)

With λ = 0, e is φ. Primitive options give TDC; α_w = 0 gives TD, Sarsa and Q-learning.
"""

import math
from typing import Any, NamedTuple

from gym_options._choosing import best_of, epsilon_greedy_given
from gym_options._encoding import Floats
from gym_options._sampling import Stream
from gym_options.agents.rules import traces
from gym_options.agents.rules.equations import decayed, discount_after, td_target
from gym_options.agents.rules.events import START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import (
    Execution,
    act,
    collect,
    draw_option,
    ends,
    mask_unavailable,
    start,
)
from gym_options.agents.rules.optimism import raise_for_reward, raise_if_new
from gym_options.agents.rules.weights import add, locate, u64, value, values


class Rates(NamedTuple):
    """α and α_w over |φ|², the inverse of `decay_steps`, and λ."""

    learning: float
    correction: float
    decay: float
    trace_decay: float


class Memory(NamedTuple):
    """`target` and `behaviour` are policies over options, and None in control."""

    features: Any
    options: Any
    execution: Execution
    theta: Floats
    w: Floats
    trace: Any
    optimism: Any
    target: Any
    behaviour: Any
    scratch: Floats
    rates: Rates
    gamma: float
    epsilon: float
    on_policy: bool


class Transition(NamedTuple):
    """From the weights at (`state`, `column`) to those at (`next_state`, `next_column`)."""

    state: int
    column: int
    reward: float
    discount: float
    next_state: int
    next_column: int
    next_value: float
    ratio: float


def _update(m: Memory, t: Transition) -> None:
    features, trace, steps = m.features, m.trace, m.execution.now[0].steps
    target = td_target(t.reward, t.discount, t.next_value)
    delta = bounded(target - value(features, m.theta, t.state, t.column))
    alpha = decayed(m.rates.learning, steps, m.rates.decay)
    traces.accumulate(features, trace, t.state, t.column, m.theta.shape[1])
    traces.add_along(features, trace, m.theta, t.state, t.column, alpha * t.ratio * delta)
    if m.rates.correction:
        e_w = traces.dot(features, trace, m.w, t.state, t.column)
        phi_w = value(features, m.w, t.state, t.column)
        correction = -alpha * t.ratio * t.discount * (1 - m.rates.trace_decay) * e_w
        add(features, m.theta, t.next_state, t.next_column, correction)
        alpha_w = decayed(m.rates.correction, steps, m.rates.decay)
        traces.add_along(features, trace, m.w, t.state, t.column, alpha_w * t.ratio * delta)
        add(features, m.w, t.state, t.column, -alpha_w * phi_w)


def control(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Learn Q(s, o) with a column of weights for each option, acting ε-greedily.

    φ' belongs to the greedy option (Greedy-GQ, with traces cut on exploring) or, on-policy, to the
    next one. At a time limit it belongs to the running option, if that goes on.
    """
    now, q, ended = m.execution.now[0], m.scratch, True
    if event != START:
        collect(now, reward, m.gamma)
        raise_for_reward(m.optimism, reward, m.gamma, m.theta, None)
        ended = ends(m.options, now, observation, stream)
    if ended or event != STEP:
        state = locate(m.features, observation, now.state)
        if event != TERMINATED:
            raise_if_new(m.optimism, state, m.theta, None)
        values(m.features, m.theta, state, q)
        q_running = q[u64(now.option)]
        mask_unavailable(m.options, observation, q, -math.inf)
        best = best_of(q)
        option = backed_up = epsilon_greedy_given(best, q, m.epsilon, stream)
        if not m.on_policy and q[u64(option)] < best.value:
            backed_up = epsilon_greedy_given(best, q, 0.0, stream)
        if event != START:
            discount = discount_after(event, now.discount)
            transition = Transition(
                state=now.state,
                column=now.option,
                reward=now.reward,
                discount=discount,
                next_state=state,
                next_column=backed_up if ended else now.option,
                next_value=(q[u64(backed_up)] if ended else q_running) if discount else 0.0,
                ratio=1.0,
            )
            _update(m, transition)
        goes_on = event == STEP and option == backed_up
        traces.decay(m.trace, now.discount * m.rates.trace_decay * goes_on)
        if event >= TERMINATED:
            return 0
        start(now, option, state)
    return act(m.options, m.execution, observation, stream)


def prediction(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Learn V(s) of `target` in one column, choosing options by `behaviour`; ρ is their ratio."""
    now, mu = m.execution.now[0], m.scratch
    if event != START:
        collect(now, reward, m.gamma)
    if event != STEP or ends(m.options, now, observation, stream):
        state = locate(m.features, observation, now.state)
        discount = discount_after(event, now.discount)
        if event != START:
            transition = Transition(
                state=now.state,
                column=0,
                reward=now.reward,
                discount=discount,
                next_state=state,
                next_column=0,
                next_value=value(m.features, m.theta, state, 0),
                ratio=now.ratio,
            )
            _update(m, transition)
        traces.decay(m.trace, now.ratio * discount * m.rates.trace_decay * (event == STEP))
        if event >= TERMINATED:
            return 0
        option = draw_option(m.options, m.behaviour, observation, mu, stream)
        behaviour_probability = mu[option]
        draw_option(m.options, m.target, observation, mu, stream)
        now.ratio = mu[option] / behaviour_probability
        start(now, option, state)
    return act(m.options, m.execution, observation, stream)
