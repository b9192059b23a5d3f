"""What a run of a sweep measures while its agent learns: episodes, steps and evaluations."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options.experiments.accounting import ledger_of
from gym_options.experiments.layers import intercepted, is_sb3, layers, local_copies
from gym_options.experiments.scoring import score
from gym_options.experiments.undisturbed import NORMALISERS

PILE = 4096
"""The steps of a long episode are entered this often, so that they do not pile up."""


class Enough(BaseException):
    """Stops an agent that cannot count episodes or primitive steps itself."""


class Evaluations:
    """Scores an agent on an env of its own, at step 0, at intervals and at the budget's end.

    Attributes:
        due: the step of the next one.
    """

    def __init__(
        self, agent: Any, env: Any, *, every: int, last: float, episodes: int, seed: int
    ) -> None:
        self._agent, self._env, self._every, self._last = agent, env, every, last
        # The same episodes each time and for each agent, apart from those of any run's training.
        self._how: dict[str, Any] = {
            "episodes": episodes,
            "seed": int(np.random.default_rng([seed, 1]).integers(2**30)),
        }
        self.series: dict[str, list[float]] = {}
        self.due: float = 0

    def catch_up(self, steps: int) -> None:
        """Evaluate if that is due. One long option may have passed several marks."""
        if steps < self.due:
            return
        self._borrow_statistics()
        result = score(self._agent, self._env, **self._how)
        while steps >= self.due:
            row = {"steps": self.due, "returns": result.mean_return, "lengths": result.mean_length}
            for name, value in row.items():
                self.series.setdefault(f"eval_{name}", []).append(value)
            self.due = (
                min(self.due + self._every, self._last) if self.due < self._last else math.inf
            )

    def _borrow_statistics(self) -> None:
        """Let Gymnasium's normalisers see as the agent's own do. `score` sees to SB3's."""

        def normalisers(env: Any, copy: int) -> list[Any]:
            copies = [] if isinstance(env, gym.Env) else local_copies(env)[copy : copy + 1]
            stack = [layer for each in (env, *copies) for layer in layers(each)]
            return [x for x in stack if isinstance(x, NORMALISERS) and "obs_rms" in vars(x)]

        trained = normalisers(getattr(self._agent, "env", None), 0)
        for copy in range(getattr(self._env, "num_envs", 1)):
            for ours, theirs in zip(normalisers(self._env, copy), trained, strict=False):
                ours.obs_rms = theirs.obs_rms


class EpisodeLog:
    """Lists the episodes that someone plays in an env, and stops them when the budget is spent.

    Evaluations and the stop come just before a step, so that the update for the last one is made.

    Attributes:
        series: each episode's true return, its primitive steps, and the run's steps at its end.
        calls: the steps of the outermost env.
    """

    def __init__(
        self,
        env: Any,
        hooks: contextlib.ExitStack,
        *,
        episodes: int | None,
        steps: float,
        evaluations: Evaluations | None,
    ) -> None:
        self.series: dict[str, list[float]] = {"lengths": [], "returns": [], "ended_at": []}
        self.calls, self._just_done = 0, False
        self._episodes, self._steps, self._evaluations = episodes, steps, evaluations
        self._single = isinstance(env, gym.Env)
        self._ledger = hooks.enter_context(ledger_of(env))
        self._nobody = np.zeros(len(self._ledger.lengths), bool)
        if is_sb3(env):  # Beneath any VecNormalize, which a model may save meanwhile.
            env = env.unwrapped
            hooks.enter_context(intercepted(env, "step_async", self._sb3_begin_step))
            hooks.enter_context(intercepted(env, "step_wait", self._sb3_end_step))
        else:
            around = self._single_step if self._single else self._vector_step
            hooks.enter_context(intercepted(env, "step", around))
        hooks.enter_context(intercepted(env, "reset", self._reset))

    @property
    def taken(self) -> int:
        """The primitive steps so far."""
        return self._ledger.total + self._ledger.pending()

    def _before_step(self) -> None:
        taken = self.taken
        if self._evaluations is not None:
            self._evaluations.catch_up(taken)
        if taken >= self._steps:
            raise Enough

    def _single_step(self, step: Callable[..., Any], action: Any) -> Any:
        self._before_step()
        outcome = step(action)
        self._after_step(outcome[2] or outcome[3], True)
        return outcome

    def _vector_step(self, step: Callable[..., Any], actions: Any) -> Any:
        self._before_step()
        outcome = step(actions)
        self._after_step((done := np.logical_or(outcome[2], outcome[3])).any(), done)
        return outcome

    def _sb3_begin_step(self, begin: Callable[..., Any], actions: Any) -> None:
        self._before_step()
        begin(actions)

    def _sb3_end_step(self, end: Callable[..., Any]) -> Any:
        outcome = end()
        self._after_step(outcome[2].any(), outcome[2])
        return outcome

    def _after_step(self, any_done: bool, done: Any) -> None:
        self.calls, self._just_done, ledger = self.calls + 1, any_done, self._ledger
        if not any_done:
            if self.calls % PILE == 0:
                ledger.update(self._nobody)
            return
        over = ledger.update(self._nobody | done)[1]
        for i in over.nonzero()[0].tolist() if ledger.total <= self._steps else ():
            self.series["lengths"].append(ledger.lengths[i])
            self.series["returns"].append(ledger.returns[i])
            self.series["ended_at"].append(ledger.total)
            if len(self.series["lengths"]) == self._episodes:
                raise Enough
        ledger.clear(over)

    def _reset(self, reset: Callable[..., Any], **settings: Any) -> Any:
        """An episode that the agent abandons is not listed."""
        some_copies = "reset_mask" in (settings.get("options") or {})
        if not (self._just_done and (self._single or some_copies)):
            self._ledger.update(self._nobody)
            self._ledger.clear()
        return reset(**settings)
