"""Whether stepping an env is known to follow its model: the check of planners and agents alike."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv

# Their `step` and `reset` may watch or end episodes, but leave transitions and rewards alone.
_HARMLESS = {
    "gymnasium.core.ObservationWrapper",
    "gymnasium.core.Wrapper",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.rendering.HumanRendering",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "stable_baselines3.common.monitor.Monitor",
}


def leaves_observations(wrapper_class: str) -> bool:
    """Whether the `step` and `reset` of the class with this full name pass observations on."""
    return wrapper_class in _HARMLESS - {"gymnasium.core.ObservationWrapper"}


def wrappers_of(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """Yield an env's wrappers, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def defined_in(env: gym.Env[Any, Any], method: str) -> str:
    """Return the full name of the class whose `method` runs, or "" if that has been replaced."""
    owner = next((kind for kind in type(env).__mro__ if method in vars(kind)), None)
    if owner is None or method in vars(env):
        return ""
    # Classes of others may get their methods from anywhere, as from a decorator.
    known = owner.__module__.startswith(("gymnasium.", "gym_options."))
    if known and getattr(vars(owner)[method], "__module__", None) != owner.__module__:
        return ""
    return f"{owner.__module__}.{owner.__name__}"


@runtime_checkable
class _Observed(Protocol):
    def observer(self) -> Callable[[int], Any]: ...


def observer_of(env: gym.Env[Any, Any]) -> Callable[[int], Any] | None:
    """Return the map from a state to its observation, or None if others' code has a part in it."""
    base = env.unwrapped
    changed = any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in wrappers_of(env))
    if changed or not defined_in(base, "observe").startswith("gym_options."):
        return None
    return base.observer() if isinstance(base, _Observed) else None


def _has_model(kind: type) -> bool:
    """Whether a class's own body defines or uses `P` or `mdp`."""
    functions = filter(inspect.isfunction, vars(kind).values())
    names = {*vars(kind), *(name for f in functions for name in f.__code__.co_names)}
    return bool(names & {"P", "mdp"})


def _overrider(env: gym.Env[Any, Any], method: str) -> type | None:
    """Return the class that overrides the `method` of a parent which has the model already."""
    classes = [kind for kind in type(env).__mro__ if kind not in gym.Env.__mro__]
    owners = [kind for kind in classes if method in vars(kind)]
    if len(owners) < 2:
        return None
    parents = classes[classes.index(owners[0]) + 1 :]
    fills_in_a_template = any(map(_has_model, classes)) and not any(map(_has_model, parents))
    return None if fills_in_a_template else owners[0]


def departure_from_model(env: gym.Env[Any, Any]) -> str | None:
    """Name whatever may make an env's states, actions or rewards differ from its `P`, or None.

    The class that brings `P` is trusted to follow it. Code added to that class is not.
    """
    for wrapper in wrappers_of(env):
        name, inner = type(wrapper).__name__, wrapper.env
        for method in ("step", "reset"):
            if defined_in(wrapper, method) not in _HARMLESS:
                return f"it is wrapped in {name}, which has its own `{method}`"
        if wrapper.action_space != inner.action_space:
            return f"it is wrapped in {name}, which has other actions"
        if isinstance(wrapper.observation_space, Discrete) and (
            isinstance(wrapper, gym.ObservationWrapper)
            or wrapper.observation_space != inner.observation_space
        ):
            return f"it is wrapped in {name}, which may renumber the states"

    base = env.unwrapped
    numbers_states = hasattr(type(base), "observe") and isinstance(base.observation_space, Discrete)
    for method in ("step", "reset", "observe") if numbers_states else ("step", "reset"):
        if not defined_in(base, method):
            return f"its `{method}` has been replaced"
        if overrider := _overrider(base, method):
            return f"{overrider.__name__} overrides `{method}`"
    if getattr(base, "fickle_passenger", False):
        return "`P` leaves out fickle_passenger=True"
    return None


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """The attribute comes first, since all of ale-py's envs share one `metadata`."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
