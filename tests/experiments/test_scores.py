"""`score`, `run_episode` and `record` report true figures, agree, and change nothing."""

import random
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from PIL import Image
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from gym_options import agents
from gym_options._running import OptionState
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments import AsTask, playing, record, run_episode, score
from gym_options.options import Option
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper
from tests.helpers import Constant, room


class Countdown(gym.Env):
    """Seven steps that pay 1.5, 2.5, ... 7.5. It hands out one array again and again."""

    observation_space, action_space = gym.spaces.Box(0, 7, (1,)), gym.spaces.Discrete(2)
    RETURN = 31.5

    def __init__(self):
        self.t = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t[:] = 0
        return self.t, {}

    def step(self, action):
        self.t += 1
        return self.t, float(self.t[0]) + 0.5, bool(self.t[0] == 7), False, {}


class Always:
    """Takes one action, whether or not observations come in batches."""

    def __init__(self, action=0, ndim=1):
        self.action, self.ndim = action, ndim

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        seen = observation["observation"] if isinstance(observation, dict) else observation
        if np.ndim(seen) > self.ndim:
            return np.array([self.action] * len(seen)), None
        return np.array(self.action), None


def in_threes(env):
    return SMDPWrapper(env, [Option(lambda x: 0, lambda x: 0, max_steps=3)] * 2, gamma=0.5)


def scaled(env):
    return wrappers.ClipReward(wrappers.NormalizeReward(env), 0, 0.1)


WRAPPED = {
    "bare": lambda env: env,
    "scaled": scaled,
    "shaped": lambda env: wrappers.TransformReward(env, lambda r: r - 9),
    "normalised": wrappers.NormalizeObservation,
    "frame skip": lambda env: wrappers.MaxAndSkipObservation(env, 2),
    "options": in_threes,
    "all at once": lambda env: scaled(in_threes(scaled(in_threes(scaled(env))))),
    "skips around options": lambda env: wrappers.MaxAndSkipObservation(in_threes(env), 2),
    "options around skips": lambda env: in_threes(wrappers.MaxAndSkipObservation(env, 2)),
}


def busy():
    return scaled(in_threes(scaled(Countdown())))


def sync(mode):
    return SyncVectorEnv([busy] * 3, autoreset_mode=mode, copy=False)


VECTORS = {
    **{f"sync {mode.value}": lambda mode=mode: sync(mode) for mode in AutoresetMode},
    **{
        f"async {mode.value}": lambda mode=mode: AsyncVectorEnv([busy] * 2, autoreset_mode=mode)
        for mode in AutoresetMode
    },
    "vector wrappers": lambda: wrappers.vector.DictInfoToList(
        wrappers.vector.NormalizeObservation(wrappers.vector.NormalizeReward(sync("NextStep")))
    ),
    "dummy": lambda: VecFrameStack(VecNormalize(DummyVecEnv([busy] * 3)), 2),
    "subprocess": lambda: VecNormalize(SubprocVecEnv([busy] * 2, "fork")),
    "adapter": lambda: VecEnvAdapter(sync("NextStep"), clip_rewards=True),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_true_figures_under_any_wrapper(name):
    env = WRAPPED[name](Countdown())
    result, episode = score(Always(), env, 2), run_episode(Always(), env)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([Countdown.RETURN] * 2, [7, 7])
    assert (result.returns.dtype, result.lengths.dtype) == (np.float64, np.int64)
    assert episode.rewards.tolist() == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5] and not episode.cut
    assert len(episode.actions) == len(episode.options) == len(episode.switches) == 7
    assert name == "normalised" or episode.observations.ravel().tolist() == list(range(8))
    assert result.mean_duration == (7 / episode.switches.sum() if episode.switches.any() else 1)
    assert not {"step", "reset"} & {*vars(env), *vars(env.unwrapped)}


