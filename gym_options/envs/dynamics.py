"""Compiled dynamics: what they are, how an env gets them, and when they can stand in for it."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from gym_options import _checks as check
from gym_options._env_code import defined_in, wrappers_of
from gym_options._jit import accessor
from gym_options._records import named
from gym_options._states import is_finite

NO_LIMIT = 2**62
_ADDED_BY_MAKE = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_NOT_DYNAMICS = {"render", "close"}


def _always(_: Any) -> bool:
    return True


class Dynamics(NamedTuple):
    """An env's `reset` and `step`, as functions that numba can compile.

    Attributes:
        world: `world(env, copies)` returns a named tuple. Its `state[i]` is all that changes in
            copy `i`, and its other fields are constant.
        begin: `begin(world, i, stream)` starts an episode.
        move: `move(world, i, action, stream)` steps, and returns the reward and `terminated`.
        observe: `observe(world, i)` returns an integer for a Discrete space, and otherwise the
            observation's numbers as a flat array or tuple.
        fits: `fits(env)` says whether these functions describe this instance as it is now.
        holds_state: `holds_state(world)` checks a loaded state, if the functions have no bounds
            checks of their own.
    """

    world: Callable[[Any, int], Any]
    begin: Callable[..., None]
    move: Callable[..., tuple[float, bool]]
    observe: Callable[..., Any]
    fits: Callable[[Any], bool] = _always
    holds_state: Callable[[Any], bool] = _always


@runtime_checkable
class Evolving(Protocol):
    """An env that changes between episodes, and must be told of those that run in its name."""

    def evolve(self) -> float:
        """Make the changes that are due; return how many episodes can begin before the next."""

    def count_episodes(self, n: int) -> None:
        """Count `n` episodes that began in a compiled loop."""

    def progress(self) -> dict[str, Any]:
        """Return, as JSON, how far the changes have come."""

    def resume(self, progress: dict[str, Any]) -> None:
        """Take over the `progress` of an env, if it was made with the same arguments."""


class _Registration(NamedTuple):
    candidates: tuple[Dynamics, ...]
    methods: dict[str, CodeType]
    """The code of `step` and `reset`, and of the methods that they call, as it was registered."""


def _code_of(kind: type, name: str) -> CodeType | None:
    member = inspect.getattr_static(kind, name, None)
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return function.__code__ if inspect.isfunction(function) else None


def register(kind: type, *candidates: Dynamics) -> None:
    """Give a class dynamics. An instance gets the first of them that `fits` it."""
    methods, pending = {}, ["step", "reset"]
    while pending:
        name = pending.pop()
        if name not in methods and name not in _NOT_DYNAMICS and (code := _code_of(kind, name)):
            methods[name] = code
            pending += code.co_names
    # Kept on the class, it goes wherever the class is sent, as to the workers of a sweep.
    kind._compiled_dynamics = _Registration(candidates, methods)  # type: ignore[attr-defined]


def register_dynamics(
    env_class: type[gym.Env[Any, Any]],
    *,
    world: Callable[[Any, int], dict[str, Any]],
    begin: Callable[..., None],
    move: Callable[..., tuple[float, bool]],
    observe: Callable[..., Any],
    fits: Callable[[Any], bool] = _always,
) -> None:
    """Give an env's class the compiled loop. You vouch that these equal its `reset` and `step`.

    A subclass inherits them, unless it overrides `reset`, `step` or a method that those call.

    Args:
        env_class: its actions must be Discrete, and its observations a Box or made of Discrete
            parts.
        world: `world(env, copies)` returns a dict of arrays and numbers, which the other functions
            get as attributes. The array `"state"` has a row for each copy, and holds all that
            changes. It is called at each `learn` and after each callback, so it should be quick.
        begin: `begin(world, i, stream)` starts an episode in `world.state[i]`.
        move: `move(world, i, action, stream)` steps, and returns the reward and `terminated`.
        observe: `observe(world, i)` returns an integer for a Discrete space, and otherwise the
            observation's numbers as a flat array or tuple, with a Dict's keys sorted.
        fits: `fits(env)` says whether the functions describe this instance. By default they do.
    """
    if not (isinstance(env_class, type) and issubclass(env_class, gym.Env)):
        raise ValueError(f"env_class must be a subclass of gymnasium.Env, got {env_class!r}")
    for name, function in {"begin": begin, "move": move, "observe": observe}.items():
        if not inspect.isfunction(getattr(function, "py_func", function)):
            raise ValueError(f"{name} must be a plain function, got {function!r}")
    check.takes("begin", begin, "world", "i", "stream")
    check.takes("move", move, "world", "i", "action", "stream")
    check.takes("observe", observe, "world", "i")
    observe = accessor(getattr(observe, "py_func", observe))
    register(env_class, Dynamics(functools.partial(_named, world), begin, move, observe, fits))


def _named(world: Callable[[Any, int], dict[str, Any]], env: Any, copies: int) -> Any:
    """Check a user's world. Only its state is writable, since nothing else is saved."""
    fields = world(env, copies)
    state = fields.get("state") if isinstance(fields, dict) else None
    if not isinstance(state, np.ndarray) or state.shape[:1] != (copies,):
        raise ValueError(f'world must return a dict whose "state" is an array of {copies} rows')
    constants = {
        name: check.frozen(value.view()) if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
    }
    return named({**constants, "state": state.copy()})


def why_not_compiled(env: gym.Env[Any, Any]) -> str | None:
    """Name what keeps an env's dynamics from being known to equal stepping it, or return None."""
    base = env.unwrapped
    registration = getattr(type(base), "_compiled_dynamics", None)
    if registration is None:
        return f"{type(base).__name__} has no dynamics; see kernels.register_dynamics"
    for wrapper in wrappers_of(env):
        intact = defined_in(wrapper, "step") and defined_in(wrapper, "reset")
        if type(wrapper) not in _ADDED_BY_MAKE or not intact:
            return f"it is wrapped in {type(wrapper).__name__}"
    if base.render_mode == "human":
        return "it has a window"
    for name, code in registration.methods.items():
        if name in vars(base) or _code_of(type(base), name) != code:
            return f"its `{name}` is not the one that its dynamics were registered for"
    seen = base.observation_space
    if env.observation_space is not seen or env.action_space is not base.action_space:
        return "a wrapper has spaces of its own"
    if not isinstance(base.action_space, gym.spaces.Discrete):
        return "its actions are not Discrete"
    if not (isinstance(seen, gym.spaces.Box) or is_finite(seen)):
        return "its observations are neither a Box nor made of Discrete parts"
    return None


def dynamics_of(env: gym.Env[Any, Any]) -> Dynamics | None:
    """Return an env's dynamics, or None unless they are known to equal stepping it now."""
    if why_not_compiled(env):
        return None
    base: Any = env.unwrapped
    return next((x for x in base._compiled_dynamics.candidates if x.fits(base)), None)


def required_dynamics(env: gym.Env[Any, Any]) -> Dynamics:
    """Like `dynamics_of`, but say why if there are none."""
    if (dynamics := dynamics_of(env)) is None:
        reason = why_not_compiled(env) or "its dynamics do not fit this instance"
        raise ValueError(f"env cannot run compiled: {reason}")
    return dynamics


def time_limit(env: gym.Env[Any, Any]) -> int:
    """Return the number of steps after which an env's wrappers truncate an episode."""
    limits = [x._max_episode_steps for x in wrappers_of(env) if isinstance(x, TimeLimit)]
    return int(min([*limits, NO_LIMIT]))
