"""What follows from a flat policy, `[s, a]` or an action for each state (thesis chapter 2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, csr_array
from scipy.special import softmax

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.planning.chains import Resolvent, episodic
from gym_options.planning.iteration import MAX_SWEEPS, iterate
from gym_options.planning.problem import Floats, as_mdp, chain, chain_ending

LARGEST_DIRECT = 250_000


def evaluate(
    mdp: FiniteMDP,
    policy: ArrayLike,
    method: str = "auto",
    tol: float = 1e-10,
    max_iterations: int = MAX_SWEEPS,
) -> Floats:
    """Evaluate a policy.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.
        method: "direct" for a factorisation, "iterative" for sweeps, or "auto".
        tol: the greatest error of sweeps.
        max_iterations: after this many, a `ConvergenceError` is raised.

    Returns:
        `v[s]`.

    Example:
        >>> mdp = FiniteMDP.from_arrays(P=[[[0, 1]], [[0, 1]]], r=[[0], [1]], gamma=0.5)
        >>> evaluate(mdp, policy=[0, 0]).round(6).tolist()
        [1.0, 2.0]
    """
    check.choice("method", method, ["auto", "direct", "iterative"])
    tol, max_iterations = (
        check.positive("tol", tol),
        check.integer("max_iterations", max_iterations),
    )
    mdp = episodic(mdp)
    P, r = chain(mdp, policy)
    if mdp.gamma < 1 and (method == "iterative" or (method == "auto" and len(r) > LARGEST_DIRECT)):
        return iterate(
            P, r[:, None], mdp.gamma, tol, max_iterations, None, bool(mdp.terminated.any())
        ).values
    direct = {"auto": None, "direct": True, "iterative": False}[method]
    return Resolvent(mdp.gamma * P, r != 0, direct=direct, ending=chain_ending(mdp, policy))(r)


def discounted_weighting(mdp: FiniteMDP, policy: ArrayLike) -> Floats:
    """Count the expected discounted visits from `mdp.start` (section 2.3).

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.

    Returns:
        `d[s]`.
    """
    return _resolvent(mdp, policy)(mdp.start.copy(), transpose=True)


def _resolvent(mdp: FiniteMDP, policy: ArrayLike) -> Resolvent:
    mdp = episodic(mdp)
    return Resolvent(mdp.gamma * chain(mdp, policy)[0], ending=chain_ending(mdp, policy))


def successor_representation(
    mdp: FiniteMDP, policy: ArrayLike, states: ArrayLike | None = None
) -> Floats:
    """Compute rows of (I - gamma P)^-1.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.
        states: the rows; by default all.

    Returns:
        A dense array with a row for each of `states`.
    """
    n = as_mdp(mdp).n_states
    rows = np.arange(n) if states is None else check.array("states", states, (None,), 0, n - 1)
    check.fits_in_memory(
        "the successor representation", len(rows), n, itemsize=16, way_out="pass states"
    )
    starts = (rows[:, None] == np.arange(n)).astype(np.float64)
    return _resolvent(mdp, policy)(starts.T, transpose=True).T


def stationary_distribution(mdp: FiniteMDP, policy: ArrayLike) -> Floats:
    """Find where a policy spends its time in the long run, restarting from `mdp.start` at each end.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.

    Returns:
        The share of each state.
    """
    P, n = chain(mdp, policy)[0], mdp.n_states
    ending = chain_ending(mdp.with_gamma(1), policy)
    # Node n stands between an end and the next start, and takes no time.
    K = csr_array(
        sparse.block_array(
            [
                [P, csr_array(ending[:, None])],
                [csr_array(mdp.start[None]), None],
            ]
        )
    )
    K.eliminate_zeros()
    count, label = csgraph.connected_components(K, connection="strong")
    source, target = (label[nodes] for nodes in K.nonzero())
    recurrent = ~np.isin(label, source[source != target])
    last = np.zeros(count, dtype=int)
    np.maximum.at(last, label, np.arange(n + 1))
    anchor = recurrent & (last[label] == np.arange(n + 1))
    # Stopped at one anchor in each closed class, the chain gives the odds of ending up in that
    # class, and the visits in one round trip from the anchor.
    stopped = Resolvent(sparse.diags_array(1.0 - anchor) @ K, ending=1.0 * anchor)
    odds = stopped(np.append(mdp.start, 0), transpose=True) * anchor
    visits = stopped(K.T @ odds, transpose=True)[:n] * recurrent[:n]
    totals = np.bincount(label[:n], visits, count)[label[:n]]
    share = np.divide(visits, totals, out=np.zeros(n), where=totals > 0)
    return np.asarray(share * np.bincount(label, odds, count)[label[:n]])


def average_reward(mdp: FiniteMDP, policy: ArrayLike) -> float:
    """Average the reward over the `stationary_distribution`.

    Args:
        mdp: the world.
        policy: `policy[s, a]`, or an action for each state.

    Returns:
        The reward per step.
    """
    return float(stationary_distribution(mdp, policy) @ chain(mdp, policy)[1])


def optimal_return(mdp: FiniteMDP, horizon: int) -> float:
    """Find the best that an episode can earn within a time limit.

    Args:
        mdp: the world.
        horizon: the most steps in an episode.

    Returns:
        The mean undiscounted return.
    """
    v = np.zeros(as_mdp(mdp).n_states)
    for _ in range(check.integer("horizon", horizon)):
        v = action_values(mdp, v, 1.0).max(axis=1)
    return float(mdp.start @ v)


def action_values(mdp: FiniteMDP, v: Floats, gamma: float) -> Floats:
    """Return `r + gamma P v` as `[s, a]`."""
    return np.asarray(
        mdp.expected_reward + gamma * (mdp.transitions @ v).reshape(-1, mdp.n_actions)
    )


class PolicyGradient(NamedTuple):
    objective: float
    policy: Floats


def policy_gradient(mdp: FiniteMDP, logits: ArrayLike) -> PolicyGradient:
    """Differentiate the return of a softmax policy.

    Args:
        mdp: the world.
        logits: `logits[s, a]`.

    Returns:
        J = start . v, and its gradient d pi (Q - v) by the logits.
    """
    mdp = episodic(mdp)
    pi = softmax(check.array("logits", logits, (mdp.n_states, mdp.n_actions)), axis=1)
    P, r = chain(mdp, pi)
    inverse = Resolvent(
        mdp.gamma * P, mdp.expected_reward.any(axis=1), ending=chain_ending(mdp, pi)
    )
    v, d = inverse(r), inverse(mdp.start.copy(), transpose=True)
    advantage = action_values(mdp, v, mdp.gamma) - v[:, None]
    return PolicyGradient(float(mdp.start @ v), d[:, None] * pi * advantage)
