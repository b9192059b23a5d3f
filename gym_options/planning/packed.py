"""Solving with sparse options: those that never meet pass for one option, in one column."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gym_options import _checks as check
from gym_options._sparse import Packing, pack
from gym_options.mdp import FiniteMDP
from gym_options.options import SparseOptions, TabularOptions
from gym_options.planning.evaluation import action_values
from gym_options.planning.problem import Floats, Solution, state_graph


class _Unpacked(Solution):
    """A solution for the columns, as one for the options. `q` is spread out when it is read."""

    def __init__(self, mdp: FiniteMDP, packing: Packing, solved: Solution) -> None:
        policy = packing.member[np.arange(mdp.n_states), solved.policy]
        vars(self).update(values=solved.values, policy=policy, iterations=solved.iterations)
        self._mdp, self._packing, self._solved = mdp, packing, solved

    @cached_property
    def q(self) -> Floats:
        assert self._solved.q is not None
        one_even_step = action_values(self._mdp, self.values, self._mdp.gamma).mean(axis=1)
        return self._packing.spread(self._solved.q, fill=one_even_step[:, None])


def solve_packed(
    mdp: FiniteMDP,
    options: SparseOptions,
    influence: Any,
    solver: Callable[[TabularOptions, Any], Solution],
) -> Solution:
    """Call `solver(options, influence)` on the packed options."""
    graph = state_graph(mdp)
    tables, packing = pack(options, neighbours=graph + graph.T)
    if influence is not None:
        shape = mdp.n_states, len(options)
        influence = packing.gathered(check.array("influence", influence, shape, 0))
    return _Unpacked(mdp, packing, solver(TabularOptions(*tables), influence))
