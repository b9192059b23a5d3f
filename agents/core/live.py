"""Options that are not known to equal tables, run in Python beside a compiled rule."""

import copy
import dataclasses
import random
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._choosing import past_median
from gym_options._encoding import Floats
from gym_options._sampling import Stream
from gym_options.agents.option_inputs import OptionInputs
from gym_options.agents.rules.events import START, STEP, TERMINATED
from gym_options.agents.rules.execution import OptionTables
from gym_options.execution import Executor, Run, advance
from gym_options.options import Option, RandomPolicy


class LiveOptions:
    """Keeps one-row tables true for the current observation, and supplies the options' actions.

    Args:
        executor: runs the options.
        cut: the part of an observation that they see, or None for all of it.
    """

    def __init__(self, executor: Executor, cut: OptionInputs | None) -> None:
        self.executor, self._cut, n = executor, cut, len(executor.options)
        self.tables = OptionTables(
            policy=np.ones((1, n, 1)),
            termination=np.ones((1, n)),
            initiation=np.ones((1, n), dtype=bool),
        )
        self.action: Any = None
        self.choosers: dict[str, Floats] = {}
        """The policies over options, by name, that leave some options out."""
        self._run: Any = None

    def seen(self, observation: Any) -> Any:
        """Return what the options see of an observation."""
        return observation if self._cut is None else self._cut(observation)

    def note_initiations(self, seen: Any, state: Any) -> None:
        """Write which options can start where they see `seen`, and the rules see `state`."""
        self.tables.initiation[0] = allowed = self.executor.initiations(seen)
        for name, table in self.choosers.items():
            if not table[state if len(table) > 1 else 0] @ allowed:
                raise ValueError(
                    f"no option that {name} chooses can start at the observation {seen!r}"
                )

    def start_apart(
        self, index: int, observation: Any, deterministic: bool, seed: int
    ) -> tuple[Run, Any]:
        """Start an option for `predict`, on random numbers that learning does not use."""
        executor, option = copy.copy(self.executor), self.executor.options[index]
        executor.random = random.Random(seed)
        if deterministic:
            option = _likeliest(option, executor.action_space)
        actions = executor.actions(option, index, seen := [observation])
        return (actions, seen), next(actions)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_run": None}

    def around(
        self, respond: Callable[..., int], prepare: Callable[[Any], Any], now: Any
    ) -> Callable[..., int]:
        """Wrap a rule whose record is `now`. After each call, `action` is the one to take."""
        cut = self._cut

        def wrapped(
            memory: Any, observation: Any, reward: float, event: int, stream: Stream
        ) -> int:
            ended, state = True, prepare(observation)
            seen = observation if cut is None else cut(observation)
            if event != START and event != TERMINATED:
                self.action, ended = advance(self._run, seen)
            self.tables.termination[0, now["option"]] = ended
            if ended and event != TERMINATED:
                self.note_initiations(seen, state)
            started = now["started"]
            answer = respond(memory, state, reward, event, stream)
            if event <= STEP and now["started"] != started:
                self._run, self.action = self.executor.start(int(now["option"]), seen)
            return answer

        return wrapped


def _likeliest(option: Option, actions: gym.Space[Any]) -> Option:
    """Return one run of an option that takes its modal actions and ends at its median duration."""
    survival, given = 1.0, option.policy

    def policy(observation: Any) -> Any:
        if isinstance(given, RandomPolicy) and isinstance(actions, gym.spaces.Discrete):
            return int(actions.start + np.argmax(given.probabilities(observation)))
        choice = given(observation)
        return _likeliest(choice, actions) if isinstance(choice, Option) else choice

    def termination(observation: Any) -> bool:
        nonlocal survival
        survival *= 1 - check.number("termination", 1.0 * option.termination(observation), 0, 1)
        return past_median(survival)

    only_samples = isinstance(given, RandomPolicy) and (
        not isinstance(actions, gym.spaces.Discrete)
        or type(given).probabilities is RandomPolicy.probabilities
    )
    return dataclasses.replace(
        option, policy=given if only_samples else policy, termination=termination
    )
