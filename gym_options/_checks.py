"""Argument checks. Each returns the clean value or raises a ValueError that names the argument."""

import inspect
import math
from annotationlib import Format
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

MAX_DENSE_BYTES = 2 * 2**30
SUM_TOLERANCE = 1e-6


def integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Check for a whole number in [low, high]; 1e5 counts as one."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if not whole or isinstance(value, bool) or not low <= value <= high:
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Check for a finite number in [low, high]."""
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        allowed = "" if (low, high) == (-math.inf, math.inf) else f" in [{low:g}, {high:g}]"
        raise ValueError(f"{name} must be a finite number{allowed}, got {value!r}")
    return float(value)


def signature_of(function: Any) -> inspect.Signature:
    """Read a user's signature, whose annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def takes(name: str, function: Any, *parameters: str) -> None:
    """Refuse a function that cannot be called with these positional arguments."""
    signature = signature_of(getattr(function, "py_func", function))
    try:
        signature.bind(*parameters)
    except TypeError:
        raise ValueError(f"{name} must take ({', '.join(parameters)}), not {signature}") from None


def positive(name: str, value: Any) -> float:
    """Check for a finite number above zero."""
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return float(value)


def choice[T](name: str, value: T, allowed: Collection[Any]) -> T:
    """Check for one of a few allowed values."""
    if value not in list(allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")
    return value


def discrete(kind: str, space: Any, way_out: str = "") -> spaces.Discrete[Any]:
    """Check for a Discrete observation or action space."""
    if not isinstance(space, spaces.Discrete):
        raise ValueError(f"env must have a Discrete {kind} space, got {space}{way_out}")
    return space


def array(
    name: str,
    value: ArrayLike,
    shape: tuple[int | None, ...],
    low: float = -math.inf,
    high: float = math.inf,
) -> NDArray[np.float64]:
    """Copy to a C-ordered array of finite floats in [low, high]; None in `shape` is any size."""
    try:
        out = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if out.ndim != len(shape) or any(
        n not in (None, m) for n, m in zip(shape, out.shape, strict=True)
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} must have shape ({wanted}), got {out.shape}")
    good = np.isfinite(out) & (out >= low) & (out <= high)
    if not good.all():
        where = np.argwhere(~good)[0].tolist()
        number(f"{name}{where}", float(out[tuple(where)]), low, high)
    return out


def distribution(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    """Copy to an array whose last axis holds probabilities, rescaled to sum to 1."""
    out = array(name, value, shape, low=0)
    totals = out.sum(axis=-1, keepdims=True)
    wrong = np.abs(totals - 1) > SUM_TOLERANCE
    if wrong.any():
        where = np.argwhere(wrong)[0].tolist()
        place = f"{name}{where[:-1]} (state {where[0]})" if out.ndim > 1 else name
        raise ValueError(f"{place} must sum to 1, got {totals[tuple(where)]:.9g}")
    return normalised(out)


def normalised(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rescale the last axis in place to sum to 1. A second pass changes nothing."""
    totals = weights.sum(axis=-1, keepdims=True)
    weights /= np.where(np.abs(totals - 1) < 1e-14, 1, totals)
    return weights


def policy(name: str, value: ArrayLike, n_states: int, n_choices: int) -> NDArray[np.float64]:
    """Return `policy[s, choice]`, given that or one choice for each state."""
    if np.ndim(value) != 1:
        return distribution(name, value, (n_states, n_choices))
    choices = array(name, value, (n_states,), 0, n_choices - 1)
    if (choices % 1).any():
        raise ValueError(
            f"{name} must hold integers, or probabilities of shape {n_states, n_choices}"
        )
    return (choices[:, None] == np.arange(n_choices)).astype(np.float64)


def fits_in_memory(what: str, *shape: int, itemsize: int = 8, way_out: str = "") -> None:
    """Refuse a dense array of more than MAX_DENSE_BYTES before it is allocated."""
    size = math.prod(map(int, shape)) * itemsize
    if size > MAX_DENSE_BYTES:
        raise ValueError(
            f"{what} is too large: {' x '.join(map(str, shape))} entries need "
            f"{size / 2**30:.1f} GiB of memory and the limit is {MAX_DENSE_BYTES / 2**30:g} GiB"
            + (f"; {way_out}" if way_out else "")
        )


class SetOnce:
    """With no `__get__`, reading the attribute is as quick as reading any other."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: Any, value: Any) -> None:
        held = vars(instance).setdefault(self.name, value)
        if held is not value and not (isinstance(value, Real | str) and held == value):
            kind = type(instance).__name__
            raise ValueError(f"{self.name} cannot be changed; make a new {kind}")


def set_once() -> Any:
    """Declare, in a class's body, an attribute from which others are built and so cannot change."""
    return SetOnce()


def frozen(values: NDArray[Any]) -> NDArray[Any]:
    """Mark a checked array read-only, so that what was checked stays true for the kernels.

    What is returned is a view, which cannot be resized either.
    """
    values.flags.writeable = False
    return values.view()
