"""What all the figures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

MAX_POINTS = 4000
"""Longer curves and timelines are thinned to about this many points."""
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return the given axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **place: Any) -> None:
    """Names stay text: no mathematics, and none dropped for a leading underscore."""
    legend = ax.legend(handles, ["-"] * len(handles), edgecolor="none", framealpha=0.85, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), **AS_TEXT)
