"""Opening a model that another version of Python saved.

A lambda, or anything that a script defines, is pickled as bytecode, and one version's bytecode
crashes another. So such entries of a file are never unpickled.
"""

import base64
import io
import json
import pickle
import platform
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gym_options.execution import Initiations

SCHEDULES = "learning_rate", "lr_schedule", "clip_range", "clip_range_vf"


@dataclass(frozen=True)
class LostSchedule:
    """Holds the place of a schedule. The model acts, and refuses to learn until it is given one."""

    saved_by: str

    def __call__(self, progress_remaining: float) -> float:
        return 0.0


def check_schedules(settings: dict[str, Any]) -> None:
    """Refuse to learn with a `LostSchedule`."""
    for name in SCHEDULES:
        # SB3 wraps a schedule in a FloatSchedule.
        value = getattr(settings.get(name), "value_schedule", settings.get(name))
        if isinstance(value, LostSchedule):
            raise ValueError(
                f"{name} is a function that Python {value.saved_by} saved, which this Python "
                f"cannot run; to learn, pass {name} to load, or assign it"
            )


class _Unread:
    def __setstate__(self, state: bytes) -> None:
        pass


class _SpecUnpickler(pickle.Unpickler):
    """Reads an `SMDPSpec` but for its initiation sets, which the env's wrapper has too."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_builtin_type":
            raise ValueError("the saved spaces hold code; pass smdp in custom_objects")
        return _Unread if name == Initiations.__name__ else super().find_class(module, name)


def _pickles_with_code(archive: zipfile.ZipFile) -> dict[str, bytes]:
    pickles = {
        name: base64.b64decode(entry[":serialized:"])
        for name, entry in json.loads(archive.read("data")).items()
        if isinstance(entry, dict) and ":serialized:" in entry
    }
    return {name: x for name, x in pickles.items() if b"cloudpickle" in x and b"CodeType" in x}


def stand_ins(path: Any, settings: dict[str, Any], replaced: Collection[str]) -> dict[str, Any]:
    """Return what to load in place of a file's entries that hold another Python's code.

    Args:
        path: a saved model, or an open file.
        settings: those that were passed to `load`.
        replaced: the names of the `custom_objects`.
    """
    with zipfile.ZipFile(path) as archive:
        system = archive.read("system_info.txt") if "system_info.txt" in archive.namelist() else b""
        saved_by = re.search(r"Python: (\d+\.\d+)", system.decode())
        if not saved_by or platform.python_version().startswith(f"{saved_by[1]}."):
            return {}
        foreign = {k: x for k, x in _pickles_with_code(archive).items() if k not in replaced}
    values = {}
    for name, pickled in foreign.items():
        if name in settings:
            values[name] = settings[name]
        elif name in SCHEDULES:
            values[name] = LostSchedule(saved_by[1])
        elif name == "smdp":
            spec = _SpecUnpickler(io.BytesIO(pickled)).load()
            values[name] = spec._replace(initiations=Initiations([]))
        else:
            raise ValueError(
                f"the model's {name} holds code that Python {saved_by[1]} saved, which this Python "
                f"cannot run; give it again, as in load(path, custom_objects={{{name!r}: ...}})"
            )
    return values
