"""One option, as callables of the observation. Import these from `gym_options.options`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check

if TYPE_CHECKING:
    from gym_options.options import MarkovOptions


class NotTabularError(ValueError):
    """The options cannot be written as tables."""


@dataclasses.dataclass(frozen=True)
class Option:
    """A temporally extended action, given by callables of the observation.

    Args:
        policy: returns an action, or another `Option`, which then runs to its end.
        termination: returns the probability of ending on arrival at the observation.
        initiation: returns whether the option may start there; None means everywhere.
        name: used in error messages.
        max_steps: ends the option after this many primitive steps.
        on_start: called with the observation at each start, to reset an option's memory.
    """

    policy: Callable[[Any], Any]
    termination: Callable[[Any], float]
    initiation: Callable[[Any], bool] | None = None
    name: str = ""
    max_steps: int | None = None
    on_start: Callable[[Any], object] | None = None
    # Where the option is one of some `MarkovOptions`. `dataclasses.replace` forgets it.
    origin: tuple[MarkovOptions, int] | None = dataclasses.field(
        default=None, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        for field in ("policy", "termination", "initiation", "on_start"):
            value = getattr(self, field)
            if not callable(value) and (value is not None or field in ("policy", "termination")):
                raise ValueError(f"{field} must be a callable of the observation, got {value!r}")
        if self.max_steps is not None:
            check.integer("max_steps", self.max_steps)

    def label(self, index: int) -> str:
        """Name this option in a message."""
        return f"option {index} ({self.name!r})" if self.name else f"option {index}"


class RandomPolicy:
    """Base class of a stochastic option policy that draws from the seeded stream of its runner."""

    def sample(self, observation: Any, uniform: Callable[[], float]) -> Any:
        """Draw an action; `uniform()` draws from [0, 1)."""
        raise NotImplementedError

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        """Return the probability of each discrete action."""
        raise NotImplementedError

    def __call__(self, observation: Any) -> Any:
        return self.sample(observation, np.random.default_rng().random)


class Tables(NamedTuple):
    """`policy[i, o, a]`, `termination[i, o]` and `initiation[i, o]`, for states or observations."""

    policy: NDArray[np.float64]
    termination: NDArray[np.float64]
    initiation: NDArray[np.bool_]


def as_list(options: Iterable[Option]) -> list[Option]:
    """Check for a non-empty collection of options."""
    listed = list(options) if isinstance(options, Iterable) else []
    if not listed or not all(isinstance(option, Option) for option in listed):
        raise ValueError(f"options must be a non-empty sequence of Option, got {options!r}")
    return listed
