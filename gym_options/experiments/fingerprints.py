"""Digests of values that change with any code or data of the user's that the values can reach.

They are the same in another process. A pickle would not do: it names an importable function and
leaves out its code and its globals, and it lists a set in an order that differs between processes.
"""

import contextlib
import copyreg
import dis
import enum
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options._lazy_imports import finish_imports
from gym_options._purity import nested_code
from gym_options.experiments.file_reads import file_digest
from gym_options.experiments.layers import derives_from
from gym_options.experiments.origins import PACKAGE, is_installed, is_users, is_users_module
from gym_options.experiments.randomness import GLOBAL_GENERATORS
from gym_options.experiments.snapshots import attributes_of, keeps_state_in_attributes

_PACKAGES = "gymnasium", "numba", "numpy", "scipy", "stable-baselines3", "sb3-contrib", "torch"
_ANNOTATIONS = "__annotate__", "__annotate_func__"
_UNSET = object()


class Binding(NamedTuple):
    """A global, a class attribute, a closure's cell or a function's code, and what it held."""

    owner: Any
    name: str
    value: Any

    def apply(self) -> None:
        """Make it hold that again."""
        is_slot = isinstance(self.owner, FunctionType | CellType)
        if is_slot or vars(self.owner).get(self.name, _UNSET) is not self.value:
            setattr(self.owner, self.name, self.value)


class _Globals:
    """The globals of code that belongs to no module, as attributes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def _hashed(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the values, by name, of those variables of a closure that have one."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _global_chains(code: CodeType) -> Iterator[list[str]]:
    """Yield each use of a global with the attributes that follow it, as in ["config", "RATE"]."""
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if chain and instruction.opname == "LOAD_ATTR":
            chain.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            if chain:
                yield chain
            is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
            chain = [instruction.argval] if is_global else []


def _imports(code: CodeType, package: str | None) -> Iterator[ModuleType]:
    """Yield the user's modules that a function imports when it runs."""
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname != "IMPORT_NAME":
            continue
        with contextlib.suppress(ImportError, ValueError):  # The function may allow for that.
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            spec = importlib.util.find_spec(top := name.partition(".")[0])
            places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
            if any(x and os.path.exists(x) and not is_installed(x) for x in places):
                __import__(name, fromlist=members.argval)
                yield sys.modules[name if members.argval else top]


@functools.cache
def _own_source() -> str:
    folders = PACKAGE, *(x for x in PACKAGE.iterdir() if x.is_symlink())  # As in a checkout.
    files = {x for folder in folders for kind in ("py", "txt") for x in folder.rglob(f"*.{kind}")}
    return _hashed(repr(sorted(str(file_digest(str(file))) for file in files)).encode())


