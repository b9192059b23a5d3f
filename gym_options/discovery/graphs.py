"""Options from the graph of states: its Laplacian's eigenvectors and its bottlenecks."""

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array
from scipy.sparse.linalg import eigsh

from gym_options import _checks as check
from gym_options.discovery.betweenness import betweenness
from gym_options.discovery.subgoals import subgoal_options
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.problem import Floats, state_graph
from gym_options.planning.subtasks import TabularSubtask, plan_options

EXACT_BETWEENNESS = 1000
"""With more states than this, betweenness is estimated from `SOURCES` seeded sources."""
SOURCES = 50


def undirected(mdp: FiniteMDP) -> csr_array:
    """Return the graph that joins two states if a step can lead from either to the other."""
    graph = state_graph(mdp)
    graph = csr_array(graph.maximum(graph.T) - diags_array(graph.diagonal()))
    graph.eliminate_zeros()
    return graph


def smoothest(laplacian: csr_array, n: int) -> Floats:
    """Return, as columns, the `n` eigenvectors of least eigenvalue."""
    size = laplacian.shape[0]
    if size <= max(200, 2 * n):
        return np.linalg.eigh(laplacian.toarray())[1][:, :n]
    guess = np.random.default_rng(0).random(size)
    values, vectors = eigsh(laplacian.tocsc(), n, sigma=-1e-9, v0=guess)
    return np.asarray(vectors[:, values.argsort()])


def climbing(name: str, height: Floats) -> TabularSubtask:
    """Return the subtask of gaining height, which is over where nothing is left to gain."""
    everywhere = np.ones(len(height), bool)
    return TabularSubtask(
        name=name,
        states=np.arange(len(height)),
        starts=everywhere,
        goes_on=everywhere,
        reward=lambda states, actions, arrived: height[arrived] - height[states],
        may_stop=True,
    )


def eigenoptions(mdp: FiniteMDP, n: int) -> TabularOptions:
    """Make eigenoptions (Machado, Bellemare and Bowling, 2017), smoothest first.

    Each non-constant eigenvector e of the graph Laplacian gives two subtasks, for e and -e. Their
    reward is e(s') - e(s), and they are done where nothing is left to gain.

    Args:
        mdp: the world.
        n: how many.

    Returns:
        The options.

    Example:
        >>> import gymnasium as gym
        >>> eigenoptions(FiniteMDP.from_env(gym.make("FourRooms-v0")), 2).names
        ['eigenvector 1+', 'eigenvector 1-']
    """
    graph = undirected(mdp)
    constant = csgraph.connected_components(graph)[0]
    n = check.integer("n", n, 1, 2 * (mdp.n_states - constant))
    check.fits_in_memory("the table of options", mdp.n_states, n, mdp.n_actions)
    vectors = smoothest(csgraph.laplacian(graph), constant + (n + 1) // 2)[:, constant:]
    subtasks = [
        climbing(f"eigenvector {i}{mark}", sign * e / e[np.abs(e).argmax()])
        for i, e in enumerate(vectors.T, 1)
        for mark, sign in [("+", 1), ("-", -1)]
    ]
    return plan_options(mdp, subtasks[:n])


def bottlenecks(mdp: FiniteMDP, n: int) -> list[int]:
    """Return `n` states of high betweenness (thesis 1.4).

    Args:
        mdp: its states are joined wherever an action can lead from one to the other.
        n: how many.

    Returns:
        The states. Local maxima come first, and those within two steps of a chosen one come last.
    """
    graph = undirected(mdp)
    n = check.integer("n", n, 1, mdp.n_states)
    sources = np.arange(mdp.n_states)
    if mdp.n_states > EXACT_BETWEENNESS:
        sources = np.random.default_rng(0).choice(sources, SOURCES, replace=False)
    score = betweenness(graph, sources)
    peak = score >= (graph @ diags_array(score)).max(axis=1).toarray() * (1 - 1e-12)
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
