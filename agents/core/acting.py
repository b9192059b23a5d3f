"""`predict` for tabular and linear agents, and agents whose options are given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._running import OptionState
from gym_options.agents.core.agent import Agent, Spaces
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.rules.choices import Given
from gym_options.agents.rules.deciding import Actor, decide
from gym_options.execution import Executor, advance
from gym_options.mdp import FiniteMDP
from gym_options.options import NotTabularError, Option, TabularOptions, tabulate


def rows(table: NDArray[Any], states: NDArray[np.int64]) -> NDArray[Any]:
    """Return the rows of a table that has one for each state, or one for all."""
    return table[states % len(table)]


class ActingAgent(Agent):
    """An agent that acts by call-and-return. Without options, the choices are the actions."""

    given: Given | None = None
    flat = False
    """Whether `predict` has no option to report."""

    def _give(self, options: Sequence[Option] | None, tables_only: bool = False) -> Any:
        """Take options as tables where they can be, else as live callables. Return them."""
        self.flat = options is None
        if options is None:
            self.n_choices = self._count_actions()
            return None
        executor = Executor(options, self.observation_space, self.action_space)
        self.n_choices = len(executor.options)
        if not isinstance(options, TabularOptions):
            try:
                if self.inputs.n_states is None:
                    raise NotTabularError("options must ignore observations that are not Discrete")
                options = tabulate(options, self.env)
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

    def _count_actions(self) -> int:
        way_out = "; use a deep agent, or SMDPTDC with options"
        return int(check.discrete("action", self.action_space, way_out).n)

    def _covering(self, weights: NDArray[Any], problem: str) -> Floats:
        """Check that every row has weight. States that only end episodes need none."""
        empty, weights = np.flatnonzero(~weights.any(axis=1)), weights.astype(np.float64)
        if len(empty) and not isinstance(self.env, Spaces):
            base: Any = self.env.unwrapped
            mdp = (
                FiniteMDP.declared_by(base) if hasattr(base, "mdp") or hasattr(base, "P") else None
            )
            for s in empty.tolist():
                if mdp is None or not mdp.is_final(s):
                    raise ValueError(
                        f"{problem} in state {s}; widen an initiation set, or add primitive_options"
                    )
        weights[empty] = 1
        return weights

    def _table(self, name: str, policy: Any) -> Floats:
        """Check a policy: `[s, choice]`, a choice for each state, one row, or None for uniform."""
        n = self.n_choices
        policy = np.full((1, n), 1 / n) if policy is None else policy
        table = check.policy(name, policy, 1 if len(policy) == 1 else self.inputs.n_states or 1, n)
        if self.live is not None and not table.all():
            raise ValueError(f"{name} must be positive everywhere when options are not tables")
        if self.given is not None and self.given.initiation is not None and self.live is None:
            problem = f"no option that {name} chooses can start"
            table = check.normalised(self._covering(table * self.given.initiation, problem))
        return table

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
        executor, actions, (option, switched, runs) = self.live.executor, [], state
        for i, observation in enumerate(observations):
            action, switched[i] = (None, True) if switched[i] else advance(runs[i], observation)
            if switched[i]:
                self.live.given.initiation[0], one = (
                    executor.initiations(observation),
                    slice(i, i + 1),
                )
                decide(
                    self.actor,
                    inputs[one],
                    option[one],
                    np.zeros(1),
                    switched[one],
                    greedy,
                    self._predict_stream,
                    np.zeros(1, np.int64),
                )
                runs[i], action = executor.start(option[i], observation)
            actions.append(action)
        return np.array(actions)
