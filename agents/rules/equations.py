"""Targets and steps, as pure functions of numbers. Equation numbers are those of Bacon (2018)."""

from gym_options._encoding import Floats
from gym_options.agents.rules.events import TERMINATED


def discount_after(event: int, discount: float) -> float:
    """The discount of a transition: 0 into a terminal state. A time limit changes nothing."""
    return 0.0 if event == TERMINATED else discount


def td_target(reward: float, discount: float, next_value: float) -> float:
    """r + γ v', where for an option r is its discounted reward and γ is γ^k."""
    return reward + discount * next_value


def termination_advantage(q: float, v: float, cost: float) -> float:
    """Q(s', o) - V(s') + η: what going on with an option gains over choosing again."""
    return q - (v - cost)


def arrival_value(q: float, v: float, beta: float, cost: float) -> float:
    """U(s', o) = Q(s', o) - β(s', o) (Q(s', o) - V(s') + η)."""
    return q - beta * termination_advantage(q, v, cost)


def termination_step(beta: float, advantage: float) -> float:
    """-∇β A, for the logit of β = sigmoid(logit)."""
    return -beta * (1 - beta) * advantage


def log_policy_gradient(probability: float, taken: bool) -> float:
    """∇ log π(a), for the logit of an action of this probability: 1[it is a] - π."""
    return taken - probability


def kept_probability(logit_step: float, probability: float) -> float:
    """π_new(a) / π_old(a), to first order, after a step that lowers it; 1 after any other."""
    return max(1 + min(logit_step, 0.0) * (1 - probability) ** 2, 0.0)


def expectation(probabilities: Floats, values: Floats) -> float:
    """Σ_o μ(o) Q(o)."""
    total = 0.0
    for o in range(len(values)):
        total += probabilities[o] * values[o]
    return total


def decayed(rate: float, steps: int, decay: float) -> float:
    """α / (1 + t / decay_steps); `decay` is the inverse of `decay_steps`, or 0."""
    return rate / (1 + steps * decay) if decay else rate
