"""Iterative solvers for gamma < 1, on sparse rows with any number of actions.

With d = Tv - v, the solution lies between Tv + gamma / (1 - gamma) * min d and the same with max d
(MacQueen, 1966), where an ended episode counts as a state with d = 0. The solvers return the middle
of that interval once its half-width is within `tol`.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from gym_options.planning import backups
from gym_options.planning.backups import Indices, Rows, as_rows
from gym_options.planning.chains import LEAK, mixes_fast, not_converged
from gym_options.planning.problem import Floats, Solution

MAX_SWEEPS = 1_000_000
LONG_HORIZON = 0.999
"""Beyond this discount, sweeps of all states would be as many as a long map is deep."""


def sweep_order(P: csr_array, reward: Floats) -> Indices:
    """Order states outwards from the best rewards, or if all are equal, from where episodes end."""
    n, n_actions = reward.shape
    best = reward.max(axis=1)
    sources = best == best.max()
    if sources.all():
        sources = (P @ np.ones(n) < 1 - LEAK).reshape(n, n_actions).any(axis=1)
    pattern = csr_array((np.ones(P.nnz, dtype=np.int8), P.indices, P.indptr), shape=P.shape)
    back, order = as_rows(pattern.tocsc(), best), np.empty(n, dtype=np.uint32)
    backups.backward_order(back.indptr, back.indices, n_actions, sources, order)
    return order


def _renumbered(P: csr_array, reward: Floats, order: Indices) -> Rows:
    n, n_actions = reward.shape
    rank = np.empty(n, dtype=np.uint32)
    rank[order] = np.arange(n)
    rows = as_rows(
        P[
            (
                order[:, None].astype(np.int32) * n_actions + np.arange(n_actions, dtype=np.int32)
            ).ravel()
        ],
        reward[order],
    )
    return rows._replace(indices=rank[rows.indices])


def _span(low: float, high: float, with_zero: bool) -> float:
    return float(max(high, 0) - min(low, 0) if with_zero else high - low)


class _Policy:
    """The rows of the current policy, side by side, for quick evaluation sweeps."""

    def __init__(self, rows: Rows, n: int, gamma: float, fold: bool) -> None:
        self.source, self.gamma, self.fold = rows, gamma, fold
        lengths = np.diff(rows.indptr)
        if n * int(lengths.max()) <= len(rows.data):
            indptr = np.arange(n + 1, dtype=np.uint32) * lengths.max()
        else:
            indptr = np.append(0, lengths.reshape(n, -1).max(axis=1)).cumsum().astype(np.uint32)
        self.rows = Rows(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1]), np.empty(n))
        self.held, self.ends = np.full((2, n), 2**32 - 1, dtype=np.uint32)

    def select(self, chosen: Indices) -> None:
        backups.select(self.source, self.gamma, chosen, self.held, self.fold, self.rows, self.ends)

    def sweep(
        self, v: Floats, out: Floats, first: int = 0, negligible: float = 0.0
    ) -> tuple[float, int]:
        return backups.follow(self.rows, self.ends, v, out, first, negligible)


type Round = tuple[Floats, Indices, float, float]
"""Tv, the greedy rows, and the least and greatest entry of Tv - v."""


def _plain(rows: Rows, n: int, gamma: float, follow: int) -> Iterator[Round]:
    """Synchronous sweeps from zero, with `follow` evaluation sweeps after each improvement."""
    (v, new), chosen, policy = (
        np.zeros((2, n)),
        np.empty(n, np.uint32),
        _Policy(rows, n, gamma, False),
    )
    while True:
        yield new, chosen, *backups.improve(rows, gamma, v, new, chosen)
        v, new = new, v
        if follow:
            policy.select(chosen)
        for _ in range(follow):
            policy.sweep(v, new)
            v, new = new, v


def _mixing(rows: Rows, n: int, gamma: float, small: float, ends: bool) -> Iterator[Round]:
    """Where states mix fast, only the values' level converges slowly, and few actions compete.

    So after each Gauss-Seidel sweep we shift the level by as much as explains the mean change, for
    as long as that helps. Such a sweep carries about 1.7 steps' worth of a change in level.
    """
    policy, size = _Policy(rows, n, gamma, False), len(rows.reward)
    chosen = (rows.reward.reshape(n, -1).argmax(axis=1) + np.arange(0, size, size // n)).astype(
        np.uint32
    )
    v, (new, before) = rows.reward[chosen], np.zeros((2, n))
    behind, rivals, drift = np.zeros(size), np.empty(size, np.uint32), 0.0
    span, shifting, leak = float(np.ptp(v)), True, 1 - gamma
    first_span = span or 1.0
    while True:
        policy.select(chosen)
        if ends:
            policy.sweep(np.ones(n), new)
            leak = 1 - (new - policy.rows.reward).mean()
        least = math.inf
        for _ in range(50):
            total, change = v.sum(), policy.sweep(v, v)[0]
            shifting, least = shifting and change < 3 * least + small, min(least, change)
            if shifting:
                v += (v.sum() - total) / (1.7 * n * leak)
            # Evaluate roughly while the policy still changes much, as inexact Newton methods do.
            if change <= max(span * min(0.1, span / first_span), small):
                break
        else:
            shifting = False
        before -= v
        drift += gamma * _span(before.min(), before.max(), ends)
        policy.sweep(v, new)
        backups.challenge(rows, gamma, v, new, chosen, behind, drift, rivals)
        before[:] = v
        np.subtract(new, before, out=v)
        low, high = v.min(), v.max()
        yield new, chosen, low, high
        v, new, span = new, v, _span(low, high, ends)


def _wave(rows: Rows, n: int, gamma: float, small: float) -> Floats:
    discounted = rows._replace(data=gamma * rows.data)
    P = csr_array((discounted.data, rows.indices, rows.indptr), shape=(len(rows.reward), n))
    first = np.arange(0, len(rows.reward) + 1, len(rows.reward) // n)
    return backups.wave(discounted, 1 - P @ np.ones(n), first, slack=0.01 * small)


def _ordered(rows: Rows, n: int, gamma: float, small: float) -> Iterator[Round]:
    """Gauss-Seidel sweeps, from below or from a wave. A synchronous one bounds the error."""
    policy, chosen, new = _Policy(rows, n, gamma, True), np.empty(n, np.uint32), np.empty(n)
    v = np.full(n, min(rows.reward.reshape(n, -1).max(axis=1).min(), 0) / (1 - gamma))
    if gamma > LONG_HORIZON:
        v = _wave(rows, n, gamma, small)
    for count in itertools.count(1):
        low, high = backups.improve(rows, gamma, v, v, chosen)
        if max(high, -low) < 4 * small or count % 32 == 0:
            yield new, chosen, *backups.improve(rows, gamma, v, new, chosen)
        else:
            yield v, chosen, -math.inf, math.inf
        policy.select(chosen)
        first = 0
        for _ in range(12):  # The leading states converge first, and are then left out.
            first = policy.sweep(v, v, first, 0.02 * small)[1]


def iterate(
    P: csr_array,
    reward: Floats,
    gamma: float,
    tol: float,
    max_iterations: int,
    follow: int | None,
    ends: bool,
) -> Solution:
    """Modified policy iteration with `follow` evaluation sweeps after each improvement.

    0 is value iteration, and None takes the fastest way. `ends` says whether any row sums below 1.
    """
    n, n_actions = reward.shape
    order, small = np.arange(n, dtype=np.uint32), tol * (1 - gamma)
    if follow is not None:
        rounds = _plain(as_rows(P, reward), n, gamma, follow)
    elif mixes_fast(P, n_actions):
        rounds = _mixing(as_rows(P, reward), n, gamma, small, ends)
    else:
        order = sweep_order(P, reward)
        rounds = _ordered(_renumbered(P, reward, order), n, gamma, small)
    horizon, least, stalled = gamma / (1 - gamma), math.inf, 0
    for iteration, (v, chosen, low, high) in enumerate(itertools.islice(rounds, max_iterations), 1):
        span = _span(low, high, ends)
        if span == math.inf:
            continue
        if horizon * span / 2 <= tol:
            values, actions = np.empty(n), np.empty(n, dtype=np.int64)
            middle = (max(high, 0) if ends else high) - span / 2
            values[order], actions[order] = v + horizon * middle, chosen % n_actions
            return Solution(values, actions, iteration)
        stalled, least = (0, span) if span < least else (stalled + 1, least)
        if stalled > 100 and span < 1e-14 * np.abs(v).max():
            break  # Rounding errors are all that is left.
    raise not_converged("the iteration", horizon * least / 2, tol)
