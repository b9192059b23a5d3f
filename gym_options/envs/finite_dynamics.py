"""Compiled dynamics of a `FiniteMDP`. `dynamics.Dynamics` has the functions' contract."""

import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._jit import accessor
from gym_options._sampling import Stream, uniform
from gym_options.envs.dynamics import Dynamics
from gym_options.mdp import FiniteMDP

_NOTHING = check.frozen(np.zeros((0, 0), dtype=np.int64))


class Outcomes(NamedTuple):
    """The rows of a `FiniteMDP`. Nine in ten have at most `width` outcomes."""

    indptr: NDArray[np.int64]
    cumulative: NDArray[np.float64]
    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    n_actions: int
    width: int


class FiniteWorld(NamedTuple):
    """A model. `seen[s]` is what is observed in state `s`, where that is not its number."""

    outcomes: Outcomes
    start_cumulative: NDArray[np.float64]
    seen: NDArray[np.int64]
    state: NDArray[np.int64]


_OUTCOMES: weakref.WeakKeyDictionary[FiniteMDP, Outcomes] = weakref.WeakKeyDictionary()


def outcomes_of(mdp: FiniteMDP) -> Outcomes:
    """Lay out a model's rows for the kernels."""
    if mdp not in _OUTCOMES:
        _OUTCOMES[mdp] = Outcomes(
            indptr=mdp.indptr,
            cumulative=mdp.cumulative,
            next_state=mdp.next_state,
            reward=mdp.reward,
            terminated=mdp.terminated,
            n_actions=mdp.n_actions,
            width=int(np.quantile(np.diff(mdp.indptr), 0.9, method="higher")),
        )
    return _OUTCOMES[mdp]


def finite_world(mdp: FiniteMDP, copies: int, seen: NDArray[np.int64] = _NOTHING) -> FiniteWorld:
    """Return the world of some copies of a model."""
    return FiniteWorld(outcomes_of(mdp), mdp.start_cumulative, seen, np.zeros(copies, np.int64))


def draw_start(start_cumulative: NDArray[np.float64], stream: Stream) -> int:
    """Draw a start state, by bisection."""
    u, low, size = uniform(stream), 0, len(start_cumulative)
    while size > 1:
        half = size // 2
        low += half * (u >= start_cumulative[low + half - 1])
        size -= half
    return low


def draw_outcome(outcomes: Outcomes, state: int, action: int, stream: Stream) -> np.uint64:
    """Draw the index of an action's outcome."""
    k = np.uint64(outcomes.indptr[np.uint64(state * outcomes.n_actions + action)])
    u = uniform(stream)
    # A row's sums end in 1, so the scan stops there by itself, with no branch to mispredict.
    for _ in range(outcomes.width - 1):
        k += np.uint64(u >= outcomes.cumulative[k])
    while u >= outcomes.cumulative[k]:  # One of the few rows that are longer.
        k += np.uint64(1)
    return k


def begin(world: FiniteWorld, i: int, stream: Stream) -> None:
    """Start an episode."""
    world.state[i] = draw_start(world.start_cumulative, stream)


def move(world: FiniteWorld, i: int, action: int, stream: Stream) -> tuple[float, bool]:
    """Take a step; return the reward and whether the episode terminated."""
    outcomes = world.outcomes
    k = draw_outcome(outcomes, world.state[i], action, stream)
    world.state[i] = outcomes.next_state[k]
    return outcomes.reward[k], outcomes.terminated[k]


def observe_state(world: Any, i: int) -> Any:
    """Return the state's number."""
    return world.state[i]


def observe_number(world: FiniteWorld, i: int) -> Any:
    """Return the one number that is seen in the state."""
    return world.seen[world.state[i], 0]


@accessor
def observe_numbers(world: FiniteWorld, i: int) -> Any:
    """Return the numbers that are seen in the state."""
    return world.seen[world.state[i]]


def _holds_state(world: FiniteWorld) -> bool:
    return bool(((world.state >= 0) & (world.state < len(world.start_cumulative))).all())


def _world(env: Any, copies: int) -> FiniteWorld:
    return finite_world(env.mdp, copies)


STATES = Dynamics(_world, begin, move, observe_state, holds_state=_holds_state)
"""The dynamics of an env that follows its `mdp`, and observes the states' numbers."""
