import gymnasium as gym
import numpy as np
import pytest
from scipy.special import softmax

from benchmarks import worlds
from gym_options import FiniteMDP, planning
from tests.helpers import SOLVERS, dense, optimal_q, random_mdp, room, seeds


def random_policy(mdp, seed):
    return np.random.default_rng(seed).dirichlet(np.ones(mdp.n_actions), mdp.n_states)


def chain(mdp, policy):
    P, r = dense(mdp)
    return np.einsum("sa,sat->st", policy, P), (policy * r).sum(axis=1)


@pytest.mark.parametrize(
    ("env_id", "settings", "states", "goal", "steps", "value"),
    [
        ("FourRooms-v0", {}, 104, 62, 12.0561, 0.819806),
        ("FourRooms-v0", {"slip": "other"}, 104, 62, 15.0117, 0.781494),
        ("FourRooms-v0", {"slip": "extra_step"}, 104, 62, 8.3924, 0.872624),
        ("HallwayGrid-v0", {}, 236, 202, 22.8705, -25.986414),
    ],
)
def test_reference_values(env_id, settings, states, goal, steps, value):
    env = gym.make(env_id, **settings)
    assert (env.observation_space.n, env.unwrapped.goal_states) == (states, (goal,))
    for solver in SOLVERS:
        assert solver(FiniteMDP.from_env(env)).values[0] == pytest.approx(value, abs=1e-6)
    timed = FiniteMDP.from_env(
        gym.make(env_id, step_reward=-1, wall_reward=-1, goal_reward=-1, **settings), gamma=1
    )
    assert -timed.start @ planning.solve(timed).values == pytest.approx(steps, abs=1e-4)
    assert -planning.optimal_return(timed, 1000) == pytest.approx(steps, abs=1e-4)


