"""How far a run has come: its counts, its random numbers and its log of episodes."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._encoding import Floats, Ints
from gym_options._records import record_type
from gym_options._sampling import Stream

BETWEEN_EPISODES = -1
BLOCK = 16_384
KEPT_EPISODES = 10_000_000

COUNTS = record_type(
    steps=int,
    episodes=int,  # Those that are finished.
    logged=int,  # How many of them are in the log's open block.
    elapsed=int,  # The steps of the current episode, or `BETWEEN_EPISODES`.
    action=int,  # The next one.
    earned=float,  # The current episode's return so far.
    reward=float,  # The last one.
)


class Progress(NamedTuple):
    """The loops update it in place, so it is whole after a Ctrl-C.

    Attributes:
        counts: `counts[0]` is a record of type `COUNTS`.
        lengths, returns: the open block of the log.
        stream, world_stream: the random numbers of the rule, and of compiled dynamics.
    """

    counts: Any
    lengths: Ints
    returns: Floats
    stream: Stream
    world_stream: Stream


def new_progress() -> Progress:
    """Return the progress of a run that has not begun."""
    counts = np.zeros(1, COUNTS)
    counts["elapsed"] = BETWEEN_EPISODES
    stream, world_stream = np.zeros(1, np.uint64), np.zeros(1, np.uint64)
    return Progress(counts, np.zeros(BLOCK, np.int64), np.zeros(BLOCK), stream, world_stream)


def _narrowed(lengths: Ints, returns: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return copies in the smallest types that lose nothing."""
    with np.errstate(over="ignore"):
        single = returns.astype(np.float32)
    exact = single if np.array_equal(single, returns) else returns.copy()
    return lengths.astype(np.min_scalar_type(lengths.max(initial=0))), exact


class EpisodeLog:
    """The lengths and returns of the latest episodes.

    Attributes:
        limit: at least this many are kept.
    """

    def __init__(self, progress: Progress) -> None:
        self.limit: float = KEPT_EPISODES
        self._progress, self._size = progress, 0
        self._blocks: deque[tuple[NDArray[Any], NDArray[Any]]] = deque()

    def make_room(self) -> int:
        """Close the open block if it is full; return how many episodes it has room for."""
        progress, counts = self._progress, self._progress.counts[0]
        if counts["logged"] == BLOCK:
            self.extend(progress.lengths, progress.returns)
            counts["logged"] = 0
        return BLOCK - int(counts["logged"])

    def extend(self, lengths: Ints, returns: Floats) -> None:
        """Add closed blocks, and drop the oldest that are no longer needed."""
        for first in range(0, len(lengths), BLOCK):
            block = slice(first, first + BLOCK)
            self._blocks.append(_narrowed(lengths[block], returns[block]))
        self._size += len(lengths)
        while self._blocks and self._size - len(self._blocks[0][0]) >= self.limit:
            self._size -= len(self._blocks.popleft()[0])

    def lengths(self, latest: int | None = None) -> Ints:
        """Return a copy of the lengths, or of the `latest` few."""
        return self._joined([x for x, _ in self._blocks], self._progress.lengths, latest)

    def returns(self, latest: int | None = None) -> Floats:
        """Return a copy of the returns, or of the `latest` few."""
        return self._joined([x for _, x in self._blocks], self._progress.returns, latest)

    def _joined(self, closed: list[Any], open_block: NDArray[Any], latest: int | None) -> Any:
        logged = open_block[: self._progress.counts[0]["logged"]]
        if latest is not None:
            closed = closed[-2 - latest // BLOCK :] if len(logged) < latest else []
            logged = logged[-latest:]
        joined = np.concatenate([*closed, logged], dtype=logged.dtype, casting="unsafe")
        return joined if latest is None else joined[-latest:]
