"""Named values for kernels: constant ones in named tuples, and changing ones in records."""

import collections
import functools
import keyword
from typing import Any

import numpy as np

_PREFIX = "Named__"


def record_type(**fields: type) -> np.dtype[Any]:
    """Return the dtype of a record, whose fields a kernel reads and assigns as attributes."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


def named(values: dict[str, Any]) -> Any:
    """Return a named tuple whose class is the same in every process, as cached code needs."""
    for name in values:
        if not str(name).isidentifier() or keyword.iskeyword(name) or "__" in f"_{name}_":
            raise ValueError(
                f"{name!r} must be an identifier, with no underscore at either end or doubled"
            )
    return _named_type(_PREFIX + "__".join(values))(*values.values())


@functools.cache
def _named_type(name: str) -> Any:
    return collections.namedtuple(name, name.split("__")[1:], module=__name__)


def __getattr__(name: str) -> Any:
    """Let pickle find the classes of `named`."""
    if not name.startswith(_PREFIX):
        raise AttributeError(name)
    return _named_type(name)
