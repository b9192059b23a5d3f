"""The saved form of a tabular or linear agent: one npz file, with a JSON header and no pickle."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_options import features
from gym_options._files import find_saved, read_header, replacing
from gym_options.agents.core import migration
from gym_options.agents.core.numbered_options import NumberedOptions
from gym_options.agents.core.subtasks import Repertoire
from gym_options.options import SparseOptions, TabularOptions

FORMAT_VERSION = 2

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        TabularOptions, SparseOptions, NumberedOptions, Repertoire,
        features.OneHot, features.TableFeatures, features.TileCoding, features.RBF,
        spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Dict,
        spaces.Tuple,
    )
}  # fmt: skip


class Unsaved:
    """Stands for a value, such as a Python callable, that only a pickle could hold."""


def is_unsaved(value: Any) -> bool:
    """Whether a loaded value is `Unsaved`, or a list that holds it."""
    return value is Unsaved or (isinstance(value, list) and any(x is Unsaved for x in value))


def _arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, spaces.Discrete):
        return {"n": value.n, "start": value.start, "dtype": str(value.dtype)}
    if isinstance(value, spaces.Box):
        return {"low": value.low, "high": value.high, "dtype": str(value.dtype)}
    if isinstance(value, spaces.MultiDiscrete):
        return {"nvec": value.nvec, "start": value.start, "dtype": str(value.dtype)}
    if isinstance(value, spaces.MultiBinary):
        return {"n": value.n}
    if isinstance(value, spaces.Dict | spaces.Tuple):
        return {"spaces": list(value.items() if isinstance(value, spaces.Dict) else value)}
    if isinstance(value, SparseOptions):
        parts = [value.local(o) for o in range(len(value))]
        joined = [np.concatenate(column) for column in zip(*parts, strict=True)]
        ends = np.cumsum([len(part.states) for part in parts])
        return {"joined": joined, "ends": ends, "names": value.names, **value.sizes}
    if isinstance(value, TabularOptions):
        return {**value.tables._asdict(), "names": value.names, **value.sizes}
    return dict(value.arguments)


def _made(kind: Any, arguments: dict[str, Any]) -> Any:
    """Undo `_arguments`."""
    if kind is SparseOptions:
        ends = arguments.pop("ends")[:-1]
        columns = (np.split(column, ends) for column in arguments.pop("joined"))
        return SparseOptions(zip(*columns, strict=True), **arguments)
    return kind(**arguments)


def write(path: Any, lineage: list[str], contents: dict[str, Any]) -> None:
    """Save nested JSON values, arrays and the `_KINDS`. A bare name gets `.npz`.

    `lineage` names the classes that may load the file.
    """
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            arrays[key := f"array_{len(arrays)}"] = value
            return {"$array": key}
        kind = next((c.__name__ for c in type(value).__mro__ if c in _KINDS.values()), None)
        return {"$kind": kind, "arguments": _arguments(value) if kind else None}

    if '"$kind": null' in json.dumps(contents["notes"], default=encode):
        raise ValueError(f"notes must hold only JSON values and arrays, got {contents['notes']!r}")
    arrays.clear()
    header = {"format": FORMAT_VERSION, "agent": lineage, **contents}
    text = np.frombuffer(json.dumps(header, default=encode).encode(), np.uint8)
    with (
        replacing(path if Path(path).suffix else f"{path}.npz") as scratch,
        scratch.open("wb") as file,
    ):
        np.savez(file, header=text, **arrays)


def read(path: Any, agent: str) -> dict[str, Any]:
    """Load what `write` saved, in this format or an older one, for the class named `agent`."""
    header = read_header(path := find_saved(path), agent, FORMAT_VERSION)
    with np.load(path) as archive:
        arrays = dict(archive)

    def decode(value: dict[str, Any]) -> Any:
        if "$kind" not in value:
            return arrays[value["$array"]] if "$array" in value else value
        parts = (value["arguments"] or {}).get("spaces", ())
        if not value["$kind"] or any(map(is_unsaved, parts)):
            return Unsaved
        return _made(_KINDS[value["$kind"]], value["arguments"])

    with reading(path):
        saved = dict(json.loads(json.dumps(header), object_hook=decode))
        saved = migration.from_format_1(saved) if saved["format"] == 1 else saved
    if agent not in saved["agent"]:
        raise ValueError(f"{path} was saved by {saved['agent'][0]}, not by {agent}")
    return saved


@contextlib.contextmanager
def reading(path: Any) -> Iterator[None]:
    """Report contents of the wrong form as a `ValueError` that names the file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (LookupError, TypeError, AttributeError, AssertionError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
