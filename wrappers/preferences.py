"""Choices of options that carry the chooser's whole order of preference."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Preferred(np.ndarray[Any, np.dtype[np.int64]]):
    """An array of chosen options, one for each env, that also ranks the others.

    SB3's `predict` is not told which env it acts in, and only that env knows which options can
    start there. An `SMDPWrapper` that gets one of these runs the best-ranked option that can.
    Anything computed from the array has lost the ranks, and is taken at its word.

    Attributes:
        ranks: `[..., o]`, higher for the better options.
    """

    ranks: NDArray[Any] | None = None
    _given: Any = None

    @classmethod
    def of(cls, choices: Any, ranks: NDArray[Any] | None) -> Preferred:
        """Attach `ranks[..., o]` to `choices[...]`."""
        result = np.array(choices, dtype=np.int64).view(cls)
        result.ranks, result._given = ranks, np.array(choices)
        return result

    def best_of(self, mask: NDArray[Any]) -> int:
        """Return one env's best-ranked option in `mask`, unless the choice has been overwritten."""
        if self.ranks is None or self.ndim or self.item() != self._given:
            return int(self.item())
        return int(np.where(mask, self.ranks, -np.inf).argmax())

    def __getitem__(self, index: Any) -> Any:
        choices = np.asarray(self)[index]
        if self.ranks is None or not self.ndim or not isinstance(index, int | np.integer):
            return choices
        return (
            Preferred.of(choices, self.ranks[index]) if choices == self._given[index] else choices
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        unchanged = np.array_equal(self, self._given)
        return Preferred.of, (np.asarray(self), self.ranks if unchanged else None)
