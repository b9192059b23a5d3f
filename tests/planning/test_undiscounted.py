"""At gamma = 1, the policy that a solver returns earns the values that it returns."""

import itertools
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from benchmarks import worlds
from gym_options import FiniteMDP, discovery, planning
from gym_options.envs import generators
from gym_options.options import TabularOptions, primitive_options, random_options

every_solver = pytest.mark.parametrize(
    "solver",
    [
        planning.solve,
        planning.value_iteration,
        planning.policy_iteration,
        planning.modified_policy_iteration,
    ],
)
END = None


def world(table, start=None):
    """`table[s][a]` lists (probability, next state or END, reward)."""
    rows = [row for actions in table for row in actions]
    p, arrived, reward = zip(*itertools.chain(*rows), strict=True)
    ends, states = [s is END for s in arrived], [s or 0 for s in arrived]
    indptr = np.cumsum([0, *map(len, rows)])
    return FiniteMDP(len(table[0]), indptr, p, states, reward, ends, start, gamma=1)


def lock(n, success=1.0):
    """The last action may move on, all else goes back to the start, and the end pays 1."""
    back = [(1, 0, 0)]
    onward = [[(success, s + 1, 0), (1 - success, 0, 0)] for s in range(n - 1)] + [[(1, END, 1)]]
    return [[back, back, row] for row in onward]


def solved(solver, mdp, options=None):
    best = solver(mdp, options)
    if options is None:
        earned = planning.evaluate(mdp, best.policy)
    else:
        q = planning.evaluate_options(mdp, options, best.policy)
        earned = q[range(mdp.n_states), best.policy]
        np.testing.assert_allclose(best.q, q, atol=1e-8, rtol=1e-12)
    np.testing.assert_allclose(earned, best.values, atol=1e-8, rtol=1e-12)
    return best


@every_solver
@pytest.mark.parametrize(("n", "success"), [(30, 1), (5000, 1), (30, 0.5), (60, 0.5), (400, 0.25)])
def test_a_lock_is_opened_however_long_it_takes(solver, n, success):
    mdp = world(lock(n, success))
    for options in None, primitive_options(mdp):
        best = solved(solver, mdp, options)
        assert (best.policy == 2).all()
        np.testing.assert_allclose(best.values, 1, atol=1e-12)


def test_the_steps_of_a_slippery_lock():
    n = 50
    table = [[[(0.5, s + 1 if s + 1 < n else END, -1), (0.5, 0, -1)]] for s in range(n)]
    mdp = world(table, np.eye(n)[0])
    assert planning.solve(mdp).values[0] == pytest.approx(2 - 2 ** (n + 1), rel=1e-12)
    visits = planning.discounted_weighting(mdp, [0] * n)
    np.testing.assert_allclose(visits, 2.0 ** np.arange(n, 0, -1), rtol=1e-12)


@every_solver
@pytest.mark.parametrize("p", [1e-6, 1e-13, 1e-30])
def test_a_tiny_chance_is_waited_for(solver, p):
    wait, give_up = [(1 - p, 0, 0), (p, END, 1)], [(1, END, 0.5)]
    assert solved(solver, world([[give_up, wait]])).values == pytest.approx([1])
    round_trip = [[[(1, 0, 0)], [(1, 1, 0)]], [[(1, 1, 0)], wait]]
    assert solved(solver, world(round_trip)).values == pytest.approx([1, 1])


def test_of_equal_policies_a_slow_one_is_not_returned():
    """The shortest way is a slippery lock; the other takes one more, sure, step to each state."""
    n = 40
    table = [[[(0.6, s + 1, 0), (0.4, 0, 0)], [(1, n + 1 + s, 0)]] for s in range(n)] + [
        [[(1, END, 1)]] * 2
    ]
    table += [[[(1, s + 1, 0)]] * 2 for s in range(n)]
    mdp = world(table)
    timed = world([[[(p, s, -1) for p, s, _ in row] for row in rows] for rows in table])
    assert -planning.evaluate(timed, solved(planning.solve, mdp).policy)[0] <= 2 * n + 1


def exact_values(mdp, policy):
    """In fractions, by Gauss-Jordan elimination; None if the policy may not end."""
    n = mdp.n_states
    rows = [[Fraction(0)] * (n + 1) for _ in range(n)]
    for s, a in enumerate(policy):
        for p, arrived, reward, ended in mdp.outcomes(s, a):
            rows[s][s] += Fraction(p)
            rows[s][arrived] -= Fraction(p) * (not ended)
            rows[s][n] += Fraction(p) * Fraction(reward)
    for s in range(n):
        if not rows[s][s]:
            return None
        rows[s] = [x / rows[s][s] for x in rows[s]]
        for t in set(range(n)) - {s}:
            rows[t] = [x - rows[t][s] * y for x, y in zip(rows[t], rows[s], strict=True)]
    return [float(row[n]) for row in rows]


