"""`SubtaskDQN` as an SB3 algorithm and as an option agent."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import vector
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents import SubtaskDQN
from gym_options.experiments import catalog, run_episode, score
from gym_options.options import Subtask, primitive_options
from gym_options.wrappers import SMDPWrapper
from tests import helpers
from tests.helpers import Constant, room

pytestmark = pytest.mark.filterwarnings("ignore:never achieved")
CORNERS = [Subtask(lambda s: s == 0, name="first"), Subtask(lambda s: s == 5, name="second")]
both_kinds = pytest.mark.parametrize("subtasks", [CORNERS, 3], ids=["given", "discovered"])


def agent(env=None, subtasks=CORNERS, policy="MlpPolicy", kind=SubtaskDQN, **settings):
    quick = {"batch_size": 32, "learning_starts": 20, "buffer_size": 1000, "seed": 0}
    quick["policy_kwargs"] = {"net_arch": [16]}
    return kind(policy, room() if env is None else env, subtasks, **quick | settings)


def weights(model):
    return model.policy.parameters_to_vector()


@both_kinds
def test_predict_follows_what_inspect_and_options_say(subtasks):
    model, n = agent(subtasks=subtasks, exploration_final_eps=0.5).learn(300), 4000
    seen, tables = model.inspect(np.arange(8)), model.options.tables_at(range(8))
    np.testing.assert_array_equal(seen.policy, tables.policy)
    np.testing.assert_array_equal(seen.beta, tables.termination)
    np.testing.assert_array_equal(seen.mu > 0, tables.initiation)
    for s in range(8):
        actions, state = model.predict(np.full(n, s))
        shares = np.bincount(state.option, minlength=model.n_options) / n
        np.testing.assert_allclose(shares, seen.mu[s], atol=0.03)
        np.testing.assert_array_equal(actions, seen.policy[s, state.option].argmax(1))
        running = state._replace(option=np.zeros(n, int))
        switched = model.predict(np.full(n, s), running)[1].switched
        assert switched.mean() == pytest.approx(seen.beta[s, 0], abs=0.02)
        assert model.predict(np.full(n, s), running, episode_start=True)[1].switched.all()
        best = model.predict(s, deterministic=True)[1].option[0]
        assert seen.q[s, best] == seen.q[s, tables.initiation[s]].max()


@both_kinds
def test_it_is_scored_played_and_wrapped(subtasks):
    model, env = agent(subtasks=subtasks, exploration_final_eps=1), room(max_episode_steps=20)
    result = score(model.learn(100), env, 3, seed=0, single_options=True)
    assert len(result.usage) == len(result.single_option_returns) == len(model.options)
    assert 0 < result.diversity <= 1
    first, again = (run_episode(model, env, seed=1) for _ in range(2))
    assert first.switches[0] and first.options.tolist() == again.options.tolist()
    (wrapped := SMDPWrapper(env, model.options)).reset(seed=0, options={"start": (1, 2)})
    assert wrapped.step(wrapped.action_masks().argmax())[4]["duration"] >= 1
    assert model.options[1].name == result.names[1] == ("down f1" if subtasks == 3 else "second")


@both_kinds
def test_saving_keeps_everything_and_evaluating_changes_nothing(subtasks, tmp_path):
    model = agent(subtasks=subtasks).learn(200)
    evaluating = EvalCallback(make_vec_env(lambda: room(max_episode_steps=5)), eval_freq=50)
    evaluated = agent(subtasks=subtasks).learn(200, evaluating)
    np.testing.assert_array_equal(weights(model), weights(evaluated))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "steps")
    loaded = SubtaskDQN.load(tmp_path / "model")
    np.testing.assert_equal(loaded.inspect(np.arange(8)), model.inspect(np.arange(8)))
    np.testing.assert_array_equal(loaded.times_achieved, model.times_achieved)
    assert loaded.exploration_rate == model.exploration_rate == 0.02
    loaded = SubtaskDQN.load(tmp_path / "model", room())
    loaded.load_replay_buffer(tmp_path / "steps")
    np.testing.assert_equal(loaded.replay_buffer.arrived, model.replay_buffer.arrived)
    assert loaded.learn(64)._n_updates == model._n_updates + 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("learning_rate", 0.1), ("gamma", 0.5), ("subtask_gamma", 0.5), ("tau", 1)],
        *[("n_steps", 2), ("trace_decay", 0), ("termination", 1), ("option_share", 0.9)],
        *[("train_freq", 7), ("gradient_steps", 2), ("buffer_size", 50), ("batch_size", 64)],
    ],
)
def test_a_setting_works_alike_when_given_or_assigned(name, value):
    setattr(assigned := agent(), name, value)
    given = agent(**{name: value}).learn(128)
    np.testing.assert_array_equal(weights(assigned.learn(128)), weights(given))
    assert (weights(agent().learn(128)) != weights(given)).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subtasks": -1}, "subtasks"),
        ({"subtasks": "doors"}, "list of Subtask"),
        ({"subtasks": [lambda s: True]}, "must be a Subtask"),
        ({"env": "Pendulum-v1"}, "Discrete action"),
        ({"env": SMDPWrapper(room(), primitive_options(room()))}, "vary in length"),
        ({"option_inputs": ["position"]}, "option_inputs"),
        ({"batch_size": 8}, "batch_size"),
        ({"termination": 0}, "termination"),
        ({"fourier_octaves": 3}, "fourier_octaves"),
        ({"train_freq": (1, "episode")}, "train_freq"),
        ({"policy": "CnnPolicy"}, "CnnPolicy needs image"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        agent(**settings)


@pytest.mark.parametrize("field", ["done", "reward", "initiation"])
@pytest.mark.parametrize("fail", [lambda: np.nan, lambda: 1 / 0])
def test_a_callable_that_fails_is_named(field, fail):
    broken = {"done": lambda s: False, field: lambda s, *_: fail() if s == 3 else 0}
    with pytest.raises(ValueError, match=f"the {field} of subtask 2 \\('lava'\\)"):
        agent(subtasks=[*CORNERS, Subtask(**broken, name="lava")]).learn(500)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_restarts_are_neither_learned_from_nor_counted(mode):
    """A restart pays 0, so learning from it would pull the value below 1 / (1 - γ)."""
    copies = [lambda: gym.wrappers.TimeLimit(Constant(), 3)] * 4
    envs = vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv(copies, autoreset_mode=mode))
    steps = []
    counting = Subtask(lambda s: False, reward=lambda *step: steps.append(step) or 0)
    model = agent(envs, [counting], gamma=0.5, train_freq=2, tau=0.5, learning_rate=0.02).learn(900)
    assert model.inspect(0).value[0] == pytest.approx(2, abs=0.1)
    assert len(steps) == model.num_timesteps


class Shifted(gym.Wrapper):
    """Shows a cell as an image and as coordinates, and has actions that start at 1."""

    def __init__(self):
        super().__init__(room(obs_type="coords", max_episode_steps=9))
        image = gym.spaces.Box(0, 255, (4, 5, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=image, place=self.env.observation_space)
        self.action_space = gym.spaces.Discrete(4, start=1)

    def _shown(self, place, *rest):
        image = np.zeros((4, 5, 3), np.uint8)
        image[int(place[0]), int(place[1]), 2] = 7
        return {"image": image, "place": place}, *rest

    def reset(self, **settings):
        return self._shown(*self.env.reset(**settings))

    def step(self, action):
        return self._shown(*self.env.step(action - 1))


@pytest.mark.parametrize("inputs", [None, ["image"], ["place"]])
def test_callables_see_the_envs_own_observations_and_actions(inputs, tmp_path):
    space, actions = Shifted().observation_space, set()

    def done(seen):
        assert list(seen) == (inputs or list(space)) and all(seen[k] in space[k] for k in seen)
        return seen["image"][1, 1, 2] == 7 if "image" in seen else seen["place"].sum() == 2

    subtask = Subtask(done, reward=lambda seen, action, arrived: actions.add(action) or done(seen))
    model = agent(Shifted(), [subtask], "MultiInputPolicy", option_inputs=inputs).learn(100)
    assert actions == {1, 2, 3, 4} and model.times_achieved[0] > 0
    model.save(tmp_path / "model")
    corner, _ = Shifted().reset(options={"start": (1, 1)})
    for each in model, SubtaskDQN.load(tmp_path / "model"):
        assert each.inspect(corner).beta[0, 0] == each.options[0].termination(corner) == 1
        assert int(each.predict(corner)[0]) in actions


def test_callables_see_through_a_normaliser(tmp_path):
    def done(place):
        assert (place == place.round()).all()
        return place[0] == 1

    def envs():
        return make_vec_env(lambda: room(obs_type="coords", max_episode_steps=9), 2, seed=0)

    model = agent(VecNormalize(envs()), [Subtask(done)])
    model.learn(200, lambda found, _: found["values"].shape == (2, 1)).save(tmp_path / "model")
    assert model.num_timesteps >= 200
    for each in SubtaskDQN.load(tmp_path / "model"), model.transfer(envs()).learn(40):
        assert score(each, envs(), 4, seed=0).mean_length > 0
        seen = each.inspect([[1, 2], [2, 1]])
        assert seen.beta[:, 0].tolist() == [1, 0.05]
        np.testing.assert_array_equal(seen.policy, model.inspect([[1, 2], [2, 1]]).policy)


def test_learning_does_not_depend_on_the_rewards_scale():
    def learned(scale):
        subtask = Subtask(lambda s: s == 0, reward=lambda s, a, arrived: scale * (arrived == 0))
        seen = agent(room(goal_reward=scale, step_reward=0), [subtask]).learn(400).inspect(range(8))
        return seen.q / scale, seen.policy

    (q, policy), (scaled_q, scaled_policy) = learned(1), learned(2.0**-20)
    assert q.std() > 0 and (policy == scaled_policy).all()
    np.testing.assert_allclose(scaled_q, q, atol=1e-3)


def test_exploration_waits_for_something_to_exploit():
    assert agent(Constant(), 0).learn(64).exploration_rate == 1


def test_a_loss_term_of_ones_own_is_learned_and_logged(tmp_path):
    class Mine(SubtaskDQN):
        def loss_terms(self, heads, batch):
            return super().loss_terms(heads, batch) | {"far": (heads.f - 9).square().mean()}

    (model := agent(subtasks=2, kind=Mine, learning_rate=0.1)).set_logger(
        configure(str(tmp_path), ["csv"])
    )
    plain = agent(subtasks=2, learning_rate=0.1).learn(400).representation(np.arange(8))
    assert model.learn(400).representation(np.arange(8)).mean() > plain.mean() + 0.2
    terms = "far", "controller_loss", "subtask_loss", "graph_loss", "orthogonality_loss"
    measures = "mean_duration", "termination_rate", "usage_5", "diversity"
    names = {f"train/{x}" for x in terms} | {f"options/{x}" for x in measures}
    assert names <= set((tmp_path / "progress.csv").read_text().split()[0].split(","))


def test_a_loss_that_is_not_finite_harms_no_weight():
    class Broken(SubtaskDQN):
        def loss_terms(self, heads, batch):
            return {"odd": heads.q.sum() * torch.nan}

    before = (model := agent(kind=Broken, subtasks=2)).inspect(range(8))
    with pytest.raises(ValueError, match="odd"):
        model.learn(100)
    np.testing.assert_allclose(model.inspect(range(8)).q, before.q, atol=1e-6)


def test_the_command_line_makes_it(monkeypatch):
    monkeypatch.setattr(helpers, "CORNERS", CORNERS, raising=False)
    for subtasks in 2, "tests.helpers:CORNERS":
        kind = catalog.agent_class("subtask-dqn")
        assert len(catalog.make_agent(kind, room(), 0, {"subtasks": subtasks}).options) == 6
