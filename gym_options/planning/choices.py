"""An undiscounted problem as a graph of choices, whether those are actions or options."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array

from gym_options.planning import backups
from gym_options.planning.chains import never_ends, reaches
from gym_options.planning.problem import Floats

type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]

ROUNDING = 1e-14
"""A gain of less than this share of the values is a tie."""


class Choices(NamedTuple):
    """Rows, sorted by the `node` that can choose them.

    A row pays `reward` and takes `duration` steps. Then it ends with the probability `ending`, or
    moves on by `moves`. `label` is `s * n + j` for action or option `j` of `n` in state `s`.
    """

    node: Ints
    moves: csr_array
    ending: Floats
    reward: Floats
    duration: Floats
    label: Ints

    def take(self, rows: Any) -> Choices:
        return Choices._make(column[rows] for column in self)

    @property
    def n_nodes(self) -> int:
        return int(self.moves.shape[1])

    @property
    def first(self) -> Ints:
        """The rows of node i are `first[i]` to `first[i + 1] - 1`."""
        return np.append(0, np.bincount(self.node, minlength=self.n_nodes).cumsum())

    def graph(self, weights: Floats | None = None) -> csr_array:
        """The edges between nodes, one for each entry of `moves`."""
        moves, shape = self.moves, (self.n_nodes, self.n_nodes)
        data = moves.data if weights is None else weights
        return csr_array((data, moves.indices, moves.indptr[self.first]), shape=shape)

    def anywhere(self, rows: Mask) -> Mask:
        """Which nodes have one of these rows."""
        return np.bincount(self.node[rows], minlength=self.n_nodes) > 0

    def best(self, scores: Floats) -> Ints:
        """Each node's first row of greatest score."""
        first = self.first[:-1]
        tops = np.flatnonzero(scores == np.maximum.reduceat(scores, first)[self.node])
        return tops[np.searchsorted(tops, first)]

    def advantage(self, v: Floats) -> Floats:
        """r + P v - v for each row, summed as differences so that tiny chances are not lost."""
        out = np.empty(len(self.node))
        backups.advantages(backups.as_rows(self.moves, self.reward), self.ending, self.node, v, out)
        return out

    def noise(self, v: Floats) -> Floats:
        """How much of each row's advantage may be rounding error."""
        size = np.abs(v)
        return np.asarray(ROUNDING * (np.abs(self.reward) + self.moves @ size + size[self.node]))

    def renumbered(self, order: Ints) -> Choices:
        """Make node `order[i]` node i."""
        rank = np.empty(len(order), dtype=self.moves.indices.dtype)
        rank[order] = np.arange(len(order))
        first = self.first
        counts = np.diff(first)[order]
        shift = (first[order] - (counts.cumsum() - counts)).repeat(counts)
        rows = self.take(np.arange(len(shift)) + shift)
        moves = csr_array(
            (rows.moves.data, rank[rows.moves.indices], rows.moves.indptr), shape=rows.moves.shape
        )
        return rows._replace(node=np.arange(len(order)).repeat(counts), moves=moves)

    def can_end(self) -> Mask:
        """From which nodes some rows lead to an end."""
        return reaches(self.graph(), self.anywhere(self.ending > 0))

    def ending_at(self, rows: Mask) -> Choices:
        """Make these rows end the episode."""
        moves = csr_array(sparse.diags_array(1.0 - rows) @ self.moves)
        moves.eliminate_zeros()
        return self._replace(moves=moves, ending=np.where(rows, 1.0, self.ending))


def sure_to_end(choices: Choices, n_states: int) -> tuple[Choices, Mask]:
    """Keep the rows that a policy which ends can take. Also return the nodes that have none.

    Each state must have one. The further nodes, in which an option runs on, need not.
    """
    if (can_end := choices.can_end()).all():
        return choices, ~can_end
    # Where no reward is left, the episode is as good as over.
    idle = ~can_end & ~reaches(choices.graph(), choices.anywhere(choices.reward != 0))
    choices = choices.ending_at(idle[choices.node])
    lost, safe = np.zeros_like(idle), np.ones(len(choices.node), dtype=bool)
    while (lost != (lost := ~choices.take(safe).can_end())).any():
        if lost[:n_states].any():
            raise never_ends(lost.argmax())
        safe = choices.moves @ lost == 0
    return choices.ending_at(lost[choices.node]).take(safe | lost[choices.node]), lost


def until_leaving(choices: Choices) -> tuple[Choices, Choices]:
    """Repeat each row until it leaves its node. Return those that do, and those that never do."""
    moves, lengths = choices.moves.copy(), np.diff(choices.moves.indptr)
    moves.data[moves.indices == choices.node.repeat(lengths)] = 0
    leaving = choices.ending + moves @ np.ones(choices.n_nodes)
    stays = leaving == 0
    leaving[stays] = 1
    moves.data /= leaving.repeat(lengths)
    moves.eliminate_zeros()
    repeated = choices._replace(
        moves=moves,
        ending=choices.ending / leaving,
        reward=choices.reward / leaving,
        duration=choices.duration / leaving,
    )
    return repeated.take(~stays) if stays.any() else repeated, repeated.take(stays)