@pytest.mark.parametrize("name", VECTORS)
def test_true_figures_in_any_vector_env(name):
    env = VECTORS[name]()
    result, cut = score(Always(1), env, 7), score(Always(1), env, 5, max_steps=4)
    env.close()
    assert (result.returns.tolist(), result.lengths.tolist()) == ([Countdown.RETURN] * 7, [7] * 7)
    assert (result.usage.tolist(), result.mean_duration, result.n_cut) == ([0, 1], 7 / 3, 0)
    assert (cut.returns.tolist(), cut.lengths.tolist(), cut.n_cut) == ([12] * 5, [4] * 5, 5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("adapted", [False, True])
def test_true_figures_in_a_native_vector_env(mode, adapted):
    env = gym.make_vec("GridWorld-v0", 3, layout="S...G", step_reward=-2, autoreset_mode=mode)
    env = (
        VecEnvAdapter(env, clip_rewards=True) if adapted else wrappers.vector.ClipReward(env, 0, 1)
    )
    result = score(Always(3, ndim=0), env, 8)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([-5] * 8, [4] * 8)


def test_a_deliberation_cost_is_no_part_of_the_return():
    env, model = AugmentedStateWrapper(Countdown(), 3, deliberation_cost=1), Always([1, 1, 0])
    result = score(model, env, 1)
    assert (result.mean_return, result.usage.tolist()) == (Countdown.RETURN, [0, 1, 0])
    assert run_episode(model, env).options.tolist() == [1] * 7


def test_wrappers_can_be_made_part_of_the_task():
    doubled = wrappers.TransformReward(Countdown(), lambda r: 2 * r)
    assert score(Always(), scaled(AsTask(doubled)), 1).mean_return == 2 * Countdown.RETURN

    class Replacing(gym.Wrapper):
        def step(self, action):
            return self.env.t, 1.0, True, False, {}

    with pytest.raises(ValueError, match="AsTask"):
        score(Always(), Replacing(Countdown()), 1)


def test_a_lost_life_ends_no_episode():
    class Arcade(Countdown):
        ale = property(lambda self: self)

        def lives(self):
            return 3 - int(self.t[0]) // 2

    result = score(Always(), DummyVecEnv([lambda: EpisodicLifeEnv(Arcade())]), 2)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([Countdown.RETURN] * 2, [7, 7])
    assert len(run_episode(Always(), EpisodicLifeEnv(Arcade()))) == 7


@pytest.mark.parametrize("kind", ["OptionCritic", "TabularOptionCritic"])
def test_the_three_agree_and_every_option_has_a_share(kind, tmp_path):
    if kind == "OptionCritic":
        model = agents.OptionCritic("MlpPolicy", room(), 5, initiation=lambda s: [1, 1, 0, 0, 0])
    else:
        model = agents.TabularOptionCritic(room(), 5)
    env = room(render_mode="rgb_array", max_episode_steps=6)
    result, episodes = score(model, env, 3, seed=4), record(model, env, tmp_path / "a.gif", 3, 4)
    options = np.concatenate([episode.options for episode in episodes])
    np.testing.assert_allclose(result.returns, [episode.rewards.sum() for episode in episodes])
    np.testing.assert_allclose(result.usage, np.bincount(options, minlength=5) / len(options))
    assert result.mean_duration == len(options) / sum(x.switches.sum() for x in episodes)
    np.testing.assert_equal(vars(run_episode(model, env, 4)), vars(episodes[0]))


@pytest.mark.parametrize("vector", [None, SyncVectorEnv, AsyncVectorEnv, DummyVecEnv])
def test_the_masks_are_those_of_the_env_being_played(vector):
    def make(allowed):
        starts = [lambda x, o=o: o == allowed and x[0] < 7 for o in range(2)]
        return SMDPWrapper(Countdown(), [Option(lambda x: 0, lambda x: 1, s) for s in starts])

    env = make(1) if vector is None else vector([lambda: make(1)] * 2)
    assert score(agents.SMDPPPO("MlpPolicy", make(0)), env, 4).usage.tolist() == [0, 1]
    env.close()


def test_an_endless_episode_is_never_passed_off_as_whole(monkeypatch):
    monkeypatch.setattr(playing, "ENDLESS_STEPS", 50)
    model = Always(ndim=0)
    with pytest.raises(ValueError, match=r"not ended after 50 steps.*max_steps"):
        score(model, Constant())
    with pytest.raises(ValueError, match="no time limit"):
        score(model, gym.make_vec("FourRooms-v0", 2, goal=[], max_episode_steps=-1))
    with pytest.warns(UserWarning, match="cut after 50 steps"):
        assert run_episode(model, Constant()).cut
    assert score(model, wrappers.TimeLimit(Constant(), 60), 1).mean_length == 60
    episode = run_episode(model, in_threes(Constant()), max_steps=4)
    assert (len(episode), len(episode.observations), episode.cut) == (4, 5, True)


def test_statistics_of_normalisers_stand_still():
    single = wrappers.NormalizeReward(inner := wrappers.NormalizeObservation(Countdown()))
    vector = wrappers.vector.NormalizeObservation(SyncVectorEnv([lambda: single]))
    remote = AsyncVectorEnv([lambda: single])
    stacked = VecFrameStack(middle := VecNormalize(DummyVecEnv([Countdown])), 2)
    for env in single, vector, remote, stacked:
        score(Always(), env, 2)
    moved = inner.obs_rms, single.return_rms, vector.obs_rms, middle.obs_rms, middle.ret_rms
    assert max(x.count for x in [*moved, *remote.call("obs_rms")]) < 1
    assert all([inner.update_running_mean, middle.training, *remote.call("update_running_mean")])
    remote.close()


def test_a_model_sees_any_env_through_its_own_normaliser():
    def cart():
        return make_vec_env("CartPole-v1", 1)

    model = PPO("MlpPolicy", VecNormalize(cart()), n_steps=128, seed=0).learn(256)
    fresh = VecNormalize(cart())
    envs = [model.env, fresh, VecNormalize(cart(), norm_obs=False), gym.make("CartPole-v1")]
    assert len({tuple(score(model, env, 4, True, seed=0).lengths) for env in envs}) == 1
    assert fresh.obs_rms.count < 1
    with pytest.raises(ValueError, match="same depth"):
        score(model, VecFrameStack(cart(), 2))


def carts(**settings):
    return VecFrameStack(VecNormalize(make_vec_env("CartPole-v1", 2, seed=0, **settings)), 2)


def drifting():
    rng = np.random.default_rng(0)
    return [Option(lambda s: int(rng.integers(4)), lambda s: 0.3, max_steps=9)] * 2


TRAINEES = {
    "A2C": lambda: A2C("MlpPolicy", carts(), seed=0),
    "A2C, in processes": lambda: A2C(
        "MlpPolicy",
        carts(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}),
        seed=0,
    ),
    "DQN": lambda: DQN("MlpPolicy", room(), learning_starts=20, exploration_final_eps=0.5, seed=0),
    "A2C with options": lambda: A2C(
        agents.OptionCriticPolicy, AugmentedStateWrapper(room(), 2), seed=0
    ),
    "A2OC": lambda: agents.A2OC("MlpPolicy", gym.make_vec("FourRooms-v0", 2), seed=0),
    "robot": lambda: agents.A2OC(
        "MlpPolicy", gym.make("ColoredRooms-v0", max_episode_steps=25), seed=0
    ),
    "compiled": lambda: agents.QLearning(room(move_goal_after=4), seed=0),
    "stepped": lambda: agents.QLearning(scaled(room()), seed=0),
    "callables": lambda: agents.SMDPQLearning(room(), drifting(), seed=0),
}


