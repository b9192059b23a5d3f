"""The best policy that ends, for gamma = 1.

No sweep bounds the error here, and a greedy policy may tie with a loop that never ends. So:

1. A search of the graph finds a policy that is sure to end.
2. Value iteration runs in a wave outwards from the ends. Its greedy choices replace those of the
   first policy wherever they are better and still end.
3. If that policy's own equations hold to within the tolerance, and no choice gains, it is optimal.
   Otherwise policy iteration goes on from it.
4. If it takes very long to end, the quickest of the equally good policies replaces it.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, csr_array

from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning import backups
from gym_options.planning.chains import ConvergenceError, Resolvent, not_converged
from gym_options.planning.choices import Choices, Ints, Mask, sure_to_end, until_leaving
from gym_options.planning.intra_option import pair_ending, pair_steps
from gym_options.planning.problem import Floats, Solution, mixing

SLOW = 10
"""A policy is slow if it takes this many times as long as the graph suggests."""
LONGEST_EDGE = 1e6
"""Distances count no move as longer, so that rounding cannot hide a step of 1 beside it."""


class _Unbounded(Exception):
    """The row with the label `args[0]` is part of a loop that pays."""


class _Plan(NamedTuple):
    """For each node: the label of its row, its value, and whether its episodes are slow to end."""

    label: Ints
    values: Floats
    slow: Mask
    iterations: int


def _distances(choices: Choices) -> tuple[Floats, Ints]:
    """Return each node's distance from an end, and the row that sets out on the shortest way.

    A move of probability p counts as 1 / p tries. Those rows are sure to end, since from each node
    they may lead to a nearer one.
    """
    n, moves = choices.n_nodes, choices.moves
    lengths = np.diff(moves.indptr)
    with np.errstate(divide="ignore", over="ignore"):
        edges = np.minimum(choices.duration.repeat(lengths) / moves.data, LONGEST_EDGE)
        by_row = np.minimum(choices.duration / choices.ending, LONGEST_EDGE)
    by_row[choices.ending == 0] = np.inf
    direct = np.minimum.reduceat(by_row, choices.first[:-1])
    # Node n is the end, and the edges run backwards from it.
    back, ends = choices.graph(edges).tocsc(), np.flatnonzero(np.isfinite(direct))
    data, indices = np.append(back.data, direct[ends]), np.append(back.indices, ends)
    graph = csr_array((data, indices, np.append(back.indptr, len(data))), shape=(n + 1, n + 1))
    distance = csgraph.dijkstra(graph, indices=n)[:n]
    onward = np.minimum.reduceat(edges + distance[moves.indices], moves.indptr[:-1][lengths > 0])
    by_row[lengths > 0] = np.minimum(by_row[lengths > 0], onward)
    return distance, choices.best(-by_row)


def _wave(choices: Choices, slack: float) -> Floats:
    """Return rough values, of nodes that are numbered outwards from the ends."""
    rows = backups.as_rows(choices.moves, choices.reward)
    return backups.wave(rows, choices.ending, choices.first, slack)


def _improved(choices: Choices, policy: Ints, advantage: Floats, noise: Floats) -> Ints:
    """Switch to each node's best row where that gains more than `noise`."""
    best = choices.best(advantage)
    return np.where(advantage[best] - advantage[policy] > noise[best], best, policy)


def _loops(chosen: Choices) -> Mask:
    """Which nodes lie in a class that a policy never leaves."""
    _, group = csgraph.connected_components(chosen.moves, connection="strong")
    source, target = (group[nodes] for nodes in chosen.moves.tocoo().coords)
    return ~np.isin(group, np.append(source[source != target], group[chosen.ending > 0]))


def _policy_iteration(
    choices: Choices, policy: Ints, tol: float, max_iterations: int
) -> tuple[Ints, Floats, Resolvent, int]:
    """Improve a policy that ends; return it, its values, its equations and the iterations."""
    before = np.full(choices.n_nodes, -np.inf)
    for iteration in range(1, max_iterations + 1):
        chosen = choices.take(policy)
        inverse = Resolvent(chosen.moves, ending=chosen.ending)
        v = inverse(chosen.reward)
        advantage, noise = choices.advantage(v), choices.noise(v) + 1e-6 * tol
        better = _improved(choices, policy, advantage, noise)
        # A true gain closes a loop only if that loop pays. A gain by rounding is taken back.
        while (looping := _loops(choices.take(better)) & (better != policy)).any():
            if (paying := looping & (advantage[better] > 1e5 * noise[better])).any():
                raise _Unbounded(choices.label[better[paying.argmax()]])
            better[looping] = policy[looping]
        if (better == policy).all() or (v - before <= noise[policy] / 2).all():
            return policy, v, inverse, iteration
        policy, before = better, v
    raise not_converged("policy iteration", advantage.max(), tol)


