import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit, softmax

from gym_options import FiniteMDP, planning
from gym_options.envs import generators
from gym_options.options import Option, TabularOptions, primitive_options, random_options
from tests.helpers import SOLVERS, dense, random_mdp, random_tables, seeds

CYCLE = itertools.cycle(range(3))


@seeds
def test_models_solve_their_equations(seed):
    mdp = random_mdp(seed)
    (P, r), (options, _) = dense(mdp), random_tables(mdp, seed)
    options += primitive_options(mdp)
    reward, transition = planning.option_models(mdp, options)
    for o, F in enumerate(transition):
        pi, beta = options.policy[:, o], options.termination[:, o]
        step, F = mdp.gamma * np.einsum("sa,sat->st", pi, P), F.toarray()
        np.testing.assert_allclose(
            reward[:, o], (pi * r).sum(axis=1) + step * (1 - beta) @ reward[:, o]
        )
        np.testing.assert_allclose(F, step * beta + step * (1 - beta) @ F, atol=1e-12)


@seeds
@pytest.mark.parametrize("cost", [0, 0.3])
def test_three_levels_agree(seed, cost):
    mdp = random_mdp(seed)
    options, mu = random_tables(mdp, seed)
    q = planning.evaluate_options(mdp, options, mu, deliberation_cost=cost)
    for level in ("smdp", "augmented"):
        np.testing.assert_allclose(
            planning.evaluate_options(mdp, options, mu, deliberation_cost=cost, level=level), q
        )
    free = planning.evaluate_options(mdp, options, mu)
    np.testing.assert_allclose(q, free - cost * planning.expected_cost(mdp, options, mu))
    first = mdp.gamma * np.einsum(
        "soa,sat,to->so", options.policy, dense(mdp)[0], options.termination
    )
    np.testing.assert_allclose(planning.expected_cost(mdp, options, mu, 0), first)


def test_models_that_are_solved_in_groups_equal_those_solved_alone(monkeypatch):
    monkeypatch.setattr("gym_options.planning.models.KEPT_ENTRIES", 1)
    mdp = FiniteMDP.from_env(gym.make("FourRooms-v0"))
    options = random_options(mdp, 9)
    reward, transition = planning.option_models(mdp, options)
    for o in 44, 0, 19, 18, 44:
        alone = planning.option_models(mdp, options[o : o + 1])
        np.testing.assert_allclose(reward[:, o], alone.reward[:, 0], atol=1e-14)
        assert abs(transition[o] - alone.transition[0]).max() < 1e-14


def test_many_options_are_swept_to_the_same_values():
    mdp = FiniteMDP.from_env(gym.make("FourRooms-v0"), 0.95)
    options, mu = random_options(mdp), np.random.default_rng(0).dirichlet(np.ones(200), 104)
    q = [
        planning.evaluate_options(mdp, options, mu, deliberation_cost=0.01, level=x)
        for x in ("intra_option", "smdp")
    ]
    np.testing.assert_allclose(*q, atol=1e-8)


@seeds
def test_polling_and_interruption(seed):
    """Lemma 4.9, and the interruption theorem of Sutton, Precup and Singh."""
    mdp = random_mdp(seed)
    options, mu = random_tables(mdp, seed)
    flat = planning.evaluate(mdp, np.einsum("so,soa->sa", mu, options.policy))
    np.testing.assert_allclose(
        (mu * planning.evaluate_options(mdp, options, mu, "polling")).sum(axis=1), flat
    )
    b, F = planning.polling_splitting(mdp, options, mu).models
    np.testing.assert_allclose(b + F @ flat, flat)
    gain = planning.evaluate_options(mdp, options, mu, "interruption") - planning.evaluate_options(
        mdp, options, mu
    )
    assert gain.min() > -1e-12 and gain.max() > 1e-4
    own = planning.option_splitting(mdp, options, 1)
    np.testing.assert_allclose(own.models.reward, planning.option_models(mdp, options).reward[:, 1])
    np.testing.assert_allclose(
        own.iterate().values, planning.evaluate(mdp, options.policy[:, 1]), atol=1e-8
    )


@seeds
@pytest.mark.parametrize("solver", SOLVERS)
def test_control_finds_the_best_allowed_policy(solver, seed):
    mdp = random_mdp(seed, n=4)
    (options, _), allowed = (
        random_tables(mdp, seed),
        np.random.default_rng(seed).random((4, 3)) < 0.5,
    )
    allowed[range(4), [0, 1, 2, 0]] = True
    policies = itertools.product(*map(np.flatnonzero, allowed))
    best = np.max(
        [planning.evaluate_options(mdp, options, mu)[range(4), mu] for mu in map(list, policies)],
        axis=0,
    )
    limited = TabularOptions(options.policy, options.termination, allowed)
    for solution in solver(mdp, limited), solver(mdp, options, influence=2.0 * allowed):
        np.testing.assert_allclose(solution.values, best, atol=1e-8)
        assert allowed[range(4), solution.policy].all()
    # Proposition 3.1.
    np.testing.assert_allclose(
        solver(mdp, limited + primitive_options(mdp)).values, planning.solve(mdp).values, atol=2e-8
    )


def test_influence_reweights_mu():
    mdp = random_mdp(0)
    (options, mu), influence = random_tables(mdp), random_tables(mdp, 1)[1]
    scaled = mu * influence / (mu * influence).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        planning.evaluate_options(mdp, options, mu, influence=influence),
        planning.evaluate_options(mdp, options, scaled),
    )


