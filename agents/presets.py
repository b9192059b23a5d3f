"""Named settings for an agent class."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from gym_options import _checks as check


class Presets:
    """Adds `from_preset` to a class that lists its named settings in `PRESETS`."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    @classmethod
    def from_preset(cls, name: str, *arguments: Any, **settings: Any) -> Self:
        """Make the agent with the settings `PRESETS[name]`; `settings` override them."""
        return cls(
            *arguments, **{**cls.PRESETS[check.choice("preset", name, cls.PRESETS)], **settings}
        )
