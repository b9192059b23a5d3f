"""The options that an agent is given: tables where that is known to be right, or else live."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._env_code import departure_from_model
from gym_options._purity import Watches
from gym_options._sparse import Packing, pack
from gym_options._states import States, is_finite
from gym_options._tabulation import reads_of
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.numbered_options import NumberedOptions, for_observations, seen_states
from gym_options.agents.core.runner import NoEnv
from gym_options.agents.option_inputs import OptionInputs
from gym_options.agents.rules.execution import OptionTables
from gym_options.execution import Executor
from gym_options.mdp import FiniteMDP
from gym_options.options import (
    NotTabularError,
    Option,
    SparseOptions,
    TabularOptions,
    as_list,
    known_tables,
)


class Tabulation:
    """Makes tables of options, over the states of what they see.

    Args:
        options: callables of what they see, or tables over its states.
        env: the agent's.
        inputs: how the agent sees observations.
        cut: the part of an observation that the options see, or None for all of it.
        needed: freeze even options that read variables, and then watch those.

    Raises:
        NotTabularError: the options are not known to equal tables.
    """

    def __init__(
        self,
        options: Any,
        env: gym.Env[Any, Any],
        inputs: Inputs,
        cut: OptionInputs | None,
        *,
        needed: bool,
    ) -> None:
        space, self._watches = cut.space if cut else inputs.space, None
        seen = States(space) if is_finite(space) else None
        self.tables: TabularOptions
        if isinstance(options, TabularOptions):
            n_actions = int(check.discrete("action", env.action_space).n)
            options.check_fits(seen.n if seen else None, n_actions)
            if inputs.states or options.ignores_state:
                self.tables = options
                return
        listed = as_list(options)
        if seen is None or inputs.states is None:
            raise NotTabularError("options must ignore observations that are not Discrete")
        self._watches = Watches.of(read for option in listed for read in reads_of(option).values())
        if self._watches and not needed:
            raise NotTabularError("options read data that may change")
        if isinstance(space, gym.spaces.Discrete):
            self.tables = known_tables(listed, env)
        else:
            numbers = NoEnv(gym.spaces.Discrete(seen.n), env.action_space)
            self.tables = known_tables(listed, numbers, observe=seen.observation)

    def check_unchanged(self) -> None:
        """Raise if the options read data that has changed since they were made tables."""
        if self._watches and (name := self._watches.changed()):
            raise ValueError(
                f"the options read `{name}`, which has changed since this agent made tables of "
                "them; make a new agent, or pass tabulate(options, env) to keep them as they were"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_watches": None}


def unwrapped(options: Any, space: gym.Space[Any], cut: OptionInputs | None) -> Any:
    """Options that number the very inputs that they are now to see are their own tables."""
    if not isinstance(options, NumberedOptions):
        return options
    same_inputs = (options.cut and options.cut.chosen) == (cut and cut.chosen)
    same_space = options.states.space == (cut.space if cut else space)
    return options.tables if same_inputs and same_space else options


class GivenOptions:
    """Checks options against an env, and lays them out for the rules.

    Args:
        options: callables of what they see, or tables over its states.
        env: the agent's.
        inputs: how the agent sees observations.
        cut: the part of an observation that the options see, or None for all of it.
        tables_only: refuse options that are not known to equal tables.
        packed: let `SparseOptions` share columns.

    Attributes:
        options: the options as the agent keeps and saves them.
        tables: for the rules, with a row for each of the agent's states or one for all.
        packing: which option has each column of `tables`, if they share columns.
        live: what runs the options in Python, unless they are tables.
    """

    def __init__(
        self,
        options: Sequence[Option] | None,
        env: gym.Env[Any, Any],
        inputs: Inputs,
        cut: OptionInputs | None,
        *,
        tables_only: bool,
        packed: bool = False,
    ) -> None:
        self.packing: Packing | None = None
        self.live: LiveOptions | None = None
        self.options: Sequence[Option]
        self._tabulation: Tabulation | None = None
        given = unwrapped(options, inputs.space, cut)
        try:
            self._tabulation = Tabulation(given, env, inputs, cut, needed=tables_only)
        except NotTabularError:
            if tables_only:
                raise
            space = cut.space if cut else inputs.space
            if isinstance(given, TabularOptions):
                given = for_observations(given, space, None)
            self.options = as_list(given)
            self.live = LiveOptions(Executor(self.options, space, env.action_space), cut)
            self.tables = self.live.tables
        else:
            self.options = for_observations(self._tabulation.tables, inputs.space, cut)
            self._lay_out(self._tabulation.tables, env, inputs, cut, packed)

    def _lay_out(
        self,
        options: TabularOptions,
        env: gym.Env[Any, Any],
        inputs: Inputs,
        cut: OptionInputs | None,
        packed: bool,
    ) -> None:
        packs = packed and isinstance(options, SparseOptions)
        tables, packing = pack(options) if packs else (options.tables, None)
        rows: Any = ...  # A view, whose shape stays even if that of the user's array is assigned.
        if cut and inputs.states and not options.ignores_state:
            check.fits_in_memory("the table of options", inputs.states.n, *tables.policy.shape[1:])
            rows = seen_states(inputs.states, cut)
        policy, termination, initiation = (check.frozen(x[rows]) for x in tables)
        if not initiation.all():
            initiation = check.frozen(covering(initiation, env, "no option can start") > 0)
        self.tables = OptionTables(policy, termination, None if initiation.all() else initiation)
        if packing is not None:
            self.packing = Packing(packing.member[rows], packing.column)
            self.tables = self.tables._replace(member=self.packing.member)

    def check_unchanged(self) -> None:
        """Raise if the options read data that has changed since they were made tables."""
        if self._tabulation:
            self._tabulation.check_unchanged()

    def restrict(self, name: str, mu: Floats, env: gym.Env[Any, Any]) -> Floats:
        """Return a policy over options that chooses only those that can start."""
        if self.live is not None:
            if not mu.all():
                self.live.choosers[name] = mu
            return mu
        if self.tables.initiation is None:
            return mu
        problem = f"no option that {name} chooses can start"
        return check.normalised(covering(mu * self.tables.initiation, env, problem))


def covering(weights: NDArray[Any], env: gym.Env[Any, Any], problem: str) -> Floats:
    """Check that every row has weight. States in which nobody ever chooses need none."""
    empty, weights = np.flatnonzero(~weights.any(axis=1)), weights.astype(np.float64)
    if len(empty) and not isinstance(env, NoEnv):
        state = next(_needing_a_choice(env, empty.tolist(), len(weights)), None)
        if state is not None:
            raise ValueError(
                f"{problem} in state {state}; widen an initiation set, or add primitive_options"
            )
    weights[empty] = 1
    return weights


def _needing_a_choice(env: Any, states: list[int], n_states: int) -> Iterator[int]:
    """Leave out the states that the env's model shows to be final or sealed off."""
    try:
        mdp = FiniteMDP.declared_by(env.unwrapped)
    except ValueError:  # It has no model.
        return iter(states)
    if mdp.n_states != n_states:
        return iter(states)
    if not departure_from_model(env):  # Another `reset` or `step` might lead anywhere.
        states = [s for s in states if not mdp.sealed_off[s]]
    return (s for s in states if not mdp.is_final(s))
