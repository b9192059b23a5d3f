"""Figures of learning curves, options, values and episodes, in colour-blind safe colours.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from gym_options import _checks as check
from gym_options._palette import FLOORS, PALETTE, WALL, option_colour
from gym_options.envs.errands import Errands
from gym_options.envs.grid import GridWorld
from gym_options.envs.layout import MOVES
from gym_options.envs.robot import ColoredRooms
from gym_options.options import Option, TabularOptions, known_tables

__all__ = [
    "learning_curves",
    "option_timeline",
    "policy_arrows",
    "termination_densities",
    "termination_map",
    "trajectory",
    "value_map",
]

MAX_POINTS = 4000
"""Longer curves and timelines are thinned to about this many points."""
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **place: Any) -> None:
    """Names stay text: no mathematics, and none dropped for a leading underscore."""
    legend = ax.legend(handles, ["-"] * len(handles), frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), **_AS_TEXT)


def learning_curves(
    curves: Any, ax: Axes | None = None, *, series: str = "returns", smooth: int = 1, unit: int = 1
) -> Axes:
    """Draw means with confidence bands.

    Args:
        curves: a `SweepResult`, or a dict of its `Curve`s by name.
        ax: where to draw; by default, on a new figure.
        series: which series of a `SweepResult` to draw.
        smooth: average this many neighbouring points.
        unit: the x distance between points.

    Returns:
        The axes.
    """
    ax, lines = _axes(ax), []
    if not isinstance(curves, Mapping):
        curves = curves.curves(series)
        ax.set_xlabel("episode")
        ax.set_ylabel({"returns": "return", "lengths": "steps"}.get(series, series), **_AS_TEXT)
    for i, curve in enumerate(curves.values()):
        table = np.vstack([unit * np.arange(len(curve[0])), *curve])
        width = max(check.integer("smooth", smooth), table.shape[1] // MAX_POINTS)
        firsts = np.arange(0, table.shape[1], width)
        x, mean, low, high = np.add.reduceat(table, firsts, axis=1) / np.diff(
            firsts, append=table.shape[1]
        )
        colours = [c for c in PALETTE if c != "#F0E442"]  # Yellow lines vanish on white.
        colour, style = colours[i % 7], ["-", "--", ":", "-."][i // 7 % 4]
        lines += ax.plot(x, mean, color=colour, linestyle=style, linewidth=1.5)
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    _legend(ax, lines, list(curves))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _layout(env: Any) -> Any:
    if not isinstance(env.unwrapped, GridWorld | Errands):
        raise ValueError(f"env must be a grid (one, not a vector env), got {env}")
    return env.unwrapped.layout


def _marked(grid: GridWorld | Errands) -> Sequence[int]:
    """Return the positions of the goals, or of the landmarks."""
    return grid.landmark_positions if isinstance(grid, Errands) else grid.goal_states


def _world(env: Any, ax: Axes, colours: bool = True) -> Axes:
    """Draw the walls and the goal of a grid or of the robot's floor."""
    base = env.unwrapped
    if isinstance(base, ColoredRooms):
        plan = base.plan
        if colours:
            extent = 0, plan.width, 0, plan.height
            ax.imshow(
                plan.colour.T,
                cmap=ListedColormap(FLOORS),
                vmin=-0.5,
                vmax=3.5,
                origin="lower",
                extent=extent,
            )
        sides = np.array([[[0, 0], [0, 1]], [[1, 0], [1, 1]], [[0, 0], [1, 0]], [[0, 1], [1, 1]]])
        walls = np.argwhere(plan.walls)
        ax.add_collection(
            LineCollection(
                list(walls[:, None, :2] + sides[walls[:, 2]]),
                colors=WALL,
                linewidths=3,
                capstyle="round",
            )
        )
        goals = np.argwhere(plan.goal).mean(axis=0, keepdims=True) + 0.5
    else:
        layout = _layout(env)
        ax.imshow(
            np.ma.masked_equal(layout.walls, False),
            cmap=ListedColormap([WALL]),
            interpolation="nearest",
        )
        goals = layout.cells[list(_marked(base))][:, ::-1]
    ax.plot(*goals.T, "*", color="#F5B700", markeredgecolor=WALL, markersize=12, zorder=5)
    ax.set(xticks=[], yticks=[])
    return ax


