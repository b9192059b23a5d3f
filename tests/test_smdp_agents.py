import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from gym_options.agents import SMDPDQN, SMDPPPO, OptionCritic, QLearning
from gym_options.discovery import hallway_options
from gym_options.experiments import score
from gym_options.options import Option, primitive_options
from gym_options.wrappers import SMDPWrapper
from tests.helpers import Constant

both = pytest.mark.parametrize("kind", [SMDPDQN, SMDPPPO])


def constant(length=3, limit=7, gamma=0.8):
    """The second option can never start, so its untrained value must not leak into any target."""
    options = [
        Option(lambda s: 0, lambda s: 0, max_steps=length),
        Option(lambda s: 1, lambda s: 1, lambda s: False),
    ]
    return SMDPWrapper(gym.wrappers.TimeLimit(Constant(), limit), options, gamma)


def four_rooms():
    env = gym.make("FourRooms-v0")
    return SMDPWrapper(env, hallway_options(env) + primitive_options(env))


@both
def test_three_step_options_are_worth_five(kind):
    """The envs' options differ in length, and time limits cut them short."""
    lengths = iter([3, 3, 1])
    settings = (
        {"n_steps": 64} if kind is SMDPPPO else {"target_update_interval": 100, "train_freq": 1}
    )
    model = kind("MlpPolicy", make_vec_env(lambda: constant(next(lengths)), 3), seed=0, **settings)
    if kind is SMDPDQN:
        for network in model.q_net, model.q_net_target:
            network.q_net[-1].bias.data[1] = 100
    model.learn(3000)
    value = (
        model.policy.predict_values(torch.zeros(1))
        if kind is SMDPPPO
        else model.q_net(torch.zeros(1))[0, 0]
    )
    assert value.item() == pytest.approx(5, abs=0.1)
    assert {(e["r"], e["l"]) for e in model.ep_info_buffer} == {(7, 7)}
    assert model.primitive_steps == pytest.approx(model.num_timesteps * 17 / 9, rel=0.01)


@both
def test_solves_four_rooms_and_masks_after_loading(kind, tmp_path):
    kind("MlpPolicy", make_vec_env(four_rooms, 2), seed=0).learn(20_000).save(tmp_path / "model")
    model = kind.load(tmp_path / "model")
    assert score(model, four_rooms(), 300, kind is SMDPDQN, seed=0).mean_length < 15
    allowed = np.array([four_rooms().smdp.initiations(s) for s in range(104)])
    assert allowed[range(104), model.predict(np.arange(104))[0]].all()
    if kind is SMDPDQN:
        assert kind.load(tmp_path / "model", four_rooms()).learn(4).exploration_rate == 0.1


@pytest.mark.parametrize("kind", [SMDPDQN, SMDPPPO, MaskablePPO])
def test_subprocesses_with_lambdas(kind):
    envs = SubprocVecEnv([constant] * 2, "fork")
    assert (
        kind("MlpPolicy", envs, **({} if kind is SMDPDQN else {"n_steps": 64}))
        .learn(128)
        .num_timesteps
        == 128
    )
    envs.close()


@both
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_gymnasium_vector_envs(kind, mode):
    envs = (gym.vector.SyncVectorEnv if mode == "sync" else gym.vector.AsyncVectorEnv)(
        [constant] * 2
    )
    model = kind("MlpPolicy", envs, **({} if kind is SMDPDQN else {"n_steps": 64})).learn(128)
    assert {(e["r"], e["l"]) for e in model.ep_info_buffer} == {(7, 7)}
    envs.close()


def test_agents_with_a_fixed_gamma_refuse_the_wrapper():
    for make in lambda: QLearning(constant()), lambda: OptionCritic("MlpPolicy", constant()):
        with pytest.raises(ValueError, match="fixed gamma"):
            make()


def test_they_refuse_it_in_set_env_and_load_too(tmp_path):
    for i, agent in enumerate([QLearning(Constant()), OptionCritic("MlpPolicy", Constant())]):
        agent.save(tmp_path / str(i))
        with pytest.raises(ValueError, match="fixed gamma"):
            agent.set_env(constant())
        with pytest.raises(ValueError, match="fixed gamma"):
            type(agent).load(tmp_path / str(i), constant())


@both
def test_gamma_cannot_disagree(kind):
    model = kind("MlpPolicy", constant())
    assert model.gamma == 0.8
    with pytest.raises(ValueError, match="gamma comes from the SMDPWrapper"):
        kind("MlpPolicy", constant(), gamma=0.99)
    model.set_env(constant(gamma=0.5))
    with pytest.raises(ValueError, match="gamma comes from the SMDPWrapper"):
        model.learn(1)
    with pytest.raises(ValueError, match="SMDPWrapper"):
        kind("MlpPolicy", Constant())
