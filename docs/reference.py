"""What is public. The site's reference lists it, and the tests hold its docstrings to account."""

import importlib
import pkgutil

import gym_options

SECTIONS = {
    "Agents": ["agents", "agents.inspection.Inspection", "agents.deep.base.OptionAlgorithm"],
    "Options": ["options"],
    "Wrappers": ["wrappers"],
    "Environments": [
        *("envs.grid.GridWorld", "envs.grid.FourRooms", "envs.grid.HallwayGrid"),
        *("envs.errands.Errands", "envs.t_maze.TMaze", "envs.robot.ColoredRooms"),
        *("envs.generators.rooms", "envs.generators.maze", "envs.vec_env.VecEnvAdapter"),
    ],
    "Features": ["features"],
    "Planning": ["FiniteMDP", "planning"],
    "Discovery": ["discovery"],
    "Kernels": ["kernels"],
    "Experiments": [
        "experiments",
        *("experiments.kept_models.KeptModels", "experiments.atari.train_atari"),
    ],
    "Plots": ["plots"],
}
"""Names under `gym_options`. A module stands for its `__all__`."""


def members(section):
    """Return the classes and functions of a section, by their full names."""
    names = []
    for entry in SECTIONS[section]:
        value = pkgutil.resolve_name(name := f"{gym_options.__name__}.{entry}")
        names += [name] if callable(value) else [f"{name}.{x}" for x in sorted(value.__all__)]
    parts = (name.rpartition(".") for name in names)
    found = {f"{module}.{x}": getattr(importlib.import_module(module), x) for module, _, x in parts}
    return {name: value for name, value in found.items() if callable(value)}


def public_attributes(kind):
    """Return a class's public methods and properties that this package describes, by name."""
    found = {}
    for base in reversed(kind.__mro__):
        ours = base.__module__.startswith("gym_options.")
        for name, value in vars(base).items():
            is_member = callable(value) or hasattr(value, "__get__")
            if name.startswith("_") or not is_member or isinstance(value, type):
                continue
            # Undocumented, it only implements a call that Gymnasium, SB3 or torch describes.
            if not ours:
                found[name] = None
            elif value.__doc__ or name not in found:
                found[name] = value
    skipped = "_tuplegetter", "member_descriptor"
    return {k: x for k, x in found.items() if x is not None and type(x).__name__ not in skipped}
