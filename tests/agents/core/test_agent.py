"""The interface of the tabular and linear agents, and their two drivers."""

import _thread
import csv
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor

from gym_options import agents
from gym_options.discovery import hallway_options
from gym_options.envs.grid import FourRooms
from gym_options.experiments import run_episode, score
from gym_options.features import OneHot, TileCoding, robot_features
from gym_options.kernels import uncompiled
from gym_options.options import Option, primitive_options, random_options
from tests.agents.cases import OPTIONS, PHI, assert_same, every_agent, make
from tests.helpers import FIXTURES, ROOM, Constant, Stepped, offset, room


@every_agent
def test_both_drivers_do_the_same(name):
    settings = {"layout": ROOM, "slip_prob": 0, "max_episode_steps": 9}
    compiled, stepped = make(name, room(**settings)), make(name, Stepped(room(**settings)))
    assert compiled.compiled and not stepped.compiled
    assert_same(compiled.learn(2000), stepped.learn(2000))


@every_agent
@pytest.mark.parametrize("wrap", [lambda env: env, Stepped])
@pytest.mark.parametrize("first", [103, 2003])
def test_save_load_and_continue_equals_an_unbroken_run(name, wrap, first, tmp_path):
    def env():
        return wrap(room(move_goal_after=40))

    unbroken = make(name, env()).learn(4000)
    make(name, env()).learn(first).save(tmp_path / "agent")
    resumed = (
        type(unbroken)
        .load(tmp_path / "agent", env())
        .learn(4000 - first, reset_num_timesteps=False)
    )
    assert_same(resumed, unbroken)
    assert resumed.num_timesteps == 4000
    assert resumed.env.unwrapped.goal == unbroken.env.unwrapped.goal != (3, 3)
    assert (
        make(name, env(), seed=1).learn(4000).episode_lengths.tolist()
        != unbroken.episode_lengths.tolist()
    )
    assert type(unbroken).load(tmp_path / "agent.npz").predict(np.arange(8))[0].shape == (8,)


@pytest.mark.parametrize("env_id", ["ColoredRooms-v0", "MountainCar-v0", "Taxi-v4"])
def test_resuming_elsewhere(env_id, tmp_path):
    env = gym.make(env_id)
    features = {
        "C": robot_features,
        "M": lambda: TileCoding(env.observation_space),
        "T": lambda: OneHot(500),
    }[env_id[0]]()
    unbroken, broken = (
        agents.SMDPTDC(env_id, random_options(env, 2), features, trace_decay=0.5, seed=0)
        for _ in range(2)
    )
    broken.learn(1234).save(tmp_path / "agent")
    unbroken.learn(2000)
    for resumed in agents.SMDPTDC.load(tmp_path / "agent", env), pickle.loads(pickle.dumps(broken)):
        assert_same(resumed.learn(766, reset_num_timesteps=False), unbroken)


def test_only_known_envs_are_compiled():
    class Renamed(FourRooms):
        pass

    class Changed(FourRooms):
        def step(self, action):
            return super().step(0)

    patched = FourRooms()
    patched.reset = lambda **settings: (0, {})
    assert all(
        agents.QLearning(env).compiled
        for env in (Renamed(), "FrozenLake-v1", "Taxi-v4", "CliffWalking-v1")
    )
    assert not any(
        agents.QLearning(env).compiled
        for env in (Changed(), patched, Monitor(room()), gym.make("Taxi-v4", fickle_passenger=True))
    )
    tripled = gym.wrappers.TransformReward(gym.make("GridWorld-v0", layout="SG"), lambda r: 3 * r)
    assert agents.QLearning(tripled, seed=0).learn(2000).q_values[0, 3] == pytest.approx(3)


def test_a_goal_set_between_calls_is_learned():
    agent = agents.QLearning(env := room(slip_prob=0), seed=0).learn(5000)
    env.reset(options={"goal": (1, 1)})
    assert agent.learn(5000, reset_num_timesteps=False).predict(1, deterministic=True)[0] == 2


def test_counts():
    agent = agents.TabularOptionCritic(room(), seed=0).learn(total_episodes=5000)
    assert (len(agent.episode_lengths), agent.episode_lengths.sum()) == (5000, agent.num_timesteps)
    np.testing.assert_allclose(agent.episode_returns, 1.1 - 0.1 * agent.episode_lengths, atol=1e-12)
    assert len(agent.learn(total_episodes=7, progress_bar=True).episode_lengths) == 5007
    assert agent.learn(10).num_timesteps == 10


