import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from gym_options import FiniteMDP, planning
from gym_options.options import Option, TabularOptions, primitive_options, tabulate
from gym_options.wrappers import AugmentedMDPWrapper, AugmentedStateWrapper, SMDPWrapper
from tests.helpers import Constant, random_tables, room


def right(**settings):
    return Option(lambda s: 3, lambda s: 0, **settings)


def corridor(options, limit=100, render_mode=None, **settings):
    env = gym.make(
        "GridWorld-v0",
        layout="S.....G",
        step_reward=1,
        goal_reward=10,
        max_episode_steps=limit,
        render_mode=render_mode,
    )
    env = SMDPWrapper(env, options, gamma=0.5, **settings)
    env.reset(seed=0)
    return env


def test_one_step_runs_one_option():
    env = corridor([right(max_steps=4)], record_transitions=True)
    state, reward, terminated, _, info = env.step(0)
    assert (state, reward, terminated, info["duration"], info["discount"]) == (
        4,
        1.875,
        False,
        4,
        1 / 16,
    )
    assert [(t.observation, t.action, t.next_observation) for t in info["transitions"]] == [
        (s, 3, s + 1) for s in range(4)
    ]
    state, reward, terminated, _, info = env.step(0)
    assert (state, reward, terminated, info["duration"], info["undiscounted_reward"]) == (
        6,
        6,
        True,
        2,
        11,
    )
    assert corridor([right()], limit=2).step(0)[:4] == (2, 1.5, False, True)


def test_nested_options_and_memory():
    starts = []
    pair = right(max_steps=2, on_start=starts.append)
    assert corridor([Option(lambda s: pair, lambda s: s >= 3)]).step(0)[0] == 4
    assert starts == [0, 2]
    assert corridor([Option(lambda s: pair, lambda s: 0, max_steps=3)]).step(0)[0] == 3
    stacked = SMDPWrapper(
        corridor([pair]), [Option(lambda s: 0, lambda s: 0, max_steps=2)], gamma=0.5
    )
    stacked.reset()
    state, reward, _, _, info = stacked.step(0)
    assert (state, reward, info["duration"], info["discount"], info["undiscounted_reward"]) == (
        4,
        1.875,
        4,
        1 / 16,
        4,
    )


def test_masks_under_both_conventions():
    env = corridor([right(max_steps=1), right(initiation=lambda s: s == 1, name="late")])
    with pytest.raises(ValueError, match=r"option 1 \('late'\) cannot start at the observation 0"):
        env.step(1)
    mask = env.step(0)[4]["action_mask"]
    assert (mask.dtype, mask.tolist(), env.action_masks().dtype) == (np.int8, [1, 1], bool)


def test_every_primitive_frame_is_rendered():
    env = corridor([right(max_steps=4)], render_mode="rgb_array_list")
    env.step(0)
    assert len({frame.tobytes() for frame in env.render()}) == 5


@pytest.mark.parametrize("kind", ["sync", "async", "subproc"])
def test_vector_envs_with_lambdas(kind):
    def make():
        options = [
            Option(lambda s: 3, lambda s: s == 2),
            Option(lambda s: 2, lambda s: 1, lambda s: s > 0),
        ]
        return SMDPWrapper(gym.make("GridWorld-v0", layout="S...G"), options)

    if kind == "subproc":
        envs = SubprocVecEnv([make] * 2, "fork")
        assert envs.get_attr("smdp")[0].initiations(0).tolist() == [1, 0]
    else:
        envs = (
            gym.vector.SyncVectorEnv([make] * 2)
            if kind == "sync"
            else gym.vector.AsyncVectorEnv([make] * 2, context="spawn")
        )
    envs.reset()
    assert envs.step(np.array([0, 0]))[0].tolist() == [2, 2]
    assert np.all(
        envs.env_method("action_masks") if kind == "subproc" else envs.call("action_masks")
    )
    envs.close()


def mean_return(env, act, episodes=5000, gamma=0.9):
    returns = np.zeros(episodes)
    env.reset(seed=0)
    for episode in range(episodes):
        observation, discount, done = env.reset()[0], 1.0, False
        while not done and discount > 1e-4:
            observation, reward, done, _, info = env.step(act(observation))
            returns[episode] += discount * reward
            discount *= info.get("discount", gamma)
    return pytest.approx(returns.mean(), abs=4 * returns.std() / episodes**0.5)