class Reach:
    """Follows values into the user's code and data, and notes what it finds on the way.

    Installed code is not followed: it counts by its name, and `installed` tells its versions apart.

    Attributes:
        bindings: the user's variables and code.
        variables: a digest of each of those by name, to say which has changed.
        specs: the registered envs whose ids were met.
        imported: the user's modules that functions import when they run.
    """

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self.specs: dict[str, Any] = {}
        self.imported: list[ModuleType] = []
        self._bindings: dict[tuple[int, str], Binding] = {}
        self._digests: dict[int, tuple[Any, str]] = {}
        self._modules: set[str] = set()

    @classmethod
    def of(cls, *values: Any) -> Reach:
        """Return the reach of some values."""
        (reach := cls()).digest(values)
        return reach

    @property
    def bindings(self) -> list[Binding]:
        return list(self._bindings.values())

    def installed(self) -> dict[str, str | None]:
        """Return the versions of this package's code, of what it rests on, and of what was met."""
        versions: dict[str, str | None] = {"gym-options": _own_source()}
        versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
        for name in sorted(self._modules & sys.modules.keys()):
            top = name.partition(".")[0]
            if top != "gym_options" and top not in sys.stdlib_module_names:
                versions[top] = str(getattr(sys.modules.get(top), "__version__", None))
                if (file := getattr(sys.modules[name], "__file__", None) or "").endswith(".py"):
                    versions[f"the source of {name}"] = file_digest(file)
        return versions

    def digest(self, value: Any) -> str:
        """Return text that stands for a value."""
        if value is None or type(value) in (bool, int, float, complex):
            return repr(value)
        if type(value) is str:
            return repr(value) + (self._registered(value) if value in gym.registry else "")
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "a cycle"
            text = repr([self.digest(part) for part in self._parts(value)])
            self._digests[id(value)] = value, _hashed(text.encode())
        return self._digests[id(value)][1]

    def _registered(self, env_id: str) -> str:
        self.specs[env_id] = gym.registry[env_id]
        return self.digest(self.specs[env_id])

    def _parts(self, value: Any) -> list[Any]:
        """Return the values that make up a value."""
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (dict, MappingProxyType):
            return ["dict", *(x for item in value.items() for x in item)]
        if kind in (bytes, bytearray):
            return ["bytes", _hashed(value)]
        if kind in (np.ndarray, np.memmap):
            entries = value.tolist() if value.dtype.hasobject else _hashed(value.tobytes())
            return ["array", str(value.dtype), value.shape, entries]
        if value is os.environ or any(value is x for x in GLOBAL_GENERATORS.values()):
            return [kind.__name__]
        if derives_from(value, "torch", "Tensor"):
            small = value.is_floating_point() and value.element_size() < 4  # NumPy lacks bfloat16.
            return ["tensor", (value.float() if small else value).numpy(force=True)]
        if isinstance(value, gym.envs.registration.EnvSpec):
            return self._spec_parts(value)
        return self._code_parts(value) or self._object_parts(value)

    def _spec_parts(self, spec: Any) -> list[Any]:
        entry_point = spec.entry_point
        if isinstance(entry_point, str):
            with contextlib.suppress(Exception):  # Making the env will say why, if it is ever made.
                entry_point = gym.envs.registration.load_env_creator(entry_point)
        return [entry_point, spec.max_episode_steps, spec.kwargs, spec.additional_wrappers]

    def _code_parts(self, value: Any) -> list[Any] | None:
        match value:
            case CodeType():
                constants = value.co_consts, value.co_names, value.co_varnames
                return [value.co_code, value.co_exceptiontable, value.co_argcount, *constants]
            case FunctionType():
                return self._function_parts(value)
            case type() if is_users(value):
                return [value.__qualname__, value.__bases__, type(value), *self._members(value)]
            case type():
                return self._by_name(value.__module__, value.__qualname__)
            case ModuleType() if is_users_module(value.__name__):
                finish_imports(vars(value), vars(value))
                return ["module", *self._members(value)]
            case ModuleType():
                return self._by_name(value.__name__, value.__name__)
            case MethodType():
                return [value.__self__, value.__func__]
            case functools.partial():
                return [value.func, value.args, sorted(value.keywords.items())]
            case staticmethod() | classmethod():
                return [type(value), value.__func__]
            case property():
                return [value.fget, value.fset]
            case functools.cached_property():
                return [value.func]
        return None

    def _by_name(self, module: str, name: str) -> list[Any]:
        self._modules.add(str(module))
        return [str(module).partition(".")[0], name]

    def _members(self, owner: type | ModuleType) -> list[Any]:
        """Python's own bookkeeping, such as `__file__`, is left out, but not special methods."""
        members = sorted(x for x in vars(owner).items() if x[0] not in _ANNOTATIONS)
        if isinstance(owner, enum.EnumType):  # Its members cannot be assigned.
            return [x for x in members if not x[0].startswith("_")]
        code = FunctionType | staticmethod | classmethod
        return [
            self._bound(owner, name, value, f"{owner.__name__}.{name}")
            for name, value in members
            if isinstance(value, code) or not (name.endswith("__") or name == "_abc_impl")
        ]

    def _bound(self, owner: Any, name: str, value: Any, label: str) -> list[str]:
        key = id(vars(owner) if isinstance(owner, _Globals) else owner), name
        self._bindings.setdefault(key, Binding(owner, name, value))
        self.variables[label] = digest = _hashed(self.digest(value).encode())
        return [name, digest]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        code, name = function.__code__, function.__qualname__
        if not is_users(function):  # Its closure may still hold the user's things.
            held = [*closure_of(function).values()]
            defaults = [function.__defaults__, function.__kwdefaults__] if "<" in name else []
            return [*self._by_name(function.__globals__["__name__"], name), *held, *defaults]
        parts: list[Any] = [
            self._bound(function, "__code__", code, f"the code of {name}"),
            self._bound(function, "__defaults__", function.__defaults__, f"{name}'s defaults"),
            self._bound(function, "__kwdefaults__", function.__kwdefaults__, f"{name}'s keywords"),
            vars(function),
        ]
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for variable, value in closure_of(function).items():
            parts.append(self._bound(cells[variable], "cell_contents", value, variable))
        namespace = function.__globals__
        module = sys.modules.get(namespace.get("__name__", ""))
        scope = module if getattr(module, "__dict__", None) is namespace else _Globals(namespace)
        for inner in nested_code(code):
            parts += [self._global(scope, chain) for chain in _global_chains(inner)]
            for imported in _imports(inner, namespace.get("__package__")):
                self.imported.append(imported)
                parts.append(imported)
            if {"globals", "eval"} & set(inner.co_names):
                parts += [self._global(scope, [x]) for x in sorted(namespace) if x[0] != "_"]
            if {"environ", "getenv"} & set(inner.co_names):
                parts += [os.environ.get(x) for x in inner.co_consts if isinstance(x, str)]
        return parts

    def _global(self, scope: Any, chain: list[str]) -> Any:
        """Of the user's modules, only the attribute that is used counts."""
        name, *rest = chain
        if name not in vars(scope):
            return None
        finish_imports(vars(scope), [name])
        value = vars(scope)[name]
        is_module = isinstance(value, ModuleType) and is_users_module(value.__name__)
        if is_module and rest and rest[0] in vars(value):
            return self._global(value, rest)
        return self._bound(scope, name, value, name)

    def _object_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if not is_users(kind) and "__wrapped__" in getattr(value, "__dict__", ()):
            return [kind, value.__wrapped__]  # A cache or a compiler around a function.
        known = (
            is_users(kind)
            or str(kind.__module__).startswith("gym_options")
            or kind is SimpleNamespace
        )
        if known and keeps_state_in_attributes(kind):
            return [kind, *_without_caches(kind, attributes_of(value))]
        try:
            reduce = copyreg.dispatch_table.get(kind)
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # It cannot be pickled: a lock or an open file, say.
            return [kind]
        if isinstance(recipe, str):
            return [kind, recipe]
        return [kind, *(list(x) if isinstance(x, Iterator) else x for x in recipe)]


def _without_caches(kind: type, attributes: Mapping[str, Any]) -> list[Any]:
    return [
        item
        for item in sorted(attributes.items())
        if not isinstance(getattr(kind, item[0], None), functools.cached_property)
    ]
