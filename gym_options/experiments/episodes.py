"""Playing an episode and keeping every primitive step of it."""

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

from gym_options.experiments import display
from gym_options.experiments.accounting import Steps, down_to_task
from gym_options.experiments.layers import intercepted
from gym_options.experiments.playing import ENDLESS_DECISIONS, Game, playing
from gym_options.experiments.scenes import interrupted, overlays
from gym_options.wrappers import SMDPWrapper


@dataclass(frozen=True, repr=False)
class Episode:
    """Every primitive step of an episode. It prints as a summary; a notebook adds its timeline.

    Args:
        observations: the model's, one more than there are steps. Under `SMDPWrapper` they are the
            options', and under a frame skip those of the env beneath all wrappers.
        actions: likewise, one for each step.
        rewards: the true ones.
        options: the option that took each step, or -1.
        switches: True where an option was chosen anew.
        cut: whether play stopped before the episode's end.
        names: the options'.
        task_observations: those of the env beneath all wrappers.
    """

    observations: Any
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    options: NDArray[np.int64]
    switches: NDArray[np.bool_]
    cut: bool = False
    names: tuple[str, ...] = ()
    task_observations: Any = None

    def __len__(self) -> int:
        return len(self.rewards)

    def _shown(self, format: str) -> str:
        steps = np.bincount(self.options[self.options >= 0])
        line = f"an episode of {len(self):,} steps, with the return {self.rewards.sum():.4g}"
        lines = [line + ", cut before its end" * self.cut]
        lines += [f"{np.count_nonzero(self.switches):,} choices of an option"] * bool(len(steps))
        return display.report(lines, self.names, steps / max(len(self), 1), {}, format)

    def __repr__(self) -> str:
        return self._shown("text")

    def _repr_html_(self) -> str:
        from gym_options import plots

        if not (self.options >= 0).any():
            return self._shown("html")
        draw = functools.partial(plots.option_timeline, self)
        return self._shown("html") + display.picture(draw, (8, 2.2))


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
    stop = interrupted(env)
    parts: list[Steps] = []
    over = cut = False
    with contextlib.ExitStack() as hooks:
        trails = [
            _Trail(layer, hooks) for layer in {id(x): x for x in (acting, stack[-1])}.values()
        ]
        game.reset()
        for trail in trails:
            trail.begin()
        while not (over or cut or stop()):
            turn = game.stretch(stop=stop)
            over, cut = bool(turn.over[0]), bool(turn.cut[0])
            parts.append(turn.steps)
    steps = Steps.joined(parts)
    trail = next(x for x in trails if len(x.actions) == len(trails[-1].actions))
    seen = [x.observations(len(steps.reward) + 1) for x in dict.fromkeys([trail, trails[-1]])]
    episode = Episode(
        observations=seen[0],
        actions=np.array(trail.actions[: len(steps.reward)]),
        rewards=steps.reward,
        options=steps.option,
        switches=steps.switched,
        cut=not over,
        names=game.names(at_least=int(steps.option.max(initial=-1)) + 1),
        task_observations=seen[-1],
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
    watch: Callable[[Game], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> list[Episode]:
    """Play the episodes that `score` would, within `watch(game)`. See `playing` for the rest."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    played = []
    with (
        playing(
            model, env, seed=seed, deterministic=deterministic, max_steps=max_steps, endless=endless
        ) as game,
        watch(game),
        overlays(model, env),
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
            if interrupted(env, for_good=True)():
                break
    return played


def run_episode(
    model: Any,
    env: gym.Env[Any, Any],
    seed: int | None = None,
    deterministic: bool = False,
    max_steps: int | None = None,
) -> Episode:
    """Play one episode, or until the user skips it or closes its window. The model stays as it was.

    Args:
        model: anything with SB3's `predict`.
        env: one Gymnasium env.
        seed: fixes the env and the model's choices.
        deterministic: take the likeliest choices.
        max_steps: cut the episode at this many primitive steps. Without it, an episode that seems
            endless, in an env with no time limit, is cut with a warning.

    Returns:
        Every primitive step, with its true reward.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.agents import QLearning
        >>> env = gym.make("GridWorld-v0", layout="S..G")
        >>> episode = run_episode(QLearning(env, seed=0).learn(1000), env, deterministic=True)
        >>> episode.observations.tolist(), episode.rewards.tolist()
        ([0, 1, 2, 3], [0.0, 0.0, 1.0])
    """
    return play_episodes(
        model, env, 1, seed=seed, deterministic=deterministic, max_steps=max_steps
    )[0]
