"""Running options that are given as callables, one primitive step at a time."""

import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._markov import check_sources
from gym_options._tabular import resized
from gym_options._tabulation import sizes_of_spaces
from gym_options.options import Option, RandomPolicy, TabularOptions, as_list

MAX_NESTING = 100

type Run = tuple[Iterator[Any], list[Any]]
"""A running option's actions, and the cell in which it finds each new observation."""

type OptionSource = Sequence[Option] | Callable[[Any], Sequence[Option]]


def options_for(source: OptionSource, env: gym.Env[Any, Any]) -> Sequence[Option]:
    """Return some options, or those that a function builds for this env."""
    return source(env) if callable(source) else source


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
            n_actions, sizes = sizes_of_spaces(observations, actions)
            options.check_fits(sizes.get("n_states"), n_actions)
            options = resized(options, options.sizes | sizes)
        self.options, self.action_space = as_list(options), actions
        check_sources(self.options, observations)
        self.initiations = Initiations(self.options)
        self.random = random.Random()
        self._valid: set[Any] = set()

    def seed(self, seed: int | None) -> None:
        """Restart the random numbers, unless `seed` is None."""
        if seed is not None:
            self.random.seed(int(seed))

    def actions(
        self, option: Option, index: int, seen: list[Any], budget: int = 2**62, depth: int = 0
    ) -> Iterator[Any]:
        """Yield an option's actions until it ends. The caller keeps the observation in `seen[0]`.

        While a nested option runs, its parent does not end.
        """
        policy, termination, valid = option.policy, option.termination, self._valid
        if isinstance(policy, RandomPolicy):
            policy = functools.partial(policy.sample, uniform=self.random.random)
        if option.on_start is not None:
            option.on_start(seen[0])
        if option.max_steps is not None and option.max_steps < budget:
            budget = option.max_steps
        while True:
            action = policy(seen[0])
            if (type(action) is int and action in valid) or self._is_action(action, option, index):
                yield action
                budget -= 1
            else:
                if depth >= MAX_NESTING:
                    raise ValueError(f"{option.label(index)} nests more than {MAX_NESTING} deep")
                if action.initiation is not None and not action.initiation(seen[0]):
                    raise ValueError(
                        f"{option.label(index)} chose the option {action.name!r}, which cannot "
                        f"start at the observation {seen[0]!r}"
                    )
                for inner in self.actions(action, index, seen, budget, depth + 1):
                    yield inner
                    budget -= 1
            if not budget or (
                (beta := termination(seen[0])) != 0 and self.ends(option, index, beta)
            ):
                return

    def start(self, index: int, observation: Any) -> tuple[Run, Any]:
        """Start an option; return its run, for `advance`, and its first action."""
        actions = self.actions(self.options[index], index, seen := [observation])
        return (actions, seen), next(actions)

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
    actions, seen = run
    seen[0] = observation
    try:
        return next(actions), False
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
