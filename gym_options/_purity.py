"""Whether a Python callable is known to depend on its arguments and on plain data alone.

Calling it cannot show that, so we read its bytecode and follow every variable and attribute that
it names. Anything not known to be harmless is a doubt: a random generator, a clock, an iterator,
an assignment that outlives the call, or what an env holds.
"""

import bisect
import builtins
import dis
import enum
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options._checks import SetOnce
from gym_options._lazy_imports import finish_imports

POSITION = ("s", "state")
"""The attributes in which toy-text envs and ours keep the current state."""

_CONSTANTS = (
    *(bool, bytes, complex, float, int, range, slice, str, types.NoneType, types.EllipsisType),
    *(np.generic, np.dtype, np.ufunc, enum.Enum, enum.EnumMeta, types.NotImplementedType),
    SetOnce,
)
_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "filter", "float", "frozenset"),
    *("int", "isinstance", "len", "list", "map", "max", "min", "next", "pow", "range", "reversed"),
    *(
        "round",
        "set",
        "sorted",
        "str",
        "sum",
        "super",
        "tuple",
        "zip",
        "hash",
        "iter",
        "type",
        "complex",
    ),
}
_PURE_MODULES = (bisect, math, np, np.linalg)
_LASTING_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")
_MAKING = {"__init__", "__new__"}
# The special methods that no expression runs.
_NEVER_IMPLICIT = {"__init_subclass__", "__class_getitem__", "__repr__", "__str__", "__reduce__"}
_NEVER_IMPLICIT |= {"__setattr__", "__delattr__", "__getstate__", "__setstate__", "__del__"}
_NEVER_IMPLICIT |= {"__enter__", "__exit__", "__getnewargs__", "__deepcopy__", "__copy__"}
_NEVER_IMPLICIT |= {"__replace__", "__annotate__", "__annotate_func__"}
# What an env holds that no step or reset changes.
_SCENERY = {"layout", "landmarks", "landmark_positions", "observation_space", "action_space"}
_SCENERY |= {"desc", "locs", "ncol", "nrow", "shape"}  # Of the toy-text envs.
_LINKS = {"env", "_observation_space", "_action_space"}


class Fixed:
    """Marks a class whose named methods are known to depend on their arguments alone."""


class _Doubt(Exception):
    pass


class _Watch(NamedTuple):
    """Something that can change, a way to look at it, and what that showed at first."""

    name: str
    look: Callable[[], Any]
    seen: Any

    def changed(self) -> bool:
        now = self.look()
        if isinstance(now, bytes):
            return bool(now != self.seen)
        return len(now) != len(self.seen) or any(map(operator.is_not, now, self.seen, strict=True))