def knotty(seed, n=5):
    """Many ties, free loops and small chances. Only ends pay, and the last action may end."""
    rng = np.random.default_rng(seed)

    def outcome(p, may_end):
        if may_end and rng.random() < 0.4:
            return p, END, float(rng.integers(-1, 3))
        return p, int(rng.integers(n)), -float(rng.random() < 0.2)

    def row(a):
        p = rng.choice([0, 0, 0.5, 1 / 3, 1e-4])
        return [outcome(1 - p, a > 0), (p or 0, *outcome(p, True)[1:])]

    return world([[row(0), row(1), [(0.5, END, -2), outcome(0.5, False)]] for _ in range(n)])


@pytest.mark.parametrize("seed", range(25))
def test_the_best_policy_that_ends_is_found(seed):
    mdp = knotty(seed)
    values = (exact_values(mdp, x) for x in itertools.product(range(3), repeat=mdp.n_states))
    best = np.max([v for v in values if v is not None], axis=0)
    extra = random_options(mdp, 2, [0.5], seed) + primitive_options(mdp)
    np.testing.assert_allclose(solved(planning.solve, mdp, extra).values, best, atol=1e-8)
    found = solved(planning.solve, mdp)
    np.testing.assert_allclose(found.values, best, atol=1e-8)
    np.testing.assert_allclose(exact_values(mdp, found.policy), best, atol=1e-8)


@pytest.mark.parametrize(
    "layout", [generators.maze(31), worlds.open_grid(25), generators.rooms(3, 6)]
)
@pytest.mark.parametrize("slip_prob", [0, 0.3, 0.7])
def test_grids_against_a_long_horizon(layout, slip_prob):
    settings = {"slip": "other", "slip_prob": slip_prob, "step_reward": -1, "wall_reward": -3}
    mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout=layout, **settings), gamma=1)
    nearly = planning.policy_iteration(mdp.with_gamma(1 - 1e-11), tol=1e3).values
    np.testing.assert_allclose(solved(planning.solve, mdp).values, nearly, atol=1e-4)


def test_a_large_lake():
    mdp = FiniteMDP.from_env(gym.make("FrozenLake-v1", desc=generate_random_map(20, 0.9, 1)), 1)
    best = solved(planning.solve, mdp)
    assert best.values[0] == pytest.approx(planning.optimal_return(mdp, 30_000), abs=1e-4)


SEALED = ["#########", "#S..G#..#", "#....####", "#....#.##", "#########"]


@every_solver
@pytest.mark.parametrize("step_reward", [-1, 0])
def test_cells_that_no_start_can_reach_count_as_ended(solver, step_reward):
    env = gym.make("GridWorld-v0", layout=SEALED, step_reward=step_reward, wall_reward=-1)
    mdp, sealed = FiniteMDP.from_env(env, gamma=1), [4, 5, 14]
    with_subgoal = discovery.subgoal_options(mdp, [1]) + primitive_options(mdp)
    for options in None, with_subgoal:
        best = solved(solver, mdp, options)
        assert mdp.start @ best.values == pytest.approx(1 + 2 * step_reward)
        assert not best.values[sealed].any()
    assert planning.discounted_weighting(mdp, solver(mdp).policy).sum() == pytest.approx(3)


def test_an_option_that_would_never_end_is_not_chosen():
    env = gym.make("GridWorld-v0", layout="S..G", step_reward=-1)
    mdp, up_for_ever = FiniteMDP.from_env(env, 1), TabularOptions([[[1, 0, 0, 0]]], [[0]])
    best = planning.solve(mdp, up_for_ever + primitive_options(mdp))
    assert (best.values[0], best.q[0, 0], best.policy[0]) == (-1, -np.inf, 4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[[(0.5, END, 0), (0.5, 1, 0)]], [[(1, 1, -1)]]], "from state 1"),
        ([[[(1, END, 0)], [(1, 0, 1)]]], "pays to come back to state 0"),
        ([[[(1, END, 0)], [(1, 1, 2)]], [[(1, END, 0)], [(1, 0, -1)]]], "pays to come back"),
    ],
)
def test_returns_that_have_no_limit_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        planning.solve(world(table, np.eye(len(table))[0]))
