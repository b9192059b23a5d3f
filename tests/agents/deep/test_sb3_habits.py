"""What the users of Stable-Baselines3 and of Gymnasium expect of every deep agent."""

import io
import re

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium.wrappers import vector
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import (
    IdentityEnvBox,
    IdentityEnvMultiBinary,
    IdentityEnvMultiDiscrete,
)
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents import A2OC, DQNOC, SMDPDQN, SMDPPPO, OptionCritic
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments import score
from gym_options.options import primitive_options
from gym_options.wrappers import SMDPWrapper
from tests.helpers import Constant, room

CRITICS = [OptionCritic, A2OC, DQNOC]
every_critic = pytest.mark.parametrize("kind", CRITICS)
every_agent = pytest.mark.parametrize("kind", [*CRITICS, SMDPDQN, SMDPPPO])
replaying = pytest.mark.parametrize("kind", [DQNOC, SMDPDQN])


def fitting(kind, env):
    env = gym.make(env) if isinstance(env, str) else env
    return env if kind in CRITICS else SMDPWrapper(env, primitive_options(env))


def agent(kind, env="CartPole-v1", policy="MlpPolicy", **settings):
    short = {"n_steps": 64, "batch_size": 32} if kind in (OptionCritic, SMDPPPO) else {}
    short |= {"buffer_size": 1000} if kind in (DQNOC, SMDPDQN) else {}
    env = fitting(kind, env) if isinstance(env, str | gym.Env) else env
    return kind(policy, env, **{"seed": 0} | short | settings)


def weights(model):
    return model.policy.parameters_to_vector()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((kind, "learning_rate", 0.01) for kind in (*CRITICS, SMDPDQN, SMDPPPO)),
        *((kind, "n_steps", 2) for kind in (*CRITICS, SMDPDQN, SMDPPPO)),
        *((kind, "gamma", 0.5) for kind in CRITICS),
        *((kind, "clip_range_vf", 0.001) for kind in (OptionCritic, SMDPPPO)),
        *((kind, "gae_lambda", 0.3) for kind in (OptionCritic, A2OC, SMDPPPO)),
        *((kind, "train_freq", 7) for kind in (DQNOC, SMDPDQN)),
        *((kind, "buffer_size", 50) for kind in (DQNOC, SMDPDQN)),
        *((kind, "exploration_final_eps", 0.9) for kind in (DQNOC, SMDPDQN)),
        (OptionCritic, "initiation", lambda _: [1, 0, 0, 1]),
        (OptionCritic, "target_kl", 1e-9),
        (OptionCritic, "diversity_coef", 1.0),
        (OptionCritic, "usage_ent_coef", 1.0),
        (A2OC, "epsilon", 1.0),
    ],
)
def test_a_setting_works_alike_when_given_loaded_or_assigned(kind, name, value, tmp_path):
    agent(kind).save(tmp_path / "model")
    unchanged = kind.load(tmp_path / "model", fitting(kind, "CartPole-v1")).learn(150)
    given = agent(kind, **{name: value})
    given.set_random_seed(0)
    given.learn(150)
    loaded = kind.load(tmp_path / "model", fitting(kind, "CartPole-v1"), **{name: value}, seed=0)
    loaded.learn(150)
    setattr(assigned := agent(kind), name, value)
    assigned.seed = 0
    np.testing.assert_array_equal(weights(assigned.learn(150)), weights(given))
    np.testing.assert_array_equal(weights(loaded), weights(given))
    assert (weights(unchanged) != weights(given)).any()


@every_agent
def test_a_setting_that_cannot_take_effect_is_refused(kind, tmp_path):
    (model := agent(kind)).save(tmp_path / "model")
    refused = {"learning_rate": -1, "policy_kwargs": {"net_arch": [3]}, "max_grad_norm": "1"}
    refused |= {"n_options": 2, "use_sde": True, "bfloat16": True} if kind in CRITICS else {}
    for name, value in refused.items():
        before = getattr(model, name)
        with pytest.raises(ValueError, match=name):
            setattr(model, name, value)
        assert getattr(model, name) == before
        with pytest.raises(ValueError, match=name):
            kind.load(tmp_path / "model", **{name: value})
    with pytest.raises(ValueError, match="no setting learning_rat"):
        kind.load(tmp_path / "model", learning_rat=1)


def pictures(shape, dtype, keyed):
    image = gym.spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
    space = gym.spaces.Dict(image=image, cell=gym.spaces.Discrete(8)) if keyed else image
    return gym.wrappers.TransformObservation(
        room(max_episode_steps=9), lambda _: space.sample(), space
    )


