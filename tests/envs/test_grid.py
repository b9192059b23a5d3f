import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from gym_options import FiniteMDP
from gym_options.envs.vec_env import VecEnvAdapter
from tests.helpers import room

GRIDS = ["GridWorld-v0", "FourRooms-v0", "HallwayGrid-v0"]
EVERY = [(i, {"obs_type": t}) for i in GRIDS for t in ("index", "coords", "pixels")] + [
    ("ColoredRooms-v0", {})
]
WITH_TASKS = [
    *(("Errands-v0", {"obs_type": t}) for t in ("index", "coords", "pixels")),
    ("Errands-v0", {"route": (1, 2, 3, 0, 2, 1)}),
    ("TMaze-v0", {}),
]


@pytest.mark.parametrize(("env_id", "settings"), EVERY + WITH_TASKS)
def test_checkers_give_no_warning(env_id, settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id, **settings).unwrapped)
        check_sb3_env(gym.make(env_id, **settings))


@pytest.mark.parametrize(("env_id", "settings"), EVERY + WITH_TASKS)
def test_copies_go_on_alike(env_id, settings):
    env = gym.make(env_id, **settings)
    env.reset(seed=0)
    env.step(0)
    runs = [
        [e.step(t % 3 % e.action_space.n)[:3] for t in range(50)]
        for e in (pickle.loads(pickle.dumps(env)), copy.deepcopy(env), env)
    ]
    np.testing.assert_equal(runs[0], runs[2])
    np.testing.assert_equal(runs[1], runs[2])


def landing(env, start, action):
    grid, cells = env.unwrapped, {}
    for p, state, _, _ in grid.P[grid.layout.state(start)][action]:
        cells[grid.layout.cell(state)] = cells.get(grid.layout.cell(state), 0) + p
    return cells


@pytest.mark.parametrize(
    ("slip", "action", "expected"),
    [
        ("neighbor", 0, {(1, 1): 1}),
        ("neighbor", 3, {(1, 2): 0.85, (2, 1): 0.15}),
        ("other", 0, {(1, 1): 0.8, (1, 2): 0.1, (2, 1): 0.1}),
        ("extra_step", 0, {(1, 1): 1}),
        ("extra_step", 3, {(1, 2): 0.7, (1, 1): 0.1, (1, 3): 0.1, (2, 2): 0.1}),
    ],
)
def test_slips_in_a_corner(slip, action, expected):
    assert landing(
        gym.make("FourRooms-v0", slip=slip, slip_prob=0.3), (1, 1), action
    ) == pytest.approx(expected)


def test_a_step_pays_one_reward():
    env = gym.make("HallwayGrid-v0", slip_prob=0)
    for start, action, outcome in [
        ((1, 1), 0, (-3, False)),
        ((1, 1), 1, (-1, False)),
        ((15, 14), 3, (10, True)),
    ]:
        env.reset(options={"start": start})
        assert env.step(action)[1:3] == outcome


@pytest.mark.parametrize("slip", ["neighbor", "other", "extra_step"])
@pytest.mark.parametrize("vector", [False, True])
def test_samples_follow_the_model(slip, vector):
    env, n = room(slip=slip), 20_000
    mdp = FiniteMDP.from_env(env)
    actions = np.arange(n) % 4
    if vector:
        envs = gym.make_vec(env.spec, n)
        starts, (ends, rewards, *_) = envs.reset(seed=0)[0], envs.step(actions)
    else:
        env.reset(seed=0)
        starts, ends, rewards = np.transpose([(env.reset()[0], *env.step(a)[:2]) for a in actions])
    counts, expected = np.zeros((2, 8, 4, 8))
    np.add.at(counts, (starts.astype(int), actions, ends.astype(int)), 1)
    for s, a in np.ndindex(8, 4):
        for p, arrived, _, _ in mdp.outcomes(s, a):
            expected[s, a, arrived] += n / 4 * mdp.start[s] * p
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()
    assert rewards.mean() == pytest.approx(mdp.start @ mdp.expected_reward.mean(axis=1), abs=0.01)


def test_goal_moves_once_after_real_episodes():
    env, goals = gym.make("FourRooms-v0", move_goal_after=3), []
    env.reset(seed=0)
    for _ in range(8):
        env.reset()
        goals.append(env.unwrapped.goal)
        env.step(0)
    assert goals[:3] == [(7, 9)] * 3
    assert set(goals[3:]) == {goals[3]}
    assert goals[3][0] >= 8 and goals[3][1] >= 7


