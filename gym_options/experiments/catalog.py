"""Agents and envs by name, and what to give an agent that needs more than an env."""

from __future__ import annotations

import functools
import inspect
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from gym_options import _checks as check
from gym_options import agents
from gym_options._states import States, is_finite
from gym_options.mdp import FiniteMDP

STOCK = {"ppo": "PPO", "a2c": "A2C", "dqn": "DQN"}
MAP_SUFFIXES = ".txt", ".map", ".csv", ".tsv"
"""A missing file with one of these is reported as that, not as an unknown id."""
OPTION_SETS = ("primitive", "hallway", "random", "eigen", "bottleneck")


def agent_class(name: str) -> Any:
    """Find one of our agents, PPO, A2C or DQN, whatever the case and dashes; or `module:name`."""
    known = {
        n.lower(): f"gym_options.agents:{n}" for n in agents.__all__ if n != "OptionCriticPolicy"
    }
    known |= {key: f"stable_baselines3:{n}" for key, n in STOCK.items()}
    path = name if ":" in name else known.get(name.lower().replace("-", "").replace("_", ""))
    if path is None:
        names = ", ".join(path.split(":")[1] for path in known.values())
        raise ValueError(f"unknown agent {name!r}; choose from {names}, or give module:name")
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the agent {name!r}: {error}") from None


def resolve_env(env: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Turn a Gymnasium id or a map file into an id and settings that need no file."""
    is_file = os.path.isfile(os.path.expanduser(env))
    if env in gym.registry or not (is_file or env.lower().endswith(MAP_SUFFIXES)):
        return env, settings
    if "layout" in settings:
        raise ValueError(f"the env {env} is a map already; leave out the setting layout")
    from gym_options.envs.layout import map_lines

    lines = list(map_lines(Path(env)))
    is_plan = "legend" not in settings and {"*", "+"} <= set("".join(lines))
    return "ColoredRooms-v0" if is_plan else "GridWorld-v0", {**settings, "layout": lines}


def make_env(env: Any, **settings: Any) -> gym.Env[Any, Any]:
    """`gym.make`, with a ValueError for an unknown id or setting."""
    try:
        return gym.make(env, **settings)
    except (gym.error.Error, TypeError, ImportError) as error:
        raise ValueError(
            f"cannot make the env {getattr(env, 'id', env)!r}: {str(error).split(' was raised')[0]}"
        ) from None


def option_set(names: str, env: gym.Env[Any, Any]) -> Any:
    """Join sets of options, as in "hallway+primitive"."""
    from gym_options import discovery, options

    makers: dict[str, Callable[[], Any]] = {
        "primitive": lambda: options.primitive_options(env),
        "random": lambda: options.random_options(env),
        "hallway": lambda: discovery.hallway_options(env),
        "eigen": lambda: discovery.eigenoptions(FiniteMDP.from_env(env), 8),
        "bottleneck": lambda: discovery.bottleneck_options(FiniteMDP.from_env(env), 4),
    }
    first, *rest = (
        makers[check.choice("options", name, OPTION_SETS)]() for name in names.split("+")
    )
    return sum(rest, first)


def default_features(env: gym.Env[Any, Any]) -> Any:
    """One-hot for numbered states, the paper's for the robot, and tiles for a small bounded Box."""
    from gym_options import features

    space, plan = env.observation_space, getattr(env.unwrapped, "plan", None)
    if isinstance(space, gym.spaces.Discrete):
        return features.OneHot(space)
    if is_finite(space):
        return features.OneHot(States(space).n)
    if plan is not None and space == env.unwrapped.observation_space:
        return features.robot_features(plan.width, plan.height)
    if not isinstance(space, gym.spaces.Box) or not space.is_bounded() or space.low.size > 6:
        raise ValueError(f"there are no default features for {space}; pass features in Python")
    return features.TileCoding(space, tiles=8 if space.low.size <= 4 else 5)


def is_semi_markov(kind: Any) -> bool:
    """Whether an agent class acts on an `SMDPWrapper`."""
    return any(base.__name__ == "SMDPAlgorithm" for base in getattr(kind, "__mro__", ()))


def wrap_for(kind: Any, env: gym.Env[Any, Any], settings: dict[str, Any]) -> gym.Env[Any, Any]:
    """Wrap an env for an agent that needs it, taking "options" and "gamma" out of `settings`."""
    if not is_semi_markov(kind) or env.has_wrapper_attr("smdp"):
        return env
    from gym_options.wrappers import SMDPWrapper

    return SMDPWrapper(
        env, _options(settings.pop("options", None), env), settings.pop("gamma", 0.99)
    )


def _options(given: Any, env: gym.Env[Any, Any]) -> Any:
    if given is None:
        raise ValueError(
            f"this agent needs the setting options: any of {', '.join(OPTION_SETS)}, joined by +"
        )
    return option_set(given, env) if isinstance(given, str) else given


def make_agent(
    kind: Any, env: gym.Env[Any, Any], seed: int | None, settings: dict[str, Any]
) -> Any:
    """Call a class or factory as `kind(env, seed=seed, **settings)`, filling in what it lacks.

    An SB3 class gets the policy that fits the env, a linear agent gets `default_features`, and the
    settings `options` (such as "hallway+primitive") and `preset` may be names.
    """
    settings = dict(settings)
    env = wrap_for(kind, env, settings)
    parameters = inspect.signature(kind).parameters
    needed = {
        name for name, parameter in parameters.items() if parameter.default is parameter.empty
    }
    if "options" in needed or "options" in settings:
        settings["options"] = _options(settings.get("options"), env)
    if "features" in needed and "features" not in settings:
        settings["features"] = default_features(env)
    arguments: list[Any] = [env]
    if next(iter(parameters), None) == "policy":
        shape = env.observation_space.shape
        fitting = (
            "MultiInputPolicy"
            if shape is None
            else "CnnPolicy"
            if len(shape) == 3 and sorted(shape)[1] >= 36
            else "MlpPolicy"
        )
        arguments.insert(0, settings.pop("policy", fitting))
    if "preset" in settings and hasattr(kind, "from_preset"):
        kind = functools.partial(kind.from_preset, settings.pop("preset"))
    try:
        return kind(*arguments, seed=seed, **settings)
    except (TypeError, AssertionError) as error:
        raise ValueError(f"cannot make the agent: {error}") from error
