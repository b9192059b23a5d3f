"""One run of a sweep, for any kind of agent."""

from __future__ import annotations

import contextlib
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options.experiments.accounting import ledger_of
from gym_options.experiments.catalog import make_agent
from gym_options.experiments.file_reads import watching_reads
from gym_options.experiments.fingerprints import Binding
from gym_options.experiments.layers import (
    derives_from,
    intercepted,
    is_env,
    is_sb3,
    layers,
    local_copies,
)
from gym_options.experiments.origins import is_users
from gym_options.experiments.randomness import global_seed, reseed
from gym_options.experiments.results import Run, compact
from gym_options.experiments.snapshots import Snapshot

PILE = 4096
"""The steps of a long episode are entered this often, so that they do not pile up."""


class _Enough(BaseException):
    """Stops an agent that cannot count episodes itself."""


class _EpisodeLog:
    """Lists the true return and primitive steps of each episode that someone plays in an env."""

    def __init__(self, env: Any, wanted: int | None, hooks: contextlib.ExitStack) -> None:
        self.series: dict[str, list[float]] = {"lengths": [], "returns": []}
        self.steps, self._wanted, self._just_done = 0, wanted, False
        self._single = isinstance(env, gym.Env)
        self._ledger = hooks.enter_context(ledger_of(env))
        self._nobody = np.zeros(len(self._ledger.lengths), bool)
        if is_sb3(env):  # Beneath any VecNormalize, which a model may save meanwhile.
            env = env.unwrapped
            hooks.enter_context(intercepted(env, "step_wait", self._sb3_step))
        else:
            around = self._single_step if self._single else self._vector_step
            hooks.enter_context(intercepted(env, "step", around))
        hooks.enter_context(intercepted(env, "reset", self._reset))

    def _single_step(self, step: Callable[..., Any], action: Any) -> Any:
        outcome = step(action)
        if outcome[2] or outcome[3] or (self.steps + 1) % PILE == 0:
            self._after_step(outcome[2] or outcome[3], True)
        else:
            self.steps, self._just_done = self.steps + 1, False
        return outcome

    def _vector_step(self, step: Callable[..., Any], actions: Any) -> Any:
        outcome = step(actions)
        self._after_step((done := np.logical_or(outcome[2], outcome[3])).any(), done)
        return outcome

    def _sb3_step(self, step: Callable[..., Any]) -> Any:
        outcome = step()
        self._after_step(outcome[2].any(), outcome[2])
        return outcome

    def _after_step(self, any_done: bool, done: Any) -> None:
        self.steps, self._just_done = self.steps + 1, any_done
        if not any_done:
            if self.steps % PILE == 0:
                self._ledger.update(self._nobody)
            return
        over = self._ledger.update(self._nobody | done)[1]
        for i in over.nonzero()[0].tolist():
            self.series["lengths"].append(self._ledger.lengths[i])
            self.series["returns"].append(self._ledger.returns[i])
            if len(self.series["lengths"]) == self._wanted:
                raise _Enough
        self._ledger.clear(over)

    def _reset(self, reset: Callable[..., Any], **settings: Any) -> Any:
        """An episode that the agent abandons is not listed."""
        some_copies = "reset_mask" in (settings.get("options") or {})
        if not (self._just_done and (self._single or some_copies)):
            self._ledger.update(self._nobody)
            self._ledger.clear()
        return reset(**settings)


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


class Traits(NamedTuple):
    """What a job's agent turned out to be."""

    seeds_its_env: bool = False
    compiled: bool = False
    may_use_torch: bool = False


def _is_ours(agent: Any) -> bool:
    """Whether an agent is one of this library's tabular or linear ones."""
    return derives_from(agent, "gym_options", "Agent")


def _parts_of(env: Any, *more: Any) -> list[Any]:
    """Return the registered ids and the user's classes that an env and other objects came from."""
    stacks = [layers(each) for each in (env, *local_copies(env)[:1])] if is_env(env) else []
    specs = [vars(stack[-1]).get("spec") for stack in stacks]
    kinds = [type(x) for stack in [*stacks, more] for x in stack]
    return [
        *(spec.id for spec in specs if spec is not None),
        *(kind for kind in kinds if is_users(kind) and "<locals>" not in kind.__qualname__),
    ]