@pytest.mark.parametrize(
    "kind", ["call_and_return", "polling", "interruption", "augmented mdp", "augmented state"]
)
def test_sampled_returns_match_planning(kind):
    env, rng = room(), np.random.default_rng(0)
    mdp = FiniteMDP.from_env(env, 0.9)
    options = TabularOptions(
        np.tile(np.eye(4)[1:] * 0.8 + 0.05, (8, 1, 1)), rng.uniform(0, 0.3, (8, 3))
    )
    mu, cost = random_tables(mdp)[1], 0.2 * (kind == "augmented state")

    def draw(p):
        return int(p.cumsum().searchsorted(rng.random()))

    def triple(seen):
        s, o = seen["observation"], seen["option"]
        ends = o == 3 or rng.random() < options.termination[s, o]
        chosen = draw(mu[s])
        return np.array([ends, chosen, draw(options.policy[s, chosen if ends else o])])

    if kind == "augmented mdp":
        sampled = mean_return(
            AugmentedMDPWrapper(env, options, mu),
            lambda x: draw(options.policy[x["observation"], x["option"]]),
        )
    elif kind == "augmented state":
        sampled = mean_return(AugmentedStateWrapper(env, 3, cost), triple, 2000)
    else:
        extra = (
            {"q": planning.evaluate_options(mdp, options, mu), "mu": mu}
            if kind == "interruption"
            else {}
        )
        sampled = mean_return(SMDPWrapper(env, options, 0.9, kind, **extra), lambda s: draw(mu[s]))
    q = planning.evaluate_options(
        mdp, options, mu, "call_and_return" if "augmented" in kind else kind, cost
    )
    assert mdp.start @ (mu * q).sum(axis=1) == sampled


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped")
def test_wrappers_pass_the_checker():
    options, mu = random_tables(FiniteMDP.from_env(room()))
    for env in (
        SMDPWrapper(room(), options),
        AugmentedMDPWrapper(room(), options, mu),
        AugmentedStateWrapper(room(), 3),
    ):
        check_env(env, skip_render_check=True)
        assert type(gym.make(env.spec)) is type(env)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (
            Option(lambda s: 0, lambda s: 1.5, name="x"),
            r"termination of option 0 \('x'\) must be in \[0, 1\]",
        ),
        (Option(lambda s: 0, lambda s: float("nan")), "termination of option 0"),
        (Option(lambda s: 2, lambda s: 1), "option 0 returned the action 2"),
        (Option(lambda s: 0, lambda s: 0), "option 0 has not ended after max_duration=100000"),
        (Option(lambda s: 0, lambda s: 1, lambda s: False), "no option can start"),
    ],
)
def test_bad_options(option, message):
    env = SMDPWrapper(Constant(), [option])
    with pytest.raises(ValueError, match=message):
        env.reset()
        env.step(0)


def test_options_of_the_wrong_size():
    with pytest.raises(ValueError, match="8 states"):
        SMDPWrapper(gym.make("FourRooms-v0"), primitive_options(room()))
    with pytest.raises(ValueError, match="n_options"):
        AugmentedStateWrapper(room(), 0)


def test_tables_are_read_as_the_planners_read_them():
    space = gym.spaces.Discrete(8, start=1)
    env = gym.wrappers.TransformObservation(room(), lambda s: s + 1, space)
    table = TabularOptions(np.eye(4)[np.arange(8) % 4, None], np.ones((8, 1)))
    wrapped = SMDPWrapper(env, table)
    assert [wrapped.options[0].policy(s) for s in range(1, 9)] == [0, 1, 2, 3] * 2
    joined = TabularOptions([[[1, 0, 0, 0]]], [[1]]) + tabulate(table, env)
    assert [joined[1].policy(s) for s in range(1, 9)] == [0, 1, 2, 3] * 2
    for other in env, gym.make("FourRooms-v0"):
        with pytest.raises(ValueError, match=r"tables for the states Discrete\(8\)"):
            SMDPWrapper(other, [*table, right()])


def test_the_augmented_mdp_may_be_cut_off_where_no_option_starts():
    env = gym.make("GridWorld-v0", layout="S..G", max_episode_steps=1)
    env = AugmentedMDPWrapper(env, [Option(lambda s: 3, 1, lambda s: s == 0)], lambda s: 0)
    env.reset(seed=0)
    assert env.step(3)[:4] == ({"observation": 1, "option": 0}, 0, False, True)


def test_max_duration_counts_the_primitive_steps_of_nested_options():
    inner = corridor([Option(lambda s: 0, max_steps=5)])
    env = SMDPWrapper(inner, [Option(lambda s: 0)], gamma=0.5, max_duration=8)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="max_duration=8"):
        env.step(0)
    assert inner.step(0)[4]["duration"] == 5 and inner.get_wrapper_attr("_elapsed_steps") == 15