def test_a_set_goal_stays_and_the_model_follows():
    env = gym.make("FourRooms-v0", slip_prob=0)
    env.reset(options={"goal": (1, 1)})
    env.reset(options={"start": (1, 2)})
    assert env.step(2) == (0, 1.0, True, False, {})
    assert env.unwrapped.initial_state_distrib[0] == 0


def test_vector_copies_draw_their_own_goals_and_show_them():
    envs = gym.make_vec(
        "FourRooms-v0", 100, move_goal_after=1, max_episode_steps=1, obs_type="pixels"
    )
    before = envs.reset(seed=0)[0]
    after = [envs.step(np.zeros(100, int))[0] for _ in range(2)][1]
    goals = [
        {tuple(np.argwhere(image[..., 1] == 128)[0] // 4) for image in batch}
        for batch in (before, after)
    ]
    assert goals[0] == {(7, 9)}
    assert len(goals[1]) > 15 and all(row >= 8 and column >= 7 for row, column in goals[1])


@pytest.mark.parametrize(("env_id", "settings"), EVERY)
def test_vector_form_equals_single_envs(env_id, settings):
    robot = env_id == "ColoredRooms-v0"
    settings = {
        **settings,
        "max_episode_steps": 20,
        **({"noise": 0} if robot else {"slip_prob": 0}),
    }
    start = {"start": (2.5, 2.5, 1.0) if robot else (3, 3)}
    envs = [gym.make_vec(env_id, 3, mode, **settings) for mode in ("vector_entry_point", "sync")]
    np.testing.assert_array_equal(*(env.reset(seed=0, options=start)[0] for env in envs))
    for actions in np.random.default_rng(0).integers(3, size=(20, 3)):
        ours, theirs = (env.step(actions)[:4] for env in envs)
        assert envs[0].observation_space.contains(ours[0])
        np.testing.assert_equal(ours, theirs)
    assert ours[3].all()
    assert not np.any(envs[0].step(actions)[1:4])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "sync"])
def test_adapter_restarts_in_the_same_step(mode):
    how = {"vectorization_mode": mode} if mode == "sync" else {"autoreset_mode": mode}
    env = VecEnvAdapter(
        gym.make_vec("GridWorld-v0", 2, layout="S.G", step_reward=-2, max_episode_steps=3, **how)
    )
    env.reset()
    env.step(np.array([3, 3]))
    observations, _, dones, infos = env.step(np.array([3, 0]))
    assert (observations.tolist(), dones.tolist()) == ([0, 1], [True, False])
    assert (infos[0]["terminal_observation"], infos[0]["TimeLimit.truncated"]) == (2, False)
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["l"]) == (-1, 2)
    observations, _, _, infos = env.step(np.array([3, 0]))
    assert (
        observations.tolist(),
        infos[1]["terminal_observation"],
        infos[1]["TimeLimit.truncated"],
    ) == ([1, 0], 1, True)


def test_ids_work_in_spawned_processes():
    envs = gym.vector.AsyncVectorEnv(
        [lambda: __import__("gymnasium").make("gym_options:FourRooms-v0")], context="spawn"
    )
    assert envs.reset(options={"start": (1, 2)})[0].tolist() == [1]
    envs.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slip": "ice"}, "slip must be one of 'neighbor'"),
        ({"slip_prob": 1.5}, r"slip_prob .* \[0, 1\]"),
        ({"goal": (0, 0)}, r"goal \(0, 0\) is in a wall"),
        ({"goal": (-1, 2)}, "row of goal"),
        ({"obs_type": "image"}, "obs_type"),
        ({"step_reward": float("nan")}, "step_reward"),
        ({"move_goal_after": -1}, "move_goal_after"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make("FourRooms-v0", **settings)


@pytest.mark.parametrize("env_id", ["FourRooms-v0", "ColoredRooms-v0", "Errands-v0", "TMaze-v0"])
@pytest.mark.parametrize("action", [4, -1, 0.5, None, "up"])
def test_bad_actions(env_id, action):
    for env, given in (gym.make(env_id), action), (gym.make_vec(env_id, 2), np.array([0, action])):
        with pytest.raises(gym.error.ResetNeeded):
            env.step(given)
        env.reset()
        with pytest.raises(ValueError, match=r"action.* from 0 to"):
            env.step(given)


def test_goal_choices_need_a_goal_that_moves():
    with pytest.raises(ValueError, match="no effect without move_goal_after"):
        gym.make("FourRooms-v0", goal_choices=[(1, 1)])
