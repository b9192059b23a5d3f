"""The share of shortest paths that pass through each node of a graph (Brandes, 2001)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gym_options._jit import kernel
from gym_options.planning.problem import Floats

type Ints = NDArray[np.int32]

MOST_PATHS = 1e300
"""Counts of paths stop growing here, as they would overflow on a large open grid."""


@kernel
def _add_source(
    indptr: Ints,
    indices: Ints,
    source: int,
    order: Ints,
    depth: Ints,
    paths: Floats,
    through: Floats,
) -> None:
    """Write, for each node, the paths from `source` that go `through` it, summed over targets.

    A breadth-first search counts the `paths` to each node. Then, farthest first, each node hands
    its targets to those before it, in proportion to their paths.
    """
    for i in range(len(depth)):
        depth[i], paths[i], through[i] = -1, 0.0, 0.0
    order[0], depth[source], paths[source] = source, 0, 1
    head, found = np.int64(0), np.int64(1)
    while head < found:
        node = order[head]
        for k in range(indptr[node], indptr[node + 1]):
            after = indices[k]
            if depth[after] < 0:
                order[found], depth[after] = after, depth[node] + 1
                found += 1
            if depth[after] > depth[node]:
                paths[after] += min(paths[node], MOST_PATHS)
        head += 1
    for node in order[found - 1 : 0 : -1]:
        for k in range(indptr[node], indptr[node + 1]):
            after = indices[k]
            if depth[after] > depth[node]:
                through[node] += min(paths[node], MOST_PATHS) / paths[after] * (1 + through[after])


def betweenness(graph: csr_array, sources: NDArray[Any]) -> Floats:
    """Return each node's mean share, from 0 to 1, of the shortest paths from `sources` to all."""
    n = graph.shape[0]
    indptr, indices = graph.indptr.astype(np.int32), graph.indices.astype(np.int32)
    (order, depth), (paths, through, total) = np.empty((2, n), np.int32), np.zeros((3, n))
    for source in sources.tolist():
        _add_source(indptr, indices, source, order, depth, paths, through)
        total += through
    return np.asarray(total / (len(sources) * n))
