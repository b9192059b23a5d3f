"""Options that see only some inputs, and their move to another task."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_options import plots
from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.experiments import score
from gym_options.experiments.errands import roles
from gym_options.options import tabulate
from gym_options.wrappers import SMDPWrapper
from tests.helpers import room

every_agent = pytest.mark.parametrize("kind", [OptionCritic, A2OC, DQNOC])
HALL = {"layout": ["......."], "landmarks": [(0, 0), (0, 6)], "max_episode_steps": 100}


def hall(**settings):
    return gym.make("Errands-v0", **HALL | settings)


def blind(kind, env, **settings):
    return kind("MultiInputPolicy", env, option_inputs=["position"], seed=0, **settings)


def at_each_cell(model, task):
    return model.inspect({"position": np.arange(7), "task": np.full(7, task)})


@every_agent
def test_options_see_only_their_inputs_and_values_see_all(kind):
    model = blind(kind, hall()).learn(600)
    first, second = at_each_cell(model, 0), at_each_cell(model, 1)
    np.testing.assert_array_equal(first.policy, second.policy)
    np.testing.assert_array_equal(first.beta, second.beta)
    assert (first.q != second.q).all() and np.ptp(first.beta, axis=0).all()


def test_indices_of_a_box():
    model = OptionCritic("MlpPolicy", "CartPole-v1", option_inputs=[2, 3], seed=0).learn(512)
    seen = model.inspect(np.float32([[0, 0, 0.1, 0.2], [1, 1, 0.1, 0.2], [0, 0, -0.1, 0.2]]))
    np.testing.assert_allclose(seen.policy[0], seen.policy[1], atol=1e-7)
    assert (seen.q[0] != seen.q[1]).all() and (seen.policy[0] != seen.policy[2]).any()


@every_agent
@pytest.mark.parametrize("frozen", [True, False])
def test_transfer_keeps_the_options_and_forgets_the_values(kind, frozen, tmp_path):
    old = blind(kind, hall()).learn(600)
    before, route = at_each_cell(old, 0), hall(route=(1, 0, 1), step_reward=-1)
    new = old.transfer(route, frozen=frozen)
    np.testing.assert_array_equal(at_each_cell(new, 2).policy, before.policy)
    assert not at_each_cell(new, 2).q.any() and new.num_timesteps == 0
    new.save(tmp_path / "moved")
    after = at_each_cell(kind.load(tmp_path / "moved", route).learn(1500), 2)
    assert np.array_equal(after.policy, before.policy) == frozen
    assert np.array_equal(after.beta, before.beta) == frozen
    assert after.q.any()
    np.testing.assert_array_equal(at_each_cell(old, 0).q, before.q)


def test_transferred_options_keep_their_view_of_coordinates():
    """The new map has other bounds, and the old model has a `VecNormalize`."""
    env = VecNormalize(make_vec_env(lambda: hall(obs_type="coords")), norm_obs_keys=["position"])
    old = blind(OptionCritic, env).learn(512)
    new = old.transfer(hall(obs_type="coords", layout=["." * 20] * 2)).learn(512)
    seen = {"position": np.float32([0, 3]), "task": 0}
    assert old.fourier_octaves == 4
    np.testing.assert_allclose(new.inspect(seen).policy, old.inspect(seen).policy, atol=1e-7)


def test_an_option_for_each_landmark_appears_and_solves_a_route():
    model = blind(OptionCritic, gym.make_vec("Errands-v0", 16, **HALL), n_options=2).learn(30_000)
    found = roles(model, hall())
    assert sorted(found.option) == [0, 1]
    assert found.beta_there.min() > 0.8 and found.beta_elsewhere.max() < 0.2
    route = {**HALL, "route": (1, 0, 1, 0)}
    moved = model.transfer(gym.make_vec("Errands-v0", 16, **route)).learn(8000)
    result = score(moved, gym.make("Errands-v0", **route), 20, seed=0, single_options=True)
    assert result.mean_return == 1 and result.mean_length < 40
    assert result.diversity > 0.7 and result.best_single_option_return < 0.2


def test_the_options_work_wherever_their_inputs_are():
    model = blind(OptionCritic, hall()).learn(512)
    route, seen = hall(route=(1, 0, 1)), at_each_cell(model, 0)
    tables = tabulate(model.options, route)
    np.testing.assert_allclose(tables.policy.reshape(-1, 7, 4, 4)[2], seen.policy, atol=1e-6)
    wrapped = SMDPWrapper(route, model.options)
    wrapped.reset(seed=0)
    assert wrapped.step(3)[4]["duration"] >= 1
    drawn = plots.termination_map(route, model.options, 1).images[0].get_array()
    np.testing.assert_allclose(drawn.compressed(), seen.beta[:, 1], atol=1e-6)


@every_agent
def test_bad_input(kind):
    for inputs, message in [
        (["place"], "'place'"),
        ("position", "must list"),
        ([], "must list"),
        (["position", "position"], "each once"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind("MultiInputPolicy", hall(), option_inputs=inputs)
    with pytest.raises(ValueError, match=r"option_inputs.*4"):
        kind("MlpPolicy", "CartPole-v1", option_inputs=[4])
    with pytest.raises(ValueError, match="fourier_octaves needs a vector"):
        kind("MlpPolicy", "FourRooms-v0", fourier_octaves=2)
    model = blind(kind, hall())
    for env, message in [
        (gym.make("FourRooms-v0"), r"lacks the option_inputs \['position'\]"),
        (gym.make("Errands-v0"), r"Discrete\(7\).*Discrete\(104\)"),
        (gym.make("CartPole-v1"), "actions"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transfer(env)


def test_fourier_features_by_hand():
    model = OptionCritic("MlpPolicy", "MountainCar-v0", fourier_octaves=2)
    features = model.policy.network.encoder(torch.tensor([[0.45, 0.0]])).dense[0]
    quarter = 0.5**0.5  # 0.45 is a quarter of the position's range.
    expected = [quarter, 1, 0, 0, quarter, 0, 1, 1, 0.45, 0]
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_frozen_options_stay_under_a_normaliser():
    env, states = VecNormalize(make_vec_env("CartPole-v1", 2)), np.eye(4) / 10
    model = OptionCritic("MlpPolicy", env, seed=0).learn(512).freeze_options()
    before = model.inspect(states)
    np.testing.assert_array_equal(model.learn(1024).inspect(states).beta, before.beta)
    assert env.training


def test_inspect_takes_lists_of_dicts_and_single_parts():
    model = blind(OptionCritic, hall()).learn(512)
    expected = at_each_cell(model, 1).q
    for given in [{"position": s, "task": 1} for s in range(7)], {"position": range(7), "task": 1}:
        np.testing.assert_array_equal(model.inspect(given).q, expected)
    with pytest.raises(ValueError, match="different numbers"):
        model.inspect({"position": range(7), "task": [0, 1]})


@every_agent
def test_transfer_keeps_the_initiation_sets(kind):
    only_first = {"initiation": np.tile([True, False, False, False], (8, 1))}
    model = kind("MlpPolicy", room(), policy_kwargs=only_first)
    assert model.transfer(room()).inspect(0).mu.tolist() == [[1, 0, 0, 0]]


def test_the_choice_among_frozen_options_keeps_exploring():
    model = blind(OptionCritic, hall())
    moved = [model.transfer(hall(), **x) for x in ({}, {"frozen": False}, {"option_ent_coef": 0})]
    assert [x.option_ent_coef for x in (model, *moved)] == [0, 0.1, 0, 0]
