"""Evaluating options in every state of a finite world."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._env_code import wrappers_of
from gym_options._option import NotTabularError, Option, RandomPolicy, Tables
from gym_options._purity import POSITION, Reads, Watches
from gym_options.mdp import FiniteMDP

CHUNK = 4096
"""`tables_at` gets at most this many observations at once."""
CHUNK_BYTES = 2**24
"""It gets fewer if they would take more memory than this, as images do."""
RECALLS = 256
"""Callables are called again in every state, and in a small world until this many times in all."""
WATCHED_PER_CALL = 2000
"""Callables' data is compared after each call up to this size, and less often beyond it."""

World = gym.Env[Any, Any] | FiniteMDP


def sizes_of(world: World) -> tuple[int, dict[str, int]]:
    """Return the number of actions, and the keyword arguments of `TabularOptions`."""
    if isinstance(world, FiniteMDP):
        firsts = {"first_state": world.first_state, "first_action": world.first_action}
        return world.n_actions, {"n_states": world.n_states, **firsts}
    return sizes_of_spaces(world.observation_space, world.action_space)


def sizes_of_spaces(states: gym.Space[Any], space: gym.Space[Any]) -> tuple[int, dict[str, int]]:
    """`sizes_of` an env with these observations and actions."""
    actions = check.discrete("action", space)
    sizes = {"first_action": int(actions.start)}
    if isinstance(states, gym.spaces.Discrete):
        sizes |= {"n_states": int(states.n), "first_state": int(states.start)}
    return int(actions.n), sizes


def reads_of(option: Option) -> dict[str, Reads]:
    """Return what each of an option's callables reads. An option with an `origin` has none."""
    if option.origin is not None:
        return {}
    reads = {"termination": Reads(option.termination)}
    if option.initiation is not None:
        reads["initiation"] = Reads(option.initiation)
    if not isinstance(option.policy, RandomPolicy):
        return reads | {"policy": Reads(option.policy)}
    unused = [RandomPolicy.__call__]
    reads["policy"] = Reads(option.policy.probabilities, unused)
    return reads | {"policy's sample": Reads(option.policy.sample, unused)}


class _Row(NamedTuple):
    policy: list[float]
    termination: float
    initiation: bool


