"""The one way to compile a function: numba without the GIL, with a disk cache that cannot go stale.

numba's own cache notices changes to a kernel's file alone. Ours is keyed on that file and on the
file of every kernel that it imports, at any depth.

Kernels allocate nothing and return no arrays. They are compiled without reference counting, which
would otherwise cost more than a tabular update does.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

_config: Any = numba.config


@functools.cache
def _digest(file: str) -> bytes:
    path = Path(file)
    return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else b""


def _cache_folder(functions: Iterable[Any]) -> str:
    files, pending = {__file__}, list(functions)
    while pending:
        function = pending.pop()
        if (file := inspect.getfile(function)) not in files:
            files.add(file)
            pending += [v.py_func for v in function.__globals__.values() if is_jitted(v)]
    stamp = b"".join([str(_config.BOUNDSCHECK).encode(), *sorted(map(_digest, files))])
    root = _config.CACHE_DIR or platformdirs.user_cache_dir("gym-options")
    return str(Path(root, hashlib.sha256(stamp).hexdigest()[:16]))


def _compile(function: F, parts: Iterable[Any] = (), **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False, **options)(function)
    usual, _config.CACHE_DIR = _config.CACHE_DIR, _cache_folder([*parts, function])
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    _config.CACHE_DIR = usual
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile `function` on its first call."""
    return _compile(function)


def inline(function: F) -> F:
    """Compile a small function of a hot loop into each kernel that calls it."""
    compiled = numba.njit(
        error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True
    )(function)
    return cast(F, compiled)


def slot(*arguments: Any) -> Any:
    """The value of a template's global name until `specialise` binds it."""
    raise NotImplementedError("call a template through specialise")


@functools.cache
def specialise(template: F, **parts: Any) -> F:
    """Compile a copy of `template` in which the named globals are the given kernels.

    Passing kernels as arguments would do the same, but numba could not cache the result.
    """
    names = {**template.__globals__, **parts}
    copy = types.FunctionType(template.__code__, names, template.__name__)
    sources = [part.py_func for part in parts.values()]
    label = " ".join(f"{source.__module__}.{source.__qualname__}" for source in sources)
    copy.__qualname__ += "_" + hashlib.sha256(label.encode()).hexdigest()[:12]
    return _compile(cast(F, copy), sources)


def entry_point(compiled: Any, *example: Any) -> Callable[..., Any]:
    """Return `compiled` for the types of `example` alone, without the type lookup of each call."""
    entry: Callable[..., Any] = compiled.compile(tuple(map(numba.typeof, example)))
    return entry
