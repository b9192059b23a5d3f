"""All of an agent's options at a glance."""

import textwrap
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from gym_options import _checks as check
from gym_options._option_maps import OptionMaps, has_floor, option_maps
from gym_options._palette import option_colour
from gym_options._running import label
from gym_options.envs.errands import Errands
from gym_options.envs.vector import NativeVectorEnv
from gym_options.plots.canvas import AS_TEXT, axes
from gym_options.plots.worlds import draw_arrows, draw_cells, draw_world

MAX_SHOWN, MAX_COLUMNS, PANEL_INCHES = 16, 6, 2.3
# Neither gets as dark as the walls.
ENDING = LinearSegmentedColormap.from_list("ending", ["white", "#E0524D"])
CHOSEN = LinearSegmentedColormap.from_list("chosen", ["white", "#3D9BE0"])


def _one_copy(env: Any) -> gym.Env[Any, Any]:
    if isinstance(env, NativeVectorEnv):
        env = env.env
    elif isinstance(env, gym.vector.SyncVectorEnv):
        env = env.envs[0]
    if not isinstance(env, gym.Env) or not has_floor(env):
        raise ValueError(
            f"to draw options, env must be a grid, the errands or the robot's rooms, got {env!r}"
        )
    return env


def options(
    model: Any,
    env: Any,
    figure: Figure | None = None,
    *,
    which: Sequence[int] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw what each option does, where it ends, and where it is chosen.

    An arrow is the likeliest move, and as long as it is likely. For the robot it is the mean
    direction of the forward moves, and the other maps are means over the headings. In the errands,
    each option is drawn for the task in which it is chosen most.

    Args:
        model: any agent of this library, or just a sequence of options.
        env: a grid, the errands or the robot's rooms, with the wrappers that the model plays under.
        figure: where to draw; by default, on a new one.
        which: the options to draw; by default all, or the 16 that are chosen most.
        title: by default, it names the agent and the env.

    Returns:
        The figure, with a column for each option.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.agents import TabularOptionCritic
        >>> env = gym.make("FourRooms-v0")
        >>> agent = TabularOptionCritic(env, seed=0).learn(100_000)
        >>> options(agent, env).get_suptitle()
        'The options of TabularOptionCritic on FourRooms-v0'
    """
    env = _one_copy(env)
    base = env.unwrapped
    n_tasks = len(base.route or base.landmarks) if isinstance(base, Errands) else 1
    by_task = [option_maps(model, env, task) for task in range(n_tasks)]
    shares = np.array([maps.mu.mean(axis=0) for maps in by_task])
    n = shares.shape[1]
    if which is None:
        which = np.sort(np.argsort(-shares.mean(axis=0), kind="stable")[:MAX_SHOWN]).tolist()
    which = [check.integer("each of which", o, 0, n - 1) for o in which]
    blocks = -(-check.integer("the length of which", len(which), 1, 4 * MAX_SHOWN) // MAX_COLUMNS)
    columns = -(-len(which) // blocks)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_layout_engine("constrained")
    figure.set_size_inches(max(PANEL_INCHES * columns + 1.2, 5.5), 7.3 * blocks + 0.4)
    grid = figure.subplots(3 * blocks, columns, squeeze=False)
    panels = grid.reshape(blocks, 3, columns).transpose(0, 2, 1).reshape(-1, 3)
    for i, o in enumerate(which):
        task = int(shares[:, o].argmax())
        last = (i + 1) % columns == 0 or i + 1 == len(which)
        _draw_option(env, panels[i], by_task[task], o, shares[:, o], i % columns == 0, last)
    for ax in panels[len(which) :].flat:
        ax.remove()
    agent = "" if isinstance(model, Sequence) else f" of {type(model).__name__}"
    some = "The options" if len(which) == n else f"{len(which)} of the {n} options"
    world = base.spec.id if base.spec else type(base).__name__
    figure.suptitle(f"{some}{agent} on {world}" if title is None else title, **AS_TEXT)
    return figure


def _draw_option(
    env: Any, panels: Any, maps: OptionMaps, o: int, shares: Any, first: bool, last: bool
) -> None:
    """Fill an option's column. The first of a row has the labels, and the last the colour bars."""
    top, middle, bottom = panels
    draw_arrows(env, draw_world(env, top), maps.arrows[:, o], option_colour(o))
    name = textwrap.fill(maps.names[o], 26, max_lines=3)
    note = "\n(has memory: not drawn)" if np.isnan(maps.beta[:, o]).all() else ""
    top.set_title(name + note, fontsize="medium", **AS_TEXT)
    scale: dict[str, Any] = {"vmin": 0, "vmax": 1, "label": "" if last else None}
    draw_cells(env, maps.beta[:, o], middle, cmap=ENDING, **scale)
    is_agent = maps.value is not None
    if len(shares) > 1 and is_agent:
        bottom.bar(range(len(shares)), shares, color=option_colour(o))
        across = "stage of the route" if env.unwrapped.route else "wanted landmark"
        bottom.set(xlabel=across, ylim=(0, 1), box_aspect=0.9)
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
        bottom.yaxis.set_major_formatter(PercentFormatter(1))
        bottom.tick_params(labelleft=first)
        bottom.spines[["top", "right"]].set_visible(False)
    else:
        draw_cells(env, maps.mu[:, o], bottom, cmap=CHOSEN, **scale)
        bottom.set_xlabel(f"{shares.mean():.0%} " + ("on average" if is_agent else "of the cells"))
    if first:
        use = "chance of being chosen" if is_agent else "where it can start"
        for ax, row in zip(panels, ["policy", "chance of ending", use], strict=True):
            ax.set_ylabel(row)


def termination_densities(
    termination: ArrayLike, ax: Axes | None = None, *, names: Sequence[str] = ()
) -> Axes:
    """Draw how each option's probability of ending is spread over the states.

    Args:
        termination: `termination[s, o]`.
        ax: where to draw; by default, on a new figure.
        names: the options'.

    Returns:
        The axes.
    """
    from scipy.ndimage import gaussian_filter1d

    ax, betas = axes(ax), check.array("termination", termination, (None, None), 0, 1)
    x = np.linspace(0, 1, 200)
    for o, column in enumerate(betas.T):
        density = gaussian_filter1d(np.histogram(column, len(x), (0, 1))[0].astype(float), 6)
        ax.fill_between(
            x, o, o + 0.9 * density / density.max(), color=option_colour(o), linewidth=0
        )
    ax.set(xlabel="termination probability", ylabel="option", xlim=(0, 1))
    ax.set_ylim(-0.05, betas.shape[1] - 0.05)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    if len(names):
        rows = range(betas.shape[1])
        ax.set_yticks(rows, [label(o, names) for o in rows], **AS_TEXT)
    return ax
