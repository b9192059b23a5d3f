"""What `TabularOptionCritic` learns with its defaults."""

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, agents, planning
from gym_options.experiments import errands
from gym_options.options import TabularOptions, tabulate
from tests.helpers import room


@pytest.mark.parametrize("env_id", ["FourRooms-v0", "HallwayGrid-v0", "Taxi-v4", "CliffWalking-v1"])
def test_default_option_critic_nears_the_optimum(env_id):
    returns = agents.TabularOptionCritic(env_id, seed=0).learn(1e6).episode_returns[-5000:]
    best = planning.optimal_return(FiniteMDP.from_env(gym.make(env_id)), 200)
    assert returns.mean() == pytest.approx(best, rel=0.1)


@pytest.mark.parametrize("slip_prob", [0, 0.1])
def test_no_seed_rules_out_the_way_along_a_corridor(slip_prob):
    env = gym.make("GridWorld-v0", layout="S...G", slip_prob=slip_prob)
    runs = (agents.TabularOptionCritic(env, seed=seed).learn(5000) for seed in range(100))
    assert max(agent.episode_lengths[-20:].mean() for agent in runs) < 8


@pytest.mark.parametrize(
    "settings",
    [{}, {"update_all": True}, {"policy_over_options": "learned"}, {"termination_bias": True}],
)
def test_learned_options_are_worth_what_planning_says(settings):
    agent = agents.TabularOptionCritic("FourRooms-v0", seed=0, **settings).learn(5e5)
    mdp = FiniteMDP.from_env(agent.env)
    value = mdp.start @ (agent.mu * planning.evaluate_options(mdp, agent.options, agent.mu)).sum(
        axis=1
    )
    assert value > 0.97 * mdp.start @ planning.solve(mdp).values
    assert mdp.start @ agent.q_values.max(axis=1) == pytest.approx(value, abs=0.03)


def test_learning_only_terminations_keeps_the_policies():
    straight = TabularOptions(np.eye(4)[None], np.zeros((1, 4)))
    agent = agents.TabularOptionCritic(room(), policies=straight, seed=0).learn(1e5)
    np.testing.assert_array_equal(agent.options.policy[3], np.eye(4))
    assert agent.options.termination[2, 3] > 0.9 > agent.options.termination[1, 3]


@pytest.mark.parametrize("reward", [1e-12, 1e12])
def test_defaults_ignore_the_rewards_scale(reward):
    agent = agents.TabularOptionCritic(gym.make("GridWorld-v0", goal_reward=reward), seed=0)
    assert agent.learn(1e5).episode_lengths[-500:].mean() < 8


def test_cost_makes_options_last():
    durations = [
        agents.TabularOptionCritic("FourRooms-v0", deliberation_cost=c, seed=0)
        .learn(2e5)
        .option_statistics["mean_duration"]
        for c in (0, 0.03)
    ]
    assert durations[1] > 3 * durations[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_errands_give_each_option_a_landmark_and_transfer(seed):
    env = gym.make("Errands-v0")
    agent = agents.TabularOptionCritic(env, option_inputs=["position"], seed=seed).learn(1e6)
    found = errands.roles(agent, env)
    assert sorted(found.option) == [0, 1, 2, 3]
    assert found.beta_there.min() >= 0.8 and found.beta_elsewhere.max() <= 0.1
    best = planning.optimal_return(FiniteMDP.from_env(env), 1000)
    assert agent.episode_returns[-50:].mean() >= 0.9 * best

    route = gym.make("Errands-v0", route=errands.ROUTE)
    moved = agent.transfer(route).learn(1e6)
    assert moved.episode_lengths[-200:].mean() <= 1.25 * errands.fewest_steps()
    before, after = (tabulate(x.options, route) for x in (agent, moved))
    np.testing.assert_equal(before.tables, after.tables)
