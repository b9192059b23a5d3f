"""An option that is defined by its goal. Import this from `gym_options.options`."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Subtask:
    """A reward and a stopping rule, from which a planner or a learner makes an option.

    Each callable sees the observation cut to the agent's `option_inputs`.

    Args:
        done: `done(observation)` is whether the subtask is achieved there. Its option ends there.
        reward: `reward(observation, action, arrived)` is what its option maximises. With None, the
            option arrives where the subtask is done as soon as it can.
        initiation: `initiation(observation)` is whether the option may start there. None is
            anywhere. It never starts where the subtask is done.
        name: shown in errors, logs and plots.

    Example:
        >>> door = Subtask(lambda seen: seen["position"] == 25, name="the door")
        >>> door.done({"position": 3})
        False
    """

    done: Callable[[Any], bool]
    reward: Callable[[Any, Any, Any], float] | None = None
    initiation: Callable[[Any], bool] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        for field in ("done", "reward", "initiation"):
            value = getattr(self, field)
            if not callable(value) and (value is not None or field == "done"):
                raise ValueError(f"a Subtask's {field} must be a callable, got {value!r}")

    def label(self, index: int) -> str:
        """Name this subtask in a message.

        Args:
            index: its place among the subtasks.

        Returns:
            The place, and the name if it has one.
        """
        return f"subtask {index} ({self.name!r})" if self.name else f"subtask {index}"


def evaluate(subtask: Subtask, index: int, field: str, *arguments: Any) -> float:
    """Call a subtask's `done`, `reward` or `initiation`; a failure names the subtask."""
    try:
        value = getattr(subtask, field)(*arguments)
    except Exception as error:
        raise ValueError(
            f"the {field} of {subtask.label(index)} raised {error!r} when it saw {arguments[0]!r}"
        ) from error
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise ValueError(
        f"the {field} of {subtask.label(index)} returned {value} at {arguments[0]!r}; it must "
        "return one finite number or truth value"
    )


def regions(
    subtask: Subtask, index: int, observations: Sequence[Any]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return at which observations a subtask is done, and at which its option may start."""

    def holds(field: str) -> NDArray[np.bool_]:
        return np.array([evaluate(subtask, index, field, x) != 0 for x in observations])

    done = holds("done")
    return done, ~done if subtask.initiation is None else ~done & holds("initiation")
