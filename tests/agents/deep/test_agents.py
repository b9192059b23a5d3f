import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common import callbacks, logger
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from gym_options import FiniteMDP, planning
from gym_options.agents import A2OC, DQNOC, OptionCritic, OptionCriticPolicy, SubtaskDQN
from gym_options.experiments import run_episode, score
from gym_options.options import tabulate
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper
from tests.helpers import Constant, offset, room

every_agent = pytest.mark.parametrize("kind", [OptionCritic, A2OC, DQNOC])


def steps_to_goal(model):
    return score(model, gym.make_vec("FourRooms-v0", 1000), 1000, seed=0)


def parameters(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().cpu().numpy()


def test_the_main_job():
    model = OptionCritic("MlpPolicy", gym.make("FourRooms-v0"), n_options=4, seed=0).learn(60_000)
    result = steps_to_goal(model)
    assert result.mean_length <= 14 and result.mean_duration >= 3
    mdp = FiniteMDP.from_env(gym.make("FourRooms-v0"))
    assert (
        mdp.start @ planning.solve(mdp, model.options).values
        > 0.99 * mdp.start @ planning.solve(mdp).values
    )
    env = SMDPWrapper(gym.make("FourRooms-v0"), model.options)
    env.reset(seed=0)
    assert env.step(0)[4]["duration"] >= 1


@pytest.mark.parametrize(("kind", "steps"), [(A2OC, 40_000), (DQNOC, 12_000)])
def test_short_learning(kind, steps):
    env = gym.make_vec(room().spec, 8 if kind is A2OC else 2)
    assert score(kind("MlpPolicy", env, seed=0).learn(steps), room(), 200, seed=0).mean_length < 4


def test_solves_the_robot_and_swings_the_pendulum():
    robot = OptionCritic("MlpPolicy", gym.make_vec("ColoredRooms-v0", 8), seed=0).learn(40_000)
    assert score(robot, gym.make("ColoredRooms-v0"), 30, seed=0).mean_length < 30
    pendulum = OptionCritic("MlpPolicy", make_vec_env("Pendulum-v1", 8), seed=0).learn(60_000)
    assert score(pendulum, make_vec_env("Pendulum-v1", 10), 10, True, seed=0).mean_return > -600


@pytest.mark.parametrize(
    ("kind", "settings"), [(PPO, {"n_steps": 128, "learning_rate": 2e-3}), (A2C, {})]
)
def test_stock_algorithms_learn_options(kind, settings, tmp_path):
    def make():
        return AugmentedStateWrapper(room(), n_options=3, deliberation_cost=0.05)

    model = kind(OptionCriticPolicy, make_vec_env(make, 4), seed=0, **settings).learn(8000)
    model.save(tmp_path / "model")
    episodes = [run_episode(kind.load(tmp_path / "model"), make(), seed) for seed in range(3)]
    assert all(episode.switches[0] and episode.options.min() >= 0 for episode in episodes)
    assert score(model, make(), 200, seed=0).mean_length < 4


def test_augmented_probabilities_sum_to_one():
    env = AugmentedStateWrapper(room(), 2)
    policy = OptionCriticPolicy(env.observation_space, env.action_space, lambda _: 0.0)
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    triples = [(1, o, a) for o in range(2) for a in range(4)]
    for last, actions in (2, triples), (1, triples + [(0, 0, a) for a in range(4)]):
        seen = {
            "observation": torch.full((len(actions),), 3),
            "option": torch.full((len(actions),), last),
        }
        assert policy.evaluate_actions(seen, torch.tensor(actions))[
            1
        ].exp().sum().item() == pytest.approx(1)
    kind = PPO(
        OptionCriticPolicy, AugmentedStateWrapper(gym.make("Pendulum-v1"), 3), n_steps=64, seed=0
    ).learn(64)
    assert kind.action_space.contains(kind.predict(kind.observation_space.sample())[0])


@every_agent
def test_time_limits_bootstrap(kind):
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(Constant(), 2), 4)
    model = kind(
        "MlpPolicy",
        env,
        2,
        0.0,
        gamma=0.8,
        seed=0,
        **({"n_steps": 16} if kind is OptionCritic else {}),
    ).learn(8000)
    assert model.inspect(0).q.max() == pytest.approx(5, abs=0.15)


def dict_env():
    space = gym.spaces.Dict({"cell": gym.spaces.Discrete(8), "twice": gym.spaces.Box(0, 14, (1,))})
    return gym.wrappers.TransformObservation(
        room(max_episode_steps=5), lambda s: {"cell": s, "twice": np.float32([2 * s])}, space
    )


@every_agent
@pytest.mark.parametrize(
    ("policy", "make"),
    [
        ("MlpPolicy", lambda: gym.make("Pendulum-v1")),
        ("CnnPolicy", lambda: room(obs_type="pixels", max_episode_steps=5)),
        ("MultiInputPolicy", dict_env),
    ],
)
def test_every_head_learns_on_every_space_and_reloads(kind, policy, make, tmp_path):
    model = kind(
        policy,
        make(),
        seed=0,
        **({"n_steps": 64, "influence": True} if kind is OptionCritic else {}),
    )
    before, seen = [p.clone() for p in model.policy.parameters()], make().reset(seed=0)[0]
    at_first = model.inspect(seen)
    model.learn(200).save(tmp_path / "model")
    assert not any(map(torch.equal, before, model.policy.parameters(), strict=True))
    assert (model.inspect(seen).q != at_first.q).all() and (
        model.inspect(seen).beta != at_first.beta
    ).all()
    ours, loaded = (run_episode(m, make(), seed=1) for m in (model, kind.load(tmp_path / "model")))
    np.testing.assert_equal((ours.actions, ours.options), (loaded.actions, loaded.options))
    assert make().action_space.contains(model.options[1].policy(ours.observations[0]))


