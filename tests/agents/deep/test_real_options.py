"""Options that persist and remember, and the measures that say whether options are real."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.experiments import score
from tests.helpers import Constant, room


@pytest.mark.parametrize("sharing", [0, 0.5])
def test_persistent_options_start_with_an_action_of_their_own(sharing):
    settings = {"persistence": 3, "initial_termination": 0.05, "sharing": sharing}
    seen = OptionCritic("MlpPolicy", room(), seed=0, **settings).inspect(0)
    expected = np.exp(3 * np.eye(4)) / (np.exp(3) + 3)
    np.testing.assert_allclose(seen.policy[0], expected, atol=0.02)
    np.testing.assert_allclose(seen.beta, 0.05, atol=0.005)


def test_box_options_lean_both_ways_and_find_the_far_reward():
    env = gym.make_vec("MountainCarContinuous-v0", 8, "sync")
    model = OptionCritic("MlpPolicy", env, seed=0)
    leanings = model.inspect(np.zeros(2)).policy.ravel()
    np.testing.assert_allclose(leanings, [1, -1, 0.5, -0.5], atol=0.02)
    assert sum(episode["r"] > 0 for episode in model.learn(8000).ep_info_buffer) >= 2


def test_leanings_fade_where_the_critic_explains_the_returns():
    def spread(**settings):
        model = OptionCritic("MlpPolicy", "Pendulum-v1", n_epochs=2, seed=0, **settings)
        return np.ptp(model.learn(6000).inspect(np.float32([-1, 0, 0])).policy)

    assert spread(fading=5) < 0.5 * spread(fading=0)


def test_the_running_option_carries_a_cue():
    env = gym.make_vec("TMaze-v0", 8, length=6)
    model = OptionCritic.from_preset("memory", "MlpPolicy", env, seed=0).learn(15_000)
    result = score(model, env, 400, seed=0, single_options=True)
    assert result.mean_return > 0.8 and result.best_single_option_return < 0.25


def test_a2oc_ends_options_at_once_unless_that_costs():
    def duration(cost):
        model = A2OC("MlpPolicy", gym.make_vec("FourRooms-v0", 8), 4, cost, seed=0).learn(40_000)
        return score(model, gym.make_vec("FourRooms-v0", 64), 64, seed=0).mean_duration

    assert 3 * duration(0.0) < min(duration(0.03), 6)


def test_dqnoc_backs_up_the_best_option_while_it_explores():
    model = DQNOC("MlpPolicy", Constant(), 2, gamma=0.5, learning_starts=100).learn(8)
    for policy in model.policy, model.target:
        with torch.no_grad():
            policy.network.value_layer()[1].copy_(torch.tensor([2.0, 4.0]))
            policy.network.actor[-1].bias[-2:] = 30  # Options always end.
    np.testing.assert_allclose(model._replayed()[2].detach(), 1 + 0.5 * 4)


@pytest.mark.parametrize(("persistence", "expected"), [(0, 0), (30, 1)])
def test_diversity_runs_from_copies_to_options_that_never_agree(persistence, expected):
    env = gym.make_vec("FourRooms-v0", 16, max_episode_steps=200)
    model = OptionCritic("MlpPolicy", env, persistence=persistence, seed=0)
    assert score(model, env, 16, seed=0).diversity == pytest.approx(expected, abs=0.02)


def test_each_option_alone_earns_what_its_action_does():
    env = gym.make("GridWorld-v0", layout=["S.G"], max_episode_steps=9)
    model = OptionCritic("MlpPolicy", env, persistence=30, seed=0)
    result = score(model, env, 3, seed=0, single_options=True)
    assert result.single_option_returns.tolist() == [0, 0, 0, 1]
    assert result.best_single_option_return == 1
    assert score(model, env, 3, seed=0).best_single_option_return is None