@every_agent
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((7, 7, 3), np.uint8), ((1, 36, 36), np.float32), ((40, 36, 2), np.float32)],
)
def test_images_are_convolved(kind, keyed, shape, dtype):
    model = agent(
        kind, pictures(shape, dtype, keyed), "MultiInputPolicy" if keyed else "CnnPolicy",
        policy_kwargs={"normalize_images": dtype == np.uint8},
    )  # fmt: skip
    first = next(x for x in model.policy.modules() if isinstance(x, torch.nn.Conv2d))
    before = first.weight.clone()
    model.learn(112)
    assert first.in_channels == min(shape) and not torch.equal(before, first.weight)


def test_bfloat16_is_close_to_float32():
    model = agent(OptionCritic, env := room(obs_type="pixels"), "CnnPolicy", bfloat16=True).learn(
        64
    )
    rough = model.inspect(seen := env.reset(seed=0)[0]).policy
    model.bfloat16 = False
    assert 0 < np.abs(rough - model.inspect(seen).policy).max() < 0.02


@every_agent
@pytest.mark.parametrize(
    "net_arch", [[], [4, 4], {"vf": [4]}, {"qf": [4]}, [{"pi": [4], "vf": [4]}]]
)
def test_every_form_of_net_arch(kind, net_arch):
    model = agent(kind, policy_kwargs={"net_arch": net_arch}).learn(1)
    sizes = {x.out_features for x in model.policy.modules() if isinstance(x, torch.nn.Linear)}
    assert 64 not in sizes and (4 in sizes) == bool(net_arch)


@pytest.mark.parametrize("make", [IdentityEnvMultiDiscrete, IdentityEnvMultiBinary])
def test_multiple_discrete_actions(make):
    model = OptionCritic("MlpPolicy", make(3), gamma=0.4, seed=0).learn(6000)
    assert score(model, make(3), 2, True, 0).mean_return > 90
    for kind in A2OC, DQNOC:
        action = agent(kind, env := make(3)).learn(150).predict(env.reset()[0])[0]
        assert env.action_space.contains(action)


@pytest.mark.parametrize("kind", [OptionCritic, A2OC])
def test_box_actions_are_learned_and_their_deviation_shrinks(kind):
    settings = {"gamma": 0.5, "seed": 0, "policy_kwargs": {"log_std_init": -0.5}}
    model = kind("MlpPolicy", IdentityEnvBox(eps=0.5), **settings)
    model.learn(8000 if kind is OptionCritic else 4000)  # Its leanings must be unlearned first.
    assert score(model, IdentityEnvBox(eps=0.5), 3, True, 0).mean_return >= 90
    assert model.policy.network.log_std.mean() < -0.5


@every_agent
def test_learning_does_not_depend_on_the_rewards_scale(kind):
    """Powers of two scale floats exactly, so even the rounding is the same."""
    runs = []
    for scale in 1, 2.0**-20, 2.0**20:
        model = agent(kind, room(goal_reward=scale, step_reward=0)).learn(400)
        seen = model.inspect(np.arange(8))
        runs.append([seen.mu, seen.value / scale])
    assert runs[0][1].std() > 0
    for run in runs[1:]:
        np.testing.assert_allclose(run[0], runs[0][0], atol=1e-3)
        np.testing.assert_allclose(run[1], runs[0][1], atol=1e-3)


@every_critic
def test_callbacks_see_what_ppo_shows(kind):
    seen, model = {}, agent(kind, make_vec_env("CartPole-v1", 3))
    model.learn(1, lambda found, _: seen.update(found) or True)
    theirs = {}
    PPO("MlpPolicy", make_vec_env("CartPole-v1", 3), n_steps=64).learn(
        1, lambda found, _: theirs.update(found)
    )
    for name in [
        "obs_tensor",
        "values",
        "log_probs",
        "actions",
        "clipped_actions",
        "new_obs",
        "rewards",
        "dones",
    ]:
        assert (seen[name].shape, seen[name].dtype) == (theirs[name].shape, theirs[name].dtype)
    assert {"env", "infos", "n_steps", "n_rollout_steps", "rollout_buffer", "self"} <= seen.keys()
    values = model.policy.predict_values(seen["obs_tensor"]).detach()
    np.testing.assert_allclose(
        values[:, 0], model.inspect(seen["obs_tensor"].cpu().numpy()).value, atol=1e-5
    )


def test_a_callback_may_change_rewards_and_restore_weights_and_an_env_may_learn(tmp_path):
    class Curious(gym.Wrapper):
        net = torch.nn.Linear(1, 1)

        def step(self, action):
            self.net(torch.ones(1)).sum().backward()
            return self.env.step(action)

    (model := agent(OptionCritic, Curious(Constant()), gamma=0)).save(tmp_path / "model")

    def meddle(found, _):
        found["rewards"] += 2
        if model.num_timesteps == 10:
            model.set_parameters(tmp_path / "model")
        return True

    assert model.learn(512, meddle).inspect(0).value[0] == pytest.approx(3, abs=0.1)
    assert Curious.net.weight.grad == 512


