"""Options that cannot be tables, run in Python beside a compiled rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_options._sampling import Stream
from gym_options.agents.rules.choices import OPTION, START, STARTS, STEP, TERMINATED, Given
from gym_options.execution import Executor, advance


class LiveOptions:
    """Keeps one-row tables true for the current observation, and supplies the options' actions."""

    def __init__(self, executor: Executor) -> None:
        self.executor, n = executor, len(executor.options)
        self.given = Given(np.ones((1, n, 1)), np.ones((1, n)), np.ones((1, n), dtype=bool))
        self.action: Any = None
        self._run: Any = None

    def around(
        self, respond: Callable[..., int], prepare: Callable[[Any], Any]
    ) -> Callable[..., int]:
        """Wrap a rule. After each call, `action` is the one to take."""

        def wrapped(
            memory: Any, observation: Any, reward: float, event: int, stream: Stream
        ) -> int:
            ended = True
            if event != START and event != TERMINATED:
                self.action, ended = advance(self._run, observation)
            self.given.termination[0, memory.now[OPTION]] = ended
            if ended and event != TERMINATED:
                self.given.initiation[0] = self.executor.initiations(observation)
            starts = memory.now[STARTS]
            answer = respond(memory, prepare(observation), reward, event, stream)
            if event <= STEP and memory.now[STARTS] != starts:
                self._run, self.action = self.executor.start(int(memory.now[OPTION]), observation)
            return answer

        return wrapped