class Watches(dict[tuple[int, str], _Watch]):
    """The variables and containers that some callables read."""

    @property
    def size(self) -> int:
        """The work of a call of `changed`, in entries of a list."""
        seen = (watch.seen for watch in self.values())
        return sum(len(x) // 64 if isinstance(x, bytes) else len(x) for x in seen)

    def changed(self) -> str | None:
        """Name one that has changed since it was found, if there is any."""
        return next((watch.name for watch in self.values() if watch.changed()), None)

    @classmethod
    def of(cls, reads: Iterable[Reads]) -> Watches:
        """Gather those of several callables."""
        return cls(item for read in reads for item in read.watches.items())


class Reads:
    """What a callable reads besides its arguments.

    Args:
        function: any callable.
        ignoring: functions that it is known not to call.

    Attributes:
        doubt: why it may be more than a function of its arguments and of plain data, or None.
        watches: the variables and containers that hold that data. With none, it is constant.
    """

    def __init__(self, function: Callable[..., Any], ignoring: Collection[Any] = ()) -> None:
        self.doubt: str | None = None
        self.watches = Watches()
        self._visited = {id(value): value for value in ignoring}
        self._holders: list[Any] = []
        self._attributes: set[str] = set()
        self._asked_of_envs: set[str] = set()
        try:
            self._visit(function, "it")
            # We cannot tell which object an attribute is asked of, so we look for it in each.
            progress = None
            while progress != (progress := (len(self._visited), len(self._attributes))):
                for holder in list(self._holders):
                    self._visit_attributes(holder)
        except _Doubt as doubt:
            self.doubt = str(doubt)
        except RecursionError:
            self.doubt = "reads data that is nested too deeply to follow"

    @property
    def constant(self) -> bool:
        """Whether the callable must give the same answers for ever."""
        return self.doubt is None and not self.watches

    def _watch(self, key: tuple[int, str], name: str, look: Callable[[], Any]) -> None:
        if key not in self.watches:
            self.watches[key] = _Watch(name, look, look())

    def _visit_variable(self, owner: Any, name: str, read: Callable[[], Any]) -> None:
        value = read()
        if not isinstance(value, types.ModuleType | type) and not _is_pure_library(value):
            self._watch((id(owner), name), name, lambda: [read()])
        self._visit(value, name)

    def _visit(self, value: Any, name: str) -> None:
        if isinstance(value, _CONSTANTS) or id(value) in self._visited or _is_pure_library(value):
            return
        self._visited[id(value)] = value
        parts: Collection[Any] = ()
        if type(value) is np.ndarray and value.dtype != object:
            owner = value if value.base is None else value.base
            if value.flags.writeable or not isinstance(owner, np.ndarray) or owner.flags.writeable:
                self._watch((id(value), ""), name, value.tobytes)
        elif type(value) in (list, set, dict):
            self._watch((id(value), ""), name, functools.partial(_entries, value))
            parts = _entries(value)
        elif isinstance(value, tuple | frozenset):
            parts = value
            if type(value) not in (tuple, frozenset):
                self._holders.append(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            parts = () if isinstance(value.__self__, Fixed) else (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            parts = (value.func, *value.args, *value.keywords.values())
        elif isinstance(value, property):
            parts = (value.fget,)
        elif isinstance(value, staticmethod | classmethod):
            parts = (value.__func__,)
        elif type(getattr(value, "__self__", None)) in (list, set, dict, tuple, np.ndarray):
            parts = (value.__self__,)
        elif not _is_compiled(value):
            self._holders.append(value)
        else:
            raise _Doubt(f"uses `{name}`, whose effects are unknown")
        for part in parts:
            self._visit(part, name)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._visit(default, f"a default argument of {function.__name__}")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_variable(cell, name, functools.partial(_cell_contents, cell))
        for inner in nested_code(code):
            for before, step in itertools.pairwise(dis.get_instructions(inner)):
                name, nonlocal_store = step.argval, step.opname in ("STORE_DEREF", "DELETE_DEREF")
                if step.opname in _LASTING_STORES or (nonlocal_store and name in code.co_freevars):
                    raise _Doubt(f"assigns to `{name}`")
                if step.opname == "IMPORT_NAME":
                    raise _Doubt(f"imports `{name}`")
                if step.opname == "LOAD_GLOBAL":
                    scope = function.__globals__ if name in function.__globals__ else vars(builtins)
                    finish_imports(scope, [name])
                    self._visit_variable(scope, name, functools.partial(scope.get, name))
                elif step.opcode in dis.hasname:
                    self._attributes.add(name)
                    if before.argval not in tuple(_SCENERY):
                        self._asked_of_envs.add(name)

    def _visit_attributes(self, holder: Any) -> None:
        """Visit the attributes of an object, class or module that the code may use."""
        named = set() if isinstance(holder, Fixed) else self._attributes
        own = {} if isinstance(holder, type) else getattr(holder, "__dict__", {})
        if isinstance(holder, gym.Space):
            if named & {"sample", "np_random"}:
                raise _Doubt("samples a space")
            return
        if isinstance(holder, gym.Env):
            named = self._asked_of_envs
            if held := sorted((named & {*own, *POSITION}) - _SCENERY - _LINKS):
                raise _Doubt(f"reads the env's `{held[0]}`")
        finish_imports(own, named)
        for name in sorted(named & own.keys()):
            self._visit_variable(own, name, functools.partial(own.get, name))
        if isinstance(holder, types.ModuleType):
            for name in sorted(named - own.keys()):  # A module may import its parts on first use.
                if name in dir(holder):
                    self._visit(getattr(holder, name), name)
            return
        for kind in (holder if isinstance(holder, type) else type(holder)).__mro__:
            for name, value in () if kind in (object, tuple, frozenset) else vars(kind).items():
                if name in named and isinstance(value, types.MemberDescriptorType):
                    self._visit_variable(holder, name, functools.partial(getattr, holder, name, 0))
                elif name in named and not callable(value) and not hasattr(value, "__get__"):
                    self._visit_variable(kind, name, functools.partial(getattr, kind, name))
                elif name in named or _runs_implicitly(holder, name, value):
                    self._visit(value, name if name in named else kind.__name__)


def _runs_implicitly(holder: Any, name: str, value: Any) -> bool:
    """Whether syntax alone, such as a call or a subscript, may run this member of the class."""
    if isinstance(holder, Fixed):
        return name == "__call__"
    if name in _MAKING:
        return isinstance(holder, type) and not issubclass(holder, tuple)
    special = name.startswith("__") and name.endswith("__") and name not in _NEVER_IMPLICIT
    return special and callable(value)


def _is_pure_library(value: Any) -> bool:
    """Whether this is a function or class of the builtins, `math` or numpy that is harmless."""
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    if type(value).__name__ == "_tuplegetter":  # A field of a named tuple.
        return True
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return False
    modules = (builtins, *_PURE_MODULES) if name in _PURE_BUILTINS else _PURE_MODULES
    return any(vars(module).get(name) is value for module in modules)


def _is_compiled(value: Any) -> bool:
    """Whether this is a function or an attribute of a class that is not written in Python."""
    if isinstance(value, types.GetSetDescriptorType):
        return True
    is_function = callable(value) and not isinstance(value, type)
    return is_function and not isinstance(type(value).__call__, types.FunctionType)


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield a function's code and that of the lambdas, classes and generators in it.

    Annotations are left out, since a call does not evaluate them.
    """
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant.co_name != "__annotate__":
            yield from nested_code(constant)
