"""Dyna with options: subtasks, option models and values, all learned from every step."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats
from gym_options._sparse import LocalTables, Packing, pack
from gym_options._states import States
from gym_options._subtask import Subtask, evaluate
from gym_options._tabular import from_local
from gym_options.agents.core import dyna_memory
from gym_options.agents.core.acting import OptionAgent
from gym_options.agents.core.drivers import Learner, start_of
from gym_options.agents.core.inputs import Reader
from gym_options.agents.core.numbered_options import for_observations, seen_states, unseen_part
from gym_options.agents.core.settings import REQUIRED, gamma_setting, number, setting
from gym_options.agents.core.subtasks import action_of, repertoire_of
from gym_options.agents.rules.deciding import GREEDY, Actor, Chooser
from gym_options.agents.rules.dyna import rule
from gym_options.agents.rules.dyna.options import Subtasks
from gym_options.agents.rules.dyna.values import Values
from gym_options.agents.rules.execution import OptionTables
from gym_options.options import MarkovOptions, Models, Option

PERIOD, REWARD_PERIOD = 4096, 256
"""After so many steps, Python makes room for new outcomes, and asks for the subtasks' rewards."""
MODEL_ENTRIES = 2**19
LEAST_EXITS = 16


def _whole_number(default: int | None, doc: str, low: int, fixed: bool = False) -> Any:
    def checked(name: str, value: Any) -> int | None:
        return None if value is None is default else check.integer(name, value, low, 10**6)

    return setting(default, doc, checked, fixed=fixed)


class _Snapshot(NamedTuple):
    """The agent as it is now, with a row for each state and the rule's columns."""

    tables: OptionTables
    q: Floats
    scores: Floats


class _LearnsOptions(OptionAgent):
    """`options` takes what the constructor is given, and gives what has been learned of it."""

    @property
    def options(self) -> MarkovOptions:
        """A copy of the options: those given, with each subtask's as learned, then any actions."""
        return self._current_options()

    @options.setter
    def options(self, given: Any) -> None:
        self._mix = given

    def _current_options(self) -> MarkovOptions:
        raise NotImplementedError


