"""`predict` for tabular and linear agents, and agents whose options are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._running import OptionState
from gym_options.agents.core.agent import Agent, Spaces
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.rules.choices import Given
from gym_options.execution import Executor, advance
from gym_options.mdp import FiniteMDP
from gym_options.options import NotTabularError, Option, TabularOptions, tabulate

Reader = Callable[[Floats], Floats]


def epsilon_greedy(q: Floats, allowed: Any, epsilon: float) -> Floats:
    """Return the probabilities `[i, o]` of epsilon-greedy choices among the `allowed`."""
    allowed = np.broadcast_to(allowed, q.shape)
    q = np.where(allowed, q, -np.inf)
    best = q == q.max(axis=1, keepdims=True)
    mu = (1 - epsilon) * best / best.sum(axis=1, keepdims=True)
    return np.asarray(mu + epsilon * allowed / allowed.sum(axis=1, keepdims=True))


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
            mdp = FiniteMDP.from_env(base) if hasattr(base, "mdp") or hasattr(base, "P") else None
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
            table = self._covering(
                table * self.given.initiation, f"no option that {name} chooses can start"
            )
            totals = table.sum(axis=1, keepdims=True)
            table /= np.where(np.abs(totals - 1) < 1e-14, 1, totals)
        return table

    def _mu(self, read: Reader, states: NDArray[np.int64], allowed: Any) -> Floats:
        """Return the weights `[i, o]` with which options are chosen."""
        raise NotImplementedError

    def _beta(self, read: Reader, states: NDArray[np.int64]) -> Floats:
        """Return `beta[i, o]`."""
        return (
            np.ones((len(states), self.n_choices))
            if self.given is None
            else rows(self.given.termination, states)
        )

    def _pi(self, read: Reader, states: NDArray[np.int64], option: NDArray[np.int64]) -> Floats:
        """Return the running options' `pi[i, a]`."""
        if self.given is None:
            return np.asarray(option[:, None] == np.arange(self.n_choices), dtype=float)
        return np.asarray(self.given.policy[states % len(self.given.policy), option])

    def _draw(self, weights: Floats, deterministic: bool) -> NDArray[np.int64]:
        return np.asarray(
            (
                weights if deterministic else weights / self._rng.exponential(size=weights.shape)
            ).argmax(axis=1)
        )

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
        n, read, states = (
            len(observations),
            self.inputs.reader(observations),
            self.inputs.states(observations),
        )
        fresh = np.broadcast_to(
            state is None or (False if episode_start is None else episode_start), n
        ).astype(bool)
        option, _, carried = (np.zeros(n, np.int64), None, np.zeros(n)) if state is None else state
        if np.shape(option) != (n,):
            raise ValueError(f"state must be what predict returned for the same {n} envs")
        if self.live is not None:
            actions, state = self._predict_live(
                observations, read, fresh, np.array(option), carried, deterministic
            )
            return (actions if batched else actions[0]), state
        beta = self._beta(read, states)[np.arange(n), option]
        survival = carried * (1 - beta)
        switched = fresh | (survival <= 0.5 if deterministic else self._rng.random(n) < beta)
        if switched.any():
            sets = None if self.given is None else self.given.initiation
            mu = self._mu(read, states, True if sets is None else rows(sets, states))
            option = np.where(switched, self._draw(mu, deterministic), option)
        actions = self._draw(self._pi(read, states, option), deterministic) + self.first_action
        state = (
            None if self.flat else OptionState(option, switched, np.where(switched, 1.0, survival))
        )
        return (actions if batched else actions[0]), state

    def _predict_live(
        self,
        observations: Any,
        read: Reader,
        fresh: Any,
        option: Any,
        runs: Any,
        deterministic: bool,
    ) -> tuple[Any, OptionState]:
        assert self.live is not None
        executor, actions, runs = self.live.executor, [], np.array(runs, dtype=object)
        for i, observation in enumerate(observations):
            action, fresh[i] = (None, True) if fresh[i] else advance(runs[i], observation)
            if fresh[i]:
                mu = self._mu(
                    read, self.inputs.states(observations), executor.initiations(observation) > 0
                )
                option[i] = self._draw(mu, deterministic)[i]
                runs[i] = executor.run(executor.options[option[i]], option[i], observation)
                action = next(runs[i])
            actions.append(action)
        return np.array(actions), OptionState(option, fresh, runs)
