"""Telling the user's own code from that of installed packages."""

import functools
import os
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType

PACKAGE = Path(__file__).parents[1]
_INSTALLED = tuple(
    os.path.realpath(folder) + os.sep
    for folder in [
        *map(sysconfig.get_path, ["stdlib", "platstdlib"]),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(PACKAGE),
    ]
)


@functools.cache
def is_installed(file: str) -> bool:
    """Whether an absolute path belongs to Python, to an installed package or to this one."""
    return os.path.realpath(file).startswith(_INSTALLED)


def is_users_module(name: str | None) -> bool:
    """Whether a module is the user's: a script, a notebook, or a file outside the installation."""
    if name is None or name == "__main__":
        return True
    if name.partition(".")[0] in ("gym_options", *sys.builtin_module_names):
        return False
    if name not in sys.modules:  # Code that was run by `exec` or `runpy`.
        return name.partition(".")[0] not in sys.modules
    module = vars(sys.modules[name])
    file = module.get("__file__") or next(iter(module.get("__path__", ())), None)
    if file is None:
        return "." not in name and name not in sys.stdlib_module_names
    return not is_installed(file)


def is_users(code: type | FunctionType) -> bool:
    """Whether the user wrote a class or a function."""
    if isinstance(code, FunctionType):
        return is_users_module(code.__globals__.get("__name__"))
    if code.__module__ == "builtins" or not isinstance(code.__module__, str):
        # "builtins" is also the module of a class made by `exec` in a bare namespace.
        return isinstance(vars(code).get("__module__"), str)
    return is_users_module(code.__module__)
