"""Where a deep option-critic's options can start."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.agents.deep.batches import count, take


def checked_initiation(initiation: Any, space: spaces.Space[Any], n_options: int) -> Any:
    """Return None, a callable, or a checked boolean table `[s, o]`."""
    if initiation is None or callable(initiation):
        return initiation
    n_states = int(check.discrete("observation", space, "; otherwise pass a callable").n)
    return check.array("initiation", initiation, (n_states, n_options), 0, 1) > 0


def allowed_at(initiation: Any, observations: Any, n_options: int) -> NDArray[np.bool_] | None:
    """Return `allowed[i, o]` for a batch of observations; None if every option can always start."""
    if initiation is None:
        return None
    if not callable(initiation):
        return np.asarray(initiation[observations.reshape(-1).astype(np.int64)])
    masks = [initiation(take(observations, i)) for i in range(count(observations))]
    return check.array("initiation masks", masks, (None, n_options), 0, 1) > 0


def check_some_can_start(allowed: NDArray[np.bool_], choosing: Any, observations: Any) -> None:
    """Raise if an option must be chosen where none can start."""
    if (stuck := choosing & ~allowed.any(axis=1)).any():
        raise ValueError(
            f"no option can start at the observation {take(observations, stuck.argmax())}"
        )
