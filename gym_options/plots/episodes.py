"""Episodes, coloured by option."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._palette import OPTION_COLOURS, option_colour
from gym_options._running import label
from gym_options.envs.robot import ColoredRooms
from gym_options.plots.canvas import MAX_POINTS, add_legend, axes
from gym_options.plots.worlds import draw_world, layout_of


def _colours(options: NDArray[Any]) -> NDArray[np.float64]:
    used, index = np.unique(options, return_inverse=True)
    return np.array([to_rgb(option_colour(o)) for o in used]).reshape(-1, 3)[index]


def _option_legend(ax: Axes, episode: Any) -> None:
    """Name the options that ran, or as many of the most used as there are colours."""
    used, steps = np.unique(episode.options[episode.options >= 0], return_counts=True)
    if len(used := np.sort(used[np.argsort(-steps)[: len(OPTION_COLOURS)]])):
        handles = [Line2D([], [], color=option_colour(o), linewidth=5) for o in used]
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": 1 + (len(used) > 8)}
        add_legend(ax, handles, [label(o, episode.names) for o in used], **place)


def option_timeline(episode: Any, ax: Axes | None = None) -> Axes:
    """Draw a bar for each run of an option, as long as its primitive steps.

    Args:
        episode: an `Episode`.
        ax: where to draw; by default, on a new figure.

    Returns:
        The axes.
    """
    n = check.integer("the episode's length", len(episode.options))
    ax = axes(ax, (8, 2.2))
    thinned = episode.options[:: max(n // MAX_POINTS, 1)]
    ax.imshow(_colours(thinned)[None], aspect="auto", extent=(0, n, 0, 1), interpolation="nearest")
    if n <= 500:
        ax.vlines(np.flatnonzero(episode.switches), 0, 1, color="white", linewidth=1.5)
    ax.set(xlabel="step", yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _option_legend(ax, episode)
    return ax


def trajectory(env: Any, episode: Any, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw an episode's path, coloured by option, with a ring wherever one was chosen.

    Args:
        env: a grid, the errands or the robot's rooms, under any wrappers.
        episode: an `Episode` in that env.
        ax: where to draw; by default, on a new figure.
        legend: name the options.

    Returns:
        The axes.
    """
    seen = episode.observations if episode.task_observations is None else episode.task_observations
    seen = np.array(
        [x.get("position", x.get("observation")) if isinstance(x, dict) else x for x in seen]
    )
    if isinstance(env.unwrapped, ColoredRooms):
        points = seen[:, :2]
    elif seen.shape[1:] in ((), (2,)):
        points = (layout_of(env).cells[seen] if seen.ndim == 1 else seen)[:, ::-1]
    else:
        raise ValueError("a trajectory needs index or coords observations, not pixels")
    ax = draw_world(env, axes(ax))
    for option in np.unique(episode.options):
        steps = np.flatnonzero(episode.options == option)
        segments = np.unique(np.hstack([points[steps], points[steps + 1]]).round(1), axis=0)[
            : 20 * MAX_POINTS
        ]
        colour = option_colour(option)
        ax.add_collection(
            LineCollection(
                list(segments.reshape(-1, 2, 2)), colors=colour, linewidths=3, capstyle="round"
            )
        )
        rings = np.unique(points[steps[episode.switches[steps]]].round(1), axis=0)
        ax.plot(
            *rings.T,
            "o",
            markerfacecolor="white",
            markeredgecolor=colour,
            markeredgewidth=2,
            zorder=4,
        )
    if legend:
        _option_legend(ax, episode)
    return ax
