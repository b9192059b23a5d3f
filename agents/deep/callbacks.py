"""The `locals` that callbacks see, some of which are computed only if they are read."""

from collections import UserDict
from collections.abc import Callable
from typing import Any


class OnDemand:
    """Stands for the value of a function of no arguments."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self.compute = compute


class Locals(UserDict[str, Any]):
    """A dict that computes an `OnDemand` entry when it is first read."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(value := self.data[name], OnDemand):
            self.data[name] = value = value.compute()
        return value

    def update(self, other: Any = (), /, **named: Any) -> None:
        self.data.update(other.data if isinstance(other, Locals) else other, **named)