@seeds
@pytest.mark.parametrize(("cost", "tau"), [(0, None), (0.2, None), (0.2, 0), (0.2, 0.5)])
def test_option_gradient_matches_finite_differences(seed, cost, tau):
    mdp, rng = random_mdp(seed), np.random.default_rng(seed)
    logits = [rng.normal(size=shape) for shape in ((6, 2, 3), (6, 2), (6, 2))]

    def objective(policy, termination, mu):
        options, mu = (
            TabularOptions(softmax(policy, axis=2), expit(termination)),
            softmax(mu, axis=1),
        )
        return mdp.start @ (
            mu
            * planning.evaluate_options(mdp, options, mu, deliberation_cost=cost, cost_discount=tau)
        ).sum(axis=1)

    value, *gradients = planning.option_gradient(mdp, *logits, cost, cost_discount=tau)
    assert value == pytest.approx(objective(*logits))
    for i, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        high, low = (
            objective(*(x + h * direction if j == i else x for j, x in enumerate(logits)))
            for h in (1e-5, -1e-5)
        )
        assert np.vdot(gradient, direction) == pytest.approx((high - low) / 2e-5, abs=1e-7)


def test_gradient_ascent_nears_the_optimum():
    mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", slip_prob=0.1), 0.9)
    options = planning.gradient_ascent(mdp, 2, steps=80)
    value = mdp.start @ (options.mu * planning.evaluate_options(mdp, options, options.mu)).sum(
        axis=1
    )
    assert value == pytest.approx(mdp.start @ planning.solve(mdp).values, rel=0.01)


@seeds
def test_search_reaches_the_exact_lookahead(seed):
    mdp = random_mdp(seed)
    models, v = (
        planning.option_models(mdp, random_tables(mdp, seed)[0]),
        np.random.default_rng(seed).normal(size=6),
    )
    search = planning.RolloutSearch(models, v, depth=3, seed=seed)
    for _ in range(3):
        q = models.reward + np.column_stack([F @ v for F in models.transition])
        v = q.max(axis=1)
    np.testing.assert_allclose(search.values(2, 20_000), q[2], atol=1e-3)
    assert search.choose(2, 20_000) == q[2].argmax()
    search.choose(2, seconds=0)
    assert search.rollouts == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([Option(lambda s: 0, lambda s: 1, lambda s: s != 4)], "no option can start in state 4"),
        (
            [Option(lambda s: 7, lambda s: 1, name="far")],
            r"action of option 0 \('far'\) in state 0",
        ),
        ([Option(lambda s: 0, lambda s: 2)], "termination of option 0"),
        ([Option(lambda s: 0, lambda s: 0, max_steps=3)], "not Markov"),
        ([Option(lambda s: next(CYCLE), lambda s: 1)], r"pass tabulate\(options, env\)"),
        (primitive_options(random_mdp(0, n=5)), "5 states"),
        ([], "non-empty"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        planning.solve(random_mdp(0), options)


@pytest.mark.parametrize("n_policies", [2, 10])
@pytest.mark.parametrize("gamma", [0.5, 0.999])
def test_large_maps_are_swept_to_the_same_values(n_policies, gamma):
    env = gym.make("GridWorld-v0", layout=generators.rooms(4, 6), slip_prob=0.2, step_reward=-0.1)
    mdp, options = FiniteMDP.from_env(env, gamma), random_options(env, n_policies, (0.5, 0.05))
    mu = np.random.default_rng(0).dirichlet(np.ones(len(options)), mdp.n_states)
    swept, direct = (
        planning.evaluate_options(mdp, options, mu, deliberation_cost=0.01, level=x)
        for x in ("intra_option", "smdp")
    )
    np.testing.assert_allclose(swept, direct, atol=2e-8, rtol=0)


def test_a_long_horizon_on_a_large_map():
    env = gym.make("GridWorld-v0", layout=generators.maze(31), slip_prob=0.3, step_reward=-1)
    mdp = FiniteMDP.from_env(env, 0.9993)
    np.testing.assert_allclose(
        planning.solve(mdp).values, planning.policy_iteration(mdp).values, atol=2e-8, rtol=0
    )


def test_planned_options_keep_the_envs_first_state_and_action():
    class Shifted(gym.Env):
        observation_space = gym.spaces.Discrete(2, start=5)
        action_space = gym.spaces.Discrete(2, start=-1)
        P = {s: {a: [(1.0, 6 + a, a, False)] for a in (-1, 0)} for s in (5, 6)}
        initial_state_distrib = np.array([1.0, 0.0])

    mdp = FiniteMDP.declared_by(Shifted()).with_gamma(0.9)
    learned = planning.gradient_ascent(mdp, 2, steps=1)
    for options in learned, planning.interrupted(mdp, learned, learned.mu):
        assert options[0].policy(6) in (-1, 0) and options.sizes["first_state"] == 5


@pytest.mark.parametrize("step_reward", [0, -1])
def test_sweeping_only_the_states_that_move_keeps_the_tolerance(step_reward):
    env = gym.make(
        "GridWorld-v0", layout=generators.maze(41), slip_prob=0.2, step_reward=step_reward
    )
    mdp, options = FiniteMDP.from_env(env), random_options(env, 2, (0.5, 0.1))
    solved, exact = planning.solve(mdp, options), planning.policy_iteration(mdp, options, 1e-10)
    np.testing.assert_allclose(solved.q, exact.q, atol=1e-8, rtol=0)
    assert solved.iterations < 200  # Whole sweeps alone take over 1000.
