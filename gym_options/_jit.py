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
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: Any = {"error_model": "numpy", "_nrt": False}

_config: Any = numba.config
_njit: Any = functools.partial(numba.njit, **OPTIONS)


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
    compiled = _njit(nogil=True, **options)(function)
    # Where no folder is writable, each process compiles for itself.
    with (
        _setting("CACHE_DIR", _cache_folder([*parts, function])),
        contextlib.suppress(RuntimeError),
    ):
        compiled.enable_caching()
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile `function` on its first call."""
    return _compile(function)


@contextlib.contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    with global_compiler_lock:
        usual = getattr(_config, name)
        setattr(_config, name, value)
        try:
            yield
        finally:
            setattr(_config, name, usual)


def inline(function: F) -> F:
    """Compile a small function of a hot loop into each kernel that calls it.

    It is optimised only there. That is quicker, and its loops can then be unrolled for their sizes.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = _njit(**options)(function)
    compiled.compile = _setting("OPT", type(_config.OPT)(0))(compiled.compile)
    return cast(F, compiled)


def accessor(function: F) -> F:
    """Like `inline`, for a function that returns part of an array: numba splices in its source."""
    return cast(F, numba.njit(inline="always")(function))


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