@every_critic
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrap", [vector.RecordEpisodeStatistics, vector.DictInfoToList])
def test_restarts_are_neither_learned_from_nor_counted(kind, mode, wrap):
    """A restart pays 0, so learning from it would pull the value below 1 / (1 - γ)."""
    copies = [lambda: gym.wrappers.TimeLimit(Constant(), 3)] * 4
    envs = wrap(gym.vector.SyncVectorEnv(copies, autoreset_mode=mode))
    quick = {"n_steps": 16} if kind is OptionCritic else {"learning_rate": 3e-3}
    model = agent(kind, envs, n_options=2, deliberation_cost=0, gamma=0.5, **quick).learn(2400)
    assert model.inspect(0).value[0] == pytest.approx(2, abs=0.12)
    assert {(x["r"], x["l"]) for x in model.ep_info_buffer} == {(3, 3)}
    assert 0 <= model.num_timesteps - 3 * model._episode_num < 12


def test_vector_envs_that_cannot_restart_one_copy():
    for envs in (
        gym.make_vec("CartPole-v1", 8),
        vector.NormalizeObservation(gym.make_vec("CartPole-v1", 8, "sync")),
    ):
        with pytest.raises(ValueError, match="give it to our agents as it is"):
            VecEnvAdapter(envs)
        model = OptionCritic("MlpPolicy", envs, seed=0).learn(8000)
        assert np.mean([x["r"] for x in model.ep_info_buffer]) > 40


@every_agent
def test_normalisation_survives_saving(kind, tmp_path):
    def envs():
        return make_vec_env(lambda: fitting(kind, "CartPole-v1"), 2, seed=0)

    model, raw = agent(kind, VecNormalize(envs())).learn(256), np.float32([0.1, 0.5, 0.05, -0.5])
    model.save(tmp_path / "model")
    kind.load(tmp_path / "model").save(tmp_path / "again")
    for env in None, envs(), VecNormalize(envs()):
        loaded = kind.load(tmp_path / "again", env)
        assert loaded.inspect(raw).value == model.inspect(raw).value
    loaded.set_env(envs())
    count = loaded.get_vec_normalize_env().obs_rms.count
    assert loaded.learn(64).get_vec_normalize_env().obs_rms.count > count > 256


@replaying
@pytest.mark.parametrize("n_envs", [1, 3])
def test_replay_buffers_move_between_files_and_numbers_of_envs(kind, n_envs, tmp_path):
    def make(n):
        return agent(kind, make_vec_env(lambda: fitting(kind, "CartPole-v1"), n), n_steps=2)

    def runs(model):
        sample = model.replay_buffer.sample(5000)
        rows = torch.cat([sample.observations, sample.next_observations, sample.rewards], dim=1)
        return set(map(tuple, rows.tolist()))

    (first := make(2).learn(104)).save_replay_buffer(file := io.BytesIO())
    first.save_replay_buffer(tmp_path / "buffer")
    file.seek(0)
    for source in file, tmp_path / "buffer":
        (second := make(n_envs)).load_replay_buffer(source)
        assert len(runs(second)) == 104 and len(runs(second) - runs(first)) < n_envs


def test_n_step_replay_stops_at_the_end_of_an_episode():
    model = agent(DQNOC, gym.wrappers.TimeLimit(Constant(), 4), n_steps=3, gamma=0.5).learn(40)
    sample = model.replay_buffer.sample(200)
    pairs = set(zip(sample.rewards[:, 0].tolist(), sample.discounts[:, 0].tolist(), strict=True))
    assert pairs == {(1, 0.5), (1.5, 0.25), (1.75, 0.125)} and not sample.dones.any()


def test_dqnoc_learns_over_short_saved_runs(tmp_path):
    agent(DQNOC, learning_starts=200).save(tmp_path / "model")
    for _ in range(2):
        model = DQNOC.load(tmp_path / "model", gym.make("CartPole-v1"))
        model.learn(200, reset_num_timesteps=False).save(tmp_path / "model")
    assert model._n_updates > 40


@every_agent
@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "Blackjack-v1"])
def test_following_the_advice_of_errors_leads_to_training(kind, env_id):
    env, policy = gym.make(env_id), "MlpPolicy"
    for _ in range(3):
        try:
            model = agent(kind, env, policy)
            break
        except ValueError as error:
            if advice := re.search(r"wrap env in gymnasium.(wrappers.\w+)(\(.*\))?", str(error)):
                env = eval(f"gym.{advice[1]}{advice[2] or '(env)'}")
            else:
                policy = re.search(r"use `?(\w+Policy)", str(error))[1]
    assert score(model.learn(128), fitting(kind, env), 1, seed=0).mean_length >= 1


@every_agent
def test_predict_returns_arrays_and_refuses_strange_observations(kind):
    model = agent(kind, room())
    assert isinstance(action := model.predict(0)[0], np.ndarray) and action.shape == ()
    for observation, message in (8, "outside Discrete"), ((0, {}), "tuple"):
        with pytest.raises(ValueError, match=message):
            model.predict(observation)
