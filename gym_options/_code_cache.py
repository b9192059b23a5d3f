"""Compiled code on disk. Whatever happens to the files costs only the time to compile again.

numba's cache trusts its files, and lets the signatures of a function share one index that it does
not lock. Here each signature has a folder to itself, named by a digest of all that went into the
code, and the folder is used only while it matches the checksum in its seal.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import platformdirs

from gym_options._linking import compiler_lock, configured, digest_of

_config: Any = numba.config
_TUPLES: Any = tuple, numba.types.BaseTuple


def cache_on_disk(dispatcher: Any, digest: str | None) -> None:
    """Make a dispatcher keep each signature that it compiles, if its code has a `digest`."""
    dispatcher.compile = functools.partial(_compile, dispatcher, dispatcher.compile, digest)


def _compile(dispatcher: Any, compile: Callable[[Any], Any], digest: Any, signature: Any) -> Any:
    with compiler_lock:
        if digest is None or signature in dispatcher.signatures:
            return compile(signature)
        source = dispatcher.py_func.__code__.co_filename
        name = digest_of(digest, source, _layout(signature), _compiler())
        folder = Path(_config.CACHE_DIR or platformdirs.user_cache_dir("gym-options"), name)
        with contextlib.suppress(OSError, RuntimeError):  # With no folder, compile for ourselves.
            _use(dispatcher, folder)
        with contextlib.suppress(OSError):  # numba keeps the code even if it cannot write it.
            compile(signature)
            if dispatcher.stats.cache_misses[signature]:
                (folder / "seal").write_bytes(_checksum(folder))
        return compile(signature)


def _use(dispatcher: Any, folder: Path) -> None:
    seal = folder / "seal"
    if folder.exists() and not (seal.is_file() and seal.read_bytes() == _checksum(folder)):
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # Or numba would turn to a folder of its own.
    with configured(CACHE_DIR=str(folder)):
        dispatcher.enable_caching()


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(x.read_bytes() for x in sorted(folder.glob("*/*.nb?")))).digest()


def _layout(kind: Any) -> Any:
    """Describe numba types in full. Their own names leave out the fields of named tuples."""
    if not isinstance(kind, _TUPLES):
        return str(kind)
    named = getattr(kind, "instance_class", None), getattr(kind, "fields", None)
    return named, [_layout(part) for part in kind]


@functools.cache
def _compiler() -> Any:
    """What decides the machine code, besides the function and its types."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and not name.endswith(("_CACHE_DIR", "_CACHE", "_THREADS"))
    )
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_process_triple()
    ours = [Path(__file__).with_name(name).read_bytes() for name in ("_linking.py", "_jit.py")]
    return digest_of(sys.version, numba.__version__, np.__version__, settings, processor, ours)
