"""Saved files: writing them so that a crash or a full disk does no damage, and knowing them."""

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


SUFFIXES = ".zip", ".npz"
"""What `save` adds to a bare name, for deep agents and for the others."""


def find_saved(path: Any) -> Any:
    """Add the suffix that `save` gives a bare name. A name that fits two files is refused."""
    if not isinstance(path, str | os.PathLike) or (Path(path).suffix and Path(path).is_file()):
        return path
    found = [f"{path}{suffix}" for suffix in SUFFIXES if Path(f"{path}{suffix}").is_file()]
    found += [os.fspath(path)] if zipfile.is_zipfile(path) else []
    if len(found) > 1:
        raise ValueError(
            f"the name {path} is ambiguous, since there are {' and '.join(found)}; give the suffix"
        )
    return found[0] if found else path


class TakenError(ValueError):
    """A name belongs to another file or command."""


@contextlib.contextmanager
def _locked(lock_file: Path, what: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a lock, which ends with its process. Leave neither its file nor empty new folders."""
    import filelock

    lock_file = lock_file.resolve()
    new_folders = [folder for folder in lock_file.parents if not folder.exists()]
    lock = filelock.FileLock(lock_file, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise TakenError(f"{what} is in use by another command; choose another name") from None
    except OSError as error:
        raise ValueError(f"cannot write to {what}: {error}") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if lock.lock_counter == 1:
                lock_file.unlink()
                for folder in new_folders:
                    folder.rmdir()
        lock.release()


def reserved_file(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """Keep other processes from reserving a file meanwhile."""
    target = Path(path).resolve()
    return _locked(target.with_name(f".{target.name}.lock"), path)


def reserved_folder(folder: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """Keep other processes from reserving a folder meanwhile."""
    return _locked(Path(folder, ".lock"), folder)


@contextlib.contextmanager
def new_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reserve a name that no file has yet. An unwritable folder shows before the work is done."""
    with reserved_file(path):
        if Path(path).exists():
            raise TakenError(f"{path} exists; choose another name")
        yield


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


def write_json(path: str | os.PathLike[str], contents: Any) -> None:
    """Write JSON that people can read too."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(contents, indent=1) + "\n", encoding="utf-8")


def unusable(folder: str | os.PathLike[str], reason: object) -> ValueError:
    """Return the error for a folder that cannot take these results."""
    return ValueError(f"cannot write results to {folder}: {reason}; choose another folder")


def read_marker(folder: str | os.PathLike[str], name: str, version: int) -> dict[str, Any] | None:
    """Return the JSON file that marks a folder of results, or None if the folder is free."""
    folder = Path(folder)
    try:
        if not (folder / name).exists():
            if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
                raise ValueError("it holds other results or files")
            return None
        found = json.loads((folder / name).read_text(encoding="utf-8-sig"))
        if found.get("format", 0) > version:
            raise ValueError(f"it has format {found['format']}; upgrade gym-options")
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise unusable(folder, error) from None
    return dict(found)


def check_same(folder: str | os.PathLike[str], found: Any, wanted: dict[str, Any]) -> None:
    """Refuse a folder whose marker differs in any key of `wanted`."""
    wanted = json.loads(json.dumps(wanted))
    if changed := [key for key in wanted if found.get(key) != wanted[key]]:
        raise unusable(folder, f"it holds other results (they differ in {', '.join(changed)})")


def claim_folder(folder: str | os.PathLike[str], name: str, settings: dict[str, Any]) -> Path:
    """Mark a reserved folder for results by the JSON file `name`, or find it marked the same."""
    if (found := read_marker(folder, name, settings["format"])) is None:
        write_json(Path(folder, name), settings)
    else:
        check_same(folder, found, settings)
    return Path(folder)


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