@every_agent
def test_what_an_agent_hands_out_is_a_copy(name):
    agent, twin = (make(name, room()).learn(500) for _ in range(2))
    names = ["episode_lengths", "episode_returns", "q_values", "weights"]
    names += {"TabularOptionCritic": ["mu"], "ActorCritic": ["policy"]}.get(name, [])

    def handed_out():
        arrays = [getattr(agent, x) for x in names if hasattr(agent, x)]
        return [*arrays, agent.option_statistics["usage"]]

    kept, before = handed_out(), [array.copy() for array in handed_out()]
    for array in handed_out():
        assert array.dtype in (np.int64, np.float64)
        array[...] = 7
    assert_same(agent.learn(500), twin.learn(500))
    np.testing.assert_equal(kept, before)


@pytest.mark.parametrize("name", ["SMDPQLearning", "IntraOptionQLearning"])
def test_assigned_weights_are_learned_from(name):
    agent = make(name, room())
    agent.weights = weights = np.random.default_rng(0).normal(size=agent.weights.shape)
    agent.learning_rate = 0.0
    np.testing.assert_allclose(agent.learn(1).q_values, weights)


def test_callbacks_count_steps_and_leave_the_run_alone(tmp_path):
    evaluation = callbacks.EvalCallback(
        Monitor(room()), eval_freq=1000, log_path=tmp_path, best_model_save_path=tmp_path, verbose=0
    )
    watched = make("TabularOptionCritic", room()).learn(
        3500, [evaluation, callbacks.CheckpointCallback(1500, tmp_path)]
    )
    assert evaluation.evaluations_timesteps == [1000, 2000, 3000]
    assert type(watched).load(tmp_path / "rl_model_3000_steps.zip").num_timesteps == 3000
    assert_same(watched, make("TabularOptionCritic", room()).learn(3500))
    assert (
        len(
            make("Sarsa", room())
            .learn(10**6, callbacks.StopTrainingOnMaxEpisodes(7))
            .episode_lengths
        )
        == 7
    )


def test_predict_carries_each_envs_option():
    env = gym.make("FourRooms-v0")
    agent = agents.IntraOptionQLearning(
        env, options := hallway_options(env) + primitive_options(env), seed=0
    ).learn(2e5)
    assert evaluate_policy(agent, make_vec_env("FourRooms-v0", 4, seed=0), 20)[0] == 1
    _, state = agent.predict(np.array([0, 1]))
    state = state._replace(option=np.array([0, 0]))
    _, state = agent.predict(np.array([0, 103]), state, np.array([False, True]))
    assert (state.switched.tolist(), state.option[0]) == ([False, True], 0)
    assert options.initiation[103, state.option[1]]


def test_deterministic_options_still_end():
    agent = agents.TabularOptionCritic(Constant(), 1)
    agent._memory.options.termination[:] = -2  # beta = 0.12, so the median duration is 6.
    assert np.flatnonzero(
        run_episode(agent, Constant(), deterministic=True, max_steps=13).switches
    ).tolist() == [0, 6, 12]


def test_callable_options_on_a_continuous_env(tmp_path):
    env = gym.make("MountainCarContinuous-v0")
    options = [
        Option(lambda x, f=f: np.array([f]), lambda x, f=f: x[1] * f < 0, max_steps=60)
        for f in (-1.0, 1.0)
    ]
    agent = agents.SMDPTDC(env, options, TileCoding(env.observation_space), seed=0).learn(20_000)
    assert score(agent, env, 3, True, seed=0).mean_return > 85
    agent.save(tmp_path / "agent")
    with pytest.raises(ValueError, match="pass options= to load"):
        agents.SMDPTDC.load(tmp_path / "agent")
    np.testing.assert_array_equal(
        agents.SMDPTDC.load(tmp_path / "agent", options=options).weights, agent.weights
    )


def test_spaces_that_start_at_one():
    env = offset(room())
    for agent in (
        agents.TabularOptionCritic(env, seed=0),
        agents.SMDPQLearning(env, primitive_options(env), seed=0),
    ):
        assert score(agent.learn(20_000), env, 100, seed=0).mean_length < 4


