"""Agents and envs by name, and what to give an agent that needs more than an env."""

import ast
import functools
import inspect
import os
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from gym_options import _checks as check
from gym_options import agents
from gym_options._states import States, is_finite
from gym_options.execution import options_for
from gym_options.experiments.layers import has_base, is_env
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
    return _imported("agent", path)


def _imported(what: str, path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import the {what} {path!r}: {error}") from None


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


def make_env(env: Any, num_envs: int | None = None, **settings: Any) -> Any:
    """`gym.make` or `gym.make_vec`, with a ValueError for an unknown id or setting."""
    try:
        return gym.make_vec(env, num_envs, **settings) if num_envs else gym.make(env, **settings)
    except (gym.error.Error, TypeError, ImportError) as error:
        cause = str(error).split(" was raised")[0]
        if isinstance(error, gym.error.UnregisteredEnv):
            cause += f" If a package registers it, write module:{env}."
        raise ValueError(f"cannot make the env {getattr(env, 'id', env)!r}: {cause}") from None


def wrapper_of(given: Any) -> Callable[[Any], Any]:
    """Find `module:Name`, or one of Gymnasium's; literal arguments may follow in brackets."""
    if callable(given):
        return given
    name, bracket, rest = str(given).partition("(")
    wrapper = _imported("wrapper", name if {":", "."} & {*name} else f"gymnasium.wrappers:{name}")
    try:
        call: Any = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
        arguments = [ast.literal_eval(x) for x in call.args]
        named = {x.arg: ast.literal_eval(x.value) for x in call.keywords}
    except SyntaxError, ValueError, AttributeError:
        raise ValueError(f"the arguments of the wrapper {given!r} must be literals") from None
    return functools.partial(_wrap, wrapper, arguments, named)


def _wrap(wrapper: Any, arguments: list[Any], named: dict[str, Any], env: Any) -> Any:
    try:
        return wrapper(env, *arguments, **named)
    except (TypeError, AssertionError, AttributeError, KeyError) as error:
        name = getattr(wrapper, "__name__", wrapper)
        raise ValueError(f"cannot wrap the env in {name}: {error!r}") from error


def make_wrapped(make: Callable[[], Any], wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    """Make an env, and put wrappers around it, the first innermost."""
    env = make()
    for wrapper in wrappers:
        if not is_env(env := wrapper(env)):
            raise ValueError(f"a wrapper must return an env, got {env!r}")
    return env


def _has_native_copies(make: Any) -> bool:
    """Whether `make` is a bare `make_env` of an id that has one of our vector forms."""
    if getattr(make, "func", None) is not make_env:
        return False
    spec = gym.registry.get(getattr(make.args[0], "id", make.args[0]).removeprefix("gym_options:"))
    return spec is not None and "gym_options." in str(spec.vector_entry_point)


def make_copies(kind: Any, make: Callable[..., Any], settings: dict[str, Any], n: int) -> Any:
    """Make the env for an agent: one, or a `VecEnv` of `n`. See `wrap_for` about `settings`."""
    if n == 1 or takes_one_env(kind):
        return wrap_for(kind, make(), settings)
    from stable_baselines3.common.env_util import make_vec_env

    from gym_options.envs.vec_env import VecEnvAdapter

    if _has_native_copies(make) and not is_semi_markov(kind):
        return VecEnvAdapter(make(num_envs=n))
    given = dict(settings)

    def make_copy() -> gym.Env[Any, Any]:
        settings.update(given)
        if not isinstance(env := make(), gym.Env):
            raise ValueError("env is a vector env already; leave out n_envs")
        return wrap_for(kind, env, settings)

    return make_vec_env(make_copy, n)


def played_env(
    kind: Any, make: Callable[..., Any], settings: dict[str, Any], n: int, seed: int
) -> Any:
    """Make an env as the agent plays it. A factory may add wrappers, so it is asked."""
    env = make_copies(kind, make, settings := dict(settings), n)
    if inspect.isclass(kind):
        return env
    own = getattr(make_agent(kind, env, seed, settings), "env", None)
    return own if is_env(own) else env


def option_set(names: str, env: gym.Env[Any, Any]) -> Any:
    """Join sets of options, as in "hallway+primitive". `module:name` is a set of the user's."""
    from gym_options import discovery, options

    makers: dict[str, Callable[[], Any]] = {
        "primitive": lambda: options.primitive_options(env),
        "random": lambda: options.random_options(env),
        "hallway": lambda: discovery.hallway_options(env),
        "eigen": lambda: discovery.eigenoptions(FiniteMDP.from_env(env), 8),
        "bottleneck": lambda: discovery.bottleneck_options(FiniteMDP.from_env(env), 4),
    }
    sets: list[Any] = [
        options_for(_imported("options", name), env)
        if ":" in name
        else makers[check.choice("options", name, OPTION_SETS)]()
        for name in names.split("+")
    ]
    return sum(sets[1:], sets[0])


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


def _has_base(kind: Any, package: str, name: str) -> bool:
    """`has_base`, for a class or a `functools.partial` of one."""
    return has_base(getattr(kind, "func", kind), package, name)


def is_semi_markov(kind: Any) -> bool:
    """Whether an agent class acts on an `SMDPWrapper`."""
    return _has_base(kind, "gym_options", "SMDPAlgorithm")


def takes_one_env(kind: Any) -> bool:
    """Whether an agent class is tabular or linear."""
    return _has_base(kind, "gym_options", "Agent")


def wrap_for(kind: Any, env: Any, settings: dict[str, Any]) -> Any:
    """Wrap an env for an agent that needs it, taking "options" and "gamma" out of `settings`."""
    is_stock = _has_base(kind, "stable_baselines3", "BaseAlgorithm") and not _has_base(
        kind, "gym_options", "DeepAlgorithm"
    )
    if is_stock and isinstance(env, gym.vector.VectorEnv):
        from gym_options.envs.vec_env import VecEnvAdapter

        return VecEnvAdapter(env)
    if not (is_semi_markov(kind) and isinstance(env, gym.Env)) or env.has_wrapper_attr("smdp"):
        return env
    from gym_options.wrappers import SMDPWrapper

    return SMDPWrapper(
        env, given_options(settings.pop("options", None), env), settings.pop("gamma", 0.99)
    )


def given_options(given: Any, env: gym.Env[Any, Any]) -> Any:
    """Return options that are given by name, by a function of the env, or as they are."""
    if given is None:
        raise ValueError(
            f"this agent needs the setting options: any of {', '.join(OPTION_SETS)}, joined by +"
        )
    return option_set(given, env) if isinstance(given, str) else options_for(given, env)


def make_agent(kind: Any, env: Any, seed: int | None, settings: dict[str, Any]) -> Any:
    """Call a class or factory as `kind(env, seed=seed, **settings)`, filling in what it lacks.

    An SB3 class gets the policy that fits the env, a linear agent gets `default_features`, and the
    settings `options` (such as "hallway+primitive") and `preset` may be names.
    """
    settings = dict(settings)
    env = wrap_for(kind, env, settings)
    parameters = check.signature_of(kind).parameters
    needed = {
        name for name, parameter in parameters.items() if parameter.default is parameter.empty
    }
    if "options" in needed or "options" in settings:
        settings["options"] = given_options(settings.get("options"), env)
    if isinstance(settings.get("subtasks"), str):
        settings["subtasks"] = _imported("subtasks", settings["subtasks"])
    if "features" in needed and "features" not in settings:
        settings["features"] = default_features(env)
    arguments: list[Any] = [env]
    if next(iter(parameters), None) == "policy":
        shape = getattr(env, "single_observation_space", env.observation_space).shape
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
