"""The exact option gradient (Theorem 5.2), and ascent along it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from gym_options import _checks as check
from gym_options._tabulation import sizes_of
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.chains import episodic
from gym_options.planning.intra_option import PairSystem
from gym_options.planning.problem import Floats, as_mdp


class OptionGradient(NamedTuple):
    """J, and its gradients by each table of logits."""

    objective: float
    policy: Floats
    termination: Floats
    mu: Floats


def _gradient(
    mdp: FiniteMDP,
    options: TabularOptions,
    mu: Floats,
    discount: float,
    paid: float,
    cost: float,
    margin: float,
) -> OptionGradient:
    """The gradient for Q = paid r + P (discount U - cost beta)."""
    pi, beta = options.policy, options.termination
    system = PairSystem(mdp, options, mu, discount, cost != 0)
    q = system.values(paid * system.reward - cost * system.switches)
    v = (mu * q).sum(axis=1)
    advantage = q - v[:, None]
    later = mdp.transitions @ (discount * (q - beta * advantage) - cost * beta)
    q_u = paid * mdp.expected_reward[:, None] + later.reshape(len(q), mdp.n_actions, -1).transpose(
        0, 2, 1
    )
    d = system.weighting(mdp.start)
    arrivals = (system.steps.T @ d.ravel()).reshape(d.shape)
    choosing = mdp.start + discount * (arrivals * beta).sum(axis=1)
    return OptionGradient(
        float(mdp.start @ v),
        d[..., None] * pi * (q_u - q[..., None]),
        -arrivals * beta * (1 - beta) * (discount * (advantage + margin) + cost),
        choosing[:, None] * mu * advantage,
    )


def option_gradient(
    mdp: FiniteMDP,
    policy_logits: ArrayLike,
    termination_logits: ArrayLike,
    mu_logits: ArrayLike,
    deliberation_cost: float = 0.0,
    *,
    cost_discount: float | None = None,
    margin: float = 0.0,
) -> OptionGradient:
    """Differentiate J = sum_s start(s) sum_o mu(o | s) (Q - eta D)(s, o), as in (5.11).

    Args:
        mdp: the world.
        policy_logits: `[s, o, a]`, of softmax policies.
        termination_logits: `[s, o]`, of sigmoid terminations.
        mu_logits: `[s, o]`, of a softmax policy over options.
        deliberation_cost: eta, paid at each change of option.
        cost_discount: the horizon tau of D, the `expected_cost`; by default gamma.
        margin: is added to the advantage in the termination term alone. That gives (5.12), the
            direction that agents follow with `cost_discount=0`, which is not the gradient of J.

    Returns:
        J, and its gradient by each table of logits.
    """
    mdp = episodic(mdp)
    logits = check.array("policy_logits", policy_logits, (mdp.n_states, None, mdp.n_actions))
    beta = expit(check.array("termination_logits", termination_logits, logits.shape[:2]))
    mu = softmax(check.array("mu_logits", mu_logits, logits.shape[:2]), axis=1)
    options, margin = TabularOptions(softmax(logits, axis=2), beta), check.number("margin", margin)
    cost = mdp.gamma * check.number("deliberation_cost", deliberation_cost, 0)
    if cost_discount in (None, mdp.gamma):
        return _gradient(mdp, options, mu, mdp.gamma, 1.0, cost, margin)
    tau = check.number("cost_discount", cost_discount, 0, 1)
    gains, costs = (
        _gradient(mdp, options, mu, mdp.gamma, 1.0, 0.0, margin),
        _gradient(mdp, options, mu, tau, 0.0, cost, 0.0),
    )
    return OptionGradient(*(a + b for a, b in zip(gains, costs, strict=True)))  # type: ignore[operator]


class LearnedOptions(TabularOptions):
    """The options that `gradient_ascent` found, with their `mu[s, o]` and J at each step."""

    mu: Floats
    objectives: Floats


def gradient_ascent(
    mdp: FiniteMDP,
    n_options: int = 4,
    deliberation_cost: float = 0.0,
    *,
    cost_discount: float | None = None,
    steps: int = 200,
    learning_rate: float = 0.2,
    seed: int | None = 0,
) -> LearnedOptions:
    """Learn options by Adam steps along the exact gradient, from small random logits.

    Args:
        mdp: the world.
        n_options: how many.
        deliberation_cost: eta, paid at each change of option.
        cost_discount: the cost's horizon tau; by default gamma.
        steps: how many to take.
        learning_rate: Adam's.
        seed: of the first logits.

    Returns:
        The options, with their `mu` and the `objectives` J at each step.
    """
    shape = as_mdp(mdp).n_states, check.integer("n_options", n_options)
    rate, rng = check.positive("learning_rate", learning_rate), np.random.default_rng(seed)
    logits = [rng.normal(0, 0.5, size) for size in ((*shape, mdp.n_actions), shape, shape)]
    means, squares = ([np.zeros_like(x) for x in logits] for _ in range(2))
    objectives = []
    for t in range(1, check.integer("steps", steps) + 1):
        objective, *gradients = option_gradient(
            mdp, logits[0], logits[1], logits[2], deliberation_cost, cost_discount=cost_discount
        )
        objectives.append(objective)
        for x, mean, square, gradient in zip(logits, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.1 * (np.square(gradient) - square)
            x += rate * mean / (np.sqrt(square * (1 - 0.9**t)) + 1e-12)
    policy, termination = softmax(logits[0], axis=2), expit(logits[1])
    options = LearnedOptions(policy, termination, initiation=None, names=None, **sizes_of(mdp)[1])
    options.mu, options.objectives = softmax(logits[2], axis=1), np.array(objectives)
    return options
