"""The arrays that a rule changes, and the one check of them.

Kernels have no bounds checks. Users get only copies of these arrays, so a wrong shape or index
could come from a file alone; every array is declared here with its limits, and checked on loading.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check

_NO_LIMIT = 2**62


class Arrays(dict[str, NDArray[Any]]):
    """Arrays by name. Each is made when it is first asked for, and saved with the agent."""

    def __init__(self) -> None:
        self._limits: dict[str, Mapping[str | None, int]] = {}
        self._invariants: dict[str, Callable[[], bool]] = {}

    def floats(self, name: str, *shape: int, fill: float = 0) -> NDArray[np.float64]:
        """Return an array of numbers that are never used as indices."""
        return self._declared(name, shape, np.float64, fill)

    def flags(self, name: str, *shape: int) -> NDArray[np.bool_]:
        """Return an array of booleans."""
        return self._declared(name, shape, np.bool_, 0)

    def integers(self, name: str, *shape: int, below: int = _NO_LIMIT) -> NDArray[np.int64]:
        """Return an array of counts or indices, each from 0 to `below` - 1."""
        self._limits[name] = {None: below}
        return self._declared(name, shape, np.int64, 0)

    def records(
        self,
        name: str,
        dtype: np.dtype[Any],
        size: int = 1,
        *,
        below: Mapping[str, int] | None = None,
        fill: Mapping[str, float] | None = None,
    ) -> NDArray[Any]:
        """Return an array of records. `below` limits the fields that are indices."""
        counts = [field for field in dtype.names or () if dtype[field].kind == "i"]
        self._limits[name] = {**dict.fromkeys(counts, _NO_LIMIT), **(below or {})}  # type: ignore[dict-item]
        if name not in self:
            self[name] = np.zeros(size, dtype)
            for field, value in (fill or {}).items():
                self[name][field] = value
        return self[name]

    def require(self, name: str, invariant: Callable[[], bool]) -> None:
        """Add a condition that ties arrays to each other. It is tried after the limits."""
        self._invariants[name] = invariant

    def _declared(self, name: str, shape: tuple[int, ...], dtype: Any, fill: float) -> NDArray[Any]:
        if name not in self:
            check.fits_in_memory(f"the agent's array {name!r}", *shape)
            self[name] = np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)
        return self[name]

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Copy saved arrays in, or raise a `ValueError` that names one that does not fit."""
        for name, array in self.items():
            kept = saved.get(name, array if name.startswith("trace.") else None)  # λ was 0.
            if not isinstance(kept, np.ndarray) or not _same_type(kept.dtype, array.dtype):
                raise _misfit(name)
            if name.endswith((".indices", ".values")) and kept.ndim == array.ndim == 2:
                # A table of features needs less room than its callable.
                array = array[:, : kept.shape[1]]
            if kept.shape != array.shape:
                raise _misfit(name)
            array[...] = kept
            for field, limit in self._limits.get(name, {}).items():
                numbers = array if field is None else array[field]
                if ((numbers < 0) | (numbers >= limit)).any():
                    raise _misfit(name)
        for name, invariant in self._invariants.items():
            if not invariant():
                raise _misfit(name)


def _same_type(saved: np.dtype[Any], ours: np.dtype[Any]) -> bool:
    if saved.names != ours.names:
        return False
    return saved.kind == ours.kind and all(saved[x].kind == ours[x].kind for x in ours.names or ())


def _misfit(name: str) -> ValueError:
    return ValueError(f"the array {name!r} does not fit these settings")
