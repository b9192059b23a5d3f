"""Optimal control over actions or options.

Every solver returns values within `tol` of the optimum, or raises `ConvergenceError`.

With gamma = 1 no sweep bounds the error, so all use the method of `undiscounted`, and find the
best policy among those whose episodes end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import Option, SparseOptions, TabularOptions
from gym_options.planning import undiscounted
from gym_options.planning.chains import episodic, not_converged
from gym_options.planning.evaluation import action_values, evaluate
from gym_options.planning.intra_option import PairSweeps
from gym_options.planning.iteration import MAX_SWEEPS, iterate
from gym_options.planning.option_values import pair_values
from gym_options.planning.packed import solve_packed
from gym_options.planning.problem import Floats, Solution, as_mdp, as_tables, weights

type Options = Sequence[Option] | None


def _greedy(q: Floats, allowed: Floats, iterations: int) -> Solution:
    masked = np.where(allowed > 0, q, -np.inf)
    return Solution(masked.max(axis=1), masked.argmax(axis=1), iterations, q)


def _smdp_iteration(
    mdp: FiniteMDP,
    options: TabularOptions,
    allowed: Floats,
    tol: float,
    max_iterations: int,
    follow: int,
) -> Solution:
    """Iterate v = max_o (b + F v). With V held, intra-option sweeps converge to b + F v."""
    solver = PairSweeps(mdp, options, mdp.gamma, mdp.expected_reward, 0.0)
    for iteration in range(1, max_iterations + 1):
        inner = solver.settle(allowed, 0.1 * tol)
        best = _greedy(solver.q, allowed, iteration)
        if (error := inner + solver.horizon * np.abs(best.values - solver.v).max()) <= tol:
            return best
        solver.hold(best.values)
        mu = check.policy("mu", best.policy, *allowed.shape) if follow else allowed
        for _ in range(follow):
            solver.sweep(mu)
    raise not_converged("the iteration over options", error, tol)


def _policy_iteration(
    mdp: FiniteMDP, options: TabularOptions | None, allowed: Floats, tol: float, max_iterations: int
) -> Solution:
    """From the uniform policy, improve only where that gains."""
    mu, states, horizon = allowed.copy(), np.arange(mdp.n_states), 1 / (1 - mdp.gamma)
    for iteration in range(1, max_iterations + 1):
        if options is None:
            q = action_values(mdp, evaluate(mdp, mu), mdp.gamma)
        else:
            q = pair_values(mdp, options, mu, mdp.gamma, paid=1.0, cost=0.0, exact=True)
        best = _greedy(q, allowed, iteration)
        gain = best.values - (mu * q).sum(axis=1)
        better = gain > max(0.5 * tol / horizon, 1e-15 * np.abs(best.values).max())
        if not better.any():
            if horizon * gain.max() > tol:
                break
            return Solution(best.values, best.policy, iteration, None if options is None else q)
        mu[better] = 0
        mu[states[better], best.policy[better]] = 1
    raise not_converged("policy iteration", horizon * gain.max(), tol)


def _control(
    mdp: FiniteMDP,
    options: Options,
    tol: float,
    influence: Any,
    max_iterations: int,
    follow: int | None,
    exact: bool = False,
) -> Solution:
    tol = check.positive("tol", tol)
    max_iterations = check.integer("max_iterations", max_iterations)
    mdp = episodic(mdp)
    if options is None:
        if influence is not None:
            raise ValueError("influence needs options; pass primitive_options to bar actions")
        if mdp.gamma == 1:
            return undiscounted.solve_flat(mdp, tol, max_iterations)
        if exact:
            uniform = np.full(mdp.expected_reward.shape, 1 / mdp.n_actions)
            return _policy_iteration(mdp, None, uniform, tol, max_iterations)
        ends = bool(mdp.terminated.any())
        return iterate(
            mdp.transitions, mdp.expected_reward, mdp.gamma, tol, max_iterations, follow, ends
        )
    tables = as_tables(mdp, options)
    if isinstance(tables, SparseOptions):

        def solver_of_columns(columns: TabularOptions, barred: Any) -> Solution:
            return _control(mdp, columns, tol, barred, max_iterations, follow, exact)

        return solve_packed(mdp, tables, influence, solver_of_columns)
    allowed = weights(mdp, tables, influence)
    if mdp.gamma == 1:
        return undiscounted.solve_options(mdp, tables, allowed > 0, tol, max_iterations)
    if exact:
        return _policy_iteration(mdp, tables, allowed, tol, max_iterations)
    if follow is not None:
        return _smdp_iteration(mdp, tables, allowed, tol, max_iterations, follow)
    solver = PairSweeps(mdp, tables, mdp.gamma, mdp.expected_reward, 0.0)
    solver.u[:] = np.median(mdp.expected_reward) / (1 - mdp.gamma)  # Right far from any goal.
    iterations = solver.converge(allowed, True, tol, max_iterations)
    return _greedy(solver.q, allowed, iterations)


def solve(
    mdp: FiniteMDP,
    options: Options = None,
    tol: float = 1e-8,
    *,
    influence: ArrayLike | None = None,
    max_iterations: int = MAX_SWEEPS,
) -> Solution:
    """Solve by the fastest method for the problem.

    Args:
        mdp: the world.
        options: Markov options to choose among; by default the actions.
        tol: the greatest error of the values.
        influence: `influence[s, o]`, which bars an option where it is 0.
        max_iterations: after this many, a `ConvergenceError` is raised.

    Returns:
        The optimal values and policy, and with options `q[s, o]`.

    Example:
        >>> mdp = FiniteMDP.from_arrays(P=[[[0, 1]], [[0, 1]]], r=[[0], [1]], gamma=0.5)
        >>> solve(mdp).values.round(6).tolist()
        [1.0, 2.0]
    """
    size = as_mdp(mdp).n_states * (1 if options is None else len(options))
    exact = mdp.gamma > 0.9995 and size <= 20_000  # Sweeps would take too many to be sure.
    return _control(mdp, options, tol, influence, max_iterations, None, exact)


def value_iteration(
    mdp: FiniteMDP,
    options: Options = None,
    tol: float = 1e-8,
    *,
    influence: ArrayLike | None = None,
    max_iterations: int = MAX_SWEEPS,
) -> Solution:
    """Solve by synchronous sweeps from zero. With options, one sweep backs up whole options.

    Args:
        mdp: the world.
        options: Markov options to choose among; by default the actions.
        tol: the greatest error of the values.
        influence: `influence[s, o]`, which bars an option where it is 0.
        max_iterations: after this many, a `ConvergenceError` is raised.

    Returns:
        The optimal values and policy, and with options `q[s, o]`.
    """
    return _control(mdp, options, tol, influence, max_iterations, 0)


def policy_iteration(
    mdp: FiniteMDP,
    options: Options = None,
    tol: float = 1e-8,
    *,
    influence: ArrayLike | None = None,
    max_iterations: int = 10_000,
) -> Solution:
    """Solve by exact evaluation and greedy improvement in turn.

    Args:
        mdp: the world.
        options: Markov options to choose among; by default the actions.
        tol: the greatest error of the values.
        influence: `influence[s, o]`, which bars an option where it is 0.
        max_iterations: after this many, a `ConvergenceError` is raised.

    Returns:
        The optimal values and policy, and with options `q[s, o]`.
    """
    return _control(mdp, options, tol, influence, max_iterations, None, exact=True)


def modified_policy_iteration(
    mdp: FiniteMDP,
    options: Options = None,
    tol: float = 1e-8,
    *,
    sweeps: int = 20,
    influence: ArrayLike | None = None,
    max_iterations: int = MAX_SWEEPS,
) -> Solution:
    """Solve by value iteration, with evaluation sweeps after each improvement.

    Args:
        mdp: the world.
        options: Markov options to choose among; by default the actions.
        tol: the greatest error of the values.
        sweeps: how many of those.
        influence: `influence[s, o]`, which bars an option where it is 0.
        max_iterations: after this many, a `ConvergenceError` is raised.

    Returns:
        The optimal values and policy, and with options `q[s, o]`.
    """
    return _control(
        mdp, options, tol, influence, max_iterations, check.integer("sweeps", sweeps, 0)
    )
