"""Agents that act by call-and-return: `predict`, `inspect` and `transfer`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._choosing import epsilon_greedy_probabilities
from gym_options._encoding import Floats
from gym_options._running import OptionState, names_of, option_statistics, usage_logs
from gym_options._sparse import Packing
from gym_options._states import unbatched
from gym_options.agents.core.agent import Agent, EnvOrId
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import start_of
from gym_options.agents.core.given_options import GivenOptions
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.progress import BETWEEN_EPISODES
from gym_options.agents.core.runner import checked_env
from gym_options.agents.core.settings import REQUIRED, setting
from gym_options.agents.inspection import Inspection
from gym_options.agents.option_inputs import OptionInputs
from gym_options.agents.rules.deciding import (
    GREEDY_BY_ACTION,
    SOFTMAX,
    TABLE,
    Actor,
    Chooser,
    decide,
)
from gym_options.agents.rules.execution import NOW, Execution, OptionTables
from gym_options.agents.rules.optimism import NO_REWARDS, REWARDS, Optimism
from gym_options.execution import advance
from gym_options.options import Option


def options_setting(markov: bool = False, or_actions: bool = False) -> Any:
    """Declare `options`."""
    doc = f"a sequence of {'Markov ' * markov}options{', or None for the actions' * or_actions}."
    return setting(REQUIRED, doc)


class ActingAgent(Agent):
    """An agent that chooses among options or, given none, among the actions.

    A subclass calls `_choose_among` in `_set_up`, and says how it chooses in `_chooser`.
    """

    _reports_options = False
    _packs = False  # Whether the rule lets sparse options share columns, which are its choices.

    def _choose_among(
        self,
        options: Sequence[Option] | None,
        cut: OptionInputs | None = None,
        *,
        tables_only: bool = False,
    ) -> Any:
        """Take options, or None for the actions. Return them as the agent keeps them."""
        self._given: GivenOptions | None = None
        self._reports_options = options is not None
        if options is None:
            way_out = "; use a deep agent, or SMDPTDC with options"
            self._n_choices = int(check.discrete("action", self.action_space, way_out).n)
            self._n_actions = self._n_choices
            return None
        self._given = GivenOptions(
            options, self.env, self._inputs, cut, tables_only=tables_only, packed=self._packs
        )
        _, self._n_choices, self._n_actions = self._given.tables.policy.shape
        return self._given.options

    def _cut(self, space: gym.Space[Any] | None = None) -> OptionInputs | None:
        """Return the part that the options see of the observations, or of those in `space`."""
        return None

    def _policy_table(self, name: str, policy: Any) -> Floats:
        """Check a policy: `[s, choice]`, a choice for each state, one row, or None for uniform."""
        n = self._n_choices
        policy = np.full((1, n), 1 / n) if policy is None else policy
        rows = 1 if np.ndim(policy) and len(policy) == 1 else self.n_states or 1
        table = check.policy(name, policy, rows, n)
        return check.frozen(self._given.restrict(name, table, self.env) if self._given else table)

    @property
    def _tables(self) -> OptionTables | None:
        return self._given.tables if self._given else None

    @property
    def _packing(self) -> Packing | None:
        return self._given.packing if self._given else None

    def _by_option(self, table: Any, states: Any = ..., fill: float = 0) -> Any:
        """Return `[i, option, ...]` at some states, given `[i, choice, ...]`."""
        return table if self._packing is None else self._packing.spread(table, states, fill)

    def _execution(self, places: int | None = None) -> Execution:
        """Return the running option's record, whose `state` is one of `places`, or as usual."""
        limits = {"option": self._n_choices, "action": self._n_actions}
        limits["state"] = places or self._inputs.n_places(2)
        return Execution(
            now=self._arrays.records("now", NOW, below=limits),
            usage=self._arrays.integers("usage", self.n_choices),
        )

    def _optimism(self, optimistic: bool) -> Optimism | None:
        if not optimistic:
            return None
        return Optimism(
            rewards=self._arrays.records("rewards", REWARDS, fill=NO_REWARDS),
            visited=self._arrays.flags("visited", self._inputs.rows),
        )

    def _chooser(self) -> Chooser:
        """Return the policy over options that `predict` follows."""
        raise NotImplementedError

    def _learned_options(self, features: Any) -> Any:
        """Return the `OptionWeights` that `predict` follows, if the agent learns any."""
        return None

    @cached_property
    def _actor(self) -> Actor:
        return self._new_actor()

    def _new_actor(self) -> Actor:
        return Actor(
            features=(features := self._inputs.slots(Arrays(), "features", 1)),
            chooser=self._chooser(),
            given=self._tables,
            learned=self._learned_options(features),
            scores=np.zeros(self._n_choices),
            pi=np.zeros(self._n_actions),
        )

    def _advance(self, steps: int, episodes: int) -> None:
        if self._given:
            self._given.check_unchanged()
        super()._advance(steps, episodes)
        if self._given:
            self._given.check_unchanged()

    @property
    def live(self) -> LiveOptions | None:
        """The agent's options, if they run in Python beside the rule."""
        return self._given.live if self._given else None

    @property
    def n_choices(self) -> int:
        """The number of options or, without options, of actions."""
        return self._n_choices if self._packing is None else len(self._packing.column)

    @property
    def option_statistics(self) -> dict[str, Any]:
        """Options' starts, mean duration, shares of the steps and rate of ending, so far."""
        now, usage = self._memory.execution
        begun = self.num_episodes + bool(self._runner.counts["elapsed"] != BETWEEN_EPISODES)
        return option_statistics(usage, int(now[0]["started"]), begun)

    def _logged(self) -> dict[str, float]:
        values = super()._logged()
        if self._reports_options:
            known = self.option_statistics
            values |= {f"options/{x}": known[x] for x in ("mean_duration", "termination_rate")}
            values |= usage_logs(known["usage"], names_of(self))
        return values

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, OptionState | None]:
        """Choose actions, without learning.

        Args:
            observation: one, or a batch.
            state: what the last call returned. Without it, options are chosen afresh.
            episode_start: for each observation, whether it is the first of an episode.
            deterministic: choices are modes, and an option ends at its median duration.

        Returns:
            The actions, and the `state` to pass back in; None for an agent with no options.
        """
        batch, batched = self._inputs.batch(observation)
        n, live, greedy = len(batch), self.live, bool(deterministic)
        option, actions, switched = np.zeros(n, np.int64), np.zeros(n, np.int64), np.ones(n, bool)
        carried = np.zeros(n, dtype=float if live is None else object)
        if state is not None:
            if len(state[0]) != n:
                raise ValueError(f"state must be what predict returned for the same {n} envs")
            option[:], carried[:] = state[0], state[2]
            switched[:] = False if episode_start is None else episode_start
        running = OptionState(option, switched, carried)
        if live is not None:
            actions = self._run_live(live, observation, batch, running, greedy)
        elif n:
            actions = self._run_tables(batch, running, greedy) + start_of(self.action_space)
        return actions if batched else actions[0], running if self._reports_options else None

    def _run_tables(self, batch: Any, running: OptionState, greedy: bool) -> Any:
        """Advance options that the kernel can read."""
        (option, switched, survival), packing = running, self._packing
        actions, stream = np.zeros(len(batch), np.int64), self._predict_stream
        choice = option if packing is None else packing.column[option % len(packing.column)]
        if packing is not None:
            switched |= packing.member[batch, choice] != option
        decide(self._actor, batch, choice, survival, switched, greedy, stream, actions)
        if packing is not None:
            option[:] = packing.member[batch, choice]
        return actions

    def _run_live(
        self, live: LiveOptions, observations: Any, batch: Any, running: OptionState, greedy: bool
    ) -> Any:
        """Advance callable options, and let the kernel choose where they end."""
        actions, (option, switched, runs), stream = [], running, self._predict_stream
        for i, observation in enumerate(unbatched(self.observation_space, observations)[0]):
            seen, one = live.seen(observation), slice(i, i + 1)
            action, switched[i] = (None, True) if switched[i] else advance(runs[i], seen)
            if switched[i]:
                live.note_initiations(seen, batch[i])
                survival, unused = np.zeros(1), np.zeros(1, np.int64)
                chosen = option[one], survival, switched[one]
                decide(self._actor, batch[one], *chosen, greedy, stream, unused)
                runs[i], action = live.start_apart(option[i], seen, greedy, seed=int(stream[0]))
            actions.append(action)
        return np.array(actions)

    def _allowed(self, observations: Any, batch: NDArray[Any]) -> NDArray[np.bool_]:
        """Return `mask[i, o]`, the options that can start at some observations."""
        if (live := self.live) is not None:
            singles = unbatched(self.observation_space, observations)[0]
            return np.array([live.executor.initiations(live.seen(x)) for x in singles]) > 0
        if self._tables is None or self._tables.initiation is None:
            return np.ones((len(batch), self._n_choices), dtype=bool)
        return self._inputs.rows_of(self._tables.initiation, batch)

    def _option_values(self, batch: Any, read: Reader) -> Floats | None:
        """Return `q[i, o]`, if the agent learns it."""
        return None

    def _state_values(self, read: Reader) -> Floats:
        """Return `v[i]`, for an agent that learns no `q`."""
        raise NotImplementedError

    def _options_at(self, observations: Any, batch: NDArray[Any]) -> tuple[Any, Any]:
        """Return `policy[i, o, a]` and `beta[i, o]`, or None for options that run in Python."""
        if self.live is not None:
            return None, None
        n = self._n_choices
        tables = self._tables or OptionTables(np.eye(n)[None], np.ones((1, n)), None)
        rows_of = self._inputs.rows_of
        return rows_of(tables.policy, batch), rows_of(tables.termination, batch)

    def _mu(self, batch: NDArray[Any], read: Reader, allowed: NDArray[np.bool_]) -> Floats:
        kind, weights, epsilon = self._chooser()
        if kind == TABLE:
            return check.normalised(self._inputs.rows_of(weights, batch) * allowed)
        scores = self._option_values(batch, read) if kind == GREEDY_BY_ACTION else read(weights)
        scores = np.where(allowed, scores, -np.inf)  # type: ignore[arg-type]
        if kind != SOFTMAX:
            return epsilon_greedy_probabilities(scores, epsilon)
        return check.normalised(np.exp(scores - scores.max(axis=1, keepdims=True)))

    def inspect(self, observations: Any) -> Inspection:
        """Return the options' values, terminations, chances of being chosen and policies.

        For an agent with no options, the actions stand in for them.

        Args:
            observations: one observation, or a batch (a dict of arrays for a Dict space).

        Returns:
            Arrays with a row for each observation.
        """
        batch = self._inputs.batch(observations)[0]
        read, allowed = self._inputs.reader(batch), self._allowed(observations, batch)
        q, mu = self._option_values(batch, read), self._mu(batch, read, allowed)
        policy, beta = self._options_at(observations, batch)
        value = self._state_values(read) if q is None else (mu * q).sum(axis=1)
        return Inspection(
            q=self._by_option(q, batch),
            beta=self._by_option(beta, batch, fill=1),
            mu=self._by_option(mu, batch),
            policy=self._by_option(policy, batch, fill=1 / self._n_actions),
            value=value,
        )


