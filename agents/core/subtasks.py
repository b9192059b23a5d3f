"""A mix of options and subtasks, as tables over the states of what they see."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._sparse import LocalTables
from gym_options._states import States
from gym_options._subtask import Subtask, regions
from gym_options._tabular import from_local
from gym_options.agents.core.drivers import start_of
from gym_options.agents.core.given_options import Tabulation, unwrapped
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.option_inputs import OptionInputs
from gym_options.options import MarkovOptions, Option, SparseOptions, TabularOptions


class Repertoire:
    """Options, of which some are still to be learned, and among which is every action.

    Args:
        tables: all of them. A subtask's option has no policy yet, and ends where that is done.
        learned: the indices of the subtasks.
    """

    def __init__(self, tables: TabularOptions, learned: list[int]) -> None:
        self.tables = tables
        self.learned = [check.integer("a subtask's index", o, 0, len(tables) - 1) for o in learned]
        self.arguments = {"tables": tables, "learned": self.learned}


def action_of(part: LocalTables, n_states: int) -> int:
    """Return the action that an option is, or -1 if it is more than that."""
    action = int(part.policy[0].argmax()) if len(part.states) == n_states else -1
    is_one_step = (part.termination == 1).all() and part.initiation.all()
    return action if is_one_step and (part.policy[:, action] == 1).all() else -1


def _unlearned(subtask: Subtask, index: int, seen: Sequence[Any], n_actions: int) -> LocalTables:
    done, starts = regions(subtask, index, seen)
    states = np.flatnonzero(~done)
    even = np.full((len(states), n_actions), 1 / n_actions)
    return LocalTables(states, even, np.zeros(len(states)), starts[states])


def repertoire_of(
    mix: Any, env: gym.Env[Any, Any], inputs: Inputs, cut: OptionInputs | None
) -> tuple[Repertoire, Tabulation | None]:
    """Make tables of options and subtasks, and add the actions that they lack."""
    seen, n_actions = States(cut.space if cut else inputs.space), int(env.action_space.n)  # type: ignore[attr-defined]
    if isinstance(mix, Repertoire):
        mix.tables.check_fits(seen.n, n_actions)
        return mix, None
    listed = list(mix) if isinstance(mix, Iterable) else []
    if not listed or not all(isinstance(x, Option | Subtask) for x in listed):
        raise ValueError(f"options must be a non-empty sequence of Option and Subtask, got {mix!r}")
    learned = [o for o, x in enumerate(listed) if isinstance(x, Subtask)]
    observations = [seen.observation(s) for s in range(seen.n if learned else 0)]
    check.fits_in_memory("the table of subtasks", seen.n, len(learned), n_actions, itemsize=64)
    parts = {o: _unlearned(listed[o], o, observations, n_actions) for o in learned}

    sizes: dict[str, Any] = {"n_states": seen.n, "first_state": start_of(seen.space)}
    sizes["first_action"], tabulation = start_of(env.action_space), None
    if given := [o for o in range(len(listed)) if o not in parts]:
        options = mix if isinstance(mix, MarkovOptions) else [listed[o] for o in given]
        tabulation = Tabulation(
            unwrapped(options, inputs.space, cut), env, inputs, cut, needed=True
        )
        tables = tabulation.tables
        if not isinstance(tables, SparseOptions):
            tables = TabularOptions(*tables.tables, **sizes)
        parts |= {o: tables.local(i) for i, o in enumerate(given)}

    ordered, names = [parts[o] for o in range(len(listed))], [x.name for x in listed]
    actions = TabularOptions(np.eye(n_actions)[None], np.ones((1, n_actions)), **sizes)
    for a in sorted(set(range(n_actions)) - {action_of(part, seen.n) for part in ordered}):
        ordered.append(actions.local(a))
        names.append(f"action {a + actions.first_action}")
    return Repertoire(from_local(ordered, names, **sizes), learned), tabulation