class OptionDyna(_LearnsOptions):
    """Learns every subtask's option and every option's model from each step, and plans with them.

    It counts what follows each action, and backs up through those counts. It can always choose the
    actions too, and leaves an option as soon as another choice is better. With `option_inputs`, the
    options and their models serve all values of the rest of the state, and survive `transfer`.

    Example:
        >>> from gym_options.options import Subtask
        >>> doors = [Subtask(lambda s, door=door: s == door) for door in (25, 51, 62, 88)]
        >>> agent = OptionDyna("FourRooms-v0", doors, seed=0).learn(10_000)
        >>> bool(agent.episode_lengths[-100:].mean() < 15)  # The optimum is 12.06.
        True
    """

    options: Sequence[Option | Subtask] = setting(  # type: ignore[assignment]
        REQUIRED, "Markov options and subtasks, in any mix."
    )
    _: KW_ONLY
    gamma: float = gamma_setting()
    backups: int = _whole_number(
        4,
        "the most states to back up after a step, besides the two of the step itself. A step that "
        "has often been taken gets fewer.",
        low=0,
    )
    tries: int = _whole_number(3, "the agent seeks out each action until it has had this many.", 0)
    epsilon: float = number(0.005, "the chance of a random action.", high=1)
    max_exits: int | None = _whole_number(
        None,
        "a model keeps this many places where its option ends, and counts any others as the "
        f"worst. None is as many as fit in a few MB, and at least {LEAST_EXITS}.",
        low=1,
        fixed=True,
    )

    _frozen = False

    def _set_up(self) -> None:
        self._choose_among(None)
        cut, states = self._cut(), self._inputs.states
        assert states is not None
        if isinstance(self._mix, Iterable) and not isinstance(self._mix, MarkovOptions):
            self._mix = list(self._mix)
        self._repertoire, self._tabulation = repertoire_of(self._mix, self.env, self._inputs, cut)
        tables, learned = self._repertoire.tables, self._repertoire.learned
        self.option_names = list(tables.names)
        mix = self._mix if isinstance(self._mix, list) else ()
        self._rewarded = {
            o: x for o, x in enumerate(mix) if isinstance(x, Subtask) and x.reward is not None
        }
        if not self._rewarded:  # No callable is needed again, so all can be saved.
            self._mix = self._repertoire
        self._seen = States(cut.space) if cut else states
        self._place = seen_states(states, cut) if cut else np.arange(states.n)
        unseen = unseen_part(states.space, cut) if cut else None
        self._context = seen_states(states, unseen) if unseen else np.zeros(states.n, np.int64)
        self._columns, self._by_place = pack(tables)
        self._by_state = Packing(self._by_place.member[self._place], self._by_place.column)
        self._n_choices, self._reports_options = self._by_place.member.shape[1], True
        self._done = np.ones((self._seen.n, len(learned)), bool)
        for j, o in enumerate(learned):
            self._done[tables.local(o).states, j] = False
        self._action_of = np.full(self._n_choices, -1)
        for o, column in enumerate(self._by_place.column):
            if (action := action_of(tables.local(o), self._seen.n)) >= 0:
                self._action_of[column] = action
        if self.max_exits is None:
            affordable = max(MODEL_ENTRIES // self._by_place.member.size, LEAST_EXITS)
            self.max_exits = min(affordable, self._seen.n)

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as they are now, other than `env` and `seed`."""
        return super().settings | {"options": self._mix}

    @property
    def _packing(self) -> Packing:
        return self._by_state

    def _subtasks(self, room: int) -> Subtasks:
        arrays, learned, shape = self._arrays, self._repertoire.learned, self._done.shape
        of_option = np.full(self.n_choices, -1)
        of_option[learned] = np.arange(len(learned))
        return Subtasks(
            of_option=of_option,
            done=self._done,
            rewarded=np.array([o in self._rewarded for o in learned], bool),
            rewards=arrays.floats("subtasks.rewards", room, len(learned) * bool(self._rewarded)),
            q=arrays.floats("subtasks.q", *shape, self._n_actions, fill=-np.inf),
            v=arrays.floats("subtasks.v", *shape),
        )

    def _policy(self) -> Floats:
        """Return the policies by place and column. A subtask's rows are 0 until it knows a way."""
        is_new = "policy" not in self._arrays
        policy = self._arrays.floats("policy", *self._columns.policy.shape)
        if is_new:
            given = ~np.isin(self._by_place.member, self._repertoire.learned)
            policy[given] = self._columns.policy[given]
        return policy

    def _build(self) -> Learner:
        arrays, n_states, n_actions = self._arrays, self._inputs.rows, self._n_actions
        shared, member = self.option_inputs is not None, self._by_place.member
        known = dyna_memory.experience(arrays, self._place, self._context, n_actions, shared)
        assert self.max_exits is not None
        self._priced = arrays.integers("subtasks.priced", 1)
        self._achieved = arrays.flags("subtasks.achieved", self._done.shape[1])
        memory = rule.Memory(
            known=known,
            options=OptionTables(self._policy(), *self._columns[1:], member),
            subtasks=self._subtasks(len(known.moves.outcomes)),
            models=dyna_memory.models(arrays, member.shape, self.n_choices, self.max_exits),
            values=Values(
                v=arrays.floats("v", n_states, fill=-np.inf),
                gamma=self.gamma,
                same_state=np.arange(n_states),
                action_of=self._action_of,
                by_action=np.zeros(n_actions),
                by_column=np.zeros(self._n_choices),
            ),
            frontier=dyna_memory.frontier(arrays, n_states, n_actions, self.tries),
            execution=self._execution(places=self._seen.n),
            column_of=np.array([self._action_of.tolist().index(a) for a in range(n_actions)]),
            state=arrays.integers("state", 1, below=n_states),
            turns=arrays.records("turns", rule.TURNS),
            scores=np.zeros(self._n_choices),
            backups=self.backups,
            epsilon=self.epsilon,
            frozen=self._frozen,
        )
        return Learner(rule.dyna, memory)

    def _resize(self, room: int) -> None:
        dyna_memory.resize(self._arrays, room)
        self._changed()
        _ = self._learner

    def _rewards_of_new_moves(self) -> Floats:
        """Ask the subtasks that have rewards of their own about the outcomes that are new."""
        moves, learned = self._memory.known.moves, self._repertoire.learned
        new = moves.outcomes[self._priced[0] + 1 : moves.size[0] + 1]
        rewards = np.zeros((len(new), len(learned)))
        for outcome, row in zip(new, rewards, strict=True):
            place, action = divmod(int(outcome["pair"]), moves.tries.shape[1])
            arrived = self._seen.observation(int(outcome["next_state"]))
            step = self._seen.observation(place), action + start_of(self.action_space), arrived
            for j, o in enumerate(learned):
                if o in self._rewarded and not self._done[place, j]:
                    row[j] = evaluate(self._rewarded[o], o, "reward", *step)
        return rewards

    def _advance(self, steps: int, episodes: int) -> None:
        period, known = REWARD_PERIOD if self._rewarded else PERIOD, self._memory.known
        left = period - int(self._runner.counts["steps"]) % period
        if left == period and self._rewarded:
            rewards = self._rewards_of_new_moves()
            self._memory.subtasks.rewards[self._priced[0] + 1 :][: len(rewards)] = rewards
            self._priced += len(rewards)
        room = len(known.steps.outcomes)
        if max(known.steps.size[0], known.moves.size[0]) + 2 * left >= room:
            self._resize(2 * (room + period))
        for derived in "_snapshot", "_actor":
            vars(self).pop(derived, None)
        super()._advance(min(steps, left), episodes)

    def _before_learning(self) -> None:
        if self._tabulation:
            self._tabulation.check_unchanged()

    def _after_learning(self) -> None:
        if self._rewarded:
            self._rewards_of_new_moves()  # A bad one shows now, though it would count only later.
        if missing := self.unachieved:
            warnings.warn(f"never achieved so far: {', '.join(missing)}", stacklevel=3)

    @property
    def unachieved(self) -> list[str]:
        """Names the subtasks that have not been done anywhere that the agent has been."""
        learned, names = self._repertoire.learned, self._repertoire.tables.names
        missing = [o for o, done in zip(learned, self._is_achieved(), strict=True) if not done]
        return [Subtask(bool, name=names[o]).label(o) for o in missing]

    def _is_achieved(self) -> Any:
        here = self._done[self._memory.known.places.has].any(axis=0)
        return self._achieved | (here & (not self._frozen))  # A frozen option learns nothing of it.

    def _tables_by_place(self) -> OptionTables:
        """Where a subtask's option knows no way, it ends and cannot start."""
        policy, termination, initiation, member = self._memory.options
        lost = ~policy.any(axis=2)
        policy = np.where(lost[..., None], 1 / self._n_actions, policy)
        return OptionTables(policy, np.maximum(termination, lost), initiation & ~lost, member)

    @cached_property
    def _snapshot(self) -> _Snapshot:
        q, scores = np.zeros((2, self._inputs.rows, self._n_choices))
        rule.score_all(self._memory, q, scores)
        tables = OptionTables._make(table[self._place] for table in self._tables_by_place())
        return _Snapshot(tables, q, scores)

    def _changed(self) -> None:
        super()._changed()
        vars(self).pop("_snapshot", None)

    @property
    def _tables(self) -> OptionTables:
        return self._snapshot.tables

    def _chooser(self) -> Chooser:
        return Chooser(GREEDY, self._snapshot.scores, self.epsilon)

    def _new_actor(self) -> Actor:
        """As in learning, an option also ends where another choice is better."""
        tables, _, scores = self._snapshot
        best = scores.max(axis=1, where=tables.initiation, initial=-np.inf, keepdims=True)
        interrupted = tables._replace(termination=np.maximum(tables.termination, scores < best))
        return super()._new_actor()._replace(given=interrupted)

    def _option_values(self, batch: Any, read: Reader) -> Floats:
        return read(self._snapshot.q)

    @property
    def q_values(self) -> Floats:
        """A copy of `q[s, o]`, for each of `options`. It has no meaning where one cannot run."""
        return self._packing.spread(self._snapshot.q)

    def _current_options(self) -> MarkovOptions:
        given, (policy, termination, initiation, _) = (
            self._repertoire.tables,
            self._tables_by_place(),
        )
        parts = []
        for o, column in enumerate(self._by_place.column):
            rows = (states := given.local(o).states), column
            parts.append(LocalTables(states, policy[rows], termination[rows], initiation[rows]))
        tables = from_local(parts, given.names, **given.sizes)
        return for_observations(tables, self.observation_space, self._cut())

    @property
    def models(self) -> Models:
        """A copy of the models of `options`, as `planning.option_models` returns them.

        With `option_inputs`, their states are those of the inputs. Rows are 0 where an option
        cannot run or has not been tried.
        """
        from scipy.sparse import csr_array

        m, n = self._memory, self._seen.n
        if m.models.spilled.any():
            raise ValueError(
                f"option {m.models.spilled.argmax()} ends in more places than its model keeps; "
                f"make an agent with max_exits above {self.max_exits}"
            )
        outcomes = m.known.moves.outcomes[1 : m.known.moves.size[0] + 1]
        place, action = np.divmod(outcomes["pair"], m.known.moves.tries.shape[1])
        p = outcomes["count"] / m.known.moves.tries[place, action]
        paid = np.where(outcomes["rewards_seen"] > 0, outcomes["reward"], m.known.paid["usual"])
        onward = self.gamma * p * (1 - outcomes["terminated"])
        reward, transition = self._by_place.spread(m.models.reward), []
        for o, column in enumerate(self._by_place.column):
            if self._action_of[column] >= 0:
                own = action == self._action_of[column]
                reward[:, o] = np.bincount(place[own], (p * paid)[own], n)
                data, where = onward[own], (place[own], outcomes["next_state"][own])
            else:
                states, k = self._repertoire.tables.local(o).states, m.models.n_exits[o]
                data = m.models.arrival[states, column, :k].ravel()
                where = states.repeat(k), np.tile(m.models.exits[o, :k], len(states))
            transition.append(csr_array((data, where), shape=(n, n)))
        return Models(reward, transition)

    def _of_the_options(self) -> tuple[str, ...]:
        return ("max_exits",)

    def _take_options(self, source: Self, frozen: bool) -> None:
        """With `option_inputs`, the moves and the models come too, but not their rewards."""
        kept = ["policy", "subtasks.q", "subtasks.v"]
        if self.option_inputs is not None:
            self._resize(len(source._arrays["moves.outcomes"]))
            shared = "moves.", "places.", "models.", "subtasks."
            kept += [name for name in self._arrays if name.startswith(shared)]
        for name in kept:
            self._arrays[name][...] = source._arrays[name]
        if self.option_inputs is not None:
            self._arrays["moves.outcomes"][["reward", "rewards_seen"]] = 0
            self._arrays["models.reward"][...] = 0
        self._achieved[:], self._frozen = source._is_achieved(), bool(frozen)
        self._changed()

    @classmethod
    def load(cls, path: Any, env: Any = None, **settings: Any) -> Self:
        """Load an agent.

        Args:
            path: what `save` wrote.
            env: an env with the same spaces, or its id. Without one the agent can only predict.
            **settings: they replace the saved ones. Any `options` must be those that were learned.

        Returns:
            The agent.
        """
        agent = super().load(path, env, **settings)
        if agent._saved_done != zlib.crc32(agent._done.tobytes()):
            raise ValueError("options must hold the subtasks that were saved, in the same order")
        return agent

    def _more_to_save(self) -> dict[str, Any]:
        return {"frozen": self._frozen, "done": zlib.crc32(self._done.tobytes())}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._frozen, self._saved_done = bool(saved["frozen"]), saved["done"]
        self._resize(len(saved["arrays"]["steps.outcomes"]))
        super()._restore(saved)
