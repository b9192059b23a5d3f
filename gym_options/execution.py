"""Running options that are given as callables, one primitive step at a time."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Generator, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.options import Option, RandomPolicy, TabularOptions, as_list

MAX_NESTING = 100

Run = Generator[Any, Any, tuple[Any, int]]
"""Yields actions and is sent observations; returns the last observation and the steps taken."""


class Initiations:
    """Maps an observation to the int8 mask of the options that can start. Lambdas pickle too."""

    def __init__(self, options: Sequence[Option]) -> None:
        self.tests = [(o, x.initiation) for o, x in enumerate(options) if x.initiation is not None]
        self.everywhere = np.ones(len(options), dtype=np.int8)

    def __call__(self, observation: Any, required: bool = True) -> NDArray[np.int8]:
        mask = self.everywhere.copy()
        for o, test in self.tests:
            if not test(observation):
                mask[o] = 0
        if required and len(self.tests) == len(mask) and not np.count_nonzero(mask):
            raise ValueError(
                f"no option can start at the observation {observation!r}; "
                "widen an initiation set, or add primitive_options"
            )
        return mask

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.__dict__))

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))


class Executor:
    """Checks options against an env's spaces, and runs them with its own random numbers."""

    def __init__(
        self, options: Sequence[Option], observations: gym.Space[Any], actions: gym.Space[Any]
    ) -> None:
        if isinstance(options, TabularOptions):
            n_states = (
                int(observations.n) if isinstance(observations, gym.spaces.Discrete) else None
            )
            options.check_fits(n_states, int(check.discrete("action", actions).n))
        self.options, self.action_space = as_list(options), actions
        self.initiations = Initiations(self.options)
        self.random = random.Random()
        self._valid: set[Any] = set()

    def seed(self, seed: int | None) -> None:
        """Restart the random numbers, unless `seed` is None."""
        if seed is not None:
            self.random.seed(int(seed))

    def run(
        self, option: Option, index: int, observation: Any, budget: int = 2**62, depth: int = 0
    ) -> Run:
        """Run an option until it ends. While a nested option runs, its parent does not end."""
        policy, termination, valid = option.policy, option.termination, self._valid
        if isinstance(policy, RandomPolicy):
            policy = functools.partial(policy.sample, uniform=self.random.random)
        if option.on_start is not None:
            option.on_start(observation)
        if option.max_steps is not None and option.max_steps < budget:
            budget = option.max_steps
        steps = 0
        while True:
            action = policy(observation)
            if (type(action) is int and action in valid) or self._is_action(action, option, index):
                observation = yield action
                steps += 1
            else:
                if depth >= MAX_NESTING:
                    raise ValueError(f"{option.label(index)} nests more than {MAX_NESTING} deep")
                if action.initiation is not None and not action.initiation(observation):
                    raise ValueError(
                        f"{option.label(index)} chose the option {action.name!r}, which cannot "
                        f"start at the observation {observation!r}"
                    )
                observation, taken = yield from self.run(
                    action, index, observation, budget - steps, depth + 1
                )
                steps += taken
            if steps >= budget:
                return observation, steps
            beta = termination(observation)
            if beta != 0 and self.ends(option, index, beta):
                return observation, steps

    def ends(self, option: Option, index: int, beta: Any) -> bool:
        """Check a termination probability, and draw from it."""
        if beta is None or not 0 <= beta <= 1:
            raise ValueError(
                f"the termination of {option.label(index)} must be in [0, 1], got {beta!r}"
            )
        return bool(self.random.random() < beta)

    def _is_action(self, action: Any, option: Option, index: int) -> bool:
        if isinstance(action, Option):
            return False
        space, checked = self.action_space, action
        if (
            isinstance(space, gym.spaces.Discrete)
            and isinstance(action, np.integer)
            and action in self._valid
        ):
            return True
        if isinstance(space, gym.spaces.Box) and space.dtype.kind == "f":
            checked = np.asarray(action, dtype=space.dtype)  # Any precision will do.
        if not space.contains(checked):
            raise ValueError(
                f"{option.label(index)} returned the action {action!r}, which is not in {space}"
            )
        if isinstance(space, gym.spaces.Discrete):
            self._valid.add(int(action))
        return True


def advance(run: Run, observation: Any) -> tuple[Any, bool]:
    """Show a running option where it arrived; return its next action, and whether it has ended."""
    try:
        return run.send(observation), False
    except StopIteration:
        return None, True


def per_option(name: str, source: Any, space: gym.Space[Any], n: int) -> Callable[[Any], Any]:
    """Turn a table `[s, o]` or a callable into a callable from an observation to `n` numbers."""
    if callable(source):
        return functools.partial(_called, name, source, n)
    states = check.discrete("observation", space, f"; otherwise {name} must be a callable")
    if np.ndim(source) == 1:
        source = check.array(name, source, (int(states.n),), 0, n - 1)[:, None] == np.arange(n)
    return functools.partial(
        _looked_up, check.array(name, source, (int(states.n), n)), int(states.start)
    )


def _called(name: str, source: Callable[[Any], Any], n: int, observation: Any) -> Any:
    row = source(observation)
    if np.ndim(row) == 0:
        return np.arange(n) == check.integer(
            f"the option from {name}", np.asarray(row)[()], 0, n - 1
        )
    return check.array(name, row, (n,))


def _looked_up(table: NDArray[Any], first: int, observation: Any) -> Any:
    return table[observation - first]


def renormalised(mu: Any, mask: NDArray[np.int8], observation: Any) -> NDArray[np.float64]:
    """Return mu over the options that can start (thesis 5.5)."""
    weights = mu * mask
    total = weights.sum()
    if total <= 0 or weights.min() < 0:
        raise ValueError(
            f"mu must give probability to an option that can start; got {mu} at {observation!r}"
        )
    return np.asarray(weights / total)