@dataclass
class Job:
    """An agent with its settings, on an env, with a budget."""

    kind: Any
    settings: dict[str, Any]
    make_env: Callable[[], gym.Env[Any, Any]]
    total_timesteps: int | None
    total_episodes: int | None
    train: Callable[[Any], dict[str, Any]] | None
    traits: Traits = field(default_factory=Traits)

    def check(self, seed: int) -> tuple[Traits, dict[str, list[Any]]]:
        """Make the agent once, so that a wrong setting shows before any training.

        Returns:
            Its traits, and what the "env" and the "agent" are made of.
        """
        with contextlib.closing(self.make_env()) as env:
            try:
                agent = make_agent(self.kind, env, seed, self.settings)
            except ValueError:
                raise
            except Exception:  # Not bad input, so it is reported as the failure of its runs.
                agent = None
            ours = _is_ours(agent)
            traits = Traits(
                seeds_its_env=ours,
                compiled=ours and agent.compiled,
                may_use_torch=not ours and "torch" in sys.modules,
            )
            own_env = getattr(agent, "env", None)
            return traits, {"env": _parts_of(env), "agent": _parts_of(own_env, agent)}

    def run(self, seed: int) -> Run:
        """Train once, and return the measured series."""
        with contextlib.closing(self.make_env()) as env, _one_torch_thread():
            env.action_space.seed(seed)
            if isinstance(env, gym.Env) and not self.traits.seeds_its_env:
                env.reset(seed=seed)
            agent = make_agent(self.kind, env, seed, self.settings)
            series = self._learn(agent, env) if self.train is None else self.train(agent)
        return {name: compact(values) for name, values in series.items()}

    def _learn(self, agent: Any, env: Any) -> dict[str, Any]:
        if _is_ours(agent) and agent.compiled:  # No wrapper stands between it and the task.
            before, agent.keep_episodes = len(agent.episode_lengths), np.inf
            episodes = {"total_episodes": self.total_episodes} if self.total_episodes else {}
            agent.learn(self.total_timesteps, **episodes)
            return {
                "lengths": agent.episode_lengths[before:],
                "returns": agent.episode_returns[before:],
            }
        played = own if is_env(own := getattr(agent, "env", None)) else env
        longest = getattr(getattr(env, "spec", None), "max_episode_steps", None) or 10**6
        with contextlib.ExitStack() as hooks, contextlib.suppress(_Enough):
            log = _EpisodeLog(played, self.total_episodes, hooks)
            if _is_ours(agent):
                agent.learn(self.total_timesteps or 2**61)
            else:
                agent.learn(self.total_timesteps or longest * (self.total_episodes or 0))
        if not log.steps:
            raise RuntimeError(
                "learn did not step the env that the agent was given, nor the agent's `env`; "
                "pass train= to measure it"
            )
        return log.series


class Restarts:
    """Lets each run start from the same values of the user's variables, whatever ran before it.

    Random generators among them, and the global ones, follow the run's seed.
    """

    def __init__(self, bindings: list[Binding]) -> None:
        self.bindings = bindings
        self._collected: list[tuple[list[Any], list[Any]]] = []

    @contextlib.contextmanager
    def run(self, job: Job, seed: int) -> Iterator[None]:
        """Undo whatever the block does to the job and the variables."""
        if job.traits.may_use_torch:
            importlib.import_module("torch")  # In time to be seeded.
        snapshot = Snapshot().add(job, *(binding.value for binding in self.bindings))
        collectors = {
            id(value): value
            for owner, _, value in self.bindings
            if type(value) is list and not value and not isinstance(owner, type)
        }
        for generator in snapshot.generators:
            reseed(generator, seed)
        try:
            with global_seed(seed):
                yield
        finally:
            self._collected += [(x, list(x)) for x in collectors.values() if x]
            snapshot.restore()
            for binding in self.bindings:
                binding.apply()

    def hand_back(self) -> None:
        """Fill the user's empty lists with what the runs in this process appended to them."""
        for collector, items in self._collected:
            collector += items


class Block(NamedTuple):
    """The outcome of some seeds of one agent."""

    agent: str
    runs: dict[int, Run]
    failures: dict[int, str]
    """The tracebacks of the runs that raised."""
    files: dict[str, str]
    """Digests of the files that the runs read."""


def run_block(
    name: str, job: Job, seeds: list[int], restarts: Restarts, watch_files: bool
) -> Block:
    """Run some seeds."""
    runs, failures = {}, {}
    with watching_reads(watch_files) as files:
        for seed in seeds:
            try:
                with restarts.run(job, seed):
                    runs[seed] = job.run(seed)
            except Exception:
                failures[seed] = traceback.format_exc()
    return Block(name, runs, failures, files)
