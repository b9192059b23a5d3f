"""Option-critic (thesis Algorithm 5 and 5.3.2), for tables and for linear weights.

After the step (s, o, a, r, s'), with V the greedy value or the mean under a learned μ:

    Q(s, o)            += α (r + γ U(s', o) - Q(s, o)), and Q_U(s, o, a) alike
    policy(s, o)       += α_π ∇ log π(a | s, o) A
    termination(s', o) -= α_β ∇ β(s', o) (Q(s', o) - V(s') + η)
    μ(s')              += α_μ μ (Q(s', ·) - V(s')), where an option is chosen

`policy` holds logits: the thesis's weights over the temperature T. Its step is α_π / T; the
gradient's own factor 1 / T is left out. A is one of the three `ADVANTAGES`.

Two additions speed up control. `value_sharing` gives the other options' values a share of each
change, since much of it is common to all. `damping` weights the critic's step by π_new(a) /
π_old(a), so that a blunder that the policy has just dropped does not stay in the values.
"""

import math
from typing import Any, NamedTuple

from gym_options._choosing import Best, best_of, epsilon_greedy_given
from gym_options._encoding import Floats
from gym_options._records import record_type
from gym_options._sampling import Stream, categorical, sigmoid, softmax, uniform
from gym_options.agents.rules.equations import (
    arrival_value,
    discount_after,
    expectation,
    kept_probability,
    log_policy_gradient,
    td_target,
    termination_advantage,
    termination_step,
)
from gym_options.agents.rules.events import HUGE, START, STEP, TERMINATED, bounded
from gym_options.agents.rules.execution import Execution, mask_unavailable, take
from gym_options.agents.rules.optimism import raise_for_reward, raise_if_new
from gym_options.agents.rules.option_weights import OptionWeights, beta_of, locate_seen, policy_of
from gym_options.agents.rules.roles import add_bonus, note_use
from gym_options.agents.rules.weights import add, locate, row_of, u64, value, values

ADVANTAGES = ("action_value", "intra_option", "augmented")
"""Q_U - Q as in Algorithm 5; the TD error (5.17); the sampled TD error (5.18)."""
ACTION_VALUE, INTRA_OPTION, AUGMENTED = range(3)

ERROR_SIZE_RATE = 0.002
LEAST_ERROR_SIZE = 1e-300
ADVANTAGE_LIMIT = 10.0
"""A normalised advantage is clipped to this size.

The first reward makes the errors far larger than their mean so far. Larger steps could then rule
out the right action for good.
"""

RECENT = record_type(
    seen=int,  # What the options saw at the last state.
    error_size=float,  # The running mean of |δ|.
    stale_seen=int,  # With `stale_option`, the entry of `Probabilities.pi` that is out of date.
    stale_option=int,
)


class Critic(NamedTuple):
    """Q, Q_U as `[row, o * n_actions + a]`, and μ's logits. Those not in use have no columns."""

    q: Floats
    q_u: Floats
    mu: Floats


class Probabilities(NamedTuple):
    """A table's π and β, kept up to date so that acting never waits for an exponential.

    An entry of `pi` is renewed one step late, beside that step's other work.
    """

    pi: Floats
    beta: Floats


class Rates(NamedTuple):
    """Step sizes, over |φ|². `critic_gain` is the critic's before that division."""

    critic: float
    critic_gain: float
    policy: float
    termination: float
    bias: float
    mu: float
    value_sharing: float
    damping: float


class Settings(NamedTuple):
    """η is `cost` + `relative_cost` × the mean |δ|. The values count `cost_in_values` of it."""

    gamma: float
    epsilon: float
    cost: float
    relative_cost: float
    cost_in_values: float
    advantage: int
    biased: bool
    baseline: bool
    normalize: bool
    update_all: bool


class Memory(NamedTuple):
    """`fixed` is given options whose policies stand in for the learned ones, or None.

    Attributes:
        recent: `recent[0]` is a record of type `RECENT`.
        pi: the running option's policy at the last state, and a row of scratch.
        scratch: three rows, with an entry for each option.
        sizes: tuples as long as the numbers of options and of actions, or empty. The compiler
            knows a tuple's length, and can then unroll the loops.
    """

    features: Any
    fixed: Any
    execution: Execution
    critic: Critic
    options: OptionWeights
    probabilities: Any
    optimism: Any
    roles: Any
    recent: Any
    pi: Floats
    scratch: Floats
    rates: Rates
    settings: Settings
    sizes: tuple[tuple[int, ...], tuple[int, ...]]


