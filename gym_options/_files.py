"""Saved files: writing them so that a crash or a full disk does no damage, and knowing them."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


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


def check_saved(path: object, header: Any, agent: str, version: int) -> None:
    """Check a saved agent's header: its `format`, and its class and bases under `agent`."""
    if not isinstance(header, dict) or not {"format", "agent"} <= header.keys():
        raise ValueError(f"{path} was saved by another algorithm or library, not by {agent}")
    if header["format"] > version:
        raise ValueError(
            f"{path} has format {header['format']}, newer than {version}; upgrade gym-options"
        )
    if agent not in header["agent"]:
        raise ValueError(f"{path} was saved by {header['agent'][0]}, not by {agent}")
