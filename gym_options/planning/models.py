"""Reward and transition models: what happens until a policy or an option stops (3.1, 3.2, 4.3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from gym_options import _checks as check
from gym_options.mdp import FiniteMDP
from gym_options.options import Models, Option, TabularOptions
from gym_options.planning.chains import Resolvent, episodic
from gym_options.planning.problem import Floats, as_tables, chain, chain_ending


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


def option_parts(
    mdp: FiniteMDP, options: TabularOptions, o: int
) -> tuple[csr_array, csr_array, Floats]:
    """Return an option's discounted steps that go on and that stop, and its rewards."""
    option = options[o : o + 1]  # Sparse options need not be spread out all at once.
    P, r = chain(mdp, option.policy[:, 0])
    beta = option.termination[:, 0]
    return (
        P @ sparse.diags_array(mdp.gamma * (1 - beta)),
        P @ sparse.diags_array(mdp.gamma * beta),
        r,
    )


class _Transitions(Sequence[csr_array]):
    def __init__(self, mdp: FiniteMDP, options: TabularOptions) -> None:
        self.mdp, self.options = mdp, options
        self._kept: dict[int, csr_array] = {}

    def __len__(self) -> int:
        return len(self.options)

    def __getitem__(self, o: Any) -> Any:
        if isinstance(o := range(len(self))[o], range):
            return [self[i] for i in o]
        if o in self._kept:
            return self._kept[o]
        model = transition_model(*option_parts(self.mdp, self.options, o)[:2])
        if model.nnz * len(self) < 10**7:
            self._kept[o] = model
        return model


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
    reward = np.empty((mdp.n_states, len(options)))
    for o in range(len(options)):
        going_on, stopping, r = option_parts(mdp, options, o)
        ending = chain_ending(mdp, options[o : o + 1].policy[:, 0]) + stopping.sum(axis=1)
        reward[:, o] = Resolvent(going_on, r != 0, ending=ending)(r)
    return Models(reward, _Transitions(mdp, options))
