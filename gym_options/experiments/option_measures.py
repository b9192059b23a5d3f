"""Whether a model's own options are real: how far they differ, and what each earns alone."""

import copy
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gym_options._running import diversity
from gym_options._states import row_of, rows_of
from gym_options.options import MarkovOptions

MAX_SAMPLES = 1000
"""The diversity is measured on an even sample of the steps, of at most this many."""


@runtime_checkable
class OwnOptions(Protocol):
    """Options that can be read on observations as the model's `predict` takes them."""

    def option_distances(self, observations: Any, running: NDArray[np.int64]) -> NDArray[Any]:
        """Return `[i, o]`, each option's total variation from the running one, for a sequence."""

    def option_actions(self, observations: Any, option: int, deterministic: bool) -> NDArray[Any]:
        """Return one option's actions for a batch."""


class _Tables:
    """`OwnOptions` for the tabular and linear option-critics."""

    def __init__(self, options: MarkovOptions, seed: int | None) -> None:
        self.options, self.rng = options, np.random.default_rng(seed)

    def option_distances(self, observations: Any, running: NDArray[np.int64]) -> NDArray[Any]:
        policy = self.options.tables_at(list(observations)).policy
        own = policy[np.arange(len(policy)), running]
        return np.asarray(np.abs(policy - own[:, None]).sum(axis=2) / 2)

    def option_actions(self, observations: Any, option: int, deterministic: bool) -> NDArray[Any]:
        policy = self.options.tables_at(rows_of(observations)).policy[:, option]
        chosen = policy if deterministic else self.rng.multinomial(1, policy)
        return np.asarray(self.options.first_action + chosen.argmax(axis=1))


def own_options(model: Any, seed: int | None = None) -> OwnOptions | None:
    """Return the options that a model has learned, or None if it learns none."""
    for owner in model, getattr(model, "__dict__", {}).get("policy"):
        if isinstance(owner, OwnOptions):
            return owner
    options = getattr(model, "options", None)
    return _Tables(options, seed) if isinstance(options, MarkovOptions) else None


class Visits:
    """An even sample of the observations at which options ran.

    Args:
        batched: whether observations come in batches, with a row for each copy of the env.
    """

    def __init__(self, *, batched: bool) -> None:
        self._batched, self._rng, self._chance = batched, np.random.default_rng(0), 1.0
        self._samples: list[tuple[int, Any]] = []

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, observations: Any, running: NDArray[np.int64], *, copies: NDArray[Any]) -> None:
        """Take in a step of each of these `copies` of the env."""
        for e in copies[self._rng.random(len(copies)) < self._chance].tolist():
            seen = row_of(observations, e) if self._batched else copy.deepcopy(observations)
            self._samples.append((int(running[e]), seen))
        while len(self._samples) > MAX_SAMPLES:
            self._samples = [x for x in self._samples if self._rng.random() < 0.5]
            self._chance /= 2

    def diversity(self, options: OwnOptions, usage: NDArray[np.float64]) -> float:
        """Return `Score.diversity`."""
        running, observations = zip(*self._samples, strict=True)
        return diversity(options.option_distances(observations, np.array(running)), usage)


def alone(options: OwnOptions, option: int, *, batched: bool) -> Callable[..., Any]:
    """Return a `predict` that follows one option throughout."""

    def predict(observation: Any, deterministic: bool, **_: Any) -> tuple[Any, None]:
        batch = observation if batched else np.asarray(observation)[None]
        actions = options.option_actions(batch, option, deterministic)
        return actions if batched else actions[0], None

    return predict
