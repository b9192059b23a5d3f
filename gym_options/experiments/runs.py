"""One run of a sweep, for any kind of agent."""

import contextlib
import importlib
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym

from gym_options.envs.dynamics import Evolving
from gym_options.experiments import catalog
from gym_options.experiments.episode_log import Enough, EpisodeLog, Evaluations
from gym_options.experiments.file_reads import watching_reads
from gym_options.experiments.fingerprints import Binding
from gym_options.experiments.kept_models import files_of
from gym_options.experiments.layers import (
    derives_from,
    is_env,
    is_sb3,
    is_tabular_or_linear,
    layers,
    local_copies,
)
from gym_options.experiments.origins import is_users
from gym_options.experiments.randomness import global_seed, reseed
from gym_options.experiments.run_files import Run, compact
from gym_options.experiments.snapshots import Snapshot

ENDLESS = 2**61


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
    kind: Any = None
    """Its class, if the models are kept."""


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
    """An agent with its settings, on an env, with a budget. The fields are `sweep`'s arguments."""

    kind: Any
    settings: dict[str, Any]
    make_env: Callable[[], gym.Env[Any, Any]]
    train: Callable[[Any], dict[str, Any]] | None
    total_timesteps: int | None
    total_episodes: int | None
    n_envs: int | None
    eval_every: int | None
    eval_episodes: int | None
    keep_models: bool | None
    notes: dict[str, Any] | None = None
    """Go into a kept model, so that the command line can make its env again."""
    traits: Traits = field(default_factory=Traits)

    def _env(self) -> tuple[Any, dict[str, Any]]:
        """Make the env to train on, and return it with the settings that are left for the agent."""
        settings = dict(self.settings)
        return catalog.make_copies(self.kind, self.make_env, settings, self.n_envs or 1), settings

    def check(self, seed: int) -> tuple[Traits, dict[str, list[Any]]]:
        """Make the agent once, so that a wrong setting shows before any training.

        Returns:
            Its traits, and what the "env" and the "agent" are made of.
        """
        env, settings = self._env()
        with contextlib.closing(env):
            try:
                agent = catalog.make_agent(self.kind, env, seed, settings)
            except ValueError:
                raise
            except Exception:  # Not bad input, so it is reported as the failure of its runs.
                agent = None
            else:
                self._check_extras(agent, env)
            ours = is_tabular_or_linear(agent)
            traits = Traits(
                seeds_its_env=ours,
                compiled=ours and agent.compiled,
                may_use_torch=not ours and "torch" in sys.modules,
                kind=type(agent) if self.keep_models else None,
            )
            own_env = getattr(agent, "env", None)
            return traits, {"env": _parts_of(env), "agent": _parts_of(own_env, agent)}

    def _check_extras(self, agent: Any, env: Any) -> None:
        needs = {"predict": "eval_every", "save": "keep_models", "load": "keep_models"}
        for method, argument in needs.items():
            if getattr(self, argument) and not hasattr(agent, method):
                raise ValueError(f"{argument} needs `{method}`, which {type(agent).__name__} lacks")
        if self.eval_every:
            task = layers((local_copies(env) or [env])[0])[-1]
            task = getattr(task, "env", task)  # What a native vector env is made from.
            if isinstance(task, Evolving) and task.evolve() < math.inf:
                raise ValueError(
                    "eval_every plays a new env, whose goal would not have moved; leave it out, "
                    "and draw the training episodes"
                )

    def run(self, seed: int) -> tuple[Run, dict[str, bytes]]:
        """Train once; return the measured series, and the model's files if it is to be kept."""
        env, settings = self._env()
        with contextlib.closing(env), _one_torch_thread(), contextlib.ExitStack() as stack:
            env.action_space.seed(seed)
            if is_sb3(env):
                env.seed(seed)
            elif not self.traits.seeds_its_env:
                env.reset(seed=seed)
            agent = catalog.make_agent(self.kind, env, seed, settings)
            if self.train is not None:
                series = self.train(agent)
            else:
                evaluations = self._evaluations(agent, seed, stack)
                # No wrapper stands between a compiled agent and the task, so it counts for itself.
                if is_tabular_or_linear(agent) and agent.compiled:
                    series = self._learn_compiled(agent, evaluations)
                else:
                    series = self._learn_watched(agent, env, evaluations)
                series |= evaluations.series if evaluations else {}
            if self.notes:
                agent.notes = agent.notes | self.notes
            files = files_of(agent) if self.keep_models else {}
        return {name: compact(values) for name, values in series.items()}, files

    def _evaluations(self, agent: Any, seed: int, stack: contextlib.ExitStack) -> Any:
        if not (self.eval_every and self.eval_episodes):
            return None
        copies = min(self.eval_episodes, 64) if (self.n_envs or 1) > 1 else 1
        with global_seed(seed):  # The run goes on as if this env had not been made.
            env = catalog.played_env(self.kind, self.make_env, self.settings, copies, seed)
        return Evaluations(
            agent,
            stack.enter_context(contextlib.closing(env)),
            every=self.eval_every,
            last=self.total_timesteps or math.inf,
            episodes=self.eval_episodes,
            seed=seed,
        )

    def _learn_compiled(self, agent: Any, evaluations: Evaluations | None) -> dict[str, Any]:
        before, agent.keep_episodes = len(agent.episode_lengths), math.inf
        steps, episodes = self.total_timesteps or ENDLESS, self.total_episodes or ENDLESS
        taken, last_episode = 0, agent.num_episodes + episodes
        while True:
            if evaluations:
                evaluations.catch_up(taken)
            if taken == steps or not (left := last_episode - agent.num_episodes):
                break
            until = min(steps, evaluations.due) if evaluations else steps
            more = {"total_episodes": left} if self.total_episodes else {}
            taken = agent.learn(until - taken, reset_num_timesteps=not taken, **more).num_timesteps
        return {
            "lengths": agent.episode_lengths[before:],
            "returns": agent.episode_returns[before:],
        }

    def _learn_watched(
        self, agent: Any, env: Any, evaluations: Evaluations | None
    ) -> dict[str, Any]:
        played = own if is_env(own := getattr(agent, "env", None)) else env
        spec = getattr((local_copies(env) or [env])[0], "spec", None)
        longest = getattr(spec, "max_episode_steps", None) or 10**6
        steps, episodes = self.total_timesteps, self.total_episodes
        with contextlib.ExitStack() as hooks:
            log = EpisodeLog(
                played, hooks, episodes=episodes, steps=steps or math.inf, evaluations=evaluations
            )
            with contextlib.suppress(Enough):
                if steps and derives_from(agent, "gym_options", "SMDPAlgorithm"):
                    agent.learn_steps(steps)
                else:  # Each copy of the env may be in mid-episode when the last one ends.
                    begun = (episodes or 0) + getattr(played, "num_envs", 1) - 1
                    agent.learn(
                        steps or (ENDLESS if is_tabular_or_linear(agent) else longest * begun)
                    )
            taken = log.taken
        if not log.calls:
            raise RuntimeError(
                "learn did not step the env that the agent was given, nor the agent's `env`; "
                "pass train= to measure it"
            )
        if evaluations:
            evaluations.catch_up(taken)
        return dict(log.series)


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
    models: dict[int, dict[str, bytes]]


def run_block(
    name: str, job: Job, seeds: list[int], restarts: Restarts, watch_files: bool
) -> Block:
    """Run some seeds."""
    runs, failures, models = {}, {}, {}
    with watching_reads(watch_files) as files:
        for seed in seeds:
            try:
                with restarts.run(job, seed):
                    runs[seed], models[seed] = job.run(seed)
            except Exception:
                failures[seed] = traceback.format_exc()
    return Block(name, runs, failures, files, models)
