"""Named settings for an agent class."""

from typing import Any, ClassVar, Self

from gym_options import _checks as check


class Presets:
    """Adds `from_preset` to a class that lists its named settings in `PRESETS`."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    @classmethod
    def from_preset(cls, name: str, *arguments: Any, **settings: Any) -> Self:
        """Make the agent with named settings.

        Args:
            name: a key of `PRESETS`.
            *arguments: the constructor's.
            **settings: they override the preset's.

        Returns:
            The agent.
        """
        return cls(
            *arguments, **{**cls.PRESETS[check.choice("preset", name, cls.PRESETS)], **settings}
        )
