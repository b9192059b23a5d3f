"""What play adds to an env's pictures for a while: a caption, a window and overlays."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym

from gym_options.experiments.layers import intercepted


def scene_of(env: gym.Env[Any, Any]) -> Any:
    """Return the env's `Scene`, or None."""
    return getattr(env.unwrapped, "option_viewer", None)


def interrupted(env: gym.Env[Any, Any], for_good: bool = False) -> Callable[[], bool]:
    """Return a test of whether the user has closed the env's window, or skipped the episode."""
    window = getattr(scene_of(env), "window", None)
    if window is None:
        return lambda: False
    return lambda: bool(window.dismissed or (window.skipping and not for_good))


@contextlib.contextmanager
def captioned(task: gym.Env[Any, Any]) -> Iterator[Callable[[], Any]]:
    """Give an `rgb_array` env a `Scene`, unless it has one. Yield what renders that."""
    if scene_of(task) is not None:
        yield task.render
        return
    from gym_options.envs.rendering.scene import CaptionedFrames

    scene = CaptionedFrames(task.render, metadata=task.metadata)

    def then(show: Callable[[], None]) -> Callable[..., Any]:
        def around(call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            outcome = call(*arguments, **named)
            show()
            return outcome

        return around

    vars(task.unwrapped)["option_viewer"] = scene
    try:
        with (
            intercepted(task, "reset", then(scene.show_start)),
            intercepted(task, "step", then(scene.show_step)),
        ):
            yield scene.render
    finally:
        del vars(task.unwrapped)["option_viewer"]


@contextlib.contextmanager
def in_window(task: gym.Env[Any, Any]) -> Iterator[None]:
    """Show an `rgb_array` env in our window. A `human` one has its own."""
    if task.render_mode == "human":
        yield
        return
    from gym_options.envs.rendering.window import Window

    with captioned(task):
        scene = scene_of(task)
        scene.window = Window(task.metadata)
        try:
            yield
        finally:
            scene.close()
            scene.window = None


@contextlib.contextmanager
def overlays(model: Any, env: gym.Env[Any, Any]) -> Iterator[None]:
    """Let the window of a grid or of the robot show what a model, or some options, would do."""
    scene = scene_of(env)
    if getattr(scene, "window", None) is None:
        yield
        return
    from gym_options._option_maps import can_be_mapped, has_floor, present_maps

    with contextlib.ExitStack() as stack:
        if has_floor(env) and can_be_mapped(model):
            scene.offer_overlays(present_maps(model, env))
            scene.overlays.has_values = not isinstance(model, Sequence)
            stack.callback(scene.offer_overlays, None)
        yield
