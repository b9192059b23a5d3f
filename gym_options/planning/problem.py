"""The planners' inputs, checked, and their result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import Option, TabularOptions, known_tables

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Solution:
    """What a solver found.

    Args:
        values: `v[s]`, within the requested tolerance.
        policy: for each state, a greedy action, or option where options were given.
        iterations: how many it took.
        q: `q[s, o]`, where options were given.
    """

    values: Floats
    policy: NDArray[np.int64]
    iterations: int
    q: Floats | None = None


def as_mdp(mdp: Any) -> FiniteMDP:
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(f"mdp must be a FiniteMDP, got {mdp!r}; use FiniteMDP.from_env(env)")
    return mdp


def as_tables(mdp: FiniteMDP, options: Sequence[Option]) -> TabularOptions:
    if isinstance(options, TabularOptions) and options.n_states == as_mdp(mdp).n_states:
        options.check_fits(mdp.n_states, mdp.n_actions)
        return options
    return known_tables(options, as_mdp(mdp))


def state_graph(mdp: FiniteMDP) -> csr_array:
    """Return the edges that some action can take, those that end the episode included."""
    possible = as_mdp(mdp).probability > 0
    source = np.repeat(np.arange(mdp.n_states), np.diff(mdp.indptr[:: mdp.n_actions]))
    edges = source[possible], mdp.next_state[possible]
    return csr_array((np.ones(possible.sum()), edges), shape=(mdp.n_states,) * 2).sign()


def mixing(weights: Floats) -> csr_array:
    """The matrix that averages rows `s * n + j` into row `s` with `weights[s, j]`."""
    size, n = weights.size, weights.shape[1]
    matrix = csr_array((weights.flatten(), np.arange(size), np.arange(0, size + 1, n)))
    matrix.eliminate_zeros()
    return matrix


def chain(mdp: FiniteMDP, policy: ArrayLike) -> tuple[csr_array, Floats]:
    """Return the undiscounted `P_pi[s, s']` and `r_pi[s]`."""
    pi = check.policy("policy", policy, as_mdp(mdp).n_states, mdp.n_actions)
    return mixing(pi) @ mdp.transitions, np.einsum("sa,sa->s", pi, mdp.expected_reward)


def chain_ending(mdp: FiniteMDP, policy: ArrayLike) -> Floats:
    """Return what each row of the discounted `P_pi` lacks of 1."""
    pi = check.policy("policy", policy, mdp.n_states, mdp.n_actions)
    return np.asarray(1 - mdp.gamma + mdp.gamma * np.einsum("sa,sa->s", pi, mdp.ending))


def weights(
    mdp: FiniteMDP, options: TabularOptions, influence: ArrayLike | None, mu: Any = 1.0
) -> Floats:
    """Return mu l / sum(mu l), where the influence l is zero outside initiation sets (5.5).

    Terminal and sealed-off states need no option: where none can start there, any may.
    """
    shape = mdp.n_states, len(options)
    scaled = options.initiation * (
        1.0 if influence is None else check.array("influence", influence, shape, 0)
    )
    scaled *= mu
    for state in np.flatnonzero(~scaled.any(axis=1)):
        if not (mdp.sealed_off[state] or mdp.is_final(int(state))):
            raise ValueError(
                f"no option {'that mu chooses ' if np.ndim(mu) else ''}can start in state {state}; "
                "widen an initiation set, or add primitive_options"
            )
        scaled[state] = 1
    scaled /= scaled.sum(axis=1, keepdims=True)
    return np.asarray(scaled)
