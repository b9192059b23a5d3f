"""The two ways to feed a learning rule: a compiled loop, and a Python loop over `env.step`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options._encoding import Floats, Ints
from gym_options._jit import entry_point, slot, specialise
from gym_options._sampling import Stream
from gym_options.agents.rules.choices import DIVERGED, START, STEP, TERMINATED, TRUNCATED

if TYPE_CHECKING:
    from gym_options.agents.core.agent import Agent
    from gym_options.agents.core.worlds import World

TOTAL, EPISODES, ELAPSED, NEXT_ACTION = range(4)
"""Entries of `Course.counts`. `ELAPSED` is -1 between episodes."""

LONGEST_REPLAY = 100_000

begin = move = observe = respond = slot


class Course(NamedTuple):
    """How far a run has come. The loops update it in place, so it is whole after a Ctrl-C."""

    counts: Ints
    rewards: Floats
    """The episode's return so far, and the last reward."""
    lengths: Ints
    returns: Floats
    stream: Stream
    world_stream: Stream


def _loop(world: Any, memory: Any, course: Course, limit: int, steps: int, episodes: int) -> None:
    counts, stream = course.counts, course.stream
    total, done, elapsed, action = counts[0], counts[1], counts[2], counts[3]
    earned, reward = course.rewards[0], 0.0
    while total < steps and done < episodes:
        if elapsed < 0:
            begin(world, 0, course.world_stream)
            elapsed, earned, reward, event = 0, 0.0, 0.0, START
        else:
            reward, terminated = move(world, 0, action, course.world_stream)
            total, elapsed, earned = total + 1, elapsed + 1, earned + reward
            event = TERMINATED if terminated else TRUNCATED if elapsed >= limit else STEP
        action = respond(memory, observe(world, 0), reward, event, stream)
        if action == DIVERGED:
            break
        if event >= TERMINATED:
            course.lengths[done], course.returns[done] = elapsed, earned
            done, elapsed = done + 1, -1
    counts[0], counts[1], counts[2], counts[3] = total, done, elapsed, action
    course.rewards[0], course.rewards[1] = earned, reward


def _respond(memory: Any, observation: Any, reward: float, event: int, stream: Stream) -> Any:
    return respond(memory, observation, reward, event, stream)


class CompiledDriver:
    """Runs the rule against compiled dynamics. The env itself is not stepped."""

    def __init__(self, agent: Agent, world: World) -> None:
        self.agent, self.world = agent, world
        self._loop = specialise(_loop, respond=agent.rule, **world.kernels)
        self._memory = self._entry = None
        self.info: dict[str, Any] = {}

    def advance(self, course: Course, steps: int, episodes: int) -> None:
        """Go on until either count is reached."""
        world, memory = self.world, self.agent.memory
        if world.refresh():
            course.counts[ELAPSED] = -1
        arguments = world.arrays, memory, course, world.limit, steps, episodes
        if memory is not self._memory or self._entry is None:
            self._memory, self._entry = memory, entry_point(self._loop, *arguments)  # type: ignore[assignment]
        try:
            self._entry(*arguments)  # type: ignore[misc]
        finally:
            world.report()

    @property
    def observation(self) -> Any:
        return self.world.observation()

    def bookmark(self, course: Course) -> dict[str, Any]:
        """Return where the env is, as JSON."""
        return {"state": self.world.arrays.state.tolist(), "progress": self.world.progress()}

    def resume(self, course: Course, bookmark: dict[str, Any]) -> None:
        """Go back to a `bookmark`, or else to the start of an episode."""
        if not self.world.resume(bookmark.get("state"), bookmark["progress"]):
            course.counts[ELAPSED] = -1


