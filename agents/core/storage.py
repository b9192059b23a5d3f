"""The saved form of a tabular or linear agent: one npz file, with a JSON header and no pickle."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import features
from gym_options._files import find_saved, read_header, replacing
from gym_options.options import TabularOptions

FORMAT_VERSION = 1

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        TabularOptions, features.OneHot, features.TableFeatures, features.TileCoding, features.RBF,
        gym.spaces.Discrete, gym.spaces.Box,
    )
}  # fmt: skip


class Unsaved:
    """Stands for a value, such as a Python callable, that only a pickle could hold."""


def _arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, gym.spaces.Discrete):
        return {"n": value.n, "start": value.start}
    if isinstance(value, gym.spaces.Box):
        return {"low": value.low, "high": value.high, "dtype": str(value.dtype)}
    if isinstance(value, TabularOptions):
        names = "names", "n_states", "first_state", "first_action"
        return {**value.tables._asdict(), **{name: getattr(value, name) for name in names}}
    return dict(value.arguments)


def write(path: Any, agent: type, contents: dict[str, Any]) -> None:
    """Save nested JSON values, arrays and the `_KINDS`. A bare name gets `.npz`."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            arrays[key := f"array_{len(arrays)}"] = value
            return {"$array": key}
        kind = next((c.__name__ for c in type(value).__mro__ if c in _KINDS.values()), None)
        return {"$kind": kind, "arguments": _arguments(value) if kind else None}

    header = {"format": FORMAT_VERSION, "agent": [c.__name__ for c in agent.__mro__], **contents}
    text = np.frombuffer(json.dumps(header, default=encode).encode(), np.uint8)
    with (
        replacing(path if Path(path).suffix else f"{path}.npz") as scratch,
        scratch.open("wb") as file,
    ):
        np.savez(file, header=text, **arrays)


def read(path: Any, agent: str) -> dict[str, Any]:
    """Load what `write` saved for the class named `agent`."""
    header = read_header(path := find_saved(path), agent, FORMAT_VERSION)
    with np.load(path) as archive:
        arrays = dict(archive)

    def decode(value: dict[str, Any]) -> Any:
        if "$kind" in value:
            return _KINDS[value["$kind"]](**value["arguments"]) if value["$kind"] else Unsaved
        return arrays[value["$array"]] if "$array" in value else value

    return dict(json.loads(json.dumps(header), object_hook=decode))
