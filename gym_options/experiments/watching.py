"""Episodes in a window: a model's, or a person's."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
import pygame

from gym_options import _checks as check
from gym_options._palette import option_colour
from gym_options._running import label
from gym_options.envs.base import ViewedEnv
from gym_options.envs.rendering.window import Hint
from gym_options.execution import Executor
from gym_options.experiments.accounting import down_to_task
from gym_options.experiments.catalog import given_options
from gym_options.experiments.episodes import Episode, play_episodes
from gym_options.experiments.scenes import in_window, interrupted, overlays, scene_of
from gym_options.options import primitive_options

DIGITS = range(pygame.K_1, pygame.K_9 + 1)


def _task(env: gym.Env[Any, Any], *modes: str) -> gym.Env[Any, Any]:
    check.choice("env's render_mode", getattr(env, "render_mode", None), modes)
    return down_to_task(env)[-1]


def watch(
    model: Any,
    env: gym.Env[Any, Any],
    episodes: int = 5,
    seed: int | None = None,
    deterministic: bool = False,
    *,
    max_steps: int | None = None,
) -> list[Episode]:
    """Show a model's episodes in a window that pauses, steps, and names the running option.

    Args:
        model: anything with SB3's `predict`. It stays as it was.
        env: any Gymnasium env with `render_mode="rgb_array"`. With "human", another library's env
            shows its own window.
        episodes: how many to show, unless the window is closed first.
        seed: fixes the env and the model's choices.
        deterministic: take the likeliest choices.
        max_steps: cut episodes at this many primitive steps.

    Returns:
        The episodes, as `run_episode` gives them.
    """
    task = _task(env, "rgb_array", "human")
    return play_episodes(
        model,
        env,
        check.integer("episodes", episodes),
        seed=seed,
        deterministic=deterministic,
        max_steps=max_steps,
        watch=lambda game: in_window(task),
    )


class _Player:
    """A person at the keys. Arrows take our envs' actions, and digits pick from a menu."""

    def __init__(self, env: gym.Env[Any, Any], options: Any, seed: int | None) -> None:
        self.env, base = env, env.unwrapped
        has_arrows = isinstance(base, ViewedEnv) and env.action_space == base.action_space
        names = base.arrow_keys if has_arrows else ()  # type: ignore[attr-defined]
        self.arrows = {getattr(pygame, f"K_{name.upper()}"): a for a, name in enumerate(names)}
        self.options = [] if options is None else list(given_options(options, env))
        if not has_arrows and (
            not self.options or isinstance(env.action_space, gym.spaces.Discrete)
        ):
            check.discrete("action", env.action_space, "; give options to choose among")
            self.options += primitive_options(env)
        if self.options:
            self.executor = Executor(self.options, env.observation_space, env.action_space)
            self.executor.seed(seed)

    def _choose(self, observation: Any, total: float) -> tuple[int, Any] | None:
        """Wait for a choice; return its option, or -1, and its actions."""
        scene, page, names = scene_of(self.env), 0, [option.name for option in self.options]
        allowed: Any = (
            self.executor.initiations(observation, required=False) if self.options else []
        )
        startable = np.flatnonzero(allowed).tolist()
        while True:
            menu = dict(zip(DIGITS, startable[page:], strict=False))
            scene.window.hints = [
                Hint("", f"return {total:.4g}"),
                *[Hint("Arrows", "act")] * bool(self.arrows),
                *(Hint(chr(key), label(o, names), option_colour(o)) for key, o in menu.items()),
                *[Hint("Tab", "more options")] * (len(startable) > len(DIGITS)),
                Hint("", ""),
            ]
            key = scene.window.ask(scene, [*self.arrows, *menu, pygame.K_TAB])
            if key != pygame.K_TAB:
                break
            page = page + len(DIGITS) if page + len(DIGITS) < len(startable) else 0
        if key in menu:
            self._seen = [observation]
            return menu[key], self.executor.actions(self.options[menu[key]], menu[key], self._seen)
        return None if key is None else (-1, [self.arrows[key]])

    def episode(self, seed: int | None) -> float | None:
        """Play until the end, and return the return; or None if the person leaves it."""
        scene, stop, total = scene_of(self.env), interrupted(self.env), 0.0
        scene.window.hints = []
        self._seen = [self.env.reset(seed=seed)[0]]
        while (choice := self._choose(self._seen[0], total)) is not None:
            option, actions = choice
            scene.show_option(option, option >= 0, self.options[option].name if option >= 0 else "")
            for i, action in enumerate(actions):
                if i == 1:
                    scene.window.hints = [Hint("", "the option is running"), Hint("", "")]
                self._seen[0], reward, terminated, truncated, _ = self.env.step(action)
                total += float(reward)
                if terminated or truncated:
                    scene.window.hints = [Hint("", f"the end, with the return {total:.4g}")]
                    scene.window.ask(scene, [pygame.K_RETURN])
                    return total
                if stop():
                    return None
        return None


def play(env: gym.Env[Any, Any], options: Any = None, seed: int | None = None) -> list[float]:
    """Let a person take actions and start options in a window, until they close it.

    In this library's envs the arrow keys act. The digits start the options that are listed, which
    are those that can start there. In other envs the actions are in that list too.

    Args:
        env: one Gymnasium env with `render_mode="rgb_array"`; ours may have "human".
        options: a sequence of `Option`, a function that builds one from the env, or names such as
            "hallway". An env whose actions are not Discrete needs some.
        seed: fixes the env and the options.

    Returns:
        The return of each episode that was played to its end.
    """
    task = _task(env, "rgb_array", *["human"] * isinstance(env.unwrapped, ViewedEnv))
    player = _Player(env, options, seed)
    returns: list[float | None] = []
    with in_window(task), overlays(player.options or None, env), contextlib.closing(scene_of(env)):
        while not interrupted(env, for_good=True)():
            returns.append(player.episode(None if returns else seed))
    return [total for total in returns if total is not None]
