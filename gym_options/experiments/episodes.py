"""Playing an episode and keeping every primitive step of it."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options.experiments.accounting import Steps, down_to_task
from gym_options.experiments.layers import intercepted
from gym_options.experiments.playing import ENDLESS_DECISIONS, Game, playing
from gym_options.wrappers import SMDPWrapper


@dataclass(frozen=True)
class Episode:
    """An entry for each primitive step, and one more in `observations`.

    `rewards` are the true ones. `observations` and `actions` are the model's; under `SMDPWrapper`
    they are the options', and under a frame skip those of the env beneath all wrappers.
    """

    observations: Any
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    options: NDArray[np.int64]
    """The option that took the step, or -1."""
    switches: NDArray[np.bool_]
    """True where an option was chosen anew."""
    cut: bool = False
    """Whether play stopped before the episode's end."""

    def __len__(self) -> int:
        return len(self.rewards)


class _Trail:
    """Copies of what passes through one layer of an env, which may reuse its arrays."""

    def __init__(self, layer: gym.Env[Any, Any], hooks: contextlib.ExitStack) -> None:
        self._is_array = layer.observation_space.shape is not None
        self._observations: list[Any] = []
        self.actions: list[Any] = []
        self._begun = False
        hooks.enter_context(intercepted(layer, "reset", self._reset))
        hooks.enter_context(intercepted(layer, "step", self._step))

    def _reset(self, reset: Callable[..., Any], **settings: Any) -> Any:
        outcome = reset(**settings)
        if not self._begun:
            self._observations.append(_copied(outcome[0]))
        return outcome

    def _step(self, step: Callable[..., Any], action: Any) -> Any:
        self.actions.append(_copied(action))
        outcome = step(action)
        self._observations.append(_copied(outcome[0]))
        return outcome

    def begin(self) -> None:
        """Forget what happened while the episode was being set up."""
        self._observations, self.actions, self._begun = self._observations[-1:], [], True

    def observations(self, n: int) -> Any:
        """Return the first `n`, as an array if they have a shape."""
        return np.array(self._observations[:n]) if self._is_array else self._observations[:n]


def _copied(value: Any) -> Any:
    return value if isinstance(value, (int, np.number)) else copy.deepcopy(value)


def _play(game: Game, env: gym.Env[Any, Any]) -> tuple[Episode, bool]:
    """Return an episode, and whether the game cut it."""
    stack = down_to_task(env)
    acting = next((x.env for x in reversed(stack) if isinstance(x, SMDPWrapper)), env)
    window_closed = functools.partial(getattr, env.unwrapped, "window_closed", False)
    parts: list[Steps] = []
    over = cut = False
    with contextlib.ExitStack() as hooks:
        trails = [
            _Trail(layer, hooks) for layer in {id(x): x for x in (acting, stack[-1])}.values()
        ]
        game.reset()
        for trail in trails:
            trail.begin()
        while not (over or cut or window_closed()):
            turn = game.stretch(stop=window_closed)
            over, cut = bool(turn.over[0]), bool(turn.cut[0])
            parts.append(turn.steps)
    steps = Steps.joined(parts)
    trail = next(x for x in trails if len(x.actions) == len(trails[-1].actions))
    episode = Episode(
        observations=trail.observations(len(steps.reward) + 1),
        actions=np.array(trail.actions[: len(steps.reward)]),
        rewards=steps.reward,
        options=steps.option,
        switches=steps.switched,
        cut=not over,
    )
    return episode, cut


def play_episodes(
    model: Any,
    env: gym.Env[Any, Any],
    episodes: int,
    *,
    seed: int | None,
    deterministic: bool,
    max_steps: int | None,
    endless: int = ENDLESS_DECISIONS,
    watch: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> list[Episode]:
    """Play the episodes that `score` would, within `watch()`. See `playing` for the rest."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    played = []
    with (
        playing(
            model, env, seed=seed, deterministic=deterministic, max_steps=max_steps, endless=endless
        ) as game,
        watch(),
    ):
        for _ in range(episodes):
            episode, cut = _play(game, env)
            played.append(episode)
            if cut and max_steps is None:
                warnings.warn(
                    f"an episode was cut after {len(episode):,} steps, since env has no time "
                    "limit; pass max_steps to choose where",
                    stacklevel=3,
                )
    return played


def run_episode(
    model: Any,
    env: gym.Env[Any, Any],
    seed: int | None = None,
    deterministic: bool = False,
    max_steps: int | None = None,
) -> Episode:
    """Play one episode, or until the user closes the env's window. The model stays as it was.

    Args:
        model: anything with SB3's `predict`.
        env: one Gymnasium env.
        seed: fixes the env and the model's choices.
        deterministic: take the likeliest choices.
        max_steps: cut the episode at this many primitive steps. Without it, an episode that seems
            endless, in an env with no time limit, is cut with a warning.

    Returns:
        Every primitive step, with its true reward.
    """
    return play_episodes(
        model, env, 1, seed=seed, deterministic=deterministic, max_steps=max_steps
    )[0]
