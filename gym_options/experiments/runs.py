"""One run of a sweep, for any kind of agent."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from gym_options.experiments.catalog import make_agent
from gym_options.experiments.results import Run, compact


class _Enough(BaseException):
    """Stops an agent that cannot count episodes itself."""


class _Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the undiscounted return and primitive steps of each episode."""

    def __init__(self, env: gym.Env[Any, Any], episodes: int | None) -> None:
        super().__init__(env)
        self.wanted, self.semi_markov = episodes, env.has_wrapper_attr("smdp")
        self.log: dict[str, list[float]] = {"lengths": [], "returns": []}

    def reset(self, **settings: Any) -> Any:
        self.steps, self.score = 0, 0.0
        return self.env.reset(**settings)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        self.steps += info["duration"] if self.semi_markov else 1
        self.score += float(info["undiscounted_reward"] if self.semi_markov else reward)
        if terminated or truncated:
            self.log["lengths"].append(self.steps)
            self.log["returns"].append(self.score)
            if len(self.log["lengths"]) == self.wanted:
                raise _Enough
        return result


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The number of threads changes torch's rounding, and so the run."""
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    if torch:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if torch:
            torch.set_num_threads(threads)


@dataclass
class Job:
    """An agent with its settings, on an env, with a budget."""

    kind: Any
    settings: dict[str, Any]
    make_env: Callable[[], gym.Env[Any, Any]]
    total_timesteps: int | None
    total_episodes: int | None
    train: Callable[[Any], dict[str, Any]] | None
    keeps_log: bool = True

    def check(self, seed: int) -> None:
        """Make the agent once, so that a wrong setting shows before any training."""
        with contextlib.closing(self.make_env()) as env:
            try:
                self.keeps_log = hasattr(
                    make_agent(self.kind, env, seed, self.settings), "episode_lengths"
                )
            except ValueError:
                raise
            except Exception:  # Not bad input, so it is reported as the failure of its runs.
                self.keeps_log = False

    def run(self, seed: int) -> Run:
        """Train once, and return the measured series."""
        with contextlib.closing(self.make_env()) as env, _one_torch_thread():
            recorder = None if self.keeps_log or self.train else _Recorder(env, self.total_episodes)
            if recorder is not None:
                recorder.reset(seed=seed)  # An agent of the user's may not seed the env.
                recorder.action_space.seed(seed)
            agent = make_agent(self.kind, recorder or env, seed, self.settings)
            if self.train is not None:
                series = self.train(agent)
            elif recorder is None:
                episodes = (
                    {} if self.total_episodes is None else {"total_episodes": self.total_episodes}
                )
                agent.learn(*([self.total_timesteps] if self.total_timesteps else []), **episodes)
                series = {"lengths": agent.episode_lengths, "returns": agent.episode_returns}
            else:
                longest = (env.spec and env.spec.max_episode_steps) or 10**6
                with contextlib.suppress(_Enough):
                    agent.learn(self.total_timesteps or longest * (self.total_episodes or 0))
                series = recorder.log
        return {name: compact(values) for name, values in series.items()}


def run_block(name: str, job: Job, seeds: list[int]) -> tuple[str, dict[int, Run], dict[int, str]]:
    """Run some seeds; return the runs that finished and the tracebacks of those that did not."""
    runs, failures = {}, {}
    for seed in seeds:
        try:
            runs[seed] = job.run(seed)
        except Exception:
            failures[seed] = traceback.format_exc()
    return name, runs, failures
