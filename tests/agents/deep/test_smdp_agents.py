import csv

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from gym_options.agents import SMDPDQN, SMDPPPO, OptionCritic, QLearning
from gym_options.discovery import hallway_options
from gym_options.experiments import score
from gym_options.options import Option, primitive_options
from gym_options.wrappers import SMDPWrapper
from tests.helpers import Constant, room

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


def leaning():
    """The options read the state of their own env, and not the observation."""
    env = gym.make("CartPole-v1")
    left = Option(lambda x: 0, lambda x: 1, lambda x: env.unwrapped.state[2] <= 0)
    right = Option(lambda x: 1, lambda x: 1, lambda x: env.unwrapped.state[2] > 0)
    return SMDPWrapper(env, [left, right])


@both
@pytest.mark.parametrize("vector", [DummyVecEnv, lambda envs: SubprocVecEnv(envs, "fork")])
def test_masks_are_those_of_the_env_that_is_acted_in(kind, vector, tmp_path):
    """One option can start at a time, so any agent must push the way that the pole leans."""
    kind("MlpPolicy", make_vec_env(leaning, 2, seed=0), seed=0).save(tmp_path / "model")
    (envs := vector([leaning] * 2)).seed(1)
    returns, _ = evaluate_policy(
        kind.load(tmp_path / "model"), envs, 2, return_episode_rewards=True, warn=False
    )
    envs.close()
    expected = []
    for seed in 1, 2:
        env, steps, ended = gym.make("CartPole-v1"), 0, False
        observation = env.reset(seed=seed)[0]
        while not ended:
            observation, _, ended, _, _ = env.step(int(observation[2] > 0))
            steps += 1
        expected.append(steps)
    assert sorted(returns) == sorted(expected)


@both
def test_masks_under_a_frame_stack(kind):
    options = [
        Option(lambda x: 0, lambda x: 1, lambda x: x[0] < -0.5),
        Option(lambda x: 2, lambda x: 1, lambda x: x[0] >= -0.5),
    ]
    env = VecFrameStack(DummyVecEnv([lambda: SMDPWrapper(gym.make("MountainCar-v0"), options)]), 4)
    env.seed(2)
    assert evaluate_policy(kind("MlpPolicy", env, seed=0), env, 1, warn=False)[0] >= -200


def test_a_choice_that_was_overwritten_is_taken_at_its_word():
    env = constant()
    choices = SMDPPPO("MlpPolicy", env).predict(np.array([env.reset()[0]]))[0]
    choices[0] = 1
    with pytest.raises(ValueError, match="cannot start"):
        env.step(choices[0])


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("wrap", [lambda envs: envs, gym.wrappers.vector.RecordEpisodeStatistics])
def test_n_step_replay_keeps_the_values(n_steps, wrap):
    envs = wrap(gym.vector.SyncVectorEnv([constant] * 2))
    model = SMDPDQN("MlpPolicy", envs, n_steps=n_steps, train_freq=1, seed=0).learn(1800)
    assert model.inspect(0).value[0] == pytest.approx(5, abs=0.1)
    assert model.primitive_steps == pytest.approx(model.num_timesteps * 7 / 3, abs=5)


def test_ppo_leaves_out_the_restarts_of_a_next_step_env():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([constant] * 2))
    model = SMDPPPO("MlpPolicy", envs, n_steps=64, seed=0).learn(2000)
    assert model.inspect(0).value[0] == pytest.approx(5, abs=0.1)
    assert model.primitive_steps == pytest.approx(model.num_timesteps * 7 / 3, abs=5)


@pytest.mark.parametrize("kind", [SMDPDQN, SMDPPPO])
def test_option_numbers_are_never_played_as_actions(kind):
    model = kind("MlpPolicy", SMDPWrapper(room(), [Option(lambda s: 3, lambda s: 1)]))
    with pytest.raises(ValueError, match="needs its SMDPWrapper"):
        score(model, room(), 1)


def test_an_option_that_does_nothing_falls_far_below_the_best():
    """Under DQN's own target, waiting would be worth 0.99 of walking."""
    env = gym.make("GridWorld-v0", layout="S..G", max_episode_steps=20)
    env = SMDPWrapper(env, [Option(lambda s: 3, 1), Option(lambda s: 0, 1)])
    model = SMDPDQN("MlpPolicy", env, target_update_interval=8, seed=0).learn(3000)
    walk, wait = model.inspect(np.arange(3)).q.T
    np.testing.assert_allclose(walk, [0.99**2, 0.99, 1], atol=0.03)
    assert (wait < 0.7 * walk).all()


@both
def test_small_codes_in_an_image_are_not_erased(kind, tmp_path):
    space = gym.spaces.Box(0, 255, (3, 7, 7), np.uint8)
    image = np.full(space.shape, 9, np.uint8)
    env = gym.wrappers.TransformObservation(Constant(), lambda s: image, space)
    kind("MlpPolicy", SMDPWrapper(env, primitive_options(env))).save(tmp_path / "model")
    model, seen = kind.load(tmp_path / "model"), []
    first = next(x for x in model._scorer().modules() if isinstance(x, torch.nn.Linear))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.predict(image)
    np.testing.assert_allclose(seen[0], np.log(10), rtol=1e-6)


def test_a_budget_of_primitive_steps_drives_the_schedules():
    model = SMDPDQN("MlpPolicy", constant(10, 1000), exploration_fraction=1).learn_steps(2000)
    assert 2000 <= model.primitive_steps <= 2010
    assert model.exploration_rate == pytest.approx(0.1, abs=0.01)
    assert model.policy.optimizer.param_groups[0]["lr"] < 5e-5


@both
def test_the_log_names_the_options(kind, tmp_path):
    options = [Option(lambda s: 0, 1, name="stay, please"), Option(lambda s: 1, 1, lambda s: False)]
    env = SMDPWrapper(gym.wrappers.TimeLimit(Constant(), 4), options)
    model = kind("MlpPolicy", env, **({"n_steps": 64} if kind is SMDPPPO else {}))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(64)
    row = next(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert (row["usage/0_stay_please"], row["options/usage_1"]) == ("1.0", "0.0")


@both
@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
def test_a_policy_that_is_saved_alone_sees_small_images_the_same(kind, policy, tmp_path):
    space = gym.spaces.Box(0, 255, (3, 7, 7), np.uint8, seed=0)
    env = gym.wrappers.TransformObservation(Constant(), lambda _: space.sample(), space)
    model = kind(policy, SMDPWrapper(env, primitive_options(env)), seed=0)
    model.policy.save(tmp_path / "policy")
    images = torch.rand(2, 3, 7, 7) / 25
    before, after = (
        next(x for name, x in y.named_modules() if name.endswith("features_extractor"))(images)
        for y in (model.policy.cpu(), type(model.policy).load(tmp_path / "policy", "cpu"))
    )
    assert torch.equal(before, after)
