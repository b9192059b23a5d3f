"""Options from the graph of states: its Laplacian's eigenvectors and its bottlenecks."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array
from scipy.sparse.linalg import eigsh

from gym_options import _checks as check
from gym_options.discovery.betweenness import betweenness
from gym_options.discovery.subgoals import stacked, state_graph, subgoal_options
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning import solve

EXACT_BETWEENNESS = 1000
"""With more states than this, betweenness is estimated from `SOURCES` seeded sources."""
SOURCES = 50


def _undirected(mdp: FiniteMDP) -> csr_array:
    graph = state_graph(mdp)
    graph = csr_array(graph.maximum(graph.T) - diags_array(graph.diagonal()))
    graph.eliminate_zeros()
    return graph


def eigenoptions(mdp: FiniteMDP, n: int) -> TabularOptions:
    """Return `n` eigenoptions (Machado, Bellemare and Bowling, 2017), smoothest first.

    Each non-constant eigenvector e of the graph Laplacian gives two, for e and -e. An option
    collects the reward e(s') - e(s), and ends where nothing is left to gain.
    """
    graph = _undirected(mdp)
    constant = csgraph.connected_components(graph)[0]
    n = check.integer("n", n, 1, 2 * (mdp.n_states - constant))
    check.fits_in_memory("the table of options", mdp.n_states, n, mdp.n_actions)
    laplacian, wanted = csgraph.laplacian(graph), constant + (n + 1) // 2
    if mdp.n_states <= max(1000, 2 * wanted):
        vectors = np.linalg.eigh(laplacian.toarray())[1]
    else:
        guess = np.random.default_rng(0).random(mdp.n_states)
        values, vectors = eigsh(laplacian.tocsc(), wanted, sigma=-1e-9, v0=guess)
        vectors = vectors[:, values.argsort()]

    # The planner gets one more action, which stops and pays nothing.
    lengths = np.diff(mdp.indptr).reshape(mdp.n_states, -1)
    source = np.repeat(np.arange(mdp.n_states), lengths.sum(axis=1))
    indptr = np.append(0, np.cumsum(np.column_stack([np.ones(mdp.n_states, int), lengths])))
    firsts, parts = mdp.indptr[: -1 : mdp.n_actions], []
    for i in range(n):
        e = vectors[:, constant + i // 2]
        e = e / e[np.abs(e).argmax()] * (-1) ** i
        columns = (
            (mdp.probability, 1),
            (mdp.next_state, 0),
            (e[mdp.next_state] - e[source], 0),
            (mdp.terminated, 1),
        )
        p, arrived, reward, ends = (np.insert(column, firsts, stop) for column, stop in columns)
        best = solve(
            FiniteMDP(mdp.n_actions + 1, indptr, p, arrived, reward, ends, gamma=0.99), tol=1e-10
        )
        going = (best.policy > 0) & (best.values > 1e-9)
        policy = np.where(going[:, None], np.eye(mdp.n_actions)[best.policy - 1], 1 / mdp.n_actions)
        parts.append((policy, ~going, going, f"eigenvector {i // 2 + 1}{'+-'[i % 2]}"))
    return stacked(parts)


def bottlenecks(mdp: FiniteMDP, n: int) -> list[int]:
    """Return `n` states of high betweenness (thesis 1.4).

    Args:
        mdp: its states are joined wherever an action can lead from one to the other.
        n: how many.

    Returns:
        The states. Local maxima come first, and those within two steps of a chosen one come last.
    """
    graph = _undirected(mdp)
    n = check.integer("n", n, 1, mdp.n_states)
    sources = np.arange(mdp.n_states)
    if mdp.n_states > EXACT_BETWEENNESS:
        sources = np.random.default_rng(0).choice(sources, SOURCES, replace=False)
    score = betweenness(graph, sources)
    peak = score >= (graph @ diags_array(score)).max(axis=1).toarray().ravel() * (1 - 1e-12)
    rank = score + (peak & (score > 0))
    chosen: list[int] = []
    for _ in range(n):
        chosen.append(int(rank.argmax()))
        near = np.isfinite(csgraph.dijkstra(graph, indices=chosen[-1], limit=2))
        rank[near & (rank >= 0)] -= 3
        rank[chosen[-1]] = -np.inf
    return chosen


def bottleneck_options(mdp: FiniteMDP, n: int) -> TabularOptions:
    """Make options that go to the `bottlenecks`.

    Args:
        mdp: the world.
        n: how many.

    Returns:
        The `subgoal_options` of the bottlenecks.
    """
    return subgoal_options(mdp, bottlenecks(mdp, n))
