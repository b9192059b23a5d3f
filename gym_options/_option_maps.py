"""What an agent's options do in each cell of a floor: the data of `plots.options` and overlays."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from gym_options._env_code import defined_in, leaves_observations, wrappers_of
from gym_options._markov import check_sources, columns_of, side_by_side
from gym_options._option import ModelPolicy
from gym_options._running import label, names_of
from gym_options.agents.inspection import Inspection
from gym_options.envs.errands import Errands
from gym_options.envs.grid import GridWorld
from gym_options.envs.layout import MOVES
from gym_options.envs.robot import ColoredRooms
from gym_options.options import Option, RandomPolicy, Tables
from gym_options.wrappers import SMDPWrapper

HEADINGS = np.arange(12) * np.pi / 6
CHUNK_BYTES = 2**24


class OptionMaps(NamedTuple):
    """Arrays over the cells: a grid's in the order of its states, the robot's as `[x, y]` ravels.

    The robot's are means over its headings.

    Attributes:
        arrows: `[cell, o, (down, right)]`, of length at most 1, and 0 where the option cannot run.
            On a grid it is the likeliest move, as long as it is likely. For the robot it is the
            mean direction of its forward moves.
        beta: `[cell, o]`; NaN for an option with memory.
        mu: `[cell, o]`, the chance of being chosen. With no agent, whether the option can start.
        value: `[cell]`, or None with no agent.
        names: each option's.
    """

    names: list[str]
    arrows: NDArray[np.float32]
    beta: NDArray[np.float32]
    mu: NDArray[np.float32]
    value: NDArray[np.float32] | None = None


def has_floor(env: gym.Env[Any, Any]) -> bool:
    """Whether `option_maps` takes this env."""
    return isinstance(env.unwrapped, GridWorld | Errands | ColoredRooms)


def can_be_mapped(model: Any) -> bool:
    """Whether `option_maps` takes this model."""
    under_stock = getattr(getattr(model, "policy", None), "augmented", False)
    return isinstance(model, Sequence) or hasattr(model, "inspect") or under_stock


def robot_poses(plan: Any, fine: int = 1) -> NDArray[np.float32]:
    """Return the observations at `fine` by `fine` points in each cell, as `[x, y, heading]`."""
    x, y, heading = np.indices((fine * plan.width, fine * plan.height, 12)).reshape(3, -1)
    colours = np.eye(4)[plan.colour[x // fine, y // fine]]
    poses = [(x + 0.5) / fine, (y + 0.5) / fine, HEADINGS[heading], colours]
    return np.column_stack(poses).astype(np.float32)


def grid_arrows(policy: NDArray[Any], moves: Any = MOVES) -> NDArray[Any]:
    """Return `OptionMaps.arrows` for `policy[..., a]`."""
    return np.asarray(np.array(moves)[policy.argmax(axis=-1)] * policy.max(axis=-1, keepdims=True))


class _Showing(gym.Env[Any, Any]):
    """Stands for the env inside a copy of a wrapper, and starts with whatever it is given."""

    def __init__(self, inner: gym.Env[Any, Any]) -> None:
        self.inner, self.shown = inner, None
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    @property
    def unwrapped(self) -> Any:
        return self.inner.unwrapped

    def reset(self, **settings: Any) -> Any:
        return self.shown, {}


def _through(wrapper: Any) -> Callable[[Any], Any]:
    """Return what a copy of a wrapper makes of an observation at the start of an episode."""
    twin, inner = copy.copy(wrapper), _Showing(wrapper.env)
    for hook in "step", "reset":
        vars(twin).pop(hook, None)
    if isinstance(wrapper, SMDPWrapper) or leaves_observations(defined_in(twin, "reset")):
        return lambda observation: observation
    twin.env = inner
    twin = copy.deepcopy(twin, {id(inner): inner, id(inner.unwrapped): inner.unwrapped})
    twin.update_running_mean = False

    def show(observation: Any) -> Any:
        inner.shown = observation
        return copy.deepcopy(twin.reset()[0])

    return show


class _Places:
    """The states or poses of an env, as they are seen through its wrappers."""

    _base: Any

    def __init__(self, env: gym.Env[Any, Any], task: int) -> None:
        base: Any = env.unwrapped
        self._wrappers = [(x, _through(x)) for x in wrappers_of(env)][::-1]
        self._base, self.is_robot = env.unwrapped, isinstance(base, ColoredRooms)
        if self.is_robot:
            self.states: Any = robot_poses(base.plan)
        else:
            n = len(base.layout.cells)
            self.states = range(task * n, (task + 1) * n)

    @contextlib.contextmanager
    def at(self, state: Any) -> Iterator[None]:
        """Put the agent there for a while, for wrappers and options that read the env."""
        held = self._base._state if self.is_robot else vars(self._base)
        key = ... if self.is_robot else "state"
        before, held[key] = held[key].copy() if self.is_robot else held.get(key), state
        try:
            yield
        finally:
            held[key] = before

    def seen(self, state: Any, by: Any = None) -> Any:
        """Return the observation outside all wrappers, or that which reaches one of them."""
        with self.at(state):
            observation = state if self.is_robot else self._base.observe(state)
            for wrapper, show in self._wrappers:
                if wrapper is by:
                    break
                observation = show(observation)
        return observation

    def actions(self, n: int, by: Any) -> list[int]:
        """Return what becomes of the actions that are taken outside all wrappers, or by one."""
        actions, wrappers = list(range(n)), [x for x, _ in self._wrappers]
        for wrapper in reversed(wrappers[: None if by is None else wrappers.index(by)]):
            if isinstance(wrapper, gym.ActionWrapper):
                first = getattr(wrapper.action_space, "start", 0) * (actions == list(range(n)))
                actions = [int(wrapper.action(first + a)) for a in actions]
        return actions


def _inspected(model: Any, batch: Any) -> Inspection:
    if hasattr(model, "inspect"):
        return model.inspect(batch)
    from gym_options.agents.deep.augmented import split_observation

    policy = model.policy
    heads = policy.heads(split_observation(policy.obs_to_tensor(batch)[0])[0])
    parts = heads.q, heads.beta, heads.mu, heads.actions.summary(heads.policy_rows), heads.value
    return Inspection(*(part.numpy(force=True) for part in parts))


def _called(option: Option, observation: Any, n_actions: int) -> tuple[Any, float, bool]:
    """Return the row of an option's tables. Of a nested option, the first action is taken."""
    policy, starts = (
        np.zeros(n_actions),
        option.initiation is None or option.initiation(observation),
    )
    if isinstance(option.policy, ModelPolicy):  # Its first action, by a copy with no memory yet.
        fresh = ModelPolicy(option.policy.model, deterministic=True)
        option = dataclasses.replace(option, policy=fresh, on_start=None)
    if option.on_start is not None:  # A call would disturb its memory, and tell nothing.
        return policy, np.nan, starts
    beta = float(option.termination(observation))
    if isinstance(option.policy, RandomPolicy) and (starts or beta < 1):
        policy = option.policy.probabilities(observation)
    elif starts or beta < 1:
        if isinstance(action := option.policy(observation), Option):
            return _called(action, observation, n_actions)[0], beta, starts
        policy[action] = 1
    return policy, beta, starts


