"""The two ways to feed a rule: a compiled loop over an env's dynamics, or its own `step`."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options._jit import Kernel, slot, specialise
from gym_options._sampling import Stream
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.progress import BETWEEN_EPISODES, Progress
from gym_options.agents.rules.events import HUGE, START, STEP, TERMINATED, TRUNCATED
from gym_options.envs.dynamics import Dynamics, Evolving, time_limit
from gym_options.envs.observing import observation_from, reader_of

LONGEST_REPLAY = 100_000

begin = move = observe = read = rule = slot


class BadReward(ArithmeticError):
    """A reward is NaN or beyond `HUGE`."""


class Learner(NamedTuple):
    """A rule and its memory."""

    rule: Callable[..., int]
    memory: Any


class Episodes(NamedTuple):
    """What the compiled loop knows of an env besides its world. `layout` is its `Reader`'s."""

    time_limit: int
    first_action: int
    layout: Any


def _loop(world: Any, env: Episodes, memory: Any, log: Progress, steps: int, episodes: int) -> None:
    counts = log.counts[0]
    taken, elapsed, action, earned = counts.steps, counts.elapsed, counts.action, counts.earned
    reward, finished = 0.0, counts.episodes
    counts.elapsed = BETWEEN_EPISODES  # In case an error ends the loop.
    while taken < steps and finished < episodes:
        if elapsed == BETWEEN_EPISODES:
            begin(world, 0, log.world_stream)
            elapsed, earned, reward, event = 0, 0.0, 0.0, START
        else:
            reward, terminated = move(world, 0, env.first_action + action, log.world_stream)
            taken, elapsed, earned = taken + 1, elapsed + 1, earned + reward
            event = TERMINATED if terminated else TRUNCATED if elapsed >= env.time_limit else STEP
            counts.steps = taken
            if not abs(reward) < HUGE:
                counts.reward = reward
                raise BadReward
        action = rule(memory, read(env.layout, observe(world, 0)), float(reward), event, log.stream)
        if event >= TERMINATED:
            log.lengths[counts.logged], log.returns[counts.logged] = elapsed, earned
            finished, elapsed = finished + 1, BETWEEN_EPISODES
            counts.episodes, counts.logged = finished, counts.logged + 1
    counts.elapsed, counts.action, counts.earned, counts.reward = elapsed, action, earned, reward


def _respond(memory: Any, observation: Any, reward: float, event: int, stream: Stream) -> Any:
    if not abs(reward) < HUGE:
        raise BadReward
    return rule(memory, observation, reward, event, stream)


def _as_it_is(observation: Any) -> Any:
    return observation


def start_of(space: gym.Space[Any]) -> int:
    """Return what a space calls the rules' state or action 0."""
    return int(space.start) if isinstance(space, gym.spaces.Discrete) else 0


class _Driver:
    """Keeps a kernel's entry point for as long as its code and its arguments' types last."""

    def __init__(self, env: gym.Env[Any, Any], progress: Progress) -> None:
        self.env, self._progress, self._counts = env, progress, progress.counts[0]
        base = env.unwrapped
        self._evolving = base if isinstance(base, Evolving) else None
        self._first_action = start_of(env.action_space)
        self._learner: Learner | None = None
        self._version: object = None
        self.info: dict[str, Any] = {}

    def follow_code(self) -> None:
        """Notice any edit to the rule or the dynamics, or to what they read."""
        if self._learner and self._kernel(self._learner).version() is not self._version:
            self._learner = None

    def _kernel(self, learner: Learner) -> Kernel:
        raise NotImplementedError

    def _entry_for(self, learner: Learner, *example: Any) -> Callable[..., Any]:
        if learner is not self._learner:
            kernel = self._kernel(learner)
            self._entry = kernel.entry_point(*example)
            self._learner, self._version = learner, kernel.version()
        return self._entry

    def _env_progress(self) -> dict[str, Any]:
        return self._evolving.progress() if self._evolving else {}

    def _resume_env(self, bookmark: dict[str, Any]) -> None:
        if self._evolving:
            self._evolving.resume(bookmark["progress"])


