"""The options that an agent is given: tables where that is known to be right, or else live."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._env_code import departure_from_model
from gym_options._purity import Watches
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
from gym_options.options import NotTabularError, Option, TabularOptions, as_list, known_tables


class GivenOptions:
    """Checks options against an env, and lays them out for the rules.

    Args:
        options: callables of what they see, or tables over its states.
        env: the agent's.
        inputs: how the agent sees observations.
        cut: the part of an observation that the options see, or None for all of it.
        tables_only: refuse options that are not known to equal tables.

    Attributes:
        options: the options as the agent keeps and saves them.
        tables: for the rules, with a row for each of the agent's states or one for all.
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
    ) -> None:
        self._inputs, self._cut = inputs, cut
        self._seen_space = cut.space if cut else inputs.space
        self._seen = States(self._seen_space) if is_finite(self._seen_space) else None
        self._watches: Watches | None = None
        self.live: LiveOptions | None = None
        self.options: Sequence[Option]
        options = self._unwrapped(options)
        self.n = len(listed := as_list(options))
        try:
            self._lay_out(self._as_tables(options, listed, env, tables_only), env)
        except NotTabularError:
            if tables_only:
                raise
            if isinstance(options, TabularOptions):
                listed = list(for_observations(options, self._seen_space, None))
            self.live = LiveOptions(Executor(listed, self._seen_space, env.action_space), cut)
            self.tables, self.options = self.live.tables, listed

    def _unwrapped(self, options: Any) -> Any:
        """Options that number the very inputs that these are to see are their own tables."""
        if isinstance(options, NumberedOptions) and options.states.space == self._seen_space:
            inputs = [cut and cut.chosen for cut in (options.cut, self._cut)]
            if inputs[0] == inputs[1]:
                return options.tables
        return options

    def _as_tables(
        self, options: Any, listed: list[Option], env: gym.Env[Any, Any], needed: bool
    ) -> TabularOptions:
        """Options that read variables are frozen only if that is `needed`, and are then watched."""
        seen, numbered = self._seen, self._inputs.states is not None
        if isinstance(options, TabularOptions):
            options.check_fits(
                seen.n if seen else None, int(check.discrete("action", env.action_space).n)
            )
            if numbered or len(options.tables.policy) == 1:
                return options
        if seen is None or not numbered:
            raise NotTabularError("options must ignore observations that are not Discrete")
        watches = Watches.of(read for option in listed for read in reads_of(option).values())
        if watches and not needed:
            raise NotTabularError("options read data that may change")
        if isinstance(self._seen_space, gym.spaces.Discrete):
            tables = known_tables(listed, env)
        else:
            numbers = NoEnv(gym.spaces.Discrete(seen.n), env.action_space)
            tables = known_tables(listed, numbers, observe=seen.observation)
        self._watches = watches
        return tables

    def _lay_out(self, options: TabularOptions, env: gym.Env[Any, Any]) -> None:
        self.options = for_observations(options, self._inputs.space, self._cut)
        rows: Any = ...  # A view, whose shape stays even if that of the user's array is assigned.
        if self._cut and self._inputs.states and len(options.tables.policy) > 1:
            check.fits_in_memory(
                "the table of options", self._inputs.states.n, *options.policy.shape[1:]
            )
            rows = seen_states(self._inputs.states, self._cut)
        policy, termination, initiation = (check.frozen(x[rows]) for x in options.tables)
        if not initiation.all():
            initiation = check.frozen(covering(initiation, env, "no option can start") > 0)
        self.tables = OptionTables(policy, termination, None if initiation.all() else initiation)

    def check_unchanged(self) -> None:
        """Raise if the options read data that has changed since they were made tables."""
        if self._watches and (name := self._watches.changed()):
            raise ValueError(
                f"the options read `{name}`, which has changed since this agent made tables of "
                "them; make a new agent, or pass tabulate(options, env) to keep them as they were"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_watches": None}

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
