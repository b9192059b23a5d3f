"""Looking inside any env: its wrappers, and a vector env's copies, wherever they run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper


def is_sb3(env: Any) -> bool:
    """Whether `env` is an SB3 `VecEnv`. This does not import SB3, which loads torch."""
    return derives_from(env, "stable_baselines3", "VecEnv")


def has_base(kind: Any, package: str, name: str) -> bool:
    """`issubclass` for a class that is too costly to import. What is no class has no bases."""
    bases = getattr(kind, "__mro__", ())
    return any(c.__name__ == name and str(c.__module__).startswith(package) for c in bases)


def derives_from(value: Any, package: str, name: str) -> bool:
    """`isinstance` for such a class."""
    return has_base(type(value), package, name)


def is_tabular_or_linear(model: Any) -> bool:
    """Whether a model is one of this library's agents that run a compiled rule."""
    return derives_from(model, "gym_options", "Agent")


def is_env(value: Any) -> bool:
    """Whether `value` is an env of any kind."""
    return isinstance(value, gym.Env | VectorEnv) or is_sb3(value)


def layers(env: Any) -> list[Any]:
    """Return `env` and all that it wraps, outermost first. A vector env's copies are left out."""
    if isinstance(env, gym.Wrapper | VectorWrapper):
        return [env, *layers(env.env)]
    if is_sb3(env):
        from stable_baselines3.common.vec_env import VecEnvWrapper

        from gym_options.envs.vec_env import VecEnvAdapter

        if isinstance(env, VecEnvWrapper):
            return [env, *layers(env.venv)]
        if isinstance(env, VecEnvAdapter):
            return [env, *layers(env.env)]
    return [env]


def local_copies(env: Any) -> list[gym.Env[Any, Any]]:
    """Return the single envs that make up `env` in this process."""
    if isinstance(env, gym.Env):
        return [env]
    base = layers(env)[-1]
    if isinstance(base, SyncVectorEnv) or derives_from(base, "stable_baselines3", "DummyVecEnv"):
        return list(base.envs)
    return []


def _remote_call(env: Any) -> Callable[..., Any] | None:
    """Return what calls a method, by name, of each copy that lives in a worker process."""
    base = layers(env)[-1]
    if isinstance(base, AsyncVectorEnv):
        return base.call
    return base.env_method if derives_from(base, "stable_baselines3", "SubprocVecEnv") else None


def has_copies(env: Any) -> bool:
    """Whether `env` is made of single envs. A native vector env is not."""
    return bool(local_copies(env)) or _remote_call(env) is not None


# A worker can only be asked to call a method of its env. Unpickling one of the functions below
# makes it import this module, and so gain the method that hands the env to that function.
gym.Env._gym_options_visit = lambda env, function, *arguments: function(env, *arguments)  # type: ignore[attr-defined]

_companions: dict[tuple[int, type], Any] = {}


def _open(env: gym.Env[Any, Any], kind: type, *arguments: Any) -> None:
    _companions[id(env), kind] = kind(env, *arguments)


def _ask(env: gym.Env[Any, Any], kind: type, method: str) -> Any:
    return getattr(_companions[id(env), kind], method)()


def _close(env: gym.Env[Any, Any], kind: type) -> None:
    _companions.pop((id(env), kind)).close()


@contextlib.contextmanager
def beside_each_copy(env: Any, kind: type, *arguments: Any) -> Iterator[Callable[[str], Any]]:
    """Keep a `kind(copy, *arguments)` in the process of each copy, and `close` it at the end.

    Yields:
        A function that calls the named method of each, and returns their answers.
    """
    if (call := _remote_call(env)) is not None:
        visit = functools.partial(call, "_gym_options_visit")
        visit(_open, kind, *arguments)
        try:
            yield lambda method: visit(_ask, kind, method)
        finally:
            visit(_close, kind)
        return
    with contextlib.ExitStack() as stack:
        companions = [
            stack.enter_context(contextlib.closing(kind(copy, *arguments)))
            for copy in local_copies(env)
        ]
        yield lambda method: [getattr(companion, method)() for companion in companions]


@contextlib.contextmanager
def intercepted(layer: Any, method: str, around: Callable[..., Any]) -> Iterator[None]:
    """Turn `layer.method(...)` into `around(layer.method, ...)` for a while.

    Unlike a new wrapper, this reaches any depth of an env that others already hold.
    """
    own, inner = vars(layer).get(method), getattr(layer, method)
    setattr(layer, method, functools.update_wrapper(functools.partial(around, inner), inner))
    try:
        yield
    finally:
        if own is None:
            delattr(layer, method)
        else:
            setattr(layer, method, own)
