"""Reward and transition models: what happens until a policy or an option stops (3.1, 3.2, 4.3)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import Models, Option, TabularOptions
from gym_options.planning.chains import SMALL, Resolvent, episodic
from gym_options.planning.problem import Floats, as_tables

KEPT_ENTRIES = 10**7
"""Transition models are kept for the next reading until they have this many entries in all."""


def transition_model(going_on: csr_array, stopping: csr_array) -> csr_array:
    """Return (I - going_on)^-1 stopping, solving only for states that go on or are gone on to."""
    going_on, stopping = csr_array(going_on), csr_array(stopping)
    going_on.eliminate_zeros()
    stopping.eliminate_zeros()
    inside = np.unique(going_on.indices)
    columns = np.unique(stopping[inside].indices)
    if not len(columns):
        return stopping
    way_out = "solve and evaluate_options do not form models"
    check.fits_in_memory(
        "a transition model", len(inside), len(columns), itemsize=48, way_out=way_out
    )
    solved = Resolvent(going_on[inside][:, inside], False)(stopping[inside][:, columns].toarray())
    part = csr_array(solved)
    part = csr_array(
        (part.data, columns[part.indices], part.indptr), shape=(len(inside), stopping.shape[1])
    )
    return csr_array(stopping + going_on[:, inside] @ part)


class OptionSteps(NamedTuple):
    """One discounted step of some options. Row `o * n_states + s` is option `o` in state `s`.

    Attributes:
        going_on: to the rows in which the option goes on.
        stopping: to the states in which it stops.
        reward: of each row.
        ending: what each row of `going_on` lacks of 1.
    """

    going_on: csr_array
    stopping: csr_array
    reward: Floats
    ending: Floats


def option_steps(mdp: FiniteMDP, options: TabularOptions) -> OptionSteps:
    """Return the steps of all these options."""
    n, pi = mdp.n_states, options.policy.transpose(1, 0, 2)
    actions = np.tile(np.arange(pi[0].size), len(pi))
    P = csr_array((pi.ravel(), actions, np.arange(0, pi.size + 1, mdp.n_actions))) @ mdp.transitions
    arrival = P.indices + n * np.arange(len(pi)).repeat(np.diff(P.indptr[::n]))
    p, beta = mdp.gamma * P.data, options.termination.T.ravel()[arrival]
    going_on = csr_array((p * (1 - beta), arrival, P.indptr.copy()), shape=(P.shape[0],) * 2)
    stopping = csr_array((p * beta, P.indices, P.indptr), shape=P.shape)
    going_on.eliminate_zeros()
    stopping.eliminate_zeros()
    reward, ends = (
        np.einsum("osa,sa->os", pi, x).ravel() for x in (mdp.expected_reward, mdp.ending)
    )
    ending = 1 - mdp.gamma + mdp.gamma * ends + stopping.sum(axis=1)
    return OptionSteps(going_on, stopping, reward, ending)


def _group_size(mdp: FiniteMDP) -> int:
    """In a small world, setting up a system costs more than solving it, so options share one."""
    return max(SMALL // mdp.n_states, 1)


class _Transitions(Sequence[csr_array]):
    def __init__(self, mdp: FiniteMDP, options: TabularOptions) -> None:
        self.mdp, self.options, self._entries = mdp, options, 0
        self._kept: dict[int, csr_array] = {}
        """Groups of models, by their first option."""

    def __len__(self) -> int:
        return len(self.options)

    def __getitem__(self, o: Any) -> Any:
        if isinstance(o := range(len(self))[o], range):
            return [self[i] for i in o]
        n, size = self.mdp.n_states, _group_size(self.mdp)
        if (first := o - o % size) not in self._kept:
            if self._entries > KEPT_ENTRIES:
                self._entries -= self._kept.popitem()[1].nnz
            steps = option_steps(self.mdp, self.options[first : first + size])
            self._kept[first] = transition_model(steps.going_on, steps.stopping)
            self._entries += self._kept[first].nnz
        return self._kept[first][(o - first) * n : (o - first + 1) * n]


def option_models(mdp: FiniteMDP, options: Sequence[Option]) -> Models:
    """Model what happens until each option ends.

    A transition model can be dense, so each is computed when it is read.

    Args:
        mdp: the world.
        options: Markov options.

    Returns:
        `reward[s, o]` (3.1) and `transition[o][s, s']` (3.2).

    Example:
        >>> mdp = FiniteMDP.from_arrays(P=[[[0, 1]], [[0, 1]]], r=[[0], [1]], gamma=0.5)
        >>> until_1 = TabularOptions(policy=[[[1]], [[1]]], termination=[[0], [1]])
        >>> option_models(mdp, until_1).transition[0].toarray().tolist()
        [[0.0, 0.5], [0.0, 0.5]]
    """
    mdp = episodic(mdp)
    options = as_tables(mdp, options)
    n, size = mdp.n_states, _group_size(mdp)
    reward = np.empty((n, len(options)))
    for first in range(0, len(options), size):
        going_on, _, r, ending = option_steps(mdp, options[first : first + size])
        inverse = Resolvent(going_on, r != 0, state_of=lambda row: row % n, ending=ending)
        reward[:, first : first + size] = inverse(r).reshape(-1, n).T
    return Models(reward, _Transitions(mdp, options))
