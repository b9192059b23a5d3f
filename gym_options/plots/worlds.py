"""Values and single options, drawn on a grid or on the robot's floor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._option_maps import grid_arrows, robot_poses
from gym_options._palette import FLOORS, WALL, option_colour
from gym_options.envs.errands import Errands
from gym_options.envs.grid import GridWorld
from gym_options.envs.robot import ColoredRooms
from gym_options.options import Option, TabularOptions, known_tables
from gym_options.plots.canvas import AS_TEXT, axes

MAX_ARROWS = 40
"""A larger floor shows an even sample of about this many arrows a side."""


def layout_of(env: Any) -> Any:
    """Return the map of a grid or of the errands."""
    if not isinstance(env.unwrapped, GridWorld | Errands):
        raise ValueError(f"env must be a grid (one, not a vector env), got {env}")
    return env.unwrapped.layout


def _marked(grid: GridWorld | Errands) -> Sequence[int]:
    """Return the positions of the goals, or of the landmarks."""
    return grid.landmark_positions if isinstance(grid, Errands) else grid.goal_states


def draw_world(env: Any, ax: Axes, colours: bool = True) -> Axes:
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
        layout = layout_of(env)
        ax.imshow(
            np.ma.masked_equal(layout.walls, False),
            cmap=ListedColormap([WALL]),
            interpolation="nearest",
        )
        goals = layout.cells[list(_marked(base))][:, ::-1]
    ax.plot(*goals.T, "*", color="#F5B700", mec=WALL, mew=0.7, markersize=9, zorder=5)
    for index, place in enumerate(goals if isinstance(base, Errands) else ()):
        ax.annotate(str(index), place, (4, 4), textcoords="offset points", weight="bold", zorder=6)
    ax.set(xticks=[], yticks=[])
    return ax


def draw_cells(env: Any, values: Any, ax: Axes, *, label: str | None, **style: Any) -> Axes:
    """Colour a grid by `values[cell]`, or the robot's floor by `values[x, y]` or their ravel."""
    if isinstance(base := env.unwrapped, ColoredRooms):
        plan = base.plan
        image = (values if values.ndim == 2 else values.reshape(plan.width, plan.height)).T
        style = {"origin": "lower", "extent": (0, plan.width, 0, plan.height), **style}
    else:
        image = np.full(base.layout.walls.shape, np.nan)
        image[~base.layout.walls] = values
    shown = ax.imshow(image, **{"cmap": "viridis", "interpolation": "nearest", **style})
    if label is not None:
        ax.figure.colorbar(shown, ax.inset_axes((1.04, 0, 0.05, 1))).set_label(label, **AS_TEXT)
    return draw_world(env, ax, colours=False)


def draw_arrows(env: Any, ax: Axes, arrows: NDArray[Any], colour: str) -> None:
    """Draw `arrows[cell, (down, right)]`, except on the goals. Landmarks lie under them."""
    base, (down, right), shown = env.unwrapped, arrows.T, np.hypot(*arrows.T) > 0.01
    if isinstance(base, ColoredRooms):
        cells, offset, down = np.argwhere(np.ones_like(base.plan.goal)), 0.5, -down
        shown &= ~base.plan.goal.ravel()
    else:
        cells, offset = base.layout.cells[:, ::-1], 0.0
        shown[list(base.goal_states if isinstance(base, GridWorld) else ())] = False
    stride = cells.max() // MAX_ARROWS + 1
    shown &= (cells % stride == stride // 2).all(axis=1)
    units: dict[str, Any] = dict.fromkeys(["angles", "scale_units", "units"], "xy")
    ax.quiver(
        *(cells[shown].T + offset),
        0.85 * stride * right[shown],
        0.85 * stride * down[shown],
        color=colour,
        scale=1,
        width=0.13 * stride,
        pivot="middle",
        headlength=3,
        headaxislength=2.8,
        zorder=5.5,
        **units,
    )


def value_map(
    env: Any, values: Any, ax: Axes | None = None, *, label: str | None = "value", **style: Any
) -> Axes:
    """Colour the floor by some values.

    Args:
        env: a grid, the errands or the robot's rooms.
        values: for a grid `[s]`, or `[s, choice]` of which the greatest is shown; NaN is blank.
            For the robot, a function of a batch of observations, shown at the best heading.
        ax: where to draw; by default, on a new figure.
        label: the colour bar's; None leaves it out.
        style: arguments of matplotlib's `imshow`, such as `cmap` and `vmin`.

    Returns:
        The axes.
    """
    if isinstance(base := env.unwrapped, ColoredRooms):
        plan, fine = base.plan, max(30 // max(base.plan.width, base.plan.height), 1)
        shape: tuple[int, ...] = fine * plan.width, fine * plan.height
        values = values(robot_poses(plan, fine))
    elif np.shape(values)[:1] != (shape := (len(layout_of(env).cells),)):
        raise ValueError(f"values must have {shape[0]} rows, one a state, got {np.shape(values)}")
    best = np.reshape(values, (*shape, -1)).max(axis=-1)
    return draw_cells(env, best, axes(ax), label=label, **style)


def _one(env: Any, options: Sequence[Option], index: int, task: int) -> TabularOptions:
    """Return one option as tables over the cells of a grid."""
    layout_of(env)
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
    option, ax = _one(env, options, index, task), draw_world(env, axes(ax))
    runs = option.initiation | (option.termination < 1)
    draw_arrows(env, ax, grid_arrows(option.policy[:, 0]) * runs, option_colour(index))
    return ax
