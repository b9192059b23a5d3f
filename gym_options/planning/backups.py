"""Compiled sweeps over sparse rows. Row `s * n_actions + a` belongs to state `s` and action `a`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gym_options._jit import accessor, kernel
from gym_options.planning.problem import Floats

type Indices = NDArray[np.uint32]

LONGEST_WAVE = 400
"""The most sweeps that a node gets before the `wave` moves on."""


class Rows(NamedTuple):
    """A CSR matrix and a reward for each row. Unsigned indices spare numba a sign test."""

    indptr: Indices
    indices: Indices
    data: Floats
    reward: Floats


def as_rows(matrix: csr_array, reward: Floats) -> Rows:
    if matrix.nnz >= 2**31:
        raise ValueError("mdp is too large: the limit is 2**31 transitions")
    indptr, indices = (
        x.astype(np.int32, copy=False).view(np.uint32) for x in (matrix.indptr, matrix.indices)
    )
    return Rows(indptr, indices, matrix.data, reward.flatten())


def _product(rows: Rows, first: Any, end: Any, v: Floats) -> float:
    total = 0.0
    for k in range(np.uint64(first), np.uint64(end)):
        total += rows.data[k] * v[rows.indices[k]]
    return total


def _row_value(rows: Rows, gamma: float, row: Any, v: Floats) -> float:
    return float(
        rows.reward[row]
        + gamma * _product(rows, rows.indptr[row], rows.indptr[row + np.uint64(1)], v)
    )


@kernel
def improve(
    rows: Rows, gamma: float, v: Floats, out: Floats, chosen: Indices
) -> tuple[float, float]:
    """out = max_a (r + gamma P v); return the least and greatest change. `out` may be `v`."""
    n_actions = len(rows.reward) // len(v)
    low, high, row = math.inf, -math.inf, np.uint64(0)
    for s in range(len(v)):
        best, best_row = -math.inf, row
        for _ in range(n_actions):
            value = _row_value(rows, gamma, row, v)
            best_row = row if value > best else best_row
            best = max(best, value)
            row += np.uint64(1)
        low, high = min(low, best - v[s]), max(high, best - v[s])
        out[s], chosen[s] = best, best_row
    return low, high


@kernel
def challenge(
    rows: Rows,
    gamma: float,
    v: Floats,
    out: Floats,
    chosen: Indices,
    behind: Floats,
    drift: float,
    rivals: Indices,
) -> None:
    """Like `improve`, where `out` holds the chosen rows' values and most other rows can be skipped.

    `behind` keeps each row's gap to the best one, plus the `drift` of v when it was measured. A row
    cannot win until v has drifted enough to close that gap (Hastings, 1976).
    """
    n_actions, n, row = np.uint32(len(behind) // len(v)), np.uint64(0), np.uint32(0)
    for s in range(len(v)):
        for _ in range(n_actions):
            rivals[n] = row
            n += np.uint64((behind[row] <= drift) & (row != chosen[s]))
            row = np.uint32(row + 1)
    for row in rivals[:n]:
        state, value = np.uint32(row // n_actions), _row_value(rows, gamma, row, v)
        chosen[state] = row if value > out[state] else chosen[state]
        out[state], behind[row] = max(out[state], value), value
    for row in rivals[:n]:
        behind[row] = out[np.uint32(row // n_actions)] - behind[row] + drift


@kernel
def select(
    rows: Rows, gamma: float, chosen: Indices, held: Indices, fold: bool, out: Rows, ends: Indices
) -> None:
    """Copy the chosen rows that `out` does not hold yet, discounted. Row `s` ends at `ends[s]`.

    With `fold`, solve each row for its own state.
    """
    for s in range(len(chosen)):
        row = chosen[s]
        if row == held[s]:
            continue
        n, stay = np.uint64(out.indptr[s]), 0.0
        for k in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            if fold and rows.indices[k] == s:
                stay = gamma * rows.data[k]
            else:
                out.indices[n], out.data[n] = rows.indices[k], gamma * rows.data[k]
                n += np.uint64(1)
        held[s], ends[s], out.reward[s] = row, n, rows.reward[row] / (1 - stay)
        if stay:
            for k in range(out.indptr[s], n):
                out.data[k] /= 1 - stay


@kernel
def follow(
    rows: Rows, ends: Indices, v: Floats, out: Floats, first: int, negligible: float
) -> tuple[float, int]:
    """out = r + P v from `first` on; return the greatest change and the first state to change."""
    largest = 0.0
    for s in range(np.uint64(first), np.uint64(len(v))):
        value = rows.reward[s] + _product(rows, rows.indptr[s], ends[s], v)
        largest = max(largest, abs(value - v[s]))
        first += largest <= negligible
        out[s] = value
    return largest, first


@kernel
def backward_order(
    indptr: Indices, indices: Indices, n_actions: int, seen: NDArray[np.bool_], order: Indices
) -> None:
    """Order states by breadth-first search from those `seen`, over the transposed rows."""
    n = 0
    for s in range(len(seen)):
        if seen[s]:
            order[n], n = s, n + 1
    head, unseen = 0, 0
    while n < len(seen):
        if head == n:
            while seen[unseen]:
                unseen += 1
            seen[unseen], order[n], n = True, unseen, n + 1
        for k in range(indptr[order[head]], indptr[order[head] + 1]):
            s = indices[k] // np.uint32(n_actions)
            if not seen[s]:
                seen[s], order[n], n = True, s, n + 1
        head += 1


@kernel
def sweep_options(
    rows: Rows,
    gamma: float,
    order: Indices,
    policy: Floats,
    termination: Floats,
    mu: Floats,
    greedy: bool,
    hold: bool,
    cost: float,
    q: Floats,
    u: Floats,
    v: Floats,
    change: Floats,
) -> float:
    """One Gauss-Seidel sweep of the intra-option equations (3.4); return the greatest change of U.

    `policy[s, a, o]` and `termination[s, o]` may have one row. V is the mean under `mu`, or with
    `greedy` the maximum where `mu` is positive; with `hold` it stays as it is. Each state of
    `order` gets its own greatest `change`.
    """
    n_actions, n, largest = policy.shape[1], q.shape[1], 0.0
    for s in order:
        pi, beta, new = policy[s % len(policy)], termination[s % len(termination)], q[s]
        new[:] = 0
        for a in range(n_actions):
            row, taken = s * n_actions + a, pi[a]
            reward = rows.reward[row]
            for o in range(n):
                new[o] += taken[o] * reward
            for k in range(rows.indptr[row], rows.indptr[row + 1]):
                p, later = gamma * rows.data[k], u[rows.indices[k]]
                for o in range(n):
                    new[o] += p * taken[o] * later[o]
        if not hold:
            total = -math.inf if greedy else 0.0
            for o in range(n):
                if mu[s, o] > 0:
                    total = max(total, new[o]) if greedy else total + mu[s, o] * new[o]
            v[s] = total
        arrival, ended, own = u[s], v[s], 0.0
        for o in range(n):
            value = new[o] + beta[o] * (ended - new[o]) - cost * beta[o]
            own, arrival[o] = max(own, abs(value - arrival[o])), value
        change[s], largest = own, max(largest, own)
    return largest


@kernel
def sweep_pairs(
    rows: Rows, gamma: float, termination: Floats, mu: Floats, cost: float, q: Floats, u: Floats
) -> None:
    """`sweep_options` under `mu`, up the states and down again, given a row for each pair.

    `q` is room for one state's values, and `u` is flat. With few options this is far faster.
    """
    n_states, n = len(mu), np.uint64(mu.shape[1])
    for i in range(2 * n_states):
        s, v = np.uint64(min(i, 2 * n_states - 1 - i)), 0.0
        for o in range(n):
            q[o] = _row_value(rows, gamma, s * n + o, u)
            v += mu[s, o] * q[o]
        for o in range(n):
            u[s * n + o] = q[o] + termination[s, o] * (v - q[o] - cost)


@kernel
def advantages(rows: Rows, ending: Floats, node: NDArray[np.int64], v: Floats, out: Floats) -> None:
    """out = r + P v - v[node], for undiscounted rows that sum to 1 with their `ending`."""
    for row in range(len(out)):
        here = v[node[row]]
        total = rows.reward[row] - ending[row] * here
        for k in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
            total += rows.data[k] * (v[rows.indices[k]] - here)
        out[row] = total


def _best_change(rows: Rows, ending: Floats, own: Any, here: float, v: Floats, known: int) -> float:
    """The best change of a value, where a move to a node from `known` on is a try that failed."""
    best = -math.inf
    for row in own:
        gain, chance = rows.reward[row] - ending[row] * here, ending[row]
        for k in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + np.uint64(1)])):
            if rows.indices[k] < known:
                gain += rows.data[k] * (v[rows.indices[k]] - here)
                chance += rows.data[k]
        if chance > 0:
            best = max(best, gain / chance)
    return best


@accessor
def _successors(rows: Rows, first: NDArray[np.int64], node: int) -> Any:
    return rows.indices[rows.indptr[first[node]] : rows.indptr[first[node + 1]]]


@kernel
def _wave(
    rows: Rows,
    ending: Floats,
    first: NDArray[np.int64],
    slack: float,
    v: Floats,
    entered: NDArray[np.int64],
    still: NDArray[np.bool_],
) -> None:
    settled, known, front, sweep = 0, 0, 1, 0
    while settled < len(v):
        for i in range(settled, front):
            own = range(np.uint64(first[i]), np.uint64(first[i + 1]))
            change = _best_change(rows, ending, own, v[i], v, max(known, i))
            v[i] += change
            still[i] = i < known and abs(change) <= slack + 3e-16 * abs(v[i])
        entered[known:front], known = sweep, front
        while front < len(v):
            lowest = front
            for j in _successors(rows, first, front):
                lowest = min(lowest, int(j))
            if known <= lowest < front:
                break
            front += 1
        while settled < known:
            done = still[settled]
            for j in _successors(rows, first, settled):
                done &= still[j]
            if not done and sweep - entered[settled] < LONGEST_WAVE:
                break
            still[settled] = True
            settled += 1
        sweep += 1


def wave(rows: Rows, ending: Floats, first: NDArray[np.int64], slack: float) -> Floats:
    """Value iteration over a window of nodes, which moves from the first to the last.

    Each sweep lets in the nodes that are one move further out. A node leaves once it and its
    successors have come to rest. So its work does not grow with its distance from the first node,
    as it would in sweeps of all nodes.

    Args:
        rows: they sum to 1 with their `ending`, so any discount is part of both.
        ending: for each row.
        first: node i has the rows from `first[i]` on. One of them may end, or move to a lower node.
        slack: a change that counts as none.

    Returns:
        Values with no guarantee. They are exact to rounding where moves mostly lead to lower nodes.
    """
    n = len(first) - 1
    v = np.zeros(n)
    _wave(rows, ending, first, slack, v, np.zeros(n, dtype=np.int64), np.zeros(n, dtype=bool))
    return v