class Arrival(NamedTuple):
    """The last step's outcome. `cost` is η as the values count it; `scale` normalises."""

    reward: float
    discount: float
    seen: int
    v: float
    cost: float
    scale: float


def _renew_pi(known: Any, options: OptionWeights, seen: int, option: int, pi: Floats) -> None:
    if known is not None:
        policy_of(options, seen, option, pi)
        for a in range(len(pi)):
            known.pi[u64(seen), u64(option * len(pi) + a)] = pi[a]


def _renew_beta(known: Any, options: OptionWeights, seen: int, option: int) -> None:
    if known is not None:
        known.beta[u64(seen), u64(option)] = sigmoid(value(None, options.termination, seen, option))


def _read_pi(
    fixed: Any, known: Any, options: OptionWeights, at: Any, seen: int, option: int, out: Floats
) -> None:
    """Write π(· | s, o), where s is the observation `at` and the options see `seen`."""
    if fixed is not None:
        values(None, row_of(fixed.policy, at), option, out)
    elif known is not None:
        values(None, known.pi, seen, out, first=option * len(out))
    else:
        policy_of(options, seen, option, out)


def _read_beta(known: Any, options: OptionWeights, biased: bool, seen: int, option: int) -> float:
    if known is not None and not biased:
        return value(None, known.beta, seen, option)
    return beta_of(options, seen, option)


def _normalised(settings: Settings, advantage: float, scale: float) -> float:
    if settings.normalize:
        return min(max(scale * advantage, -ADVANTAGE_LIMIT), ADVANTAGE_LIMIT)
    return advantage


def _improve_option(
    m: Memory, option: int, pi: Floats, target: float, sampled: float, weight: float, scale: float
) -> None:
    """Update one option's policy and values at the last state, with an importance `weight`."""
    features, critic, options, rates = m.features, m.critic, m.options, m.rates
    state, action, seen = m.execution.now[0].state, m.execution.now[0].action, m.recent[0].seen
    first, q = option * len(pi), value(features, critic.q, state, option)
    estimate, baseline = sampled if m.settings.advantage == AUGMENTED else target, q
    if m.settings.advantage == ACTION_VALUE:
        q_u = value(features, critic.q_u, state, first + action)
        add(features, critic.q_u, state, first + action, rates.critic * (target - q_u))
        estimate = value(features, critic.q_u, state, first + action)
        baseline = q + rates.critic_gain * weight * (target - q)

    advantage = _normalised(m.settings, estimate - baseline * m.settings.baseline, scale)
    policy_step = rates.policy * weight * advantage
    for a in range(len(pi)):
        gradient = log_policy_gradient(pi[a], taken=a == action)
        add(options.features, options.policy, seen, first + a, policy_step * gradient)

    kept = kept_probability(rates.damping * policy_step, pi[u64(action)])
    value_step = rates.critic * weight * kept * (target - q)
    for o in range(critic.q.shape[1]):
        share = 1.0 if o == option else rates.value_sharing
        add(features, critic.q, state, o, share * value_step)


def _improve_others(m: Memory, arrival: Arrival, next_q: Floats) -> None:
    """Update the options that did not run, with importance weights cut off at 1."""
    now, seen, known, pi = m.execution.now[0], m.recent[0].seen, m.probabilities, m.pi[1]
    for o in range(len(next_q)):
        if o != now.option:
            _read_pi(m.fixed, known, m.options, now.state, seen, o, pi)
            beta = _read_beta(known, m.options, m.settings.biased, arrival.seen, o)
            u = arrival_value(next_q[o], arrival.v, beta, arrival.cost)
            target = td_target(arrival.reward, arrival.discount, u)
            weight = min(pi[now.action] / m.pi[0, now.action], 1.0)
            _improve_option(m, o, pi, target, target, weight, arrival.scale)
            _renew_pi(known, m.options, seen, o, pi)


def _improve_termination(m: Memory, seen: int, option: int, beta: float, advantage: float) -> None:
    options, step = m.options, termination_step(beta, advantage)
    add(options.features, options.termination, seen, option, m.rates.termination * step)
    options.bias[u64(option)] += m.rates.bias * step
    _renew_beta(m.probabilities, options, seen, option)


