"""The values of options under a policy over them (thesis 3.2, 3.3 and 5.2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gym_options import _checks as check
from gym_options._tabulation import sizes_of
from gym_options.mdp import FiniteMDP
from gym_options.options import EXECUTIONS, Option, TabularOptions
from gym_options.planning.chains import SMALL, Resolvent, episodic
from gym_options.planning.evaluation import evaluate
from gym_options.planning.intra_option import PairSweeps, PairSystem
from gym_options.planning.iteration import MAX_SWEEPS
from gym_options.planning.models import option_models
from gym_options.planning.problem import Floats, as_tables, weights


def checked(
    mdp: FiniteMDP, options: Sequence[Option], mu: ArrayLike, influence: Any = None
) -> tuple[TabularOptions, Floats]:
    """Return the options as tables, and mu renormalised over those that can start."""
    options = as_tables(mdp, options)
    return options, weights(
        mdp, options, influence, check.policy("mu", mu, mdp.n_states, len(options))
    )


def pair_values(
    mdp: FiniteMDP,
    options: TabularOptions,
    mu: Floats,
    discount: float,
    paid: float,
    cost: float,
    exact: bool = False,
) -> Floats:
    """Solve Q = paid r - cost P beta + discount P U, where U leaves the cost out.

    Sweeps cost the same for each state of any map, where factors do not. But they are slow under a
    long horizon, and stop short of the last digits, which `exact` asks for.
    """
    largest_direct = SMALL
    if exact or discount > 0.999:
        largest_direct *= 100 if len(options) <= 8 else 10
    if mu.size <= largest_direct or discount in (0, 1):
        system = PairSystem(mdp, options, mu, discount, cost != 0)
        return system.values(paid * system.reward - cost * system.switches)
    solver = PairSweeps(mdp, options, discount, paid * mdp.expected_reward, cost / discount)
    scale = paid * np.abs(mdp.expected_reward).max() + abs(cost)
    tol = scale * max(1e-10, 1e-14 / (1 - discount) ** 2)
    solver.approach(mu, tol)
    solver.converge(mu, False, tol, MAX_SWEEPS)
    return solver.q


def expected_cost(
    mdp: FiniteMDP, options: Sequence[Option], mu: ArrayLike, cost_discount: float | None = None
) -> Floats:
    """Add up the cost gamma beta(s', o) of each step, discounted by tau (5.2.3).

    Args:
        mdp: the world.
        options: Markov options.
        mu: `mu[s, o]`, or an option for each state.
        cost_discount: the cost's horizon tau; by default gamma.

    Returns:
        `D[s, o]`.
    """
    mdp = episodic(mdp)
    options, mu = checked(mdp, options, mu)
    tau = check.number("cost_discount", mdp.gamma if cost_discount is None else cost_discount, 0, 1)
    return pair_values(mdp, options, mu, tau, 0.0, -mdp.gamma)


def interrupted(
    mdp: FiniteMDP, options: Sequence[Option], mu: ArrayLike, deliberation_cost: float = 0.0
) -> TabularOptions:
    """Make options end wherever Q(s, o) < V(s) - eta under call-and-return.

    Args:
        mdp: the world.
        options: Markov options.
        mu: `mu[s, o]`, or an option for each state.
        deliberation_cost: eta, paid at each change of option.

    Returns:
        The changed options.
    """
    mdp = episodic(mdp)
    options, mu = checked(mdp, options, mu)
    q = evaluate_options(mdp, options, mu, deliberation_cost=deliberation_cost)
    v = (mu * q).sum(axis=1, keepdims=True)
    worse = q < v - deliberation_cost - 1e-9 * np.abs(v)
    termination = np.where(worse, 1, options.termination)
    return TabularOptions(
        options.policy, termination, options.initiation, options.names, **sizes_of(mdp)[1]
    )


def augmented_mdp(
    mdp: FiniteMDP, options: Sequence[Option], mu: ArrayLike, deliberation_cost: float = 0.0
) -> FiniteMDP:
    """Make the MDP in whose transitions beta and mu act (3.6).

    Args:
        mdp: the world.
        options: Markov options.
        mu: `mu[s, o]`, or an option for each state.
        deliberation_cost: eta, paid at each change of option.

    Returns:
        A model whose states are the pairs `s * n_options + o`.
    """
    check.number("deliberation_cost", deliberation_cost, 0)
    options, mu = checked(mdp, options, mu)
    n, n_actions = len(options), mdp.n_actions
    check.fits_in_memory("the augmented MDP", len(mdp.reward), n, n + 1, itemsize=64)
    # Axes: outcome of the base MDP, running option, next option (the last one: no termination).
    beta = np.where(mdp.terminated[:, None], 0, options.termination[mdp.next_state])[..., None]
    p = mdp.probability[:, None, None] * np.concatenate(
        [beta * mu[mdp.next_state][:, None], 1 - beta], axis=2
    )
    k, o, chosen = np.nonzero(p)
    state, action = np.divmod(
        np.repeat(np.arange(len(mdp.indptr) - 1), np.diff(mdp.indptr))[k], n_actions
    )
    row = (state * n + o) * n_actions + action
    order = np.argsort(row, kind="stable")
    k, o, chosen = k[order], o[order], chosen[order]
    return FiniteMDP(
        n_actions,
        np.append(0, np.cumsum(np.bincount(row))),
        p[k, o, chosen],
        mdp.next_state[k] * n + np.where(chosen < n, chosen, o),
        mdp.reward[k] - mdp.gamma * deliberation_cost * (chosen < n),
        mdp.terminated[k],
        (mdp.start[:, None] * mu).ravel(),
        mdp.gamma,
    )


def _smdp_level(mdp: FiniteMDP, options: TabularOptions, mu: Floats, cost: float) -> Floats:
    """Solve Q = b + F (V - eta) (3.3)."""
    reward, transition = option_models(mdp, options)
    models, entries = [], 0
    for model in transition:
        models.append(model)
        entries += model.nnz
        check.fits_in_memory(
            "the option models", entries, itemsize=24, way_out="use level='intra_option'"
        )
    reward = reward - cost * np.stack([F.sum(axis=1) for F in models], axis=1)
    K = sum(sparse.diags_array(mu[:, o]) @ F for o, F in enumerate(models))
    b = (mu * reward).sum(axis=1)
    v = Resolvent(K, b != 0)(b)
    return np.asarray(reward + np.stack([F @ v for F in models], axis=1))


def evaluate_options(
    mdp: FiniteMDP,
    options: Sequence[Option],
    mu: ArrayLike,
    execution: str = "call_and_return",
    deliberation_cost: float = 0.0,
    *,
    cost_discount: float | None = None,
    influence: ArrayLike | None = None,
    level: str = "intra_option",
) -> Floats:
    """Evaluate options under a policy over them.

    Args:
        mdp: the world.
        options: Markov options.
        mu: `mu[s, o]`, or an option for each state. It is renormalised over the options that can
            start.
        execution: "call_and_return"; "polling", which chooses anew at each step; or "interruption",
            which runs the `interrupted` options.
        deliberation_cost: eta, paid at each change of option.
        cost_discount: the cost's horizon tau; by default gamma.
        influence: `influence[s, o]`, which scales `mu` first (5.5).
        level: the equations to solve, all with one solution: "intra_option" (3.4), "smdp" (3.3) or
            "augmented" (3.7). Only the first stays small for many options.

    Returns:
        `q[s, o]`, the return less `deliberation_cost` times `expected_cost`.
    """
    check.choice("execution", execution, EXECUTIONS)
    check.choice("level", level, ["intra_option", "smdp", "augmented"])
    eta = check.number("deliberation_cost", deliberation_cost, 0)
    mdp = episodic(mdp)
    options, mu = checked(mdp, options, mu, influence)
    if execution == "polling":
        policy, termination, initiation = options.tables
        options = TabularOptions(
            policy, np.ones_like(termination), initiation, n_states=mdp.n_states
        )
    elif execution == "interruption":
        options = interrupted(mdp, options, mu, eta)
    if cost_discount not in (None, mdp.gamma):
        q = evaluate_options(mdp, options, mu, level=level)
        return q - eta * expected_cost(mdp, options, mu, cost_discount)
    if level == "smdp":
        return _smdp_level(mdp, options, mu, eta)
    if level == "augmented":
        flat = options.policy.reshape(-1, mdp.n_actions)
        return evaluate(augmented_mdp(mdp, options, mu, eta), flat).reshape(mu.shape)
    return pair_values(mdp, options, mu, mdp.gamma, 1.0, mdp.gamma * eta)