@seeds
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("tol", [1e-1, 1e-9])
def test_tol_bounds_the_error(solver, tol, seed):
    mdp = random_mdp(seed, gamma=[0.99, 0.9, 0.0, 0.5][seed // 2])
    assert np.abs(solver(mdp, tol=tol).values - optimal_q(mdp).max(axis=1)).max() <= tol


@pytest.mark.parametrize("ending", [0, 0.002, 0.3])
@pytest.mark.parametrize("gamma", [0.5, 0.99])
def test_large_random_mdps(ending, gamma):
    base = worlds.random_mdp(3000, 4, 3, gamma)
    ends = np.random.default_rng(0).random(len(base.reward)) < ending
    mdp = FiniteMDP(
        4, base.indptr, base.probability, base.next_state, base.reward, ends, gamma=gamma
    )
    best = planning.solve(mdp, tol=1e-7)
    np.testing.assert_allclose(
        best.values, planning.value_iteration(mdp, tol=1e-9).values, atol=1.01e-7, rtol=0
    )
    for method in ("auto", "iterative"):
        np.testing.assert_allclose(
            planning.evaluate(mdp, best.policy, method), best.values, atol=1e-6
        )


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"])
@pytest.mark.parametrize("gamma", [0.95, 1])
def test_toy_text(env_id, gamma):
    mdp = FiniteMDP.from_env(gym.make(env_id), gamma)
    best = planning.solve(mdp)
    np.testing.assert_allclose(planning.evaluate(mdp, best.policy), best.values, atol=1e-6)
    known = {"CliffWalking-v1": -13, "Taxi-v4": 7.93, "FrozenLake8x8-v1": 1}
    if gamma == 1:
        assert mdp.start @ best.values == pytest.approx(known[env_id], abs=1e-6)


def test_undiscounted_needs_episodes_that_end():
    mdp = FiniteMDP.from_env(room(slip_prob=0), gamma=1)
    with pytest.raises(ValueError, match="from state 0"):
        planning.evaluate(mdp, np.zeros(8, int))
    with pytest.raises(ValueError, match="sure to end"):
        planning.solve(FiniteMDP.from_env(room(slip_prob=0, step_reward=1), gamma=1))
    absorbing = FiniteMDP.from_arrays([[[0.5, 0.5]], [[0, 1]]], [[-1], [0]], 1)
    assert planning.solve(absorbing).values.tolist() == [-2, 0]
    free = FiniteMDP.from_env(gym.make("FourRooms-v0", slip_prob=0), gamma=1)
    assert free.start @ planning.evaluate(free, planning.solve(free).policy) == pytest.approx(1)


@seeds
def test_evaluation_weighting_and_successors(seed):
    mdp = random_mdp(seed)
    policy = random_policy(mdp, seed)
    P, r = chain(mdp, policy)
    inverse = np.linalg.inv(np.eye(6) - mdp.gamma * P)
    for method in ("direct", "iterative"):
        np.testing.assert_allclose(planning.evaluate(mdp, policy, method), inverse @ r, atol=1e-9)
    np.testing.assert_allclose(planning.discounted_weighting(mdp, policy), mdp.start @ inverse)
    np.testing.assert_allclose(planning.successor_representation(mdp, policy), inverse, atol=1e-12)
    restarting = P + np.outer(1 - P.sum(axis=1), mdp.start)
    share = mdp.start @ np.linalg.matrix_power((np.eye(6) + restarting) / 2, 10_000)
    np.testing.assert_allclose(planning.stationary_distribution(mdp, policy), share, atol=1e-9)
    assert planning.average_reward(mdp, policy) == pytest.approx(share @ r)


def test_stationary_distribution_over_two_closed_classes():
    P = np.array([[0, 0.25, 0.75, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]])[:, None]
    mdp = FiniteMDP.from_arrays(P, np.zeros((4, 1)), 0.9, [1, 0, 0, 0])
    assert planning.stationary_distribution(mdp, [0] * 4) == pytest.approx([0, 0.25, 0.375, 0.375])


@seeds
def test_policy_gradient_matches_finite_differences(seed):
    mdp, (logits, direction) = random_mdp(seed), np.random.default_rng(seed).normal(size=(2, 6, 3))
    high, low = (
        mdp.start @ planning.evaluate(mdp, softmax(logits + h * direction, axis=1))
        for h in (1e-5, -1e-5)
    )
    assert np.vdot(planning.policy_gradient(mdp, logits).policy, direction) == pytest.approx(
        (high - low) / 2e-5, abs=1e-7
    )


@seeds
def test_multi_step_models_keep_the_values(seed):
    """Lemmas 4.2 and 4.5."""
    mdp, rng = random_mdp(seed), np.random.default_rng(seed)
    policy = random_policy(mdp, seed)
    v = planning.evaluate(mdp, policy)
    continuations = [
        0.7,
        rng.random(6),
        rng.random((6, 6)),
        "jacobi",
        "gauss_seidel",
        "successor",
        "richardson",
    ]
    for b, F in [
        planning.n_step_models(mdp, policy, 1 + seed),
        *(planning.lambda_models(mdp, policy, c) for c in continuations),
    ]:
        np.testing.assert_allclose(np.linalg.solve(np.eye(6) - F.toarray(), b), v)
    for continuation in continuations:
        assert (
            np.abs(planning.splitting(mdp, policy, continuation).iterate(1e-4).values - v).max()
            <= 1e-4
        )


@seeds
def test_table_4_1_and_projected_equations(seed):
    mdp, rng = random_mdp(seed), np.random.default_rng(seed)
    policy, beta, phi, xi = (
        random_policy(mdp, seed),
        rng.random(6),
        rng.normal(size=(6, 3)),
        rng.random(6),
    )
    P, r = chain(mdp, policy)
    A = np.eye(6) - 0.9 * P
    for continuation, M in [
        (0, np.eye(6)), ("gauss_seidel", np.tril(A)), ("jacobi", np.diag(np.diag(A))), (1, A),
        (0.4, np.eye(6) - 0.36 * P), (beta, np.eye(6) - 0.9 * P * beta),
    ]:  # fmt: skip
        split = planning.splitting(mdp, policy, continuation)
        np.testing.assert_allclose([split.M.toarray(), split.N.toarray()], [M, M - A], atol=1e-12)
        assert split.spectral_radius == pytest.approx(
            np.abs(np.linalg.eigvals(np.linalg.solve(M, M - A))).max(), abs=1e-7
        )
        v = phi @ split.projected(phi, xi)
        np.testing.assert_allclose(
            phi.T * xi @ (np.linalg.solve(M, r + (M - A) @ v) - v), 0, atol=1e-9
        )


def test_spectral_radius_of_a_large_chain():
    mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout=["." * 40] * 40, goal=[]), 0.9)
    assert planning.splitting(mdp, np.full((1600, 4), 0.25), 0.5).spectral_radius == pytest.approx(
        0.45 / 0.55
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_solver_returns_unconverged(solver):
    with pytest.raises(planning.ConvergenceError):
        solver(FiniteMDP.from_env(gym.make("HallwayGrid-v0")), max_iterations=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: FiniteMDP.from_arrays([[[1, 0]], [[0.5, 0.4]]], [[0], [0]], 0.9),
            "state 1, action 0 must sum to 1",
        ),
        (
            lambda: FiniteMDP.from_arrays([[[1, 0]], [[np.nan, 1]]], [[0], [0]], 0.9),
            "state 1, action 0",
        ),
        (lambda: FiniteMDP.from_arrays([[[1]]], [[np.nan]], 0.9), r"r\[0, 0\]"),
        (lambda: FiniteMDP.from_arrays([[1]], [[0]], 0.9), "P must have shape"),
        (lambda: FiniteMDP.from_arrays([[[1]]], [[0]], 1.1), "gamma"),
        (lambda: FiniteMDP(1, [0, 1], [1], [5], [0], [False]), "next_state of state 0"),
        (lambda: FiniteMDP.from_env(gym.make("CartPole-v1")), "has no model"),
        (lambda: FiniteMDP.from_env(gym.make("Taxi-v4", fickle_passenger=True)), "fickle"),
        (lambda: FiniteMDP.from_env(gym.wrappers.TransformReward(room(), abs)), "TransformReward"),
        (lambda: planning.solve(room()), "FiniteMDP.from_env"),
        (
            lambda: planning.evaluate(random_mdp(0), np.ones((6, 3))),
            r"policy\[0\] \(state 0\) must sum to 1",
        ),
        (lambda: planning.splitting(random_mdp(0), [0] * 6, 2), "continuation"),
        (
            lambda: planning.successor_representation(
                worlds.random_mdp(30_000, 1, 1), [0] * 30_000
            ),
            "too large",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
