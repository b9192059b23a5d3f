"""Options that pay, in under a minute: learn them on the errands, then reuse them on a route."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from matplotlib.figure import Figure

from gym_options import planning, plots
from gym_options._files import TakenError, new_file, replacing
from gym_options.agents import OptionCritic
from gym_options.envs.rendering.window import has_display
from gym_options.experiments.episodes import run_episode
from gym_options.experiments.errands import ROUTE, fewest_steps, roles
from gym_options.experiments.recording import record
from gym_options.experiments.scoring import score
from gym_options.mdp import FiniteMDP

N_ENVS, TRANSFER_STEPS, TRIALS = 16, 40_000, 100


def demo(
    total_timesteps: int = 200_000, episodes: int = 2, seed: int = 0, gif: Path = Path("demo.gif")
) -> None:
    """Learn options on the errands, move them to a route, and show both.

    Args:
        total_timesteps: the steps of training on the errands.
        episodes: how many routes to show.
        seed: fixes the run.
        gif: where the routes go without a display. The figure of the options goes beside it, as a
            PNG. If a name is taken, another is used.
    """
    print("Errands: one of four landmarks is wanted. The options do not see which.")
    # Short episodes start the options from every cell, and not only from the landmarks.
    errands = gym.make("Errands-v0")
    copies = gym.make_vec("Errands-v0", N_ENVS, max_episode_steps=100)
    model = OptionCritic("MultiInputPolicy", copies, option_inputs=["position"], seed=seed)
    model.learn(total_timesteps, progress_bar=True)
    result = score(model, gym.make_vec("Errands-v0", N_ENVS), N_ENVS, seed=seed)
    best = planning.optimal_return(FiniteMDP.from_env(errands), 1000)
    print(f"Errands done in 1000 steps: {result.mean_return:.1f} (exact optimum: {best:.1f})")
    for landmark, (option, there, elsewhere) in enumerate(zip(*roles(model, errands), strict=True)):
        print(
            f"Landmark {landmark} has option {option}, which ends there with probability "
            f"{there:.2f}, and elsewhere with {elsewhere:.2f}."
        )
    if result.mean_return < best / 2:
        print("That is too little training for the options to be of use; raise --steps.")
    with _free_name(gif.with_suffix(".png")) as path, replacing(path) as scratch:
        plots.options(model, errands, Figure()).savefig(scratch, dpi=100)
    print(f"The options are drawn in {path.resolve()}")

    print(f"\nA new task: visit the landmarks {ROUTE} in that order. Only the last pays.")
    moved = model.transfer(_routes(N_ENVS), frozen=True).learn(TRANSFER_STEPS)
    flat = OptionCritic("MultiInputPolicy", _routes(N_ENVS), n_options=1, seed=seed)
    flat.learn(TRANSFER_STEPS)
    fewest = fewest_steps()
    for name, agent in ("the frozen options", moved), ("a flat agent", flat):
        result = score(agent, _routes(TRIALS), TRIALS, seed=seed)
        print(
            f"After {TRANSFER_STEPS:,} steps, {name}: {result.mean_return:.0%} of routes finished, "
            f"in episodes of {result.mean_length:.0f} steps (exact optimum: {fewest:.0f})"
        )

    if not has_display():
        with (
            gym.make("Errands-v0", route=ROUTE, render_mode="rgb_array") as env,
            _free_name(gif) as path,
        ):
            record(moved, env, path, episodes, seed, max_steps=300)
        print(f"There is no display, so the routes are in {path.resolve()}")
        return
    with gym.make("Errands-v0", render_mode="human") as env:
        run_episode(model, env, seed, max_steps=80)
        if env.get_wrapper_attr("window_closed"):
            return
    with gym.make("Errands-v0", route=ROUTE, render_mode="human") as env:
        for episode in range(episodes):
            run_episode(moved, env, seed + episode, max_steps=300)


def _routes(n: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    return gym.make_vec("Errands-v0", n, route=ROUTE)


@contextlib.contextmanager
def _free_name(wanted: Path) -> Iterator[Path]:
    """Reserve `wanted`, or else the first of NAME-2, NAME-3, ... that is free."""
    with contextlib.ExitStack() as stack:
        for copy in itertools.count(1):
            path = wanted if copy == 1 else wanted.with_stem(f"{wanted.stem}-{copy}")
            with contextlib.suppress(TakenError):
                stack.enter_context(new_file(path))
                break
        yield path