@pytest.mark.parametrize("name", TRAINEES)
def test_scoring_on_the_training_env_leaves_the_training_as_it_was(name):
    def trained(scored):
        model = TRAINEES[name]()
        for seed in 1, None, None:
            if scored:
                score(model, model.env, 2, seed=seed)
            model.learn(60, reset_num_timesteps=False)
        model.env.close()
        if isinstance(model, agents.QLearning | agents.SMDPQLearning):
            return model.q_values, model.predict(np.zeros(20, int))[0]
        return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().numpy()

    np.testing.assert_equal(trained(scored=True), trained(scored=False))


def test_training_starts_a_new_episode_where_the_env_cannot_be_put_back():
    env = Countdown()
    env.simulator = threading.Event()
    model = A2C("MlpPolicy", env).learn(5)
    score(model, env, 1)
    assert model._last_obs.tolist() == [[0]] == [env.t.tolist()]


@pytest.mark.parametrize("kind", [PPO, DQN, agents.OptionCritic])
def test_a_seed_fixes_the_result_and_no_seed_does_not(kind):
    env = room(slip_prob=0, layout="S....G")
    model = kind("MlpPolicy", env, seed=0)
    model.exploration_rate = 1.0
    before = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002
    for played in env, room(slip_prob=0, layout="S....G"):
        seeded, unseeded = (
            {tuple(score(model, played, 4, seed=seed).lengths) for _ in range(2)}
            for seed in (3, None)
        )
        assert (len(seeded), len(unseeded)) == (1, 2)
    after = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002
    np.testing.assert_equal(after, before)


