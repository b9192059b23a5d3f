"""Train on four rooms, compare with the optimum, and show the result."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym

from gym_options import planning
from gym_options._files import TakenError, new_file
from gym_options.agents import OptionCritic
from gym_options.envs.rendering.viewer import has_display
from gym_options.experiments.episodes import run_episode
from gym_options.experiments.recording import record
from gym_options.experiments.scoring import score
from gym_options.mdp import FiniteMDP


def demo(
    total_timesteps: int = 60_000, episodes: int = 5, seed: int = 0, gif: Path = Path("demo.gif")
) -> None:
    """Without a display, the episodes go to `gif`, or if that exists, to a file beside it."""
    model = OptionCritic("MlpPolicy", gym.make("FourRooms-v0"), n_options=4, seed=seed)
    result = score(
        model.learn(total_timesteps, progress_bar=True),
        gym.make_vec("FourRooms-v0", 2000),
        2000,
        seed=seed,
    )
    timed = FiniteMDP.from_env(gym.make("FourRooms-v0", step_reward=-1, goal_reward=-1), gamma=1)
    fewest = -timed.start @ planning.solve(timed).values
    print(f"Mean steps to the goal: {result.mean_length:.2f} (exact optimum: {fewest:.2f})")
    shares = ", ".join(f"{share:.0%}" for share in result.usage)
    print(
        f"Options last {result.mean_duration:.1f} steps on average and take {shares} of the steps."
    )
    with gym.make("FourRooms-v0", render_mode="human" if has_display() else "rgb_array") as env:
        if env.render_mode == "human":
            for episode in range(episodes):
                run_episode(model, env, seed + episode)
            return
        with _free_name(gif) as path:
            record(model, env, path, episodes, seed)
        print(f"There is no display, so the episodes are in {path.resolve()}")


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