@every_agent
def test_callbacks_normalisation_logs_and_resuming(kind, tmp_path):
    def train(callback=None):
        model = kind("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 2)), seed=0)
        model.set_logger(logger.configure(str(tmp_path), ["csv"]))
        return model.learn(1024, callback)

    evaluation = callbacks.EvalCallback(
        VecNormalize(make_vec_env("CartPole-v1")), eval_freq=100, verbose=0
    )
    watched, model = train(evaluation), train()
    np.testing.assert_array_equal(parameters(watched), parameters(model))
    header = (tmp_path / "progress.csv").read_text().splitlines()[0]
    assert all(
        key in header
        for key in (
            "options/mean_duration",
            "options/usage_3",
            "options/diversity",
            "train/policy_loss",
            "train/termination_loss",
            "train/value_loss",
            "options/termination_rate",
            "ep_rew_mean",
        )
    )
    model.save(tmp_path / "model")
    loaded = kind.load(tmp_path / "model", make_vec_env("CartPole-v1", 4))
    assert loaded.policy.network.value_scale.scale == model.policy.network.value_scale.scale != 1
    assert loaded.learn(512, reset_num_timesteps=False).num_timesteps == 1536
    assert evaluate_policy(loaded, Monitor(gym.make("CartPole-v1")), 2)[0] > 5
    if kind is DQNOC:
        assert loaded.learn(4).exploration_rate == 0.05


def test_initiation_masks_hold_in_training_and_in_predict():
    allowed = np.eye(2, dtype=bool)[np.arange(8) % 2]
    model = OptionCritic("MlpPolicy", room(), 2, initiation=allowed, seed=0).learn(1000)
    assert model.predict(np.arange(8))[1].option.tolist() == [0, 1] * 4
    np.testing.assert_array_equal(tabulate(model.options, room()).initiation, allowed)
    rollout = model.collect_rollout(model._init_callback(None))
    assert allowed[rollout.observations[:-1], rollout.options][rollout.switched].all()
    assert (rollout.last_options[1:][rollout.next_row[:-1] < 0] == 2).all()
    with pytest.raises(ValueError, match="no option can start"):
        OptionCritic("MlpPolicy", room(), 2, initiation=lambda s: [0, 0]).learn(1)


@every_agent
def test_frozen_options_stay_while_the_choice_learns(kind, tmp_path):
    model = kind("MlpPolicy", room(), seed=0).learn(600).freeze_options()
    model.save(tmp_path / "model")
    resumed = kind.load(tmp_path / "model", room(goal=(1, 1))).learn(600)
    np.testing.assert_equal(*(tabulate(m.options, room()).tables for m in (model, resumed)))
    assert (parameters(model) != parameters(resumed)).any()


@every_agent
def test_bad_input(kind, tmp_path):
    for arguments, message in [
        (("MlpPolicy", room(), 0), "n_options"),
        (("MlpPolicy", room(), 2, -1), "deliberation_cost"),
        (("Mlp", room()), "policy must be one of"),
        (("CnnPolicy", room()), "image observations"),
        (("MlpPolicy", "Blackjack-v1"), "got Tuple"),
        (("MlpPolicy", offset(room())), "must start at 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(*arguments)
    with pytest.raises(ValueError, match="NaN or infinite reward"):
        kind("MlpPolicy", Constant(float("nan"))).learn(200)
    blind = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x * np.nan, None)
    with pytest.raises(
        ValueError, match="infinite observation" if kind is DQNOC else "loss is NaN"
    ):
        (model := kind("MlpPolicy", blind)).learn(200)
    assert np.isfinite(parameters(model)).all()
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="spaces do not match"):
        kind.load(tmp_path / "model", room())


def test_actions_that_start_at_one():
    env = gym.wrappers.FlattenObservation(offset(room()))
    assert (
        score(OptionCritic("MlpPolicy", env, seed=0).learn(6000), env, 100, seed=0).mean_length
        < 4.5
    )


@pytest.mark.parametrize("kind", [DQNOC, SubtaskDQN])
def test_a_nan_reward_is_not_kept_for_replay(kind):
    model = kind("MlpPolicy", Constant(float("nan")), learning_starts=0, batch_size=16)
    with pytest.raises(ValueError, match="NaN or infinite reward"):
        model.learn(64)
    model.set_env(Constant())
    assert model.learn(64)._n_updates and np.isfinite(parameters(model)).all()


def test_reward_statistics_go_to_a_new_normaliser(tmp_path):
    def env():
        return VecNormalize(make_vec_env("CartPole-v1"), norm_obs=False)

    A2OC("MlpPolicy", old := env()).learn(50).save(tmp_path / "model")
    A2OC.load(tmp_path / "model", new := env())
    assert new.ret_rms.var == old.ret_rms.var != 1
