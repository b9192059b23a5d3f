"""One option, as callables of the observation. Import these from `gym_options.options`."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import copy
import dataclasses
from collections.abc import Callable, Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._purity import Fixed

if TYPE_CHECKING:
    from gym_options._markov import MarkovOptions


class NotTabularError(ValueError):
    """The options cannot be written as tables."""


@dataclasses.dataclass(frozen=True)
class _Always(Fixed):
    """The same termination probability everywhere."""

    probability: float

    def __call__(self, observation: Any) -> float:
        return self.probability


class ModelPolicy:
    """A model's `predict` on raw observations, with its state carried from step to step."""

    def __init__(self, model: Any, deterministic: bool) -> None:
        self.model, self.deterministic, self.state = model, deterministic, None

    def restart(self, observation: Any) -> None:
        self.state = None

    def __call__(self, observation: Any) -> Any:
        if (normaliser := getattr(self.model, "get_vec_normalize_env", lambda: None)()) is not None:
            observation = normaliser.normalize_obs(observation)
        action, self.state = self.model.predict(
            observation, state=self.state, deterministic=self.deterministic
        )
        return np.asarray(action)[()]

    def has_memory(self) -> bool:
        """Whether `predict` may return a state."""
        if (space := copy.deepcopy(getattr(self.model, "observation_space", None))) is None:
            return True
        space.seed(0)
        return self.model.predict(space.sample(), deterministic=True)[1] is not None


@dataclasses.dataclass(frozen=True)
class Option:
    """A temporally extended action, given by callables of the observation.

    Args:
        policy: returns an action, or another `Option`, which then runs to its end.
        termination: returns the probability of ending on arrival at the observation; or that
            probability as a number. By default only `max_steps` or the episode's end stops it.
        initiation: returns whether the option may start there; None means everywhere.
        name: shown in legends, tables, logs, videos and errors.
        max_steps: ends the option after this many primitive steps.
        on_start: called with the observation at each start, to reset an option's memory.

    Example:
        >>> drift = Option(lambda state: 3, 0.25, name="drift east")  # Four steps on average.
        >>> dash = Option(lambda state: 3, max_steps=5)
        >>> to_the_door = Option(lambda state: 3, lambda state: state == 25)
        >>> drift.termination(25), dash.termination(25), to_the_door.termination(25)
        (0.25, 0.0, True)
    """

    policy: Callable[[Any], Any]
    termination: Any = 0.0
    initiation: Callable[[Any], bool] | None = None
    name: str = ""
    max_steps: int | None = None
    on_start: Callable[[Any], object] | None = None
    # Where the option is one of some `MarkovOptions`. `dataclasses.replace` forgets it.
    origin: tuple[MarkovOptions, int] | None = dataclasses.field(
        default=None, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if isinstance(self.termination, Real):
            constant = _Always(check.number("termination", self.termination, 0, 1))
            object.__setattr__(self, "termination", constant)
        for field in ("policy", "termination", "initiation", "on_start"):
            value = getattr(self, field)
            if not callable(value) and (value is not None or field in ("policy", "termination")):
                raise ValueError(f"{field} must be a callable of the observation, got {value!r}")
        if self.max_steps is not None:
            check.integer("max_steps", self.max_steps)

    @classmethod
    def from_model(
        cls, model: Any, until: Any = 0.0, *, deterministic: bool = True, **fields: Any
    ) -> Option:
        """Make an option that follows a trained agent. It sees the agent's later learning too.

        Args:
            model: anything with SB3's `predict`. Its `VecNormalize` is applied, and its recurrent
                state or own running option starts afresh each time that this option does.
            until: the termination: a predicate of the observation, or a probability.
            deterministic: take the model's likeliest actions. Otherwise it draws them from its own
                random numbers, which the env's seed does not fix.
            fields: `initiation`, `name` or `max_steps`.

        Returns:
            The option.

        Example:
            >>> import gymnasium as gym
            >>> from gym_options.agents import QLearning
            >>> walker = QLearning(gym.make("GridWorld-v0", layout="S...G"), seed=0).learn(2000)
            >>> Option.from_model(walker, until=lambda state: state == 3).policy(0)
            np.int64(3)
        """
        if not callable(getattr(model, "predict", None)):
            raise ValueError(f"model must have SB3's predict, got {model!r}")
        until = until if callable(until) else check.number("until, as a probability,", until, 0, 1)
        policy = ModelPolicy(model, deterministic)
        return cls(
            policy, until, on_start=policy.restart if policy.has_memory() else None, **fields
        )

    def label(self, index: int) -> str:
        """Name this option in a message.

        Args:
            index: its place among the options.

        Returns:
            The place, and the name if it has one.
        """
        return f"option {index} ({self.name!r})" if self.name else f"option {index}"


class RandomPolicy:
    """Base class of a stochastic option policy that draws from the seeded stream of its runner."""

    def sample(self, observation: Any, uniform: Callable[[], float]) -> Any:
        """Draw an action.

        Args:
            observation: what the option sees.
            uniform: each call draws a number from [0, 1).

        Returns:
            The action.
        """
        raise NotImplementedError

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        """Say how likely each Discrete action is.

        Args:
            observation: what the option sees.

        Returns:
            A probability for each action.
        """
        raise NotImplementedError

    def __call__(self, observation: Any) -> Any:
        return self.sample(observation, np.random.default_rng().random)


class Tables(NamedTuple):
    """Some options at some states or observations, which `i` counts.

    Args:
        policy: `[i, o, a]`, the probability of each action.
        termination: `[i, o]`, the probability of ending on arrival.
        initiation: `[i, o]`, whether the option may start.
    """

    policy: NDArray[np.float64]
    termination: NDArray[np.float64]
    initiation: NDArray[np.bool_]


def as_list(options: Iterable[Option]) -> list[Option]:
    """Check for a non-empty collection of options.

    Args:
        options: any iterable of `Option`.

    Returns:
        The options, as a list.
    """
    listed = list(options) if isinstance(options, Iterable) else []
    if not listed or not all(isinstance(option, Option) for option in listed):
        raise ValueError(f"options must be a non-empty sequence of Option, got {options!r}")
    return listed
