"""Checks of what the deep agents are given: spaces, observations and layer sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_options import _checks as check
from gym_options.agents.deep.batches import stack

SUPPORTED = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def parts_of(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    """Return the parts of a Dict space by key, or any other space under the key None."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def check_observation_space(space: spaces.Space[Any]) -> None:
    """Refuse the observation spaces on which SB3 crashes or is silently wrong."""
    parts = parts_of(space)
    for key, part in parts.items():
        if not isinstance(part, SUPPORTED):
            way_out = "wrap env in gymnasium.wrappers.FlattenObservation"
            if not _flattens(part):
                kept = [name for name in parts if isinstance(parts[name], SUPPORTED)]
                way_out = (
                    f"wrap env in gymnasium.wrappers.FilterObservation(env, {kept})"
                    if kept
                    else "use gymnasium.wrappers.TransformObservation to turn it into numbers"
                )
            raise ValueError(
                "env must have a Box, Discrete, MultiDiscrete or MultiBinary observation space, or "
                f"a flat Dict of them, got {type(part).__name__}"
                f"{'' if key is None else f' under {key!r}'}; {way_out}"
            )
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and part.start.any():
            raise ValueError(
                f"env's observation space {part} must start at 0; "
                "wrap env in gymnasium.wrappers.FlattenObservation"
            )


def _flattens(space: spaces.Space[Any]) -> bool:
    try:
        return isinstance(spaces.flatten_space(space), spaces.Box)
    except NotImplementedError:
        return False


def check_observations(observation: Any, space: spaces.Space[Any]) -> None:
    """Refuse missing keys, and numbered states that the space does not have."""
    if (
        isinstance(observation, tuple)
        and len(observation) == 2
        and isinstance(observation[1], dict)
    ):
        raise ValueError(
            "observation is the tuple (observation, info) that Gymnasium's reset returns; pass its "
            "first entry"
        )
    for key, part in parts_of(space).items():
        if key is not None and not (isinstance(observation, Mapping) and key in observation):
            raise ValueError(f"the observation lacks the key {key!r} of {space}")
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            given = np.asarray(observation if key is None else observation[key])
            sizes = part.n if isinstance(part, spaces.Discrete) else part.nvec
            fits = given.shape[given.ndim - np.ndim(sizes) :] == np.shape(sizes)
            if fits and not ((given >= 0) & (given < sizes)).all():
                outside = given[(given < 0) | (given >= sizes)].flat[0]
                raise ValueError(f"the observation {outside} is outside {part}")


def as_batch(observations: Any, space: spaces.Space[Any]) -> Any:
    """Turn a list of Dict observations, or a dict of batches and single parts, into a batch."""
    if not isinstance(space, spaces.Dict):
        return observations
    if isinstance(observations, list) and observations:
        return stack(observations)
    check_observations(observations, space)
    parts = {key: np.asarray(observations[key]) for key in space}
    axes = {key: len(space[key].shape or ()) for key in space}
    sizes = {len(x) for key, x in parts.items() if x.ndim > axes[key]}
    if len(sizes) > 1:
        raise ValueError(f"the observations' parts hold different numbers of them: {sorted(sizes)}")
    return {
        key: x if x.ndim > axes[key] or not sizes else np.repeat(x[None], max(sizes), axis=0)
        for key, x in parts.items()
    }


def layer_sizes(net_arch: Any) -> dict[str, list[int]]:
    """Return the hidden sizes under "pi" and "vf", given any of SB3's forms of `net_arch`."""
    if isinstance(net_arch, list | tuple) and len(net_arch) == 1 and isinstance(net_arch[0], dict):
        net_arch = net_arch[0]
    if not isinstance(net_arch, dict):
        net_arch = {"pi": net_arch, "vf": net_arch}
    sizes: dict[str, list[int]] = {"pi": [], "vf": []}
    if {"vf", "qf"} <= net_arch.keys():
        raise ValueError("net_arch takes one of the keys 'vf' and 'qf', which mean the same")
    for key, layers in net_arch.items():
        check.choice("each key of net_arch", key, ["pi", "vf", "qf"])
        if not isinstance(layers, list | tuple):
            raise ValueError(f"net_arch must list the hidden layers' sizes, got {layers!r}")
        sizes["pi" if key == "pi" else "vf"] = [
            check.integer("each size in net_arch", size) for size in layers
        ]
    return sizes


def critic_sizes(net_arch: Any, agent: str) -> list[int]:
    """Return the hidden sizes of an agent that learns only values."""
    sizes = layer_sizes(net_arch)
    if sizes["pi"] not in ([], sizes["vf"]):
        raise ValueError(f"{agent} has no actor, so net_arch cannot have sizes under 'pi'")
    return sizes["vf"]