class Tabulator:
    """The states of a world, in which to evaluate options.

    Args:
        world: a grid, an env with Discrete spaces, or a `FiniteMDP`.
        vouched: whether the user has said that callables depend on the observation alone.
        observe: what the options see in each state, if that is not what the world observes.
    """

    def __init__(
        self, world: World, vouched: bool, observe: Callable[[int], Any] | None = None
    ) -> None:
        self.world, self.vouched = world, vouched
        if isinstance(world, gym.Env) and not isinstance(world.action_space, gym.spaces.Discrete):
            raise NotTabularError(
                f"options can be tabulated only for Discrete actions, got {world.action_space}"
            )
        self.n_actions, self.sizes = sizes_of(world)
        self._observe: Callable[[int], Any] | None = None
        if isinstance(world, gym.Env) and "n_states" not in self.sizes:
            self._observe = _observer(world)
            self.sizes["n_states"] = FiniteMDP.declared_by(world).n_states
        elif isinstance(world, FiniteMDP):
            self._observe = world.observe
        self._observe = observe or self._observe
        self.n_states = self.sizes["n_states"]

    def observations(self, first: int, end: int) -> Sequence[Any]:
        """Return what is observed in the states from `first` to `end` - 1."""
        if self._observe is not None:
            return [self._observe(s) for s in range(first, end)]
        if not (self.vouched or isinstance(self.world, gym.Env) or self.world.observes_states):
            raise NotTabularError(
                "options are functions of the observation, which in this model's env is not the "
                "state's number; pass tabulate(options, env)"
            )
        return range(first + self.sizes["first_state"], end + self.sizes["first_state"])

    def in_chunks(self, tables_at: Callable[[Sequence[Any]], Tables], n_options: int) -> Tables:
        """Return the tables of `MarkovOptions`."""
        n, first = self.n_states, self.observations(0, 1)[0]
        parts = first.values() if isinstance(first, dict) else [first]
        each = sum(np.asarray(part).nbytes for part in parts)
        size = min(CHUNK, max(CHUNK_BYTES // each, 1))
        chunks = [tables_at(self.observations(s, min(s + size, n))) for s in range(0, n, size)]
        tables = Tables._make(map(np.concatenate, zip(*chunks, strict=True)))
        if tables.policy.shape != (wanted := (n, n_options, self.n_actions)):
            raise ValueError(
                f"the options' policies have shape {tables.policy.shape}, not {wanted}"
            )
        return tables

    def column(self, option: Option, index: int) -> Tables:
        """Return the tables of one option that is given by callables."""
        label = option.label(index)
        if option.max_steps is not None or option.on_start is not None:
            raise NotTabularError(f"{label} has a time limit or memory, so it is not Markov")
        reads = {} if self.vouched else reads_of(option)
        for part, read in reads.items():
            if read.doubt:
                raise _not_known(f"the {part} of {label} {read.doubt}")

        watches, rows = Watches.of(reads.values()), []
        stride = 1 + watches.size // WATCHED_PER_CALL
        for s in range(self.n_states):
            rows.append(self._row(option, label, s))
            if (self.n_states - 1 - s) % stride == 0 and (name := watches.changed()):
                raise _not_known(f"{label} changes `{name}`")
        self._check_again(option, label, rows)
        return Tables._make(np.array(table)[:, None] for table in zip(*rows, strict=True))

    def _check_again(self, option: Option, label: str, rows: list[_Row]) -> None:
        """Refuse an option whose answers differ in another order, with the env somewhere else."""
        rng, calls = np.random.default_rng(0), max(self.n_states, RECALLS)
        states = rng.permutation(calls) % self.n_states
        positions = rng.integers(self.n_states, size=calls)
        with self._moving() as move_to:
            for s, position in zip(states.tolist(), positions.tolist(), strict=True):
                move_to(position)
                if (again := self._row(option, label, s)) != rows[s]:
                    part = next(x for x in _Row._fields if getattr(again, x) != getattr(rows[s], x))
                    raise NotTabularError(
                        f"the {part} of {label} is random, has memory or reads the env: it gave "
                        f"two answers in state {s}. Return a termination's probability, and make "
                        "a stochastic policy a RandomPolicy"
                    )

    @contextlib.contextmanager
    def _moving(self) -> Iterator[Callable[[int], None]]:
        """Lend a function that sets the env's current state, and put that state back at the end."""
        held = vars(self.world.unwrapped) if isinstance(self.world, gym.Env) else {}
        before = {name: held[name] for name in POSITION if isinstance(held.get(name), Integral)}
        try:
            yield lambda state: held.update(dict.fromkeys(before, state))
        finally:
            held.update(before)

    def _row(self, option: Option, label: str, s: int) -> _Row:
        observation, where = self.observations(s, s + 1)[0], f"{label} in state {s}"
        beta = check.number(f"termination of {where}", 1.0 * option.termination(observation), 0, 1)
        starts = option.initiation is None or bool(option.initiation(observation))
        if beta == 1 and not starts:
            return _Row([1 / self.n_actions] * self.n_actions, beta, starts)
        if isinstance(option.policy, RandomPolicy):
            row = option.policy.probabilities(observation)
            row = check.array(f"the policy of {where}", row, (self.n_actions,))
            return _Row(row.tolist(), beta, starts)
        action, first = option.policy(observation), self.sizes["first_action"]
        if isinstance(action, Option):
            raise NotTabularError(f"{where} runs another option, so it is not Markov")
        action = np.asarray(action)[()]
        action = check.integer(f"the action of {where}", action, first, first + self.n_actions - 1)
        return _Row([float(a == action - first) for a in range(self.n_actions)], beta, starts)


def _not_known(reason: str) -> NotTabularError:
    return NotTabularError(
        f"options are needed as tables here, but {reason}. If they depend on the observation "
        "alone, pass tabulate(options, env); if not, run them with SMDPQLearning or SMDPWrapper"
    )


def _observer(env: gym.Env[Any, Any]) -> Callable[[int], Any]:
    """Return the map from a state to what the env, under its wrappers, observes there."""
    base: Any = env.unwrapped
    if not hasattr(base, "observe") or not hasattr(base, "mdp"):
        raise NotTabularError(
            "options can be tabulated only on a grid or a Discrete observation space"
        )
    FiniteMDP.from_env(env)  # It refuses a wrapper whose `step` may change the observations.
    changes = [
        wrapper.observation
        for wrapper in wrappers_of(env)
        if isinstance(wrapper, gym.ObservationWrapper)
    ]

    def observe(state: int) -> Any:
        observation = base.observe(state)
        for change in reversed(changes):
            observation = change(observation)
        return observation

    return observe
