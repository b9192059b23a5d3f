"""Turning a plain function, and all that it reaches, into numba functions with a digest.

numba freezes the globals, closures and callees of a function into its machine code, and never
looks at them again. So we compile private copies. Each is named by a digest of all that it reads:
equal digests mean equal code, in this process and in any other.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import is_jitted, overload

from gym_options._lazy_imports import finish_imports

_NUMBERS = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype, enum.Enum)
_KNOWN_TO_NUMBA = {"numba", "numpy", *sys.stdlib_module_names}
_UNSET = object()
_PROCESS = uuid.uuid4().hex
_BY_DIGEST: dict[str, Any] = {}
_config: Any = numba.config
compiler_lock = threading.RLock()


@contextlib.contextmanager
def configured(**settings: Any) -> Iterator[None]:
    """Change numba's configuration for a while."""
    with compiler_lock:
        usual = {name: getattr(_config, name) for name in settings}
        vars(_config).update(settings)
        try:
            yield
        finally:
            vars(_config).update(usual)


def accessor[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that returns part of an array. numba must splice such a one in as source."""
    vars(function)["returns_a_view"] = True
    return function


class ByType:
    """A function whose body depends on the class of its first argument, which numba knows early.

    Args:
        cases: the body for each class: a named tuple, `np.ndarray`, or `object` for all others.
    """

    def __init__(self, cases: Mapping[type, Callable[..., Any]]) -> None:
        self.cases = dict(cases)

    def __call__(self, *arguments: Any) -> Any:
        return (self.cases.get(type(arguments[0])) or self.cases[object])(*arguments)


class Linked(NamedTuple):
    """What numba gets in place of a value, and the digest of that value."""

    value: Any
    digest: str


def digest_of(*parts: Any) -> str:
    """Return a short digest of some values' text."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _read(code: CodeType) -> tuple[str, tuple[str, ...], frozenset[str]]:
    """Return the digest of some code, the globals that it loads, and all names that it uses."""
    inner = [_read(x) for x in code.co_consts if isinstance(x, CodeType)]
    constants = [
        sorted(map(repr, x)) if isinstance(x, frozenset) else x
        for x in code.co_consts
        if not isinstance(x, CodeType)
    ]
    layout = code.co_names, code.co_varnames, code.co_argcount, code.co_flags
    digest = digest_of(
        code.co_code, code.co_exceptiontable, constants, layout, [x[0] for x in inner]
    )
    loaded = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    return (
        digest,
        tuple(sorted(loaded.union(*(x[1] for x in inner)))),
        frozenset(code.co_names).union(*(x[2] for x in inner)),
    )


class Linker:
    """Links one function, and remembers what it read to do so.

    Args:
        allocating: compile with reference counts, which code needs if it makes arrays. They cost
            more than a tabular update does.

    Attributes:
        user_files: the files of the functions from outside this package. Those functions, and all
            that they call, get bounds checks.
        cacheable: whether the digests mean the same in another process.
    """

    def __init__(self, allocating: bool = False) -> None:
        self.user_files: set[str] = set()
        self.cacheable = True
        self._options: Any = {"error_model": "numpy", "_nrt": allocating}
        self._variables: list[tuple[Callable[[], Any], Any]] = []
        self._arrays: list[tuple[np.ndarray[Any, Any], bytes]] = []
        self._callees: dict[tuple[Any, bool], Linked | None] = {}

    def outdated(self) -> bool:
        """Whether anything that was read has been assigned or edited since."""
        for look, seen in self._variables:
            if look() is not seen:
                return True
        return any(array.tobytes() != seen for array, seen in self._arrays)

    def entry(self, function: Any, parts: Mapping[str, Any]) -> Linked:
        """Return a new dispatcher that Python can call, with `parts` in place of those globals."""
        copy, digest = self._copy(function, parts, checked=False)
        options = self._options | {"boundscheck": _package(function) != "gym_options"}
        return Linked(numba.njit(nogil=True, **options)(copy), digest)

    def _watch(self, look: Callable[..., Any], *arguments: Any) -> Any:
        self._variables.append((functools.partial(look, *arguments), value := look(*arguments)))
        return value

    def _copy(self, function: Any, parts: Mapping[str, Any], checked: bool) -> Linked:
        code = self._watch(getattr, function, "__code__")
        code_digest, loaded, names = _read(code)
        place = None
        if _package(function) != "gym_options":
            checked, place = True, (code.co_filename, list(code.co_lines()))  # For its errors.
            self.user_files.add(code.co_filename)

        def link(value: Any) -> Linked:
            return self._link(value, names, checked)

        finish_imports(function.__globals__, loaded)
        found = {name: self._watch(function.__globals__.get, name, _UNSET) for name in loaded}
        variables = {x: link(parts.get(x, found[x])) for x in loaded if found[x] is not _UNSET}
        cells = [link(self._watch(getattr, x, "cell_contents")) for x in function.__closure__ or ()]
        defaults = link(self._watch(getattr, function, "__defaults__"))
        digest = digest_of(
            code_digest,
            place,
            self._options,
            checked,
            {name: x.digest for name, x in variables.items()},
            [x.digest for x in [*cells, defaults]],
        )
        copy = FunctionType(
            code,
            {"__name__": __name__, **{name: x.value for name, x in variables.items()}},
            function.__name__,
            defaults.value,
            tuple(CellType(x.value) for x in cells),
        )
        copy.__qualname__ = f"{function.__name__}_{digest}"  # numba's symbols come from this.
        return Linked(copy, digest)

    def _link(self, value: Any, names: frozenset[str], checked: bool) -> Linked:
        """Link a value, of which the code may use the attributes `names`."""
        value = value.py_func if is_jitted(value) else value
        if isinstance(value, _NUMBERS):
            return Linked(value, repr((type(value), value, getattr(value, "dtype", None))))
        if isinstance(value, np.ndarray):
            self._arrays.append((value, data := value.tobytes()))
            contents = hashlib.sha256(data).hexdigest()
            return Linked(value.copy(), digest_of(value.dtype, value.shape, contents))
        if isinstance(value, tuple):
            items = [self._link(item, names, checked) for item in value]
            make = getattr(type(value), "_make", tuple)
            fields = getattr(value, "_fields", None)
            return Linked(make(x.value for x in items), digest_of(fields, [x[1] for x in items]))
        if isinstance(value, ModuleType):
            return self._module(value, names, checked)
        if isinstance(value, type) and issubclass(value, tuple | enum.Enum | BaseException):
            layout = [
                getattr(value, x, None) for x in ("_fields", "_field_defaults", "__members__")
            ]
            self.cacheable &= _package(value) in {"gym_options", *_KNOWN_TO_NUMBA}
            owner = None if self.cacheable else id(value)
            return Linked(value, digest_of(value.__module__, value.__qualname__, layout, owner))
        if _package(value) in _KNOWN_TO_NUMBA or isinstance(value, np.ufunc):
            name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
            if name is not None and not _package(type(value)).startswith("numba"):
                return Linked(value, f"{_package(value)}.{name}")
        if isinstance(value, FunctionType | ByType):
            return self._callee(value, checked)
        self.cacheable = False  # Its contents are unknown to us.
        return Linked(value, digest_of(_PROCESS, id(value)))

    def _module(self, module: ModuleType, names: frozenset[str], checked: bool) -> Linked:
        if module.__name__.partition(".")[0] in _KNOWN_TO_NUMBA:
            return Linked(module, module.__name__)
        stand_in, digests = ModuleType(module.__name__), {}
        finish_imports(vars(module), names)
        for name in sorted(names & vars(module).keys()):
            member = self._link(self._watch(vars(module).get, name), names - {name}, checked)
            vars(stand_in)[name], digests[name] = member
        return Linked(stand_in, digest_of(digests))

    def _callee(self, function: Any, checked: bool) -> Linked:
        key = function, checked
        if key not in self._callees:
            self._callees[key] = None
            link = self._by_type if isinstance(function, ByType) else self._inlined
            self._callees[key] = link(function, checked)
        if (linked := self._callees[key]) is None:
            raise ValueError(f"{function.__name__} calls itself, which compiled code cannot do")
        return linked

    def _callee_options(self, checked: bool) -> Any:
        unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        return {**self._options, **unwrapped, "forceinline": True, "boundscheck": checked}

    def _inlined(self, function: FunctionType, checked: bool) -> Linked:
        """A callee is optimised only inside its kernel, where its loops' sizes may be known.

        That is slow to compile for very large tuples, so a package may set `OPTIMISE_CALLEES`.
        """
        copy, digest = self._copy(function, {}, checked)
        spliced = vars(function).get("returns_a_view", False)
        if (digest := digest + "-spliced" * spliced) not in _BY_DIGEST:
            options = self._callee_options(checked or _package(function) != "gym_options")
            callee = numba.njit(inline="always" if spliced else "never", **options)(copy)
            package = sys.modules.get(function.__globals__.get("__package__", ""))
            level = type(_config.OPT)(int(getattr(package, "OPTIMISE_CALLEES", False)))
            callee.compile = configured(OPT=level, LOOP_VECTORIZE=0)(callee.compile)
            _BY_DIGEST[digest] = callee
        return Linked(_BY_DIGEST[digest], digest)

    def _by_type(self, function: ByType, checked: bool) -> Linked:
        bodies = {kind: self._copy(body, {}, checked) for kind, body in function.cases.items()}
        digest = digest_of([(kind.__qualname__, body.digest) for kind, body in bodies.items()])
        if (key := f"{digest}{list(map(id, bodies))}") not in _BY_DIGEST:

            def choose(*types: Any) -> Any:
                is_array = isinstance(types[0], numba.types.Array)
                kind = np.ndarray if is_array else getattr(types[0], "instance_class", object)
                return (bodies.get(kind) or bodies[object]).value

            _BY_DIGEST[key] = handle = functools.wraps(choose)(lambda *arguments: None)
            overload(handle, strict=False, jit_options=self._callee_options(checked))(choose)
        return Linked(_BY_DIGEST[key], digest)