def value_map(
    env: Any, values: Any, ax: Axes | None = None, *, label: str | None = "value", **style: Any
) -> Axes:
    """Colour the floor by `values`; `label=None` leaves out the colour bar.

    For a grid they are `[s]`, or `[s, choice]` of which the greatest is shown; NaN is left blank.
    For the robot they are a function of a batch of observations, shown at the best heading.
    """
    ax, base = _axes(ax), env.unwrapped
    if isinstance(base, ColoredRooms):
        plan, fine = base.plan, max(30 // max(base.plan.width, base.plan.height), 1)
        x, y, heading = (
            np.indices((fine * plan.width, fine * plan.height, 12)).reshape(3, -1) + 0.5
        ) / fine
        colours = np.eye(4)[plan.colour[x.astype(int), y.astype(int)]]
        poses = np.column_stack([x, y, (heading * fine - 0.5) * np.pi / 6, colours]).astype(
            np.float32
        )
        image = np.reshape(values(poses), (fine * plan.width, fine * plan.height, -1)).max(axis=2).T
        style = {"origin": "lower", "extent": (0, plan.width, 0, plan.height), **style}
    else:
        layout = _layout(env)
        if np.shape(values)[:1] != (len(layout.cells),):
            raise ValueError(
                f"values must have {len(layout.cells)} rows, one a state, got {np.shape(values)}"
            )
        image = np.full(layout.walls.shape, np.nan)
        image[~layout.walls] = np.reshape(values, (len(layout.cells), -1)).max(axis=1)
    shown = ax.imshow(image, **{"cmap": "viridis", "interpolation": "nearest", **style})
    if label is not None:
        ax.figure.colorbar(shown, ax=ax, shrink=0.8).set_label(label, **_AS_TEXT)
    return _world(env, ax, colours=False)


def _one(env: Any, options: Sequence[Option], index: int, task: int) -> TabularOptions:
    """Return one option as tables over the cells of a grid."""
    _layout(env)
    if not isinstance(options, Sequence):
        raise ValueError(f"options must be a sequence, such as model.options; got {options!r}")
    index = check.integer("index", index, 0, len(options) - 1)
    option, grid = known_tables(options[index : index + 1], env), env.unwrapped
    if not isinstance(grid, Errands):
        check.choice("task, outside the errands,", task, [0])
        return option
    task = check.integer("task", task, 0, grid.n_tasks - 1)
    states = grid.state_of(task, np.arange(len(grid.layout.cells)))
    return TabularOptions(
        option.policy[states], option.termination[states], option.initiation[states]
    )


def termination_map(
    env: Any,
    options: Sequence[Option],
    index: int,
    ax: Axes | None = None,
    *,
    label: str | None = "termination",
    task: int = 0,
) -> Axes:
    """Colour a grid by one option's termination probabilities.

    Args:
        env: a grid, or the errands.
        options: options that can be written as tables, such as `model.options`.
        index: which of them to draw.
        ax: where to draw; by default, on a new figure.
        label: the colour bar's; None leaves it out.
        task: in the errands, the task to draw; it matters only if the option sees it.

    Returns:
        The axes.
    """
    return value_map(
        env,
        _one(env, options, index, task).termination,
        ax,
        label=label,
        cmap="cividis",
        vmin=0,
        vmax=1,
    )


def policy_arrows(
    env: Any, options: Sequence[Option], index: int, ax: Axes | None = None, *, task: int = 0
) -> Axes:
    """Draw one option's likeliest action wherever it can run. Longer arrows are likelier.

    Args:
        env: a grid, or the errands.
        options: options that can be written as tables, such as `model.options`.
        index: which of them to draw.
        ax: where to draw; by default, on a new figure.
        task: in the errands, the task to draw; it matters only if the option sees it.

    Returns:
        The axes.
    """
    ax, option, layout = _world(env, _axes(ax)), _one(env, options, index, task), _layout(env)
    runs = option.initiation[:, 0] | (option.termination[:, 0] < 1)
    runs[list(_marked(env.unwrapped))] = False
    policy, (row, column) = option.policy[runs, 0], layout.cells[runs].T
    down, right = 0.8 * np.array(MOVES)[policy.argmax(axis=1)].T * policy.max(axis=1)
    arrows: dict[str, Any] = {
        "angles": "xy",
        "scale_units": "xy",
        "scale": 1,
        "units": "xy",
        "width": 0.11,
        "pivot": "middle",
    }
    ax.quiver(
        column,
        row,
        right,
        down,
        color=option_colour(index),
        headlength=3.5,
        headaxislength=3.2,
        **arrows,
    )
    return ax


def _colours(options: NDArray[Any]) -> NDArray[np.float64]:
    used, index = np.unique(options, return_inverse=True)
    return np.array([to_rgb(option_colour(o)) for o in used]).reshape(-1, 3)[index]


def _option_legend(ax: Axes, options: NDArray[Any]) -> None:
    used = np.unique(options[options >= 0])
    if 0 < len(used) <= len(PALETTE):
        handles = [Line2D([], [], color=option_colour(o), linewidth=5) for o in used]
        _legend(
            ax, handles, [f"option {o}" for o in used], loc="center left", bbox_to_anchor=(1, 0.5)
        )


def option_timeline(episode: Any, ax: Axes | None = None) -> Axes:
    """Draw the option at each step of an `Episode`, with gaps at the switches (Figure 5.8)."""
    ax, n = _axes(ax), check.integer("the episode's length", len(episode.options))
    thinned = episode.options[:: max(n // MAX_POINTS, 1)]
    ax.imshow(_colours(thinned)[None], aspect="auto", extent=(0, n, 0, 1), interpolation="nearest")
    if n <= 500:
        ax.vlines(np.flatnonzero(episode.switches), 0, 1, color="white", linewidth=1.5)
    ax.set(xlabel="step", yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _option_legend(ax, episode.options)
    return ax


def trajectory(env: Any, episode: Any, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """Draw an `Episode` on its world, coloured by option, with rings at switches (Figure 5.11)."""
    ax, seen = _world(env, _axes(ax)), episode.observations
    seen = np.array(
        [x.get("position", x.get("observation")) if isinstance(x, dict) else x for x in seen]
    )
    if isinstance(env.unwrapped, ColoredRooms):
        points = seen[:, :2]
    elif seen.ndim <= 2:
        points = (_layout(env).cells[seen] if seen.ndim == 1 else seen)[:, ::-1]
    else:
        raise ValueError("a trajectory needs index or coords observations, not pixels")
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
        _option_legend(ax, episode.options)
    return ax


def termination_densities(termination: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw, for each option, the density of `termination[s, o]` over states (Figure 5.6)."""
    from scipy.ndimage import gaussian_filter1d

    ax, betas = _axes(ax), check.array("termination", termination, (None, None), 0, 1)
    x = np.linspace(0, 1, 200)
    for o, column in enumerate(betas.T):
        density = gaussian_filter1d(np.histogram(column, len(x), (0, 1))[0].astype(float), 6)
        ax.fill_between(
            x, o, o + 0.9 * density / density.max(), color=option_colour(o), linewidth=0
        )
    ax.set(xlabel="termination probability", ylabel="option", xlim=(0, 1))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
