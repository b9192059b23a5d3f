"""Saved files: writing them so that a crash or a full disk does no damage, and knowing them."""

from __future__ import annotations

import contextlib
import csv
import itertools
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def find_saved(path: Any) -> Any:
    """Add the suffix that `save` gives a bare name."""
    if not isinstance(path, str | os.PathLike):
        return path
    return next((p for p in (path, f"{path}.zip", f"{path}.npz") if Path(p).is_file()), path)


def read_header(path: Any, agent: str = "", version: float = math.inf) -> dict[str, Any]:
    """Check a saved agent's file without running any pickle, and return its header.

    The header has its `format`, its class and that class's bases under `agent`, and its `notes`.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            if "header.npy" in archive.namelist():
                header = json.loads(np.load(archive.open("header.npy")).tobytes())
            else:
                header = json.loads(archive.read("data")).get("saved_as")
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
        NotImplementedError,
    ) as error:
        raise ValueError(
            f"{path} is damaged or is not a saved {agent or 'agent'}: {error}"
        ) from None
    if not isinstance(header, dict) or not {"format", "agent"} <= header.keys():
        raise ValueError(
            f"{path} was saved by another algorithm or library, not by {agent or 'gym-options'}"
        )
    if agent and agent not in header["agent"]:
        raise ValueError(f"{path} was saved by {header['agent'][0]}, not by {agent}")
    if header["format"] > version:
        raise ValueError(
            f"{path} has format {header['format']}, newer than {version}; upgrade gym-options"
        )
    return header


def claim_folder(folder: str | os.PathLike[str], name: str, settings: dict[str, Any]) -> Path:
    """Make a folder for results, marked by the JSON file `name`; or find it marked the same way."""
    folder, settings = Path(folder), json.loads(json.dumps(settings))
    try:
        if (folder / name).exists():
            found = json.loads((folder / name).read_text(encoding="utf-8-sig"))
            if found.get("format", 0) > settings["format"]:
                raise ValueError(f"it has format {found['format']}; upgrade gym-options")
            if changed := [key for key in settings if found.get(key) != settings[key]]:
                raise ValueError(f"it holds other results (they differ in {', '.join(changed)})")
        elif folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
            raise ValueError("it holds other results or files")
        with replacing(folder / name) as scratch:
            scratch.write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")
    except (OSError, ValueError, AttributeError) as error:
        raise ValueError(
            f"cannot write results to {folder}: {error}; choose another folder"
        ) from None
    return folder


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading quote."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for row in itertools.chain([header], rows):
            writer.writerow(
                f"'{x}" if isinstance(x, str) and x.lstrip(" ").startswith(tuple("=+-@\t\r")) else x
                for x in row
            )