def _constants(world: Any) -> Iterator[Any]:
    """Yield the arrays and numbers of a world, other than its state."""
    for name, value in zip(world._fields, world, strict=True):
        if name != "state":
            yield from _constants(value) if hasattr(value, "_fields") else [value]


def _same_world(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or (a.state.shape, a.state.dtype) != (b.state.shape, b.state.dtype):
        return False
    pairs = zip(_constants(a), _constants(b), strict=True)
    return all(x is y or np.array_equal(x, y) for x, y in pairs)


class CompiledDriver(_Driver):
    """Runs a rule against compiled dynamics. The env itself is not stepped."""

    def __init__(
        self, env: gym.Env[Any, Any], progress: Progress, dynamics: Dynamics, seed: int
    ) -> None:
        super().__init__(env, progress)
        self.dynamics, self._reader = dynamics, reader_of(env.observation_space)
        self._world = dynamics.world(env.unwrapped, 1)
        if self._evolving:
            env.unwrapped.np_random = np.random.default_rng(seed)  # It draws its own changes.

    def follow_env(self) -> None:
        """Read the env's time limit and world again. In a changed world, start a new episode."""
        self._episodes = Episodes(time_limit(self.env), self._first_action, self._reader.layout)
        world = self.dynamics.world(self.env.unwrapped, 1)
        if not _same_world(world, self._world):
            self._world, self._learner, self._counts["elapsed"] = world, None, BETWEEN_EPISODES

    def _kernel(self, learner: Learner) -> Kernel:
        dynamics = self.dynamics
        functions = {"begin": dynamics.begin, "move": dynamics.move, "observe": dynamics.observe}
        return specialise(_loop, rule=learner.rule, read=self._reader.read, **functions)

    def advance(self, learner: Learner, steps: int, episodes: int) -> None:
        """Go on until either count is reached, or the env is due to change."""
        if self._evolving is None:
            return self._run(learner, steps, episodes)
        finished, begun = int(self._counts["episodes"]), self._begun()
        allowed = 1 if begun > finished else self._evolving.evolve()
        if begun == finished:
            self.follow_env()
        try:
            return self._run(learner, steps, int(min(episodes, finished + allowed)))
        finally:
            self._evolving.count_episodes(max(self._begun() - begun, 0))

    def _begun(self) -> int:
        return int(self._counts["episodes"] + (self._counts["elapsed"] != BETWEEN_EPISODES))

    def _run(self, learner: Learner, steps: int, episodes: int) -> None:
        arguments = self._world, self._episodes, learner.memory, self._progress, steps, episodes
        self._entry_for(learner, *arguments)(*arguments)

    @property
    def observation(self) -> Any:
        """The latest observation, as the env would show it."""
        read, layout = self._reader
        seen = read(layout, self.dynamics.observe(self._world, 0))
        return observation_from(self.env.observation_space, seen)

    def _digest(self) -> str:
        parts = (np.asarray(x).tobytes() for x in _constants(self._world) if x is not None)
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def bookmark(self) -> dict[str, Any]:
        """Return where the episode is, and in which world."""
        state = self._world.state.copy()
        return {"state": state, "world": self._digest(), "progress": self._env_progress()}

    def resume(self, bookmark: dict[str, Any]) -> None:
        """Go back to a `bookmark` of this world, or else to the start of an episode."""
        elapsed = self._counts["elapsed"]
        self._resume_env(bookmark)
        self.follow_env()
        self._counts["elapsed"], state = BETWEEN_EPISODES, self._world.state
        same = bookmark.get("world") in (None, self._digest())
        if same and np.shape(bookmark.get("state", ())) == state.shape:
            saved = self._world._replace(state=np.array(bookmark["state"]).astype(state.dtype))
            if self.dynamics.holds_state(saved):
                state[...], self._counts["elapsed"] = saved.state, elapsed


class PythonDriver(_Driver):
    """Runs a rule against any Gymnasium env."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        progress: Progress,
        inputs: Inputs,
        live: LiveOptions | None,
        seed: int | None,
    ) -> None:
        super().__init__(env, progress)
        self._inputs, self._live, self._seed = inputs, live, seed
        self._origin: dict[str, Any] = {}
        self._actions: list[int] = []
        self.observation: Any = None

    def _kernel(self, learner: Learner) -> Kernel:
        return specialise(_respond, rule=learner.rule)

    def _position(self) -> dict[str, Any]:
        """What decides the next episode, as far as Gymnasium tells."""
        random = self.env.unwrapped.np_random.bit_generator.state
        return {"seed": self._seed, "random": random, "progress": self._env_progress()}

    def _reset(self) -> Any:
        self._origin, seed, self._seed = self._position(), self._seed, None
        self._actions.clear()
        return self.env.reset(seed=seed)[0]

    def advance(self, learner: Learner, steps: int, episodes: int) -> None:
        """Go on until either count is reached."""
        memory, log, counts, live = learner.memory, self._progress, self._counts, self._live
        stream, prepare, first = log.stream, self._inputs.prepare, self._first_action
        respond = self._entry_for(learner, memory, self._inputs.example, 0.0, START, stream)
        if live is not None:
            respond = live.around(respond, prepare, memory.execution.now[0])
            prepare = _as_it_is
        taken, finished, logged, elapsed, action, earned, reward = counts.item()
        observation, info, remember = self.observation, self.info, self._actions.append
        step: Any = self.env.step
        try:
            while taken < steps and finished < episodes:
                if elapsed == BETWEEN_EPISODES:
                    elapsed, earned, observation = 0, 0.0, self._reset()
                    action = respond(memory, prepare(observation), 0.0, START, stream)
                if elapsed < LONGEST_REPLAY:
                    remember(action)
                observation, reward, terminated, truncated, info = step(
                    action + first if live is None else live.action
                )
                taken, elapsed, earned = taken + 1, elapsed + 1, earned + reward
                event = TERMINATED if terminated else TRUNCATED if truncated else STEP
                action = respond(memory, prepare(observation), reward, event, stream)
                if event != STEP:
                    log.lengths[logged], log.returns[logged] = elapsed, earned
                    finished, logged, elapsed = finished + 1, logged + 1, BETWEEN_EPISODES
        except BaseException:
            elapsed = BETWEEN_EPISODES  # The env may have stopped in mid-step.
            raise
        finally:
            log.counts[0] = taken, finished, logged, elapsed, action, earned, reward
            self.observation, self.info = observation, info

    def bookmark(self) -> dict[str, Any]:
        """Return the env's random state before this episode, and the actions since."""
        if self._counts["elapsed"] != len(self._actions) or self._live is not None:
            return self._position()
        seen = np.asarray(self._inputs.prepare(self.observation)).tolist()
        return {**self._origin, "actions": list(map(int, self._actions)), "observation": seen}

    def resume(self, bookmark: dict[str, Any]) -> None:
        """Replay the episode of a `bookmark`. If that leads elsewhere, start a new one."""
        self._resume_env(bookmark)
        elapsed, self._counts["elapsed"] = self._counts["elapsed"], BETWEEN_EPISODES
        generator = self.env.unwrapped.np_random.bit_generator
        if bookmark.get("random", {}).get("bit_generator") != type(generator).__name__:
            return
        self._seed, generator.state = bookmark["seed"], bookmark["random"]
        if elapsed == BETWEEN_EPISODES or "actions" not in bookmark or self._live is not None:
            return
        self.observation = self._reset()
        for action in bookmark["actions"]:
            self._actions.append(action)
            self.observation, _, *ends, _ = self.env.step(action + self._first_action)
            if any(ends):
                return
        if np.array_equal(self._inputs.prepare(self.observation), bookmark["observation"]):
            self._counts["elapsed"] = elapsed
