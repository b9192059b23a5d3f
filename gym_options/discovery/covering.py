"""Options that cover a world, from experience alone."""

from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array, diags_array
from scipy.sparse.linalg import spsolve

from gym_options import _checks as check
from gym_options._sparse import LocalTables
from gym_options._tabular import from_local
from gym_options._tabulation import sizes_of
from gym_options.discovery.graphs import climbing, smoothest, undirected
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions
from gym_options.planning.counted import Step, counted_mdp
from gym_options.planning.problem import state_graph
from gym_options.planning.subtasks import plan_option, reaching

STEPS_PER_PAIR = 100
"""By default, exploring stops after this many steps for each state and action, at the latest."""
TRIES = 2
"""It stops before that, once each action has been tried this often in each state that was seen."""
WALK = 3
"""A walk ends after this many steps that try nothing new, or one for every 20 states.

After a round that tries nothing new, it is twice as long.
"""


class _Experience:
    """Steps an env, and counts the steps. States are numbered in the order of their discovery."""

    def __init__(self, env: gym.Env[Any, Any], seed: int | None) -> None:
        self.env, self.rng = env, np.random.default_rng(seed)
        self.states = check.discrete("observation", env.observation_space)
        self.actions = check.discrete("action", env.action_space)
        check.fits_in_memory("the table of tries", int(self.states.n), int(self.actions.n))
        self.numbers: dict[int, int] = {}
        self.tries = np.zeros((self.states.n, self.actions.n), np.int64)
        self.counts: Counter[Step] = Counter()
        self.live = np.zeros(self.states.n, bool)
        """Whether an episode has gone on in each state."""
        self.steps, self.wanted = 0, 1
        self._arrive(env.reset(seed=int(self.rng.integers(2**31)))[0], terminal=False)

    def _arrive(self, observation: Any, terminal: bool) -> None:
        first, n = int(self.states.start), int(self.states.n)
        observed = check.integer(
            "env's observation", np.asarray(observation)[()], first, first + n - 1
        )
        self.state = self.numbers.setdefault(observed - first, len(self.numbers))
        self.live[self.state] |= not terminal

    def lacking(self, states: int | slice) -> Any:
        """How many tries some states lack, for each action to have had those that are `wanted`."""
        return np.maximum(self.wanted - self.tries[states], 0).sum(axis=-1) * self.live[states]

    def step(self, action: int) -> None:
        """Take a step, and start a new episode if need be."""
        state = self.state
        observation, _, terminated, truncated, _ = self.env.step(int(self.actions.start) + action)
        self.tries[state, action] += 1
        self._arrive(observation, terminated)
        self.counts[state, action, self.state, 0.0, bool(terminated)] += 1
        self.steps += 1
        if terminated or truncated:
            self._arrive(self.env.reset()[0], terminal=False)

    def least_tried(self) -> int:
        """Draw one of the actions that have been tried least in the present state."""
        tries = self.tries[self.state]
        return int((tries + self.rng.random(len(tries))).argmin())

    def model(self) -> FiniteMDP:
        """The likeliest model of the states seen so far."""
        return counted_mdp(self.counts, len(self.numbers), int(self.actions.n))


def _eigenoption(mdp: FiniteMDP, leaks: NDArray[np.int64]) -> dict[int, int]:
    """Return the actions, by state, that lead down the top eigenvector of the successor matrix.

    In that matrix, a random walk leaks out of the known world wherever actions are still to be
    tried, so the eigenvector is least there. One step of the power method stands in for it.
    """
    laplacian = csgraph.laplacian(undirected(mdp)) + diags_array(leaks + 1e-9)
    e = spsolve(laplacian.tocsc(), np.ones(len(leaks)))
    option = plan_option(mdp, climbing("", -np.log(e)))
    return dict(zip(option.states.tolist(), option.policy.argmax(axis=1).tolist(), strict=True))


def _explore(seen: _Experience, steps: float) -> None:
    """In turn, run the eigenoption of all steps so far, and take the least tried actions."""
    walk, lacked = WALK, np.zeros(0, np.int64)
    while seen.steps < steps:
        leaks = seen.lacking(slice(len(seen.numbers)))
        if not leaks.any():
            return
        in_vain, lacked = np.array_equal(leaks, lacked), leaks
        walk = 2 * walk if in_vain else max(WALK, len(leaks) // 20, walk // 2)
        option = _eigenoption(seen.model(), leaks)
        end = min(seen.steps + len(leaks), steps)
        while seen.steps < end and seen.state in option and not seen.lacking(seen.state):
            seen.step(option[seen.state])
        idle = 0
        while seen.steps < steps and idle < walk:
            idle += not seen.lacking(seen.state)
            seen.step(seen.least_tried())


def _far_ends(mdp: FiniteMDP, n: int) -> list[int]:
    """Take both ends of the graph's Fiedler vector, join them by an edge, and repeat."""
    graph, directed = undirected(mdp), state_graph(mdp)
    free = (directed.sum(axis=0) - directed.diagonal()) > 0  # Some other state leads to them.
    if free.sum() < n:
        raise ValueError(f"n must be at most {free.sum()}, the states that were reached; got {n}")
    ends: list[int] = []
    while len(ends) < n:
        constant = csgraph.connected_components(graph)[0]
        fiedler = smoothest(csgraph.laplacian(graph), constant + 1)[:, constant]
        for sign in 1, -1:
            ends.append(int(np.where(free, sign * fiedler, -np.inf).argmax()))
            free[ends[-1]] = False
        graph = graph + csr_array(([1, 1], (ends[-2:], ends[:-3:-1])), shape=graph.shape)
    return ends[:n]


def covering_options(
    env: gym.Env[Any, Any], n: int, *, steps: int | None = None, seed: int | None = 0
) -> TabularOptions:
    """Explore an env with no model and no rewards, and make options that lead to its far ends.

    It explores with covering eigenoptions (Machado et al., 2023): again and again, the option that
    descends the top eigenvector of the successor representation, towards the rarely seen states.
    From those steps it makes covering options (Jinnai et al., 2019), to the states whose joining
    shortens a random walk's cover time the most.

    Args:
        env: any env with Discrete spaces. It is reset and stepped.
        n: how many options.
        steps: the most steps to take; by default, 100 for each state and action. It stops sooner,
            once it has tried each action twice in each state that it has seen.
        seed: of the env and of the choices.

    Returns:
        The options. Each can start in the states from which a way to its end was seen.

    Example:
        >>> corridor = gym.make("GridWorld-v0", layout="S......", goal=[])
        >>> sorted(covering_options(corridor, 2).names)
        ['to 0', 'to 6']
    """
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    n, limit = check.integer("n", n), None if steps is None else check.integer("steps", steps)
    seen = _Experience(env, seed)
    limit = limit or STEPS_PER_PAIR * int(seen.states.n) * int(seen.actions.n)
    for tries in range(1, TRIES + 1):
        seen.wanted = tries
        _explore(seen, limit)
    mdp, observed = seen.model(), np.array(list(seen.numbers))
    graph, parts, names = state_graph(mdp), [], []
    for end in _far_ends(mdp, n):
        names.append(name := f"to {observed[end] + seen.states.start}")
        done = np.arange(len(observed)) == end
        part = plan_option(mdp, reaching(name, graph, done, label=name))
        part = part._replace(states=observed[part.states])
        parts.append(LocalTables._make(column[part.states.argsort()] for column in part))
    return from_local(parts, names, **sizes_of(env)[1])