def _tables(
    options: Sequence[Option], places: _Places, states: Any, seen: list[Any], n_actions: int
) -> Tables:
    def called(option: Option) -> Tables:
        rows = []
        for state, observation in zip(states, seen, strict=True):
            with places.at(state):
                rows.append(_called(option, observation, n_actions))
        return Tables._make(np.array(x)[:, None] for x in zip(*rows, strict=True))

    known = columns_of(options, lambda source: source.tables_at(seen))
    return side_by_side([known.get(o) or called(option) for o, option in enumerate(options)])


def _given_options(model: Any, wrapper: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return options that `inspect` does not show, and what they see of an observation."""
    if (live := getattr(model, "live", None)) is not None:
        return live.executor.options, live.seen
    if isinstance(model, Sequence):
        options = list(model)
    elif not hasattr(model, "smdp"):
        options = None
    elif wrapper is None:
        raise ValueError("this model chooses among options, so env needs its SMDPWrapper")
    else:
        options = wrapper.options
    return options, lambda observation: observation


def option_maps(model: Any, env: gym.Env[Any, Any], task: int = 0) -> OptionMaps:
    """Ask an agent, or some options, about every cell. Neither they nor the env are changed."""
    if not can_be_mapped(model):
        raise ValueError(
            f"model must be an agent of this library or a list of options, got {model!r}"
        )
    places, space = _Places(env, task), env.observation_space
    wrapper = next((x for x in wrappers_of(env) if isinstance(x, SMDPWrapper)), None)
    options, cut = _given_options(model, wrapper)
    inner = env if wrapper is None else wrapper.env  # Where the options act.
    n_actions = gym.spaces.flatdim(inner.action_space)
    if isinstance(model, Sequence):
        check_sources(options, inner.observation_space)
    size = max(min(CHUNK_BYTES // gym.spaces.flatdim(_widest(space)), 4800) // 12, 1) * 12
    chunks, are_actions = [], True
    for first in range(0, len(places.states), size):
        states, seen = places.states[first : first + size], None
        if not isinstance(model, Sequence):
            singles = [places.seen(state) for state in states]
            empty: Any = create_empty_array(space, len(states))
            seen = _inspected(model, concatenate(space, singles, empty))
        if options is None:
            assert seen is not None
            policy, beta, starts = seen.policy, seen.beta, seen.mu > 0
        else:
            singles = [cut(places.seen(state, by=wrapper)) for state in states]
            policy, beta, starts = _tables(options, places, states, singles, n_actions)
        assert policy is not None and beta is not None
        are_actions &= _are_actions(policy, beta)
        arrows = _arrows(places, policy, places.actions(policy.shape[2], by=wrapper))
        arrows = arrows * (_by_cell(places, starts | (beta < 1)) > 0)[..., None]
        parts: Any = [beta, starts] if seen is None else [beta, seen.mu, seen.value]
        chunks.append([arrows.astype(np.float32), *(_by_cell(places, x) for x in parts)])
    joined = [np.concatenate(part) for part in zip(*chunks, strict=True)]
    names = names_of(model) if options is None else [option.name for option in options]
    if are_actions and not any(names):
        names = [f"action {a}" for a in range(n_actions)]
    labels = [label(o, names) for o in range(joined[0].shape[1])]
    for o, option in enumerate(options or ()):
        labels[o] += f" (at most {option.max_steps} steps)" * (option.max_steps is not None)
    return OptionMaps(labels, *joined)


def _are_actions(policy: NDArray[Any], beta: NDArray[Any]) -> bool:
    """Whether option a takes action a and then ends, everywhere, as a flat agent's choices do."""
    _, n_options, n_actions = policy.shape
    return n_options == n_actions and bool((policy == np.eye(n_actions)).all() & (beta == 1).all())


def _widest(space: gym.Space[Any]) -> gym.Space[Any]:
    """Return the Box that takes most of an observation's memory."""
    parts = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    boxes = [x for x in parts if isinstance(x, gym.spaces.Box)]
    return max(boxes, key=gym.spaces.flatdim, default=gym.spaces.Discrete(1))


def _by_cell(places: _Places, values: NDArray[Any]) -> NDArray[np.float32]:
    each = len(HEADINGS) if places.is_robot else 1
    return np.asarray(values.reshape(-1, each, *values.shape[1:]).mean(axis=1), np.float32)


def _arrows(places: _Places, policy: NDArray[Any], actions: list[int]) -> NDArray[Any]:
    if not places.is_robot:
        return grid_arrows(policy, [MOVES[a] for a in actions])
    forward = policy[..., np.equal(actions, 0)].sum(axis=2).reshape(-1, 12, policy.shape[1])
    sums = np.einsum("cho,dh->cod", forward, [-np.sin(HEADINGS), np.cos(HEADINGS)])
    return np.asarray(sums / np.maximum(forward.sum(axis=1), 1e-9)[..., None])


def present_maps(model: Any, env: gym.Env[Any, Any]) -> Callable[[], OptionMaps]:
    """Return a function that gives the maps for the env's task and goals as they are then."""
    base: Any = env.unwrapped
    cached = functools.lru_cache(32)(lambda task, goals: option_maps(model, env, task))
    if isinstance(base, Errands):
        return lambda: cached(base.task_and_position(base.state)[0], None)
    return lambda: cached(0, getattr(base, "goal_states", None))
