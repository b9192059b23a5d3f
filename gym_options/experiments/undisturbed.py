"""Evaluating a model without changing it, its normalisers or the env that it trains on."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from gym_options.experiments.layers import (
    beside_each_copy,
    derives_from,
    is_env,
    is_sb3,
    layers,
    local_copies,
)
from gym_options.experiments.randomness import GLOBAL_GENERATORS, global_seed
from gym_options.experiments.snapshots import Snapshot

NORMALISERS = (
    *(wrappers.NormalizeObservation, wrappers.NormalizeReward),
    *(wrappers.vector.NormalizeObservation, wrappers.vector.NormalizeReward),
)
_RECORDERS = "RecordVideo", "RenderCollection", "HumanRendering", "VecVideoRecorder"
_OUTPUTS = "option_viewer", "return_queue", "length_queue", "time_queue"
"""These wrappers and attributes are there to show what was played, so they keep it."""


def is_vec_normalize(layer: Any) -> bool:
    """Whether a layer of an env is SB3's `VecNormalize`."""
    return derives_from(layer, "stable_baselines3", "VecNormalize")


class _Guard:
    """Freezes the normalisers among an env's layers; with `whole`, can undo all else too."""

    def __init__(self, env: Any, whole: bool) -> None:
        self._layers = stack = layers(env)
        elsewhere = [] if isinstance(env, gym.Env) else local_copies(env)
        outputs = [vars(layer).get(name) for layer in stack for name in _OUTPUTS]
        self._normalisers = Snapshot(leave=[*stack, *elsewhere])
        self._rest = Snapshot(
            leave=[*stack, *elsewhere, *outputs],
            packages=[type(layer).__module__.partition(".")[0] for layer in stack],
        )
        self._rewindable = not (whole and self._rest.add(vars(stack[-1])).opaque)
        for layer in stack:
            if whole and type(layer).__name__ not in _RECORDERS:
                self._rest.add(vars(layer))
            if isinstance(layer, NORMALISERS):
                self._normalisers.add(vars(layer))
                layer.update_running_mean = False
            elif is_vec_normalize(layer):
                self._normalisers.add(vars(layer))
                layer.training = False

    def rewindable(self) -> bool:
        """Whether all of the innermost env's state could be noted."""
        return self._rewindable

    def rewind(self) -> None:
        base = vars(self._layers[-1])
        window = {key: x for key, x in base.items() if type(x).__module__.startswith("pygame")}
        self._rest.restore()
        base |= window

    def close(self) -> None:
        self._normalisers.restore()


def trains_on(model: Any, env: Any) -> bool:
    """Whether stepping `env` moves the model's own env."""

    def bases(env: Any) -> set[int]:
        return {id(layers(each)[-1]) for each in [env, *local_copies(env)]}

    own = getattr(model, "env", None)
    return is_env(own) and bool(bases(own) & bases(env))


@contextlib.contextmanager
def env_kept(model: Any, env: Any) -> Iterator[None]:
    """Freeze the env's normalisers. If the model trains on it, put it back where it was."""
    whole, restart = trains_on(model, env), False
    try:
        with contextlib.ExitStack() as stack:
            ask = stack.enter_context(beside_each_copy(env, _Guard, whole))
            guards = [] if isinstance(env, gym.Env) else [_Guard(env, whole)]
            for guard in guards:
                stack.callback(guard.close)
            if whole and all([*ask("rewindable"), *(guard.rewindable() for guard in guards)]):
                stack.callback(ask, "rewind")
                for guard in guards:
                    stack.callback(guard.rewind)
            else:
                restart = whole
            yield
    finally:
        if restart:
            _start_new_episodes(model)


def _start_new_episodes(model: Any) -> None:
    """The training episode is gone, so the model must not go on from its last observation."""
    if not is_sb3(model.env):
        if hasattr(model, "set_env"):
            model.set_env(model.env)
    elif getattr(model, "_last_obs", None) is not None:
        with env_kept(None, model.env):
            model._last_obs = model.env.reset()
            model._last_episode_starts = np.ones(model.env.num_envs, bool)
            if (normaliser := model.get_vec_normalize_env()) is not None:
                model._last_original_obs = normaliser.get_original_obs()


def next_seed(env: Any) -> int:
    """Return a seed for a call that was given none, and draw nothing from any generator.

    It differs at each call, yet follows the env's seed (for SB3, the global one) if there is one.
    """
    base = layers(env)[-1]
    base._gym_options_calls = calls = vars(base).get("_gym_options_calls", 0) + 1
    source: Any = GLOBAL_GENERATORS["numpy.random.mtrand:_rand"] if is_sb3(env) else base.np_random
    drawn = copy.deepcopy(source[0] if isinstance(source, tuple) else source).bytes(8)
    return int(np.random.default_rng([int.from_bytes(drawn), calls]).integers(2**30))


@contextlib.contextmanager
def model_kept(model: Any, seed: int) -> Iterator[None]:
    """Seed all that `predict` may draw on, and put it back afterwards."""
    owners: list[Any] = [model, getattr(model, "policy", None)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(global_seed(seed))
        for owner in owners:
            attributes = getattr(owner, "__dict__", {})
            for name in attributes.keys() & {"stream", "_predict_stream"}:
                stack.callback(setattr, owner, name, attributes[name])
            if derives_from(owner, "torch", "Module"):
                stack.callback(owner.train, owner.training)
        for owner in owners:
            if hasattr(owner, "seed_predict"):
                owner.seed_predict(seed)
        if isinstance(space := getattr(model, "action_space", None), gym.Space):  # DQN samples it.
            stack.callback(Snapshot().add(space).restore)
            space.seed(seed)
        if (live := getattr(model, "live", None)) is not None:  # A compiled agent's callables.
            stack.callback(Snapshot().add(live).restore)
            live.executor.seed(seed)
        yield
