"""An agent's settings: each is declared once, with its default, its check and its description.

A subclass with annotated attributes becomes a dataclass, so its signature lists them all. The same
check guards the constructor and later assignments, so whatever can be saved can also be loaded.
"""

import annotationlib
import dataclasses
import inspect
import math
import textwrap
from collections.abc import Callable, Collection, Mapping
from typing import Any, dataclass_transform

from gym_options import _checks as check
from gym_options.agents.presets import Presets

type Check = Callable[[str, Any], Any]
REQUIRED: Any = dataclasses.MISSING

_LIBRARY_NAMES: set[str] = set()


def setting(default: Any, doc: str, checked: Check | None = None, *, fixed: bool = True) -> Any:
    """Declare a setting. Unless it is `fixed`, it can be assigned between calls of `learn`."""
    return dataclasses.field(
        default=default, metadata={"doc": doc, "check": checked, "fixed": fixed}
    )


def number(
    default: float | None, doc: str, low: float = 0, high: float = math.inf, *, fixed: bool = False
) -> Any:
    """Declare a number. If its default is None, it may be None."""

    def checked(name: str, value: Any) -> float | None:
        return None if value is None is default else check.number(name, value, low, high)

    return setting(default, doc, checked, fixed=fixed)


def flag(default: bool, doc: str) -> Any:
    """Declare a switch."""
    return setting(default, doc, lambda name, x: bool(check.choice(name, x, [False, True])))


def one_of(allowed: Collection[str], default: str, doc: str) -> Any:
    """Declare a choice among names."""
    return setting(default, doc, lambda name, value: check.choice(name, value, allowed))


def gamma_setting() -> Any:
    """Declare `gamma`."""
    return number(0.99, "the discount.", high=1)


def decay_setting(default_means: str) -> Any:
    """Declare `decay_steps`."""
    doc = f"step sizes are divided by `1 + steps / decay_steps`. {default_means}"
    return setting(
        None, doc, lambda name, x: x if x is None else check.positive(name, x), fixed=False
    )


def policy_setting(what: str) -> Any:
    """Declare a policy over actions or options."""
    return setting(None, f"{what}: `[s, choice]`, a choice for each state, or one row for all.")


def features_setting(required: bool = True) -> Any:
    """Declare `features`."""
    doc = "`Features`, a table `[s, k]` or a callable of the observation."

    def given(name: str, value: Any) -> Any:
        if value is None:
            raise ValueError(f"{name} must be given; see gym_options.features")
        return value

    return setting(REQUIRED, doc, given) if required else setting(None, f"{doc} None is a table.")


def inverse(decay_steps: float | None) -> float:
    """Return the rules' `decay` for a step size that halves after `decay_steps`, or never."""
    return 0.0 if decay_steps is None else 1 / decay_steps


def fields_of(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return a class's settings by name."""
    return {field.name: field for field in dataclasses.fields(kind)}


def _arguments_section(kind: type) -> str:
    fields = sorted(fields_of(kind).values(), key=lambda field: bool(field.kw_only))
    lines = (f"{x.name}: {x.metadata['doc']}" for x in fields if "doc" in x.metadata)
    indents = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    return "\n".join(["Args:", *(textwrap.fill(line, 92, **indents) for line in lines)])  # type: ignore[arg-type]


def _annotations(kind: type) -> dict[str, Any]:
    return annotationlib.get_annotations(kind, format=annotationlib.Format.FORWARDREF)


def _take_new_defaults(kind: type) -> None:
    """Let a plain value in a subclass be an inherited setting's default, under the same check."""
    for name, field in fields_of(kind).items() if dataclasses.is_dataclass(kind) else ():
        default = vars(kind).get(name, field)
        if not isinstance(default, dataclasses.Field | property):
            own = dataclasses.field(default=default, metadata=field.metadata, kw_only=field.kw_only)
            setattr(kind, name, own)
            kind.__annotations__ = {name: field.type} | _annotations(kind)


@dataclass_transform(eq_default=False)
class Configured(Presets):
    """The base of a class whose annotated attributes are its constructor's arguments."""

    _built = False

    def __init_subclass__(cls) -> None:
        _take_new_defaults(cls)
        ours = cls.__module__.startswith("gym_options.")  # A TypeError then names this class.
        if (ours or _annotations(cls)) and "__init__" not in vars(cls):
            doc = cls.__doc__
            dataclasses.dataclass(eq=False, repr=False)(cls)
            cls.__doc__ = doc
        if ours:
            _LIBRARY_NAMES.update(fields_of(cls))
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{_arguments_section(cls)}"

    @classmethod
    def _idle(cls, settings: Mapping[str, Any]) -> dict[str, str]:
        """Return the settings that have no effect beside these others, each with the reason."""
        return {}

    @classmethod
    def _overridden(cls, kept: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Return the `given` settings, and those of the `kept` ones that still have an effect."""
        idle = cls._idle(kept | given)
        return {name: value for name, value in kept.items() if name not in idle} | given

    def _computed_defaults(self) -> dict[str, Any]:
        """Return the values that stand for None, where they depend on the env or other settings."""
        return {}

    def _changed(self) -> None:
        """Forget whatever was derived from the settings."""

    def _refuse_if_idle(self, name: str, value: Any, idle: dict[str, str]) -> None:
        """A default or a preset was not chosen for this agent, and zero asks for no effect."""
        presets = [preset[name] for preset in self.PRESETS.values() if name in preset]
        harmless = [fields_of(type(self))[name].default, 0, *presets]
        if name in idle and not (isinstance(value, float | int | str | None) and value in harmless):
            raise ValueError(f"{name} has no effect {idle[name]}; leave it out")

    def _finish_settings(self) -> None:
        idle = self._idle(vars(self))
        for name in idle:
            self._refuse_if_idle(name, getattr(self, name), idle)
        for name, value in self._computed_defaults().items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        self._built = True

    def __setattr__(self, name: str, value: Any) -> None:
        kind: Any = type(self)
        field = kind.__dataclass_fields__.get(name)
        if field is None:
            is_ours = kind.__module__.startswith("gym_options.")
            foreign = name in _LIBRARY_NAMES and is_ours and not hasattr(kind, name)
            # Zero asks for no effect, except that a step size of zero asks to stop learning.
            if foreign and (name == "learning_rate" or value != 0):
                raise ValueError(f"{kind.__name__} has no setting {name}")
            return super().__setattr__(name, value)
        if self._built and field.metadata.get("fixed"):
            raise ValueError(f"{name} cannot be changed; make a new agent")
        if checked := field.metadata.get("check"):
            value = checked(name, value)
        if self._built:
            self._refuse_if_idle(name, value, self._idle(vars(self)))
            value = self._computed_defaults().get(name) if value is None else value
            self._changed()
        return super().__setattr__(name, value)