class PythonDriver:
    """Runs the rule against any Gymnasium env."""

    def __init__(self, agent: Agent, env: gym.Env[Any, Any], seed: int) -> None:
        self.agent, self.env, self.seed = agent, env, seed
        self._respond = specialise(_respond, respond=agent.rule)
        self._memory = None
        self._origin: dict[str, Any] = {}
        self._actions: list[int] = []
        self.observation: Any = None
        self.info: dict[str, Any] = {}

    def _position(self) -> dict[str, Any]:
        """What decides the next episode, as far as Gymnasium tells."""
        base = self.env.unwrapped
        progress = base.progress() if hasattr(base, "pending_move") else {}  # type: ignore[attr-defined]
        return {
            "seed": self.seed,
            "random": base.np_random.bit_generator.state,
            "progress": progress,
        }

    def _reset(self) -> Any:
        self._origin, seed, self.seed = self._position(), self.seed, None  # type: ignore[assignment]
        self._actions.clear()
        return self.env.reset(seed=seed)[0]

    def advance(self, course: Course, steps: int, episodes: int) -> None:
        """Go on until either count is reached."""
        agent, stream = self.agent, course.stream
        memory, prepare, first, live = (
            agent.memory,
            agent.inputs.prepare,
            agent.first_action,
            agent.live,
        )
        if memory is not self._memory:
            self._memory = memory
            self._entry = entry_point(self._respond, memory, agent.inputs.example, 0.0, 0, stream)
        respond = self._entry if live is None else live.around(self._entry, prepare)
        prepare = prepare if live is None else lambda observation: observation
        total, done, elapsed, action = course.counts.tolist()
        earned, reward, observation, info = (
            float(course.rewards[0]),
            0.0,
            self.observation,
            self.info,
        )
        remember = self._actions.append
        step: Any = self.env.step
        try:
            while total < steps and done < episodes and action != DIVERGED:
                if elapsed < 0:
                    elapsed, earned, observation = 0, 0.0, self._reset()
                    action = respond(memory, prepare(observation), 0.0, START, stream)
                if elapsed < LONGEST_REPLAY:
                    remember(action)
                observation, reward, terminated, truncated, info = step(
                    action + first if live is None else live.action
                )
                total, elapsed, earned = total + 1, elapsed + 1, earned + reward
                event = TERMINATED if terminated else TRUNCATED if truncated else STEP
                action = respond(memory, prepare(observation), reward, event, stream)
                if event != STEP and action != DIVERGED:
                    course.lengths[done], course.returns[done] = elapsed, earned
                    done, elapsed = done + 1, -1
        except BaseException:
            elapsed = -1  # The env may have stopped in mid-step.
            raise
        finally:
            course.counts[:], course.rewards[:] = (total, done, elapsed, action), (earned, reward)
            self.observation, self.info = observation, info

    def bookmark(self, course: Course) -> dict[str, Any]:
        """Return, as JSON, the env's random state before this episode and the actions since."""
        if course.counts[ELAPSED] != len(self._actions) or self.agent.live is not None:
            return self._position()
        seen = np.asarray(self.agent.inputs.prepare(self.observation)).tolist()
        return {**self._origin, "actions": self._actions, "observation": seen}

    def resume(self, course: Course, bookmark: dict[str, Any]) -> None:
        """Replay the episode of a `bookmark`. If that leads elsewhere, start a new one."""
        base: Any = self.env.unwrapped
        if hasattr(base, "pending_move"):
            base.resume(bookmark["progress"])
        elapsed, course.counts[ELAPSED] = course.counts[ELAPSED], -1
        if (
            bookmark.get("random", {}).get("bit_generator")
            != type(base.np_random.bit_generator).__name__
        ):
            return
        self.seed, base.np_random.bit_generator.state = bookmark["seed"], bookmark["random"]
        if elapsed < 0 or "actions" not in bookmark:
            return
        self.observation = self._reset()
        for action in bookmark["actions"]:
            self._actions.append(action)
            self.observation, _, terminated, truncated, _ = self.env.step(
                action + self.agent.first_action
            )
            if terminated or truncated:
                return
        if np.array_equal(self.agent.inputs.prepare(self.observation), bookmark["observation"]):
            course.counts[ELAPSED] = elapsed
