"""`predict` for tabular and linear agents, and agents whose options are given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._env_code import departure_from_model
from gym_options._purity import Watches
from gym_options._running import OptionState
from gym_options._tabulation import reads_of
from gym_options.agents.core.agent import Agent, Spaces
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.rules.choices import Given
from gym_options.agents.rules.deciding import Actor, decide
from gym_options.execution import Executor, advance
from gym_options.mdp import FiniteMDP
from gym_options.options import NotTabularError, Option, TabularOptions, known_tables


def rows(table: NDArray[Any], states: NDArray[np.int64]) -> NDArray[Any]:
    """Return the rows of a table that has one for each state, or one for all."""
    return table[states % len(table)]


def _needing_a_choice(env: Any, states: list[int], n_states: int) -> Iterator[int]:
    """Leave out the states that the env's model shows to be final or sealed off."""
    base = env.unwrapped
    mdp = FiniteMDP.declared_by(base) if hasattr(base, "mdp") or hasattr(base, "P") else None
    if mdp is None or mdp.n_states != n_states:
        return iter(states)
    if not departure_from_model(env):  # Another `reset` or `step` might lead anywhere.
        states = [s for s in states if not mdp.sealed_off[s]]
    return (s for s in states if not mdp.is_final(s))


class ActingAgent(Agent):
    """An agent that acts by call-and-return. Without options, the choices are the actions."""

    given: Given | None = None
    _watches: Watches | None = None
    flat = False
    """Whether `predict` has no option to report."""

    def _give(self, options: Sequence[Option] | None, tables_only: bool = False) -> Any:
        """Take options as tables where that is known to be right, else live. Return them."""
        self.flat = options is None
        if options is None:
            self.n_choices = self._count_actions()
            return None
        executor = Executor(options, self.observation_space, self.action_space)
        self.n_choices = len(executor.options)
        if not isinstance(options, TabularOptions):
            try:
                options = self._frozen(executor.options, tables_only)
            except NotTabularError:
                if tables_only:
                    raise
                executor.seed(self._env_seed)
                self.live = LiveOptions(executor)
                self.given = self.live.given
                return executor.options
        policy, termination, initiation = options.tables
        if not initiation.all():
            initiation = check.frozen(self._covering(initiation, "no option can start") > 0)
        self.given = Given(policy, termination, None if initiation.all() else initiation)
        return options

    def _frozen(self, options: list[Option], needed: bool) -> TabularOptions:
        """Tabulate options. Those that read variables are frozen only if `needed`, and watched."""
        if self.inputs.n_states is None:
            raise NotTabularError("options must ignore observations that are not Discrete")
        watches = Watches.of(read for option in options for read in reads_of(option).values())
        if watches and not needed:
            raise NotTabularError("options read data that may change")
        tables, self._watches = known_tables(options, self.env), watches
        return tables

    def _advance(self, driver: Any, steps: int, episodes: int) -> None:
        self._check_watches()
        super()._advance(driver, steps, episodes)
        self._check_watches()

    def _check_watches(self) -> None:
        if self._watches and (name := self._watches.changed()):
            raise ValueError(
                f"the options read `{name}`, which has changed since this agent made tables of "
                "them; make a new agent, or pass tabulate(options, env) to keep them as they were"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_watches": None}

    def _count_actions(self) -> int:
        way_out = "; use a deep agent, or SMDPTDC with options"
        return int(check.discrete("action", self.action_space, way_out).n)

    def _covering(self, weights: NDArray[Any], problem: str) -> Floats:
        """Check that every row has weight. States in which nobody ever chooses need none."""
        empty, weights = np.flatnonzero(~weights.any(axis=1)), weights.astype(np.float64)
        if len(empty) and not isinstance(self.env, Spaces):
            state = next(_needing_a_choice(self.env, empty.tolist(), len(weights)), None)
            if state is not None:
                raise ValueError(
                    f"{problem} in state {state}; widen an initiation set, or add primitive_options"
                )
        weights[empty] = 1
        return weights

    def _table(self, name: str, policy: Any) -> Floats:
        """Check a policy: `[s, choice]`, a choice for each state, one row, or None for uniform."""
        n = self.n_choices
        policy = np.full((1, n), 1 / n) if policy is None else policy
        table = check.policy(name, policy, 1 if len(policy) == 1 else self.inputs.n_states or 1, n)
        if self.live is not None and not table.all():
            self.live.choosers[name] = table
        if self.given is not None and self.given.initiation is not None and self.live is None:
            problem = f"no option that {name} chooses can start"
            table = check.normalised(self._covering(table * self.given.initiation, problem))
        return check.frozen(table)

    def _allowed(self, observations: Any) -> NDArray[np.bool_]:
        """Return `mask[i, o]`, the options that can start at each of a batch of observations."""
        if self.live is not None:
            return np.array([self.live.executor.initiations(x) for x in observations]) > 0
        if self.given is None or self.given.initiation is None:
            return np.ones((len(observations), self.n_choices), dtype=bool)
        return rows(self.given.initiation, self.inputs.states(observations))

    def _actor(self) -> Actor:
        """Return what `predict` acts by; see `_acting_by`."""
        raise NotImplementedError

    def _acting_by(self, chooser: Floats, kind: int, epsilon: float = 0.0) -> Actor:
        none, scores = np.zeros((0, 0)), np.zeros(self.n_choices)
        return Actor(
            self.inputs.view(1),
            self.given,
            chooser,
            kind,
            epsilon,
            none,
            np.zeros(0),
            none,
            scores,
            np.zeros(0),
        )

    @cached_property
    def actor(self) -> Actor:
        """The agent's weights, as `predict` reads them."""
        return self._actor()

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, OptionState | None]:
        """Return actions, and the `state` to pass back in. Without it, options are chosen afresh.

        With `deterministic`, choices are modes, and an option ends at its median duration.
        """
        observations, batched = self.inputs.batch(observation)
        n, inputs = len(observations), self.inputs.prepared(observations)
        option, actions, switched = np.zeros(n, np.int64), np.zeros(n, np.int64), np.ones(n, bool)
        carried = np.zeros(n, dtype=float if self.live is None else object)
        if state is not None:
            if len(state[0]) != n:
                raise ValueError(f"state must be what predict returned for the same {n} envs")
            option[:], switched[:], carried[:] = (
                state[0],
                0 if episode_start is None else episode_start,
                state[2],
            )
        greedy, stream = bool(deterministic), self._predict_stream
        if self.live is None:
            decide(self.actor, inputs, option, carried, switched, greedy, stream, actions)
            actions += self.first_action
        else:
            actions = self._run_live(
                observations, inputs, OptionState(option, switched, carried), greedy
            )
        return (actions if batched else actions[0]), None if self.flat else OptionState(
            option, switched, carried
        )

    def _run_live(self, observations: Any, inputs: Any, state: OptionState, greedy: bool) -> Any:
        """Advance callable options, and let the kernel choose where they end."""
        assert self.live is not None
        actions, (option, switched, runs), stream = [], state, self._predict_stream
        for i, observation in enumerate(observations):
            action, switched[i] = (None, True) if switched[i] else advance(runs[i], observation)
            if switched[i]:
                self.live.note_initiations(observation, inputs[i])
                one, survival, unused = slice(i, i + 1), np.zeros(1), np.zeros(1, np.int64)
                decide(
                    self.actor, inputs[one], option[one], survival, switched[one], greedy, stream,
                    unused,
                )  # fmt: skip
                runs[i], action = self.live.start_apart(
                    option[i], observation, deterministic=greedy, seed=int(stream[0])
                )
            actions.append(action)
        return np.array(actions)