@pytest.mark.parametrize("wrap", [lambda env: env, Stepped])
def test_ctrl_c_leaves_a_usable_model(wrap):
    agent = make("TabularOptionCritic", wrap(room())).learn(10)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1e12)
    assert agent.learn(total_episodes=200).episode_lengths[-200:].mean() < 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agents.QLearning("CartPole-v1"), "Discrete observation space"),
        (lambda: agents.TabularOptionCritic(room(), 0), "n_options"),
        (lambda: agents.TabularOptionCritic(room(), advantage="td"), "advantage must be one of"),
        (lambda: agents.TabularOptionCritic.from_preset("paper", room()), "'thesis'"),
        (lambda: agents.Sarsa(room(), epsilon=2), "epsilon"),
        (lambda: agents.TDC("FourRooms-v0", PHI), "features are for 8 states"),
        (lambda: agents.TDC("MountainCar-v0", robot_features()), "features take 7 numbers"),
        (lambda: agents.SMDPQLearning("FourRooms-v0", OPTIONS), "8 states"),
        (
            lambda: agents.SMDPQLearning(
                room(), [Option(lambda s: 0, lambda s: 1, lambda s: s != 2)]
            ),
            "state 2",
        ),
        (lambda: agents.TD(room(), behaviour=[0] * 8), "behaviour never"),
        (lambda: agents.QLearning(room()).learn(), "total_timesteps or total_episodes"),
        (lambda: agents.QLearning(room()).predict(8), "not all in"),
        (
            lambda: agents.QLearning(
                gym.wrappers.TransformObservation(room(), lambda s: s + 99, None)
            ).learn(9),
            "outside",
        ),
        (lambda: agents.SMDPLSTD(room(), None, np.ones((8, 30_000))), "too large"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@every_agent
def test_nan_reward(name):
    with pytest.raises(ValueError, match="reward nan"):
        make(name, gym.wrappers.TransformReward(room(), lambda r: float("nan"))).learn(100)


@every_agent
def test_uncompiled_rules_do_the_same(name):
    compiled = make(name, room()).learn(300)
    with uncompiled():
        plain = make(name, room()).learn(300)
        assert plain.predict(np.arange(8))[0].shape == (8,)
    np.testing.assert_array_equal(plain.episode_lengths, compiled.episode_lengths)
    for key, array in plain._arrays.items():
        np.testing.assert_allclose(array.tolist(), compiled._arrays[key].tolist(), atol=1e-9)


def test_the_rest_of_sb3s_callbacks(tmp_path):
    agent = make("TabularOptionCritic", room())
    agent.set_logger(configure(str(tmp_path), ["csv"]))
    bar = callbacks.ProgressBarCallback()
    agent.learn(25_000, [callbacks.LogEveryNTimesteps(10_000), bar])
    with (tmp_path / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["time/total_timesteps"] for row in rows] == ["10000", "20000"]
    twin = make("TabularOptionCritic", room()).learn(20_000)
    assert float(rows[1]["rollout/ep_len_mean"]) == twin.episode_lengths[-100:].mean()
    assert float(rows[1]["options/mean_duration"]) == twin.option_statistics["mean_duration"]
    assert bar.pbar.n == bar.n_calls == 25_000
    good = callbacks.StopTrainingOnRewardThreshold(0)
    evaluation = callbacks.EvalCallback(Monitor(room()), good, eval_freq=500, verbose=0)
    assert agent.learn(10**6, evaluation).num_timesteps == 500


def test_the_log_keeps_the_latest_episodes(tmp_path):
    whole, short = (make("QLearning", room()) for _ in range(2))
    short.keep_episodes = 1000
    for agent in whole, short:
        agent.learn(500_000)
    kept = len(short.episode_returns)
    assert 1000 <= kept < 35_000 and short.num_episodes == len(whole.episode_returns) > 100_000
    np.testing.assert_array_equal(short.episode_returns, whole.episode_returns[-kept:])
    short.save(tmp_path / "agent")
    loaded = type(short).load(tmp_path / "agent", room())
    assert_same(loaded, short)
    assert len(loaded.learn(total_episodes=60_000).episode_lengths) >= 60_000


def test_load_takes_a_new_seed(tmp_path):
    make("QLearning", room()).learn(100).save(tmp_path / "agent")
    a, b, again = (
        agents.QLearning.load(tmp_path / "agent", room(), seed=seed).learn(500)
        for seed in (1, 2, 1)
    )
    assert_same(a, again)
    assert not np.array_equal(a.q_values, b.q_values)


@pytest.mark.parametrize(
    ("saver", "loader"),
    [
        ("Sarsa-index", "QLearning"),
        ("ActorCritic-index", "TabularOptionCritic"),
        ("IntraOptionQLearning-index", "SMDPQLearning"),
        ("IntraOptionTD-index", "AugmentedTD"),
        ("TDC-car", "SMDPTDC"),
    ],
)
def test_another_agents_file_is_refused(saver, loader, tmp_path):
    name = saver.split("-")[0]
    make(name, room()).save(tmp_path / "agent")
    for path in tmp_path / "agent", FIXTURES / "format-1" / saver:
        with pytest.raises(ValueError, match=f"saved by {name}, not by {loader}"):
            getattr(agents, loader).load(path)
