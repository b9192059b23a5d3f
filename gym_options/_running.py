"""How agents and wrappers report the running option."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


class OptionState(NamedTuple):
    """The `state` that an agent's `predict` returns, with one entry for each env."""

    option: NDArray[np.int64]
    """The option that chose the action."""
    switched: NDArray[np.bool_]
    """Whether that option was chosen anew at this step (it may be the same one again)."""
    carried: NDArray[Any]
    """The probability that the option would have lasted until now, or a callable option's run."""


def show_option(env: gym.Env[Any, Any], option: int, switched: bool, name: str = "") -> None:
    """Tell an env which option takes its next steps, if it draws an option trail."""
    viewer = getattr(env.unwrapped, "option_viewer", None)
    if viewer is not None:
        viewer.show_option(option, switched, name)


def names_of(model: Any) -> list[str]:
    """Return the names of the options or subtasks that a model was given; "" stands for none."""
    for key in "option_names", "options", "policies":
        if isinstance(given := getattr(model, "__dict__", {}).get(key), Sequence):
            listed = getattr(given, "names", given)
            return [x if isinstance(x, str) else getattr(x, "name", "") for x in listed]
    return []


def label(option: int, names: Sequence[str]) -> str:
    """Return an option's name for a legend or a table, or its number if it has none."""
    return " ".join("".join(names[option : option + 1]).split()) or f"option {option}"


def usage_logs(steps: NDArray[Any], names: Sequence[str]) -> dict[str, float]:
    """Return the options' shares of some steps as `options/usage_0`, and also as `usage/0_NAME`.

    A name keeps only its letters and digits, since SB3 writes keys into a CSV header as they are.
    """
    shares = (steps / (steps.sum() or 1)).tolist()
    logs = {f"options/usage_{o}": share for o, share in enumerate(shares)}
    for o, name in enumerate(names):
        if words := re.findall(r"\w+", name):
            logs["_".join([f"usage/{o}", *words])] = shares[o]
    return logs


def option_statistics(steps: NDArray[Any], started: int, episodes: int) -> dict[str, Any]:
    """Return the options' starts, mean duration, shares of the steps and rate of ending.

    Args:
        steps: how many steps each option took.
        started: how often an option was chosen.
        episodes: how many of those choices began an episode, and so followed no termination.
    """
    total = float(steps.sum())
    return {
        "started": started,
        "mean_duration": total / max(started, 1),
        "usage": steps / max(total, 1),
        "termination_rate": max(started - episodes, 0) / max(total - episodes, 1),
    }


def options_so_far(state: Any, episode_start: Any, *, n: int, none: int) -> NDArray[np.int64]:
    """Return each of `n` envs' option, given the arguments of `predict`; `none` at a start."""
    if state is None:
        return np.full(n, none)
    if [np.shape(part) for part in state] != [(n,)] * 3:
        raise ValueError(f"state must be what predict returned for the same {n} envs")
    starts = np.broadcast_to(False if episode_start is None else episode_start, n)
    return np.where(starts, none, state[0])


def diversity(distances: NDArray[Any], usage: NDArray[Any]) -> float:
    """How far options differ where they are used, from 0 to 1.

    It is the mean total variation between the running option's policy and that of an option drawn
    by its share of the steps, over its greatest value for that many options.

    Args:
        distances: `[i, o]`, the total variation from the running option at each of some steps.
        usage: each option's share of the steps.
    """
    n = len(usage)
    return 0.0 if n == 1 else min(float(distances.mean(axis=0) @ usage) * n / (n - 1), 1.0)