def _greedy_value(roles: Any, best: Best, q: Floats, scores: Floats) -> float:
    """V(s'): the value of the option with the best score, which is its value plus any bonus."""
    if roles is None:
        return best.value
    v = -math.inf
    for o in range(len(q)):
        v = max(v, q[o] if scores[o] == best.value else -math.inf)
    return v


def option_critic(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Choose the next option, update from the last step, then act."""
    critic, options, known, settings = m.critic, m.options, m.probabilities, m.settings
    n_options, n_actions = len(m.sizes[0]) or critic.q.shape[1], len(m.sizes[1]) or m.pi.shape[1]
    if (critic.q.shape[1], m.scratch.shape[1], m.pi.shape[1]) != (n_options, n_options, n_actions):
        raise AssertionError  # From here on, the compiler knows the sizes.
    now, recent, learns_mu = m.execution.now[0], m.recent[0], critic.mu.shape[1] > 0
    pi, spare_pi, q, scores, mu = m.pi[0], m.pi[1], m.scratch[0], m.scratch[1], m.scratch[2]
    running = now.option
    _renew_pi(known, options, recent.stale_seen, recent.stale_option, spare_pi)

    # Q(s', ·), V(s') and β(s', o).
    state = locate(m.features, observation, now.state)
    seen = locate_seen(options.narrowing, observation, state, recent.seen)
    if event != START:
        raise_for_reward(m.optimism, reward, settings.gamma, critic.q, critic.q_u)
    if event != TERMINATED:
        raise_if_new(m.optimism, state, critic.q, critic.q_u)
    values(m.features, critic.q, state, q)
    values(None, m.scratch, 0, scores)
    add_bonus(m.roles, observation, now.steps, recent.error_size, scores)
    running_score = scores[u64(running)]
    mask_unavailable(m.fixed, observation, scores, -math.inf)
    best = best_of(scores)
    v, top_score = _greedy_value(m.roles, best, q, scores), best.value
    if learns_mu:
        values(m.features, critic.mu, state, mu)
        mask_unavailable(m.fixed, observation, mu, -HUGE)
        softmax(mu, mu)
        v = top_score = expectation(mu, q)
    beta = _read_beta(known, options, settings.biased, seen, running)
    scale = 1 / recent.error_size
    cost = settings.cost + settings.relative_cost * recent.error_size

    # The next option. Drawing one at every step spares a branch that could not be predicted.
    ended = (event == START) | (uniform(stream) < beta)
    if learns_mu:
        drawn = categorical(mu, stream)
    else:
        drawn = epsilon_greedy_given(best, scores, settings.epsilon, stream)
    option = drawn if ended else running
    for o in range(critic.mu.shape[1]):
        mu_step = m.rates.mu * mu[o] * _normalised(settings, q[o] - v, scale)
        add(m.features, critic.mu, state, o, mu_step * (ended and event != TERMINATED))

    if event != START:
        discount, paid = discount_after(event, settings.gamma), settings.cost_in_values * cost
        target = td_target(reward, discount, arrival_value(q[u64(running)], v, beta, paid))
        sampled = td_target(reward, discount, q[u64(option)] - paid * ended)
        delta = bounded(target - value(m.features, critic.q, now.state, running))
        recent.error_size += ERROR_SIZE_RATE * (abs(delta) + LEAST_ERROR_SIZE - recent.error_size)
        _improve_option(m, running, pi, target, sampled, 1.0, scale)
        recent.stale_seen, recent.stale_option = recent.seen, running
        if (seen == recent.seen) & (option == running):  # The next action cannot wait a step.
            _renew_pi(known, options, seen, option, spare_pi)
        if settings.update_all:
            _improve_others(m, Arrival(reward, discount, seen, v, paid, scale), q)
        if event != TERMINATED:
            advantage = termination_advantage(running_score, top_score, cost)
            _improve_termination(m, seen, running, beta, _normalised(settings, advantage, scale))
        if event != STEP:
            return 0

    now.state, now.option, recent.seen = state, option, seen
    now.started += ended
    note_use(m.roles, observation, option)
    _read_pi(m.fixed, known, options, observation, seen, option, pi)
    return take(m.execution, option, categorical(pi, stream))
