"""Turning a subtask into an option, by solving it on a known model."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gym_options import _checks as check
from gym_options._sparse import Ints, LocalTables
from gym_options._subtask import Subtask, evaluate, regions
from gym_options._tabular import from_local
from gym_options._tabulation import Tabulator, sizes_of
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.chains import steps_to
from gym_options.planning.control import solve
from gym_options.planning.iteration import MAX_SWEEPS, iterate
from gym_options.planning.problem import Floats, as_mdp, state_graph

type Mask = NDArray[np.bool_]

GAMMA = 0.99
"""The discount of a subtask that has no rewards of the env's kind."""
NO_GAIN = 1e-9


class TabularSubtask(NamedTuple):
    """A subtask over the numbered states of a model.

    Attributes:
        states: those in which its option acts, rising.
        starts: for each of those, whether it may start there.
        goes_on: for each of those, whether it goes on after arriving. Anywhere else it ends.
        reward: `reward(states, actions, arrived)`, of arrays.
        may_stop: the option also ends wherever nothing is left to gain.
    """

    name: str
    states: Ints
    starts: Mask
    goes_on: Mask
    reward: Callable[[Ints, Ints, Ints], Any]
    gamma: float = GAMMA
    may_stop: bool = False


def arrival(name: str, states: Ints, goes_on: Mask, targets: Ints, depth: float) -> TabularSubtask:
    """Return the subtask of arriving soon and surely at `targets`, up to `depth` steps away."""
    return TabularSubtask(
        name=name,
        states=states,
        starts=np.ones(len(states), bool),
        goes_on=goes_on,
        reward=lambda states, actions, arrived: np.isin(arrived, targets),
        gamma=max(GAMMA, 1 - 1 / max(depth, 1)),  # Far states must still feel the targets.
    )


def reaching(name: str, graph: csr_array, done: Mask, label: str) -> TabularSubtask:
    """Return the `arrival` where `done`, from all states with a way there."""
    steps = steps_to(graph, done)
    states = np.flatnonzero(np.isfinite(steps) & ~done)
    if not len(states):
        raise ValueError(f"{label} cannot be reached from any other state")
    everywhere = np.ones(len(states), bool)
    return arrival(name, states, everywhere, np.flatnonzero(done), steps[states].max())


def _own_world(mdp: FiniteMDP, task: TabularSubtask) -> FiniteMDP:
    """Return the world in which an episode is one run of the option. Stopping is its action 0."""
    rows = (task.states[:, None] * mdp.n_actions + np.arange(mdp.n_actions)).ravel()
    lengths = mdp.indptr[rows + 1] - mdp.indptr[rows]
    firsts = lengths.cumsum() - lengths
    outcomes = np.arange(lengths.sum()) + (mdp.indptr[rows] - firsts).repeat(lengths)
    arrived = mdp.next_state[outcomes]
    place = task.states.searchsorted(arrived).clip(max=len(task.states) - 1)
    ends = mdp.terminated[outcomes] | (task.states[place] != arrived) | ~task.goes_on[place]
    reward = task.reward(*np.divmod(rows.repeat(lengths), mdp.n_actions), arrived)
    columns = [mdp.probability[outcomes], place, reward, ends]
    if task.may_stop:
        stops = zip(columns, (1, 0, 0, True), strict=True)
        columns = [np.insert(column, firsts[:: mdp.n_actions], stop) for column, stop in stops]
        lengths = np.insert(lengths, np.arange(0, len(rows), mdp.n_actions), 1)
    indptr = np.append(0, lengths.cumsum())
    return FiniteMDP(mdp.n_actions + task.may_stop, indptr, *columns).with_gamma(task.gamma)


def plan_option(mdp: FiniteMDP, task: TabularSubtask) -> LocalTables:
    """Return the option that is best at a subtask."""
    own = _own_world(mdp, task)
    scale = np.abs(own.reward).max() or 1.0
    tol = scale * (1e-10 if task.gamma <= GAMMA else 1e-7)
    if task.gamma == 1:
        best = solve(own, tol=tol)
    else:
        P, r = own.transitions, own.expected_reward
        best = iterate(P, r, task.gamma, tol, MAX_SWEEPS, follow=None, ends=True)
    acts: Any = (best.policy > 0) & (best.values > NO_GAIN * scale) if task.may_stop else ...
    policy = np.eye(mdp.n_actions)[best.policy[acts] - task.may_stop]
    return LocalTables(task.states[acts], policy, 1.0 - task.goes_on[acts], task.starts[acts])


def plan_options(mdp: FiniteMDP, tasks: Iterable[TabularSubtask]) -> TabularOptions:
    """Return the `plan_option` of each subtask."""
    parts, names, rows = [], [], 0
    for task in tasks:
        rows += len(task.states)
        check.fits_in_memory("the table of options", rows, mdp.n_actions + 2)
        parts.append(plan_option(mdp, task))
        names.append(task.name)
    return from_local(parts, names, **sizes_of(mdp)[1])


def _tabular(
    mdp: FiniteMDP, graph: csr_array, seen: Sequence[Any], subtask: Subtask, index: int
) -> TabularSubtask:
    done, starts = regions(subtask, index, seen)
    if subtask.reward is None:
        task = reaching(subtask.name, graph, done, f"the end of {subtask.label(index)}")
        return task._replace(starts=starts[task.states])
    if done.all():
        raise ValueError(f"{subtask.label(index)} is done in every state")
    if not done.any():
        warnings.warn(f"{subtask.label(index)} is never achieved", stacklevel=2)

    def reward(states: Ints, actions: Ints, arrived: Ints) -> Floats:
        steps = np.column_stack([states, actions + mdp.first_action, arrived]).tolist()
        paid = [evaluate(subtask, index, "reward", seen[s], a, seen[t]) for s, a, t in steps]
        return np.array(paid)

    states = np.flatnonzero(~done)
    return TabularSubtask(subtask.name, states, starts[states], ~done[states], reward, mdp.gamma)


def subtask_options(mdp: FiniteMDP, subtasks: Iterable[Subtask]) -> TabularOptions:
    """Make the option that is best at each subtask.

    Args:
        mdp: the world. A subtask's own `reward` is discounted by its gamma.
        subtasks: their callables get what the world's env observes.

    Returns:
        The options. Each ends where its subtask is done. One with no `reward` of its own neither
        starts nor goes on where there is no way to that.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options import FiniteMDP
        >>> from gym_options.options import Subtask
        >>> mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout="....G"))
        >>> home = subtask_options(mdp, [Subtask(lambda state: state == 0, name="home")])
        >>> home.policy[1:4, 0].argmax(axis=1).tolist()  # Left.
        [2, 2, 2]
    """
    listed = list(subtasks) if isinstance(subtasks, Iterable) else []
    if not listed or not all(isinstance(subtask, Subtask) for subtask in listed):
        raise ValueError(f"subtasks must be a non-empty sequence of Subtask, got {subtasks!r}")
    seen = Tabulator(as_mdp(mdp), vouched=False).observations(0, mdp.n_states)
    graph = state_graph(mdp)
    return plan_options(mdp, (_tabular(mdp, graph, seen, x, i) for i, x in enumerate(listed)))
