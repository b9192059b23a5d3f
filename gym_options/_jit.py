"""The one way to compile: kernels, which Python calls, and the plain functions that they call.

A plain function is compiled into each kernel that reaches it. Kernels run without the GIL.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np

from gym_options._code_cache import cache_on_disk
from gym_options._linking import ByType, Linker, accessor

__all__ = ["ByType", "Kernel", "accessor", "kernel", "slot", "specialise", "uncompiled"]


_config: Any = numba.config
_compiling = not _config.DISABLE_JIT
_BY_DIGEST: dict[str, Any] = {}


@contextlib.contextmanager
def uncompiled() -> Iterator[None]:
    """Run rules and dynamics as plain Python within a block, so that a debugger can step in.

    The environment variable `NUMBA_DISABLE_JIT=1` does the same for a whole program.

    Yields:
        Nothing; use it in a `with` statement.
    """
    global _compiling
    before, _compiling = _compiling, False
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _compiling = before


class Kernel:
    """A function that is compiled at its first call.

    Args:
        function: a plain function.
        parts: functions that take the place of its globals of those names.
    """

    def __init__(self, function: Any, **parts: Any) -> None:
        functools.update_wrapper(self, function)
        self._function, self._parts = function, parts
        self._linker = Linker()
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not _compiling:
            return self._interpreted()(*arguments, **keywords)
        return (self._dispatcher or self._link())(*arguments, **keywords)

    def __reduce__(self) -> Any:
        if not self._parts:
            return str(self._function.__qualname__)
        return functools.partial(specialise, **self._parts), (self._function,)

    def _interpreted(self) -> Callable[..., Any]:
        scope = {**self._function.__globals__, **self._parts}
        function = FunctionType(self._function.__code__, scope, None, self._function.__defaults__)
        return np.errstate(all="ignore")(function)  # As when compiled, integers wrap in silence.

    def _link(self, allocating: bool = False) -> Any:
        linker = Linker(allocating)
        dispatcher, digest = linker.entry(self._function, self._parts)
        cache_on_disk(dispatcher, digest if linker.cacheable else None)
        self._linker, self._dispatcher = linker, _BY_DIGEST.setdefault(digest, dispatcher)
        return self._dispatcher

    def version(self) -> object:
        """Follow any change to the code or to what it reads. Return a token of the code now."""
        if not _compiling:
            return object()
        return self._link() if not self._dispatcher or self._linker.outdated() else self._dispatcher

    def entry_point(self, *example: Any) -> Callable[..., Any]:
        """Return the present code for the types of `example` alone, with no lookup at each call."""
        if not _compiling:
            return self._interpreted()
        self.version()
        signature = tuple(map(numba.typeof, example))
        if not self._linker.user_files:
            return cast("Callable[..., Any]", self._dispatcher.compile(signature))
        with contextlib.suppress(Exception):  # Only numba can tell whether a user's code allocates.
            return cast("Callable[..., Any]", self._dispatcher.compile(signature))
        try:
            return cast("Callable[..., Any]", self._link(allocating=True).compile(signature))
        except Exception as error:
            raise ValueError(_complaint(error, self._linker.user_files)) from error


def _complaint(error: Exception, user_files: set[str]) -> str:
    """Cut numba's report of a chain of calls down to the cause, and the user's line."""
    report = re.sub(r"\x1b\[\d*m|Failed in nopython mode.*\n", "", str(error)).strip()
    names = set(map(os.path.basename, user_files))
    for place in re.finditer(r'File "(.+)", line (\d+):\n(.*\n?){,3}', report):
        if os.path.basename(place[1]) in names:
            cause = report[: place.start()].split("\nDuring:")[0].split("\nThere are ")[0].strip()
            report = f"{cause}\n\n{place[0].strip()}"
            break
    if re.search(r"No definition for lowering .*\)\.\w+ = ", report):
        return "a setting or an array cannot be replaced; keep what changes in an array's entries"
    return f"numba cannot compile this: {report}\n\nkernels.uncompiled() runs it as Python."


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of this package at its first call."""
    return cast(F, Kernel(function))


def slot(*arguments: Any) -> Any:
    """The value of a template's global name until `specialise` binds it.

    Args:
        *arguments: those of the function that takes its place.

    Returns:
        Nothing: it raises.
    """
    raise NotImplementedError("call a template through specialise")


@functools.lru_cache(maxsize=256)
def specialise(template: Callable[..., Any], **parts: Any) -> Kernel:
    """Return the kernel of `template` in which the named globals are the given functions.

    Passing them as arguments would do the same, but numba could not cache the result.
    """
    return Kernel(template, **parts)
