"""Calling the user's subtasks on batches of observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import is_image_space

from gym_options import _checks as check
from gym_options._subtask import Subtask, evaluate
from gym_options.agents.deep.batches import count, take
from gym_options.agents.deep.spaces import parts_of
from gym_options.agents.option_inputs import OptionInputs

MAX_SUBTASKS = 256


def checked_subtasks(name: str, value: Any) -> int | tuple[Subtask, ...]:
    """Check for a number of subtasks to discover, or for a sequence of `Subtask`."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        kind = f"{name}, unless it is a list of Subtask,"
        return check.integer(kind, value, 0, MAX_SUBTASKS)
    if strangers := [x for x in value if not isinstance(x, Subtask)]:
        raise ValueError(f"each of {name} must be a Subtask, got {strangers[0]!r}")
    check.integer(f"the number of {name}", len(value), 0, MAX_SUBTASKS)
    return tuple(value)


def differ(first: Any, second: Any) -> NDArray[np.bool_]:
    """Return whether each observation of one batch differs from that of another."""
    if isinstance(first, dict):
        return np.asarray(np.any([differ(first[key], second[key]) for key in first], axis=0))
    return np.asarray((first != second).reshape(len(first), -1).any(axis=1))


class Status(NamedTuple):
    """Flags `[i, o]`: whether each subtask is done, and whether its option can start."""

    done: Any
    can_start: Any


class SubtaskCalls:
    """Shows raw observations to the subtasks, as the env gave them and cut to `option_inputs`.

    Args:
        subtasks: the given ones.
        space: the observations, as the agent has them.
        inputs: what the options see of them.

    Attributes:
        transposed: whether SB3 has moved the images' channels, so that they must be moved back.
    """

    def __init__(
        self, subtasks: Sequence[Subtask], space: spaces.Space[Any], inputs: OptionInputs | None
    ) -> None:
        self.subtasks, self.inputs, self.transposed = subtasks, inputs, False
        self._parts = parts_of(space if inputs is None else inputs.space)
        self._images = {key for key, part in self._parts.items() if is_image_space(part)}
        self._last: tuple[Any, Status] | None = None

    def __len__(self) -> int:
        return len(self.subtasks)

    def _seen(self, observations: Any) -> Any:
        """Return a read-only copy, so that no callable changes what another one sees."""
        seen = observations if self.inputs is None else self.inputs(observations)

        def as_given(key: Any, part: Any) -> NDArray[Any]:
            space: Any = self._parts[key]
            part = np.array(part, dtype=space.dtype)
            if key not in self._images:
                part = part.reshape(len(part), *space.shape)
            elif self.transposed and part.shape[1:] == space.shape:
                part = part.transpose(0, 2, 3, 1)
            return check.frozen(part)

        if None in self._parts:
            return as_given(None, seen)
        return {key: as_given(key, seen[key]) for key in self._parts}

    def status(self, observations: Any) -> Status:
        """Return the status for a batch. Rows that the last batch had too are not asked again."""
        seen = self._seen(observations)
        shape = count(seen), len(self)
        if self._last is not None and self._last[1].done.shape == shape:
            rows = np.flatnonzero(differ(seen, self._last[0])).tolist()
            status = Status(*map(np.copy, self._last[1]))
        else:
            rows, status = [*range(shape[0])], Status(*np.empty((2, *shape), dtype=bool))
        for i in rows:
            one = take(seen, i)
            for o, subtask in enumerate(self.subtasks):
                status.done[i, o] = done = bool(evaluate(subtask, o, "done", one))
                status.can_start[i, o] = (
                    evaluate(subtask, o, "initiation", one) if subtask.initiation else not done
                )
        self._last = seen, status
        return status

    def rewards(
        self, *, began: Any, actions: NDArray[Any], arrived: Any, done: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Return `[i, o]` for some steps. A subtask with no `reward` pays 1 where it is `done`."""
        rewards = done.astype(np.float32)
        if paying := [(o, x) for o, x in enumerate(self.subtasks) if x.reward is not None]:
            began, arrived = self._seen(began), self._seen(arrived)
            for i, action in enumerate(actions.tolist()):
                step = take(began, i), action, take(arrived, i)
                for o, subtask in paying:
                    rewards[i, o] = evaluate(subtask, o, "reward", *step)
        return rewards
