"""The tabular and linear rules against exact answers."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import logit

from gym_options import agents, planning
from gym_options.agents.rules.events import STEP
from gym_options.features import OneHot
from gym_options.kernels import uncompiled
from gym_options.options import Option, TabularOptions, primitive_options
from tests.agents.cases import MDP, MU, OPTIONS, PHI
from tests.helpers import Constant, cosine, optimal_q, room

POLICY, LIVE = OPTIONS.policy[:, 0], slice(7)
COMMON = {"gamma": 0.9, "seed": 0}
SETTLING = {"decay_steps": 2000, **COMMON}


def close(actual, expected, tolerance=0.02):
    np.testing.assert_allclose(actual[LIVE], expected[LIVE], atol=tolerance)


@pytest.mark.parametrize("trace_decay", [0, 0.7])
@pytest.mark.parametrize("behaviour", [None, np.full((1, 4), 0.25)])
def test_td_and_tdc_reach_the_policys_values(trace_decay, behaviour):
    settings = {"policy": POLICY, "behaviour": behaviour, "trace_decay": trace_decay, **SETTLING}
    for agent in agents.TD(room(), **settings), agents.TDC(room(), OneHot(8), **settings):
        close(agent.learn(1e7).weights, planning.evaluate(MDP, POLICY))


@pytest.mark.parametrize(
    ("kind", "n_steps"), [("AugmentedTD", 1), ("AugmentedTD", 4), ("IntraOptionTD", 1)]
)
@pytest.mark.parametrize("limit", [3, 1000])
def test_pair_td_reaches_the_option_values(kind, n_steps, limit):
    agent = getattr(agents, kind)(
        room(max_episode_steps=limit), OPTIONS, MU, n_steps=n_steps, **SETTLING
    )
    close(agent.learn(4e6).q_values, planning.evaluate_options(MDP, OPTIONS, MU))


def test_learned_models():
    learned = agents.IntraOptionModelLearning(room(), OPTIONS, **COMMON).learn(2e6).models
    exact = planning.option_models(MDP, OPTIONS)
    close(learned.reward, exact.reward, 0.03)
    for ours, theirs in zip(learned.transition, exact.transition, strict=True):
        close(ours.toarray(), theirs.toarray())


def test_tdc_lstd_and_loem_reach_the_same_weights():
    lstd = agents.SMDPLSTD(room(), OPTIONS, PHI, MU, **COMMON).learn(1e6).weights
    np.testing.assert_allclose(
        agents.LOEM(room(), OPTIONS, PHI, MU, **COMMON).learn(1e6).plan(), lstd, atol=1e-8
    )
    tdc = agents.SMDPTDC(
        room(), OPTIONS, PHI, mu=MU, correction_rate=0.4, decay_steps=20_000, **COMMON
    )
    np.testing.assert_allclose(tdc.learn(4e6).weights, lstd, atol=0.015)
    exact = (MU * planning.evaluate_options(MDP, OPTIONS, MU)).sum(axis=1)
    close(agents.SMDPLSTD(room(), OPTIONS, OneHot(8), MU, **COMMON).learn(1e6).weights, exact)
    planned = agents.LOEM(room(), OPTIONS, OneHot(8), **COMMON).learn(1e6).plan(np.arange(7))
    close(planned, planning.solve(MDP, OPTIONS).values)


class Baird(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 6 if action else int(self.np_random.integers(6)), 0.0, False, False, {}


def test_bairds_counterexample():
    phi = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])
    settings = {
        "policy": [[0, 1]],
        "behaviour": [[6 / 7, 1 / 7]],
        "learning_rate": 0.025,
        "seed": 0,
    }
    td, tdc = (
        agents.TD(Baird(), features=phi, decay_steps=1e12, **settings),
        agents.TDC(Baird(), phi, correction_rate=0.25, **settings),
    )
    for agent in td, tdc:
        agent.weights = [1] * 6 + [10, 1]
        agent.learn(10_000)
    assert np.abs(tdc.weights).max() < 15 < 1000 < np.abs(td.weights).max()
    td.learning_rate = 0.5
    with pytest.raises(ValueError, match="diverged"):
        td.learn(1e6)
    assert np.isfinite(td.weights).all()


@pytest.mark.parametrize("limit", [2, 1000])
def test_control_reaches_the_optimal_values(limit):
    """A short time limit cuts many options, and must change nothing."""
    settings = {"epsilon": 1, **SETTLING}
    close(
        agents.QLearning(room(max_episode_steps=limit), **settings).learn(2e6).q_values,
        optimal_q(MDP),
    )
    allowed = np.arange(24).reshape(8, 3) % 5 > 0
    options = TabularOptions(OPTIONS.policy, OPTIONS.termination, allowed)
    exact = planning.solve(MDP, options).q
    close(
        agents.IntraOptionQLearning(room(max_episode_steps=limit), options, **settings)
        .learn(2e6)
        .q_values,
        exact,
    )
    learned = (
        agents.SMDPQLearning(
            room(max_episode_steps=limit), OPTIONS if limit == 2 else options, **settings
        )
        .learn(4e6)
        .q_values
    )
    close(learned * allowed, (planning.solve(MDP, OPTIONS).q if limit == 2 else exact) * allowed)


@pytest.mark.parametrize("trace_decay", [0, 0.8])
def test_sarsa_learns_the_values_of_what_it_does(trace_decay):
    uniform = np.full((8, 4), 0.25)
    q = agents.Sarsa(room(), epsilon=1, trace_decay=trace_decay, **SETTLING).learn(4e6).q_values
    close(q, planning.evaluate_options(MDP, primitive_options(MDP), uniform))


@pytest.mark.parametrize("kind", [agents.SMDPQLearning, agents.IntraOptionQLearning])
def test_initial_value(kind):
    agent = kind(
        Constant(), primitive_options(Constant()), gamma=0.5, initial_value=-8, optimistic=False
    )
    assert sorted(agent.learn(1).q_values[0]) == pytest.approx([-8, -8 + 0.3 * (1 - 4 + 8)])


def test_smdp_discount():
    options = [Option(lambda s: 0, lambda s: 0, max_steps=3)]
    assert agents.SMDPQLearning(Constant(), options, gamma=0.8).learn(3000).q_values[
        0, 0
    ] == pytest.approx(5)


def test_one_step_of_algorithm_5():
    agent = agents.TabularOptionCritic.from_preset("thesis", room(), 2, gamma=0.9, seed=0)
    rule, m = agent._learner
    m.critic.q[1], m.pi[0], m.execution.now[0].action = [0.2, 1.0], 0.25, 3
    with uncompiled():
        rule(m, 1, 0.5, STEP, np.zeros(1, np.uint64))
    target = 0.5 + 0.9 * (0.5 * 0.2 + 0.5 * 1.0)
    assert (m.critic.q[0, 0], m.critic.q_u[0, 3]) == pytest.approx((target / 2, target / 2))
    assert m.options.termination[1, 0] == pytest.approx(0.25 * 0.25 * 0.8)


@pytest.mark.parametrize("advantage", ["action_value", "intra_option", "augmented"])
@pytest.mark.parametrize(("cost", "tau"), [(0, None), (0.3, None), (0.3, 0)])
@pytest.mark.parametrize("linear", [False, True])
def test_mean_update_follows_the_exact_gradient(advantage, cost, tau, linear):
    """With gamma = 1, visits are the exact weighting. Tiny steps add up to the mean update."""
    mdp, logits = (
        MDP.with_gamma(1),
        [np.log(OPTIONS.policy), logit(OPTIONS.termination), np.log(MU)],
    )
    settings = {
        "normalize": False,
        "damped": False,
        "optimistic": False,
        "policy_over_options": "learned",
        "critic_rate": 0.002,
    }
    settings |= {
        "deliberation_cost": cost,
        "cost_discount": tau,
        "advantage": advantage,
        "gamma": 1,
        "seed": 0,
    }
    settings |= {"policy_rate": 0, "termination_rate": 0, "mu_rate": 0}
    agent = (
        agents.LinearOptionCritic(room(), OneHot(8), 3, **settings)
        if linear
        else agents.TabularOptionCritic(room(), 3, **settings)
    )
    m = agent._memory
    tables = m.options.policy.reshape(8, 3, 4), m.options.termination, m.critic.mu
    for table, values in zip(tables, logits, strict=True):
        table[:] = values
    if not linear:
        m.probabilities.pi[:] = OPTIONS.policy.reshape(8, -1)
        m.probabilities.beta[:] = OPTIONS.termination
    episodes = len(agent.learn(3e6).episode_lengths)
    agent.policy_rate = agent.termination_rate = agent.mu_rate = 1e-9
    episodes = len(agent.learn(3e6).episode_lengths) - episodes
    exact = planning.option_gradient(
        mdp, *logits, **({"margin": cost} if tau == 0 else {"deliberation_cost": cost})
    )
    for table, before, gradient in zip(tables, logits, exact[1:], strict=True):
        update = (table - before) / 1e-9 / episodes
        assert cosine(update, gradient) > 0.98
        assert np.linalg.norm(update) == pytest.approx(np.linalg.norm(gradient), rel=0.1)
