"""Reading the globals of a user's code, which from Python 3.15 may be lazy imports."""

import contextlib
from collections.abc import Iterable
from typing import Any


def finish_imports(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Put the real value in the place of each of these globals that is still a `lazy import`."""
    for name in list(names):
        if type(namespace.get(name)).__name__ == "lazy_import":
            with contextlib.suppress(ImportError):  # The code may never come to use it.
                eval(name, namespace)