class OptionAgent(ActingAgent):
    """An agent whose options may see less than it does, and can move to another task."""

    _: KW_ONLY
    option_inputs: Sequence[str] | Sequence[int] | None = setting(
        None,
        "the keys of a Dict observation, or the indices of a vector or Tuple, that the options "
        "see. The values and the policy over options see everything.",
    )

    def _cut(self, space: gym.Space[Any] | None = None) -> OptionInputs | None:
        if self.option_inputs is None:
            return None
        cut = OptionInputs(self.option_inputs, self.observation_space if space is None else space)
        vars(self)["option_inputs"] = tuple(cut.chosen)
        return cut

    def _take(self, options: Any, *, tables_only: bool = False, or_actions: bool = False) -> Any:
        """`_choose_among` the setting `options`."""
        if options is None and (self.option_inputs is not None or not or_actions):
            raise ValueError("options must be a non-empty sequence of Option, got None")
        return self._choose_among(options, self._cut(), tables_only=tables_only)

    def transfer(self, env: EnvOrId, frozen: bool = True, **settings: Any) -> Self:
        """Make a new agent with these options, and with fresh values and policy over options.

        Args:
            env: the new task. It must have the same actions, and what the options see: their
                `option_inputs`, or without those the same observations.
            frozen: keep the options as they are, so that only the choice among them learns.
                Options that were given are always frozen.
            **settings: settings of the new agent that differ from this one's.

        Returns:
            The new agent. This one is not changed.
        """
        env = checked_env(env)
        if env.action_space != self.action_space:
            raise ValueError(f"env has the actions {env.action_space}, not {self.action_space}")
        ours, theirs = (
            space if (cut := self._cut(space)) is None else cut.space
            for space in (self.observation_space, env.observation_space)
        )
        boxes = isinstance(ours, gym.spaces.Box) and isinstance(theirs, gym.spaces.Box)
        if ours.shape != theirs.shape if boxes else ours != theirs:
            way_out = "; train with option_inputs to leave the rest free" * (not self.option_inputs)
            raise ValueError(f"the options see {ours}, but env shows them {theirs}{way_out}")
        if unknown := settings.keys() - {*self.settings, "seed"}:
            raise ValueError(f"{type(self).__name__} has no setting {', '.join(sorted(unknown))}")
        if kept := settings.keys() & {"options", "option_inputs", *self._of_the_options()}:
            raise ValueError(f"{min(kept)} belongs to the options, which transfer keeps")
        new = type(self)(env, **self._overridden({**self.settings, "seed": self.seed}, settings))
        new._take_options(self, frozen)
        return new

    def _of_the_options(self) -> tuple[str, ...]:
        """Name the further settings without which learned options would not be the same."""
        return ()

    def _take_options(self, source: Self, frozen: bool) -> None:
        if not frozen:
            raise ValueError(f"frozen must be True: {type(self).__name__} does not learn options")
