"""`FiniteMDP`, the one sparse model of a finite world."""

from __future__ import annotations  # So that `inspect.signature` needs no typing-only import.

import copy
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_options import _checks as check
from gym_options._env_code import departure_from_model, observer_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Outcome = tuple[float, int, float, bool]


class FiniteMDP:
    """Outcome rows for each state and action, a start distribution and a discount.

    Row `s * n_actions + a` holds the outcomes `indptr[row]` to `indptr[row + 1] - 1`. Outcome `k`
    happens with `probability[k]`, leads to `next_state[k]`, pays `reward[k]` and ends the episode
    if `terminated[k]`. A successor may repeat within a row. All arrays are read-only.

    Most programs build one with `from_env` or `from_arrays`.

    Args:
        n_actions: how many there are in each state.
        indptr: where each row begins, and then where the last ends.
        probability, next_state, reward, terminated: an entry for each outcome.
        start: `start[s]`, the distribution of first states; by default uniform.
        gamma: the discount.

    Example:
        >>> mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout="S.G"), gamma=0.9)
        >>> mdp
        FiniteMDP(n_states=3, n_actions=4, gamma=0.9)
        >>> mdp.outcomes(state=1, action=3)
        [(1.0, 2, 1.0, True)]
    """

    first_state = first_action = 0
    """What the env calls state 0 and action 0: the `start` of its Discrete spaces."""
    observes_states = True
    """Whether the env's observations are the states' numbers."""
    observe: Callable[[int], Any] | None = None
    """If they are not, what the env observes in a state, where that is known."""

    n_states: int = check.set_once()
    n_actions: int = check.set_once()
    indptr: NDArray[np.int64] = check.set_once()
    probability: NDArray[np.float64] = check.set_once()
    next_state: NDArray[np.int32] = check.set_once()
    reward: NDArray[np.float64] = check.set_once()
    terminated: NDArray[np.bool_] = check.set_once()
    start: NDArray[np.float64] = check.set_once()

    def __init__(
        self,
        n_actions: int,
        indptr: ArrayLike,
        probability: ArrayLike,
        next_state: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        start: ArrayLike | None = None,
        gamma: float = 0.99,
    ) -> None:
        self.gamma = check.number("gamma", gamma, 0, 1)
        self.n_actions = check.integer("n_actions", n_actions)
        self.indptr = check.frozen(np.array(indptr, dtype=np.int64).ravel())
        self.n_states, left_over = divmod(len(self.indptr) - 1, self.n_actions)
        if self.n_states < 1 or left_over or self.indptr[0] != 0:
            raise ValueError("indptr must start at 0 and have n_states * n_actions + 1 entries")
        lengths = np.diff(self.indptr)
        if lengths.min() < 1:
            raise ValueError(
                f"probabilities of {self._name(lengths.argmin())} must sum to 1, got 0"
            )

        p = self._column("probability", probability, 0, 1 + check.SUM_TOLERANCE).astype(np.float64)
        totals = np.add.reduceat(p, self.indptr[:-1])
        if abs(totals[worst := np.abs(totals - 1).argmax()] - 1) > check.SUM_TOLERANCE:
            raise ValueError(
                f"probabilities of {self._name(worst)} must sum to 1, got {totals[worst]:.9g}"
            )
        p /= np.repeat(totals, lengths)
        self.probability = check.frozen(p)
        successors = self._column("next_state", next_state, 0, self.n_states - 1)
        if successors.dtype.kind == "f" and (successors % 1).any():
            raise ValueError("next_state must hold integers")
        self.next_state = check.frozen(successors.astype(np.int32))
        rewards = self._column("reward", reward, -np.inf, np.inf)
        self.reward = check.frozen(rewards.astype(np.float64))
        ends = self._column("terminated", terminated, 0, 1)
        self.terminated = check.frozen(ends.astype(np.bool_))
        start = np.full(self.n_states, 1 / self.n_states) if start is None else start
        self.start = check.frozen(check.distribution("start", start, (self.n_states,)))

    def _name(self, row: Any) -> str:
        return f"state {row // self.n_actions}, action {row % self.n_actions}"

    def _column(self, name: str, values: ArrayLike, low: float, high: float) -> NDArray[Any]:
        column = np.asarray(values)
        if column.shape != (self.indptr[-1],) or column.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold one number for each of {self.indptr[-1]} outcomes")
        good = np.isfinite(column) & (column >= low) & (column <= high)
        if not good.all():
            row = np.searchsorted(self.indptr, k := good.argmin(), side="right") - 1
            check.number(f"{name} of {self._name(row)}", float(column[k]), low, high)
        return column

    @classmethod
    def from_arrays(cls, P: Any, r: Any, gamma: float, start: ArrayLike | None = None) -> FiniteMDP:
        """Build a model with no terminal outcomes.

        Args:
            P: an array `P[s, a, s']`; a scipy sparse array with a row for each `s * n_actions + a`;
                or, as in the MDP toolboxes, a sequence with a sparse `[s, s']` for each action.
            r: `r[s, a]`. With a matrix of `P` for each action, it may also be `r[s]`, or a sparse
                `[s, s']` for each action.
            gamma: the discount.
            start: `start[s]`; by default uniform.

        Returns:
            The model.
        """
        from gym_options._arrays import outcome_rows

        rows, paid = outcome_rows(P, r)
        return cls(
            n_actions=rows.shape[0] // rows.shape[1],
            indptr=rows.indptr,
            probability=rows.data,
            next_state=rows.indices,
            reward=paid,
            terminated=np.zeros(rows.nnz, dtype=bool),
            start=start,
            gamma=gamma,
        )

    @classmethod
    def from_env(cls, env: gym.Env[Any, Any], gamma: float = 0.99) -> FiniteMDP:
        """Read the model of one of our grids, or of any env with a toy-text `P`.

        Args:
            env: it is refused if stepping it may differ from `P`, as under the `step` or `reset` of
                a subclass or a wrapper, or if it hides its states. Its time limit is ignored.
            gamma: the discount.

        Returns:
            The model. Its `start` is the env's `initial_state_distrib`, or without one uniform.
        """
        model = cls.declared_by(env, gamma)
        if departure := departure_from_model(env):
            way_out = "if you know that it follows `P`, call FiniteMDP.declared_by(env)"
            if not departure_from_model(env.unwrapped):
                way_out = "pass env.unwrapped for the model of the bare env"
            raise ValueError(f"env may differ from its model: {departure}; {way_out}")
        bare = env.unwrapped.observation_space
        if isinstance(bare, gym.spaces.Discrete) and bare.n < model.n_states:
            raise ValueError(
                f"env has {model.n_states} hidden states but only {bare.n} observations, so an "
                "agent could not follow a plan; FiniteMDP.declared_by(env) gives their model"
            )
        for space, size in (env.action_space, model.n_actions), (bare, model.n_states):
            if isinstance(space, gym.spaces.Discrete) and space.n != size:
                raise ValueError(f"env has the space {space}, which does not fit its {model}")
        seen = env.observation_space
        model.observes_states = isinstance(seen, gym.spaces.Discrete) and seen.n == model.n_states
        if not model.observes_states:
            model.observe = observer_of(env)
        return model

    @classmethod
    def declared_by(cls, env: gym.Env[Any, Any], gamma: float = 0.99) -> FiniteMDP:
        """Read the model that the bare env says it has, with no check that it follows it.

        Args:
            env: a grid, or an env with a toy-text `P`. Its wrappers are ignored.
            gamma: the discount.

        Returns:
            The model.
        """
        if not isinstance(env, gym.Env):
            raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
        base = env.unwrapped
        if isinstance(own := getattr(base, "mdp", None), FiniteMDP):
            return own.with_gamma(gamma)
        if not hasattr(base, "P"):
            raise ValueError(
                f"env {type(base).__name__} has no model: it must be a grid or have a toy-text `P`"
            )
        return cls._from_table(base, gamma)

    @classmethod
    def _from_table(cls, env: Any, gamma: float) -> FiniteMDP:
        states, actions = (
            range(int(space.start), int(space.start + space.n))
            if isinstance(space, gym.spaces.Discrete)
            else range(len(table))
            for space, table in (
                (env.observation_space, env.P),
                (
                    env.action_space,
                    next(iter(env.P.values() if hasattr(env.P, "values") else env.P)),
                ),
            )
        )
        try:
            rows = [[x for x in env.P[s][a] if x[0] != 0] for s in states for a in actions]
        except LookupError as error:
            raise ValueError(f"env.P must cover every state and action; it lacks {error}") from None
        table = np.array([x for row in rows for x in row], dtype=np.float64).reshape(-1, 4)
        probability, successor, reward, terminated = table.T
        model = cls(
            len(actions),
            np.cumsum([0, *map(len, rows)]),
            probability,
            successor - states.start,
            reward,
            terminated,
            # `isd` is the name in the DiscreteEnv of Gym, which many envs still copy.
            getattr(env, "initial_state_distrib", getattr(env, "isd", None)),
            gamma,
        )
        model.first_state, model.first_action = states.start, actions.start
        return model

    def with_gamma(self, gamma: float) -> FiniteMDP:
        """Return the same world under another discount. The arrays are shared.

        Args:
            gamma: the new discount.
        """
        other = copy.copy(self)
        other.gamma = check.number("gamma", gamma, 0, 1)
        return other

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        """Return one row as (probability, next state, reward, terminated) tuples.

        Args:
            state, action: numbered from 0.
        """
        row = check.integer("state", state, 0, self.n_states - 1) * self.n_actions
        row += check.integer("action", action, 0, self.n_actions - 1)
        span = slice(self.indptr[row], self.indptr[row + 1])
        columns = self.probability, self.next_state, self.reward, self.terminated
        return list(zip(*(column[span].tolist() for column in columns), strict=True))

    def is_final(self, state: int) -> bool:
        """Return whether every action only ends the episode there, with no reward.

        Args:
            state: the state to test.
        """
        outcomes = (x for a in range(self.n_actions) for x in self.outcomes(state, a))
        return all(outcome[1:] == (state, 0, True) for outcome in outcomes)

    @cached_property
    def sealed_off(self) -> NDArray[np.bool_]:
        """The states that no way joins to a start, in either direction, within an episode."""
        from scipy.sparse import csgraph, csr_array

        P, n = self.transitions, self.n_states
        graph = csr_array((P.data, P.indices, P.indptr[:: self.n_actions].copy()), shape=(n, n))
        _, region = csgraph.connected_components(graph, connection="weak")
        return check.frozen(~np.isin(region, region[self.start > 0]))

    @cached_property
    def expected_reward(self) -> NDArray[np.float64]:
        """`r[s, a]`."""
        sums = np.add.reduceat(self.probability * self.reward, self.indptr[:-1])
        return check.frozen(sums.reshape(self.n_states, self.n_actions))

    @cached_property
    def ending(self) -> NDArray[np.float64]:
        """`ending[s, a]`, the probability that the step ends the episode."""
        sums = np.add.reduceat(self.probability * self.terminated, self.indptr[:-1])
        return check.frozen(sums.reshape(self.n_states, self.n_actions))

    @cached_property
    def transitions(self) -> csr_array:
        """`P[s * n_actions + a, s']`, the probability of reaching `s'` with the episode going on.

        A row falls short of 1 by its probability of ending the episode. Do not modify it.
        """
        from scipy.sparse import csr_array

        indptr = self.indptr.astype(np.int32 if self.indptr[-1] < 2**31 else np.int64)
        matrix = csr_array(
            (np.where(self.terminated, 0.0, self.probability), self.next_state.copy(), indptr),
            shape=(self.n_states * self.n_actions, self.n_states),
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def cumulative(self) -> NDArray[np.float64]:
        """Running sums of `probability` within each row, for sampling. Each row ends in 1."""
        sums = self.probability.copy()
        at, ends = self.indptr[:-1] + 1, self.indptr[1:]
        while (inside := at < ends).any():
            at, ends = at[inside], ends[inside]
            sums[at] += sums[at - 1]
            at += 1
        sums[self.indptr[1:] - 1] = 1.0
        return check.frozen(sums)

    @cached_property
    def start_cumulative(self) -> NDArray[np.float64]:
        """Running sums of `start`; `searchsorted(u, side="right")` draws a start state."""
        sums = np.cumsum(self.start)
        return check.frozen(sums / sums[-1])

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(FiniteMDP, name, None), cached_property):
            raise ValueError(f"{name} follows from the outcomes; make a new FiniteMDP")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():  # Unpickled arrays come back writable.
            self.__dict__[name] = check.frozen(value) if isinstance(value, np.ndarray) else value

    def __repr__(self) -> str:
        return (
            f"FiniteMDP(n_states={self.n_states}, n_actions={self.n_actions}, gamma={self.gamma})"
        )
