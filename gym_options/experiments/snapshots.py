"""Noting the state of objects, and putting it back in place.

A deep copy would not do: whoever holds the original, or a part of it, must see the old state again.
"""

import enum
import functools
import random
import re
import types
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

from gym_options.experiments.layers import derives_from
from gym_options.experiments.origins import is_users

_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, slice, enum.Enum, PurePath, re.Pattern),
    *(type, types.ModuleType, np.generic, np.dtype, np.ufunc),
)
_UNDERSTOOD = (
    *("gym_options", "gymnasium", "stable_baselines3", "sb3_contrib"),
    *("torch.nn", "torch.optim", "scipy", "types", "argparse", "collections"),
)
"""Modules whose objects are plain data. Others' may stand for files, threads or connections."""
_STATELESS = (
    *("numba", "_dynfunc", "pygame", "logging"),
    *("multiprocessing", "_thread", "_io", "_csv", "csv"),
)
"""Modules whose objects do not decide what happens next in an env."""


class Snapshot:
    """The state of some objects and of all that they hold.

    Args:
        leave: objects that are neither noted nor looked into.
        packages: further packages whose objects are plain data.

    Attributes:
        opaque: the objects met whose state cannot be noted, such as a simulator written in C.
        generators: the random generators met.
    """

    def __init__(self, leave: Iterable[Any] = (), packages: Iterable[str] = ()) -> None:
        self._seen = {id(item): item for item in leave}
        self._modules = (*_UNDERSTOOD, *packages)
        self._undo: list[Callable[[], Any]] = []
        self.opaque: list[Any] = []
        self.generators: list[Any] = []

    def add(self, *items: Any) -> Snapshot:
        """Note these objects too."""
        pending = list(items)
        while pending:
            item = pending.pop()
            if not isinstance(item, _CONSTANTS) and id(item) not in self._seen:
                self._seen[id(item)] = item
                pending += self._note(item)
        return self

    def restore(self) -> None:
        """Put back what was noted. This can be done many times."""
        for undo in self._undo:
            undo()

    def _later(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._undo.append(functools.partial(function, *arguments))

    def _note(self, item: Any) -> Iterable[Any]:
        """Note one object's own state, and return the objects that it holds."""
        attributes = [vars(item)] if _has_dict(item) else []
        match item:
            case np.ndarray():
                if item.flags.writeable:
                    self._later(np.copyto, item, item.copy())
                return item.ravel().tolist() if item.dtype == object else ()
            case dict():
                self._later(_refill_dict, item, dict(item))
                return [*item.values(), *attributes]
            case list() | deque() | set() | bytearray():
                self._later(_refill, item, list(item))
                return [*item, *attributes]
            case tuple() | frozenset():
                return item
            case np.random.Generator():
                return [item.bit_generator]
            case np.random.BitGenerator():
                self._later(setattr, item, "state", item.state)
                self.generators.append(item)
            case np.random.RandomState():
                self._later(item.set_state, item.get_state(legacy=False))
                self.generators.append(item)
            case random.SystemRandom():
                pass
            case random.Random():
                self._later(item.setstate, item.getstate())
                self.generators.append(item)
            case types.FunctionType():
                return [item.__closure__, item.__defaults__, item.__kwdefaults__, *attributes]
            case types.CellType():
                return self._note_attribute(item, "cell_contents")
            case types.MethodType() | types.BuiltinFunctionType():
                return [item.__self__]
            case functools.partial():
                return [item.func, item.args, item.keywords]
            case _ if derives_from(item, "gym_options", "Kernel"):  # Code, and what it reads.
                pass
            case _ if derives_from(item, "torch", "Tensor"):
                self._later(_refill_tensor, item, item.detach().clone())
            case _ if self._is_plain(type(item)):
                return [
                    *attributes,
                    *(x for n in _slots(item) for x in self._note_attribute(item, n)),
                ]
            case _ if type(item) is not object and not str(type(item).__module__).startswith(
                _STATELESS
            ):
                self.opaque.append(item)
        return ()

    def _note_attribute(self, item: Any, name: str) -> list[Any]:
        try:
            value = getattr(item, name)
        except AttributeError, ValueError:  # A slot or a cell that is empty.
            return []
        self._later(object.__setattr__, item, name, value)
        return [value]

    def _is_plain(self, kind: type) -> bool:
        return keeps_state_in_attributes(kind) and (
            is_users(kind)
            or any(str(c.__module__).startswith(self._modules) for c in kind.__mro__[:-1])
        )


def keeps_state_in_attributes(kind: type) -> bool:
    """Whether a class has no base that is written in C, and so no hidden state."""
    made_by = (
        c for c in kind.__mro__ if isinstance(vars(c).get("__new__"), types.BuiltinMethodType)
    )
    python = kind.__flags__ & (1 << 9) and not kind.__flags__ & (1 << 8)  # Heap type, and mutable.
    return kind is types.SimpleNamespace or (bool(python) and next(made_by) is object)


def attributes_of(item: Any) -> dict[str, Any]:
    """Return an object's attributes, those in `__slots__` too."""
    slots = {name: getattr(item, name) for name in _slots(item) if hasattr(item, name)}
    return {**(vars(item) if _has_dict(item) else {}), **slots}


def _has_dict(item: Any) -> bool:
    return bool(type(item).__dictoffset__)


def _slots(item: Any) -> list[str]:
    return [
        name
        for kind in type(item).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def _same(now: Iterable[Any], saved: Iterable[Any]) -> bool:
    return list(map(id, now)) == list(map(id, saved))


def _refill(container: Any, saved: list[Any]) -> None:
    if not _same(container, saved):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(saved)


def _refill_dict(mapping: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not (_same(mapping, saved) and _same(mapping.values(), saved.values())):
        mapping.clear()
        mapping.update(saved)


def _refill_tensor(tensor: Any, saved: Any) -> None:
    if not tensor.equal(saved):
        tensor.data = saved.clone()
