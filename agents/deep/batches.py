"""Batches of observations, which are one array or tensor, or a dict of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def each(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply a function to batches, key by key if they are dicts."""
    if isinstance(batches[0], dict):
        return {key: function(*(batch[key] for batch in batches)) for key in batches[0]}
    return function(*batches)


def count(batch: Any) -> int:
    """Return the number of observations in a batch."""
    return len(next(iter(batch.values())) if isinstance(batch, dict) else batch)


def take(batch: Any, index: Any) -> Any:
    """Return one observation of a batch, or some."""
    return each(lambda part: part[index], batch)


def stack(observations: Any) -> Any:
    """Make a batch of single observations."""
    return each(lambda *parts: np.array(parts), *observations)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)


def to_tensor(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Move an array to a device, in single precision, since not every device has double."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    return tensor if device.type == "cpu" else tensor.to(device)