def test_a_gif_shows_what_was_drawn(tmp_path):
    model, settings = agents.TabularOptionCritic("FourRooms-v0"), {"seed": 0, "max_steps": 40}
    record(model, gym.make("FourRooms-v0", render_mode="rgb_array"), tmp_path / "a.gif", **settings)
    run_episode(model, env := gym.make("FourRooms-v0", render_mode="rgb_array_list"), **settings)
    drawn = env.render()
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames == len(drawn)
        for i in 0, 1, len(drawn) - 1:
            film.seek(i)
            error = np.abs(np.asarray(film.convert("RGB"), int) - drawn[i]).max(axis=2)
            assert error.max() < 40 and (error > 0).mean() < 0.01


def test_as_task_says_where_it_goes_in_a_vector_env():
    with pytest.raises(ValueError, match="around each copy"):
        AsTask(gym.make_vec("FourRooms-v0", 2))


@pytest.mark.parametrize("max_steps", [7, 2999, 3001])
def test_a_long_episode_credits_each_skipped_frame_to_its_option(max_steps):
    class Thrice(gym.Wrapper):
        def step(self, action):
            return [self.env.step(action) for _ in range(3)][-1]

    class Counting:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            t = 0 if state is None else state.carried[0] + 1
            return 0, OptionState(np.array([t // 2 % 5]), np.array([t % 2 == 0]), np.array([t]))

    env = Thrice(gym.make("GridWorld-v0", layout="S.", goal=[], max_episode_steps=-1))
    episode, step = run_episode(Counting(), env, max_steps=max_steps), np.arange(max_steps)
    assert episode.cut and len(episode.observations) == max_steps + 1
    assert episode.options.tolist() == (step // 6 % 5).tolist()
    assert episode.switches.tolist() == (step % 6 == 0).tolist()


@pytest.mark.parametrize("kind", ["OptionCritic", "TabularOptionCritic", "SubtaskDQN"])
def test_what_was_learned_on_other_states_is_refused_before_a_step(kind):
    def errands(length, **more):
        return gym.make("Errands-v0", layout=["." * length], landmarks=[(0, 0), (0, 2)], **more)

    policy = [] if kind == "TabularOptionCritic" else ["MultiInputPolicy"]
    model = getattr(agents, kind)(*policy, errands(5), option_inputs=["position"])
    for other in errands(4), errands(5, route=(1, 0, 1)):
        with pytest.raises(ValueError, match=r"learned on .* but env observes .* use transfer"):
            score(model, other, 1)
    for options in model.options, [model.options[1]]:
        SMDPWrapper(errands(5, route=(1, 0, 1)), options)
        with pytest.raises(ValueError, match=r"options learned on .*Discrete\(5\).*Discrete\(4\)"):
            SMDPWrapper(errands(4), options)


@pytest.mark.parametrize("copies", [2, 3, 4])
def test_options_are_measured_in_a_vector_env_of_tuples(copies):
    agent = agents.TabularOptionCritic("Blackjack-v1", seed=0).learn(2000)
    result = score(agent, gym.make_vec("Blackjack-v1", copies), 16, seed=0, single_options=True)
    assert 0 < result.diversity <= 1 and set(result.returns) <= {-1, 0, 1}