def _optimum(choices: Choices, tol: float, max_iterations: int) -> _Plan:
    """Take steps 1 to 3."""
    distance, shortest = _distances(choices)
    order = np.argsort(distance, kind="stable")
    offset = (shortest - choices.first[:-1])[order]
    choices, rank = choices.renumbered(order), np.argsort(order)
    shortest = choices.first[:-1] + offset

    v = _wave(choices, slack=1e-6 * tol)
    advantage, noise = choices.advantage(v), choices.noise(v) + 1e-5 * tol
    policy = _improved(choices, shortest, advantage, noise / 30)
    policy = np.where(choices.take(policy).can_end(), policy, shortest)

    chosen = choices.take(policy)
    timed = chosen._replace(reward=chosen.duration)
    steps, iterations = _wave(timed, slack=0.01), 1
    # Twice `steps` then bounds the expected steps, over which the residuals add up.
    residual = np.abs(advantage[policy]).max()
    if not (
        (advantage <= noise).all()
        and (timed.advantage(steps) <= timed.duration / 2).all()
        and (2 * steps.max() * residual <= tol or residual <= 2e-15 * np.abs(v).max())
    ):
        policy, v, inverse, iterations = _policy_iteration(choices, policy, tol, max_iterations)
        steps = np.full(len(v), np.inf)
        with contextlib.suppress(ConvergenceError):
            steps = inverse(choices.duration[policy])
    slow = steps > SLOW * np.minimum(distance[order], len(v))
    return _Plan(choices.label[policy][rank], v[rank], slow[rank], iterations)


def _quickest(choices: Choices, plan: _Plan, tol: float, max_iterations: int) -> _Plan:
    """Take step 4."""
    own = choices.label == plan.label[choices.node]
    tied = choices.take(own | (choices.advantage(plan.values) >= -choices.noise(plan.values)))
    if len(tied.node) == tied.n_nodes:
        return plan
    with contextlib.suppress(ConvergenceError):  # Even the quickest may take too long to count.
        quick = _optimum(tied._replace(reward=-tied.duration), 0.1, max_iterations)
        chosen = tied.take(tied.label == quick.label[tied.node])
        values = Resolvent(chosen.moves, ending=chosen.ending)(chosen.reward)
        if (values >= plan.values - tol / 2).all():
            return plan._replace(label=quick.label, values=values)
    return plan


def _plan(choices: Choices, shape: tuple[int, ...], tol: float, max_iterations: int) -> _Plan:
    """Plan for choices that are sure to end; `shape` is that of `q`."""
    n_states, n = shape
    choices, staying = until_leaving(choices)
    try:
        if (staying.reward > 0).any():
            raise _Unbounded(staying.label[staying.reward.argmax()])
        plan = _optimum(choices, tol / 2, max_iterations)
    except _Unbounded as loop:
        raise ValueError(
            "gamma = 1 needs episodes that are sure to end, but it pays to come back to state "
            f"{loop.args[0] // n} for ever"
        ) from None
    return _quickest(choices, plan, tol, max_iterations) if plan.slow[:n_states].any() else plan


def solve_flat(mdp: FiniteMDP, tol: float, max_iterations: int) -> Solution:
    """Solve with a node for each state, and a row for each of its actions."""
    n, label = mdp.n_actions, np.arange(mdp.expected_reward.size)
    choices = Choices(
        node=label // n,
        moves=mdp.transitions,
        ending=mdp.ending.ravel(),
        reward=mdp.expected_reward.ravel(),
        duration=np.ones(len(label)),
        label=label,
    )
    plan = _plan(sure_to_end(choices, mdp.n_states)[0], mdp.ending.shape, tol, max_iterations)
    return Solution(plan.values, plan.label % n, plan.iterations)


def solve_options(
    mdp: FiniteMDP, options: TabularOptions, allowed: Mask, tol: float, max_iterations: int
) -> Solution:
    """Solve with a node for each state, and then one for each pair in which an option runs on.

    A row is one step of an option. A state chooses among those that are `allowed`.
    """
    (n_states, n), beta = allowed.shape, options.termination
    starting, running = np.flatnonzero(allowed), np.flatnonzero(beta < 1)
    steps, reward = pair_steps(mdp, options)
    going_on = sparse.diags_array(1 - beta.ravel(), format="csc")[:, running]
    moves = csr_array(steps @ sparse.hstack([mixing(beta).T, going_on], format="csr"))
    label = np.append(starting, running)
    choices = Choices(
        node=np.append(starting // n, n_states + np.arange(len(running))),
        moves=moves[label],
        ending=pair_ending(mdp, options).ravel()[label],
        reward=reward.ravel()[label],
        duration=np.ones(len(label)),
        label=label,
    )
    choices, lost = sure_to_end(choices, n_states)
    plan = _plan(choices, allowed.shape, tol, max_iterations)
    q = np.where(moves @ lost > 0, -np.inf, reward.ravel() + moves @ plan.values).reshape(-1, n)
    return Solution(plan.values[:n_states], plan.label[:n_states] % n, plan.iterations, q)
