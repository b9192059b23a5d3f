"""Real-time rollout search over option models (Kumar and Precup, section 4)."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from gym_options import _checks as check
from gym_options._jit import kernel
from gym_options._sampling import Stream, below, new_stream, uniform
from gym_options.options import Models
from gym_options.planning.backups import Rows, as_rows
from gym_options.planning.problem import Floats


class _Tree(NamedTuple):
    """Values `q[level, s, o]`. A node holds its guess until `visit[level, s]` is this search."""

    rows: Rows
    guess: Floats
    leaf: Floats
    q: Floats
    v: Floats
    visit: NDArray[np.int64]
    path: NDArray[np.int64]


def _back_up(tree: _Tree, search: int, level: int, s: int, o: int) -> None:
    rows, row = tree.rows, o * len(tree.leaf) + s
    value = rows.reward[row]
    for k in range(rows.indptr[row], rows.indptr[row + 1]):
        arrived = rows.indices[k]
        known = level + 1 < len(tree.q) and tree.visit[level + 1, arrived] == search
        value += rows.data[k] * (tree.v[level + 1, arrived] if known else tree.leaf[arrived])
    q, fresh = tree.q[level, s], tree.visit[level, s] != search
    tree.visit[level, s], best = search, -math.inf
    for j in range(len(q)):
        q[j] = value if j == o else tree.guess[s, j] if fresh else q[j]
        best = max(best, q[j])
    tree.v[level, s] = best


@kernel
def _roll_out(
    tree: _Tree, search: int, root: int, choices: NDArray[np.int64], n: int, stream: Stream
) -> None:
    rows = tree.rows
    for _ in range(n):
        s, depth = root, 0
        while depth < len(tree.q):
            o, usable = -1, 0
            for candidate in choices:  # Uniform among those that can start here.
                if tree.guess[s, candidate] > -math.inf:
                    usable += 1
                    o = candidate if below(usable, stream) == 0 else o
            if o < 0:
                break
            tree.path[depth, 0], tree.path[depth, 1] = s, o
            depth += 1
            row, mass = o * len(tree.leaf) + s, 0.0
            for k in range(rows.indptr[row], rows.indptr[row + 1]):
                mass += rows.data[k]
            if mass <= 0:
                break
            mass *= uniform(stream)
            for k in range(rows.indptr[row], rows.indptr[row + 1]):
                s, mass = np.int64(rows.indices[k]), mass - rows.data[k]  # type: ignore[assignment]
                if mass < 0:
                    break
        for level in range(depth - 1, -1, -1):
            _back_up(tree, search, level, tree.path[level, 0], tree.path[level, 1])


class RolloutSearch:
    """Chooses an option by rollouts of random options through their models.

    Each rollout backs up the options on its path, deepest first, through the whole model. With
    enough rollouts the result is the exact lookahead of `depth` options.

    Args:
        models: from `option_models`, or learned.
        values: a guess of `q[s, o]`, or of `v[s]`. It stands wherever the search has not been.
        depth: the options in a rollout.
        initiation: `initiation[s, o]`.
        n_sampled: search among this many options, drawn anew for each decision.
        seed: of the rollouts.
    """

    def __init__(
        self,
        models: Models,
        values: ArrayLike,
        depth: int = 3,
        initiation: ArrayLike | None = None,
        n_sampled: int | None = None,
        seed: int | None = None,
    ) -> None:
        reward = check.array("models.reward", models.reward, (None, None))
        n_states, n = reward.shape
        depth = check.integer("depth", depth, 1, 1000)
        check.fits_in_memory("the search tree", depth, n_states, n)
        F = sparse.csr_array(
            sparse.vstack([sparse.csr_array(x) for x in models.transition]), dtype=float
        )
        if F.shape != (n * n_states, n_states) or not np.isfinite(F.data).all():
            raise ValueError(f"models.transition must be {n} finite {n_states} x {n_states} arrays")
        self._reward, self._F = reward, F
        self._allowed = (
            True if initiation is None else check.array("initiation", initiation, reward.shape) > 0
        )
        guesses = np.empty((n_states, n)), np.empty(n_states)
        tables = np.empty((depth, n_states, n)), np.empty((depth, n_states))
        marks = np.zeros((depth, n_states), dtype=np.int64), np.zeros((depth, 2), dtype=np.int64)
        self._tree = _Tree(as_rows(F, reward.T), *guesses, *tables, *marks)
        self.set_guess(values)
        self.n_sampled = n if n_sampled is None else check.integer("n_sampled", n_sampled, 1, n)
        self._rng, self._searches = np.random.default_rng(seed), 0
        self._stream = new_stream(self._rng)
        self.rollouts = 0
        """How many rollouts the last search took."""
        self._roll(0, np.arange(n), 0)  # Compile now, not within a time budget.

    def set_guess(self, values: ArrayLike) -> None:
        """Replace the guess.

        Args:
            values: `q[s, o]` or `v[s]`.
        """
        guess, tree = (
            check.array("values", values, self._reward.shape[: max(np.ndim(values), 1)]),
            self._tree,
        )
        q = guess if guess.ndim == 2 else self._reward + (self._F @ guess).reshape(-1, len(guess)).T
        tree.guess[:] = np.where(self._allowed, q, -np.inf)
        tree.leaf[:] = (
            guess if guess.ndim == 1 else np.nan_to_num(tree.guess.max(axis=1), neginf=0.0)
        )

    def _roll(self, state: int, choices: NDArray[Any], n: int) -> None:
        _roll_out(self._tree, self._searches, state, choices, n, self._stream)
        self.rollouts += n

    def values(
        self, state: int, rollouts: int | None = None, seconds: float | None = None
    ) -> Floats:
        """Search until either budget is spent.

        Args:
            state: where to choose.
            rollouts: the most to do. With neither budget, it is 100.
            seconds: the most time to take.

        Returns:
            `q[o]` in `state`.
        """
        deadline = time.perf_counter() + (
            math.inf if seconds is None else check.number("seconds", seconds, 0)
        )
        default = 100 if seconds is None else 2**62
        limit = check.integer("rollouts", default if rollouts is None else rollouts, 0)
        tree = self._tree
        state = check.integer("state", state, 0, len(tree.leaf) - 1)
        if np.isinf(tree.guess[state]).all():
            raise ValueError(f"no option can start in state {state}")
        self._searches, self.rollouts = self._searches + 1, 0
        choices = self._rng.permutation(tree.guess.shape[1])[: self.n_sampled]
        while self.rollouts < limit and time.perf_counter() < deadline:
            self._roll(state, choices, min(limit - self.rollouts, 1000 if seconds is None else 16))
        searched = tree.visit[0, state] == self._searches
        return np.array(tree.q[0, state] if searched else tree.guess[state])

    def choose(self, state: int, rollouts: int | None = None, seconds: float | None = None) -> int:
        """Search as `values` does, and choose.

        Args:
            state: where to choose.
            rollouts: the most to do. With neither budget, it is 100.
            seconds: the most time to take.

        Returns:
            The best option. Ties are broken at random.
        """
        q = self.values(state, rollouts, seconds)
        best = np.flatnonzero(q == q.max())
        return int(best[self._rng.integers(len(best))])
