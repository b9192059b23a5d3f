"""Seeding the global random generators for a while: SB3 and many users' programs draw on them."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

GLOBAL_GENERATORS: dict[str, Any] = {
    "random:_inst": random._inst,
    "numpy.random.mtrand:_rand": np.random.mtrand._rand,
}
"""What `random.random` and `np.random.rand` are methods of, by the names that import them."""


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [] if torch is None else [torch.default_generator, *torch.cuda.default_generators]


def reseed(generator: Any, *salt: int) -> None:
    """Move a Python or NumPy generator to a state that depends on its own and on `salt`."""
    if isinstance(generator, random.Random):
        generator.seed(repr([generator.getrandbits(64), *salt]))
    elif isinstance(generator, np.random.RandomState):
        generator.seed([int.from_bytes(generator.bytes(4)), *salt])
    else:
        generator.state = type(generator)([generator.random_raw(), *salt]).state


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seed the generators of Python, NumPy and (if it is loaded) torch; then put them back."""
    python, numpy = GLOBAL_GENERATORS.values()
    with contextlib.ExitStack() as stack:
        stack.callback(python.setstate, python.getstate())
        stack.callback(numpy.set_state, numpy.get_state())
        python.seed(seed)
        numpy.seed(seed % 2**32)
        for generator in _torch_generators():
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed % 2**64)
        yield
