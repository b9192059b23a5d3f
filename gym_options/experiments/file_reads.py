"""Which data files some code reads, however it comes by their paths."""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import platformdirs

from gym_options.experiments.origins import is_installed

_CACHE_SUFFIXES = ".pyc", ".nbi", ".nbc"
_local = threading.local()


def file_digest(path: str) -> str | None:
    """Return a digest of a file's bytes, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (opened := getattr(_local, "opened", None)) is not None:
        path, _, flags = arguments
        if not isinstance(path, int):
            opened.add((os.fsdecode(path), bool(flags & (os.O_WRONLY | os.O_RDWR))))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note)  # Python cannot take it away again, so it idles between watches.


def _is_data(path: str) -> bool:
    """The system's files and caches are not the experiment's, and modules count as code."""
    path = os.path.abspath(path)
    system = "/proc/", "/sys/", "/dev/", platformdirs.user_cache_dir() + os.sep
    if path.startswith(system) or path.endswith(_CACHE_SUFFIXES) or is_installed(path):
        return False
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return not (path.endswith(".py") and any(x.get("__file__") == path for x in modules))


@contextlib.contextmanager
def watching_reads(watch: bool = True) -> Iterator[dict[str, str]]:
    """Yield a dict that, after the block, has a digest of each file that it read and did not write.

    Paths are as they were given. Only what is opened through Python is seen.
    """
    digests: dict[str, str] = {}
    if not watch:
        yield digests
        return
    _listen()
    outer, _local.opened = getattr(_local, "opened", None), set()
    try:
        yield digests
    finally:
        opened, _local.opened = _local.opened, outer
    written = {os.path.abspath(path) for path, writes in opened if writes}
    for path, _ in sorted(opened):
        if os.path.abspath(path) not in written and _is_data(path) and (found := file_digest(path)):
            digests[path] = found
