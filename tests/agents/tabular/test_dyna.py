"""`OptionDyna` against exact policies, models and values."""

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, planning
from gym_options.agents import OptionDyna
from gym_options.discovery import hallway_options
from gym_options.envs.generators import rooms
from gym_options.experiments import score
from gym_options.kernels import uncompiled
from gym_options.options import Subtask, primitive_options, tabulate
from tests.agents.cases import MDP, OPTIONS
from tests.helpers import room

CORNER = Subtask(lambda s: s == 2, name="corner")
DETOUR = Subtask(
    lambda s: s == 2, lambda s, a, arrived: -20 if arrived in (1, 7) else -1, name="detour"
)


def assert_models_match(agent, mdp, atol):
    learned, exact = agent.models, planning.option_models(mdp, agent.options)
    for o, starts in enumerate(agent.options.initiation.T & (mdp.start > 0)):
        np.testing.assert_allclose(learned.reward[starts, o], exact.reward[starts, o], atol=atol)
        ours, theirs = (x.transition[o].toarray()[starts] for x in (learned, exact))
        np.testing.assert_allclose(ours, theirs, atol=atol)


def test_it_learns_the_exact_options_models_and_values():
    agent = OptionDyna(room(), [CORNER, *OPTIONS, DETOUR], gamma=0.9, epsilon=1, seed=0)
    options = agent.learn(300_000).options
    assert options.names[:1] + options.names[4:6] == ["corner", "detour", "action 0"]
    planned = planning.subtask_options(MDP, [CORNER, DETOUR])
    np.testing.assert_array_equal(options.policy[:7, [0, 4]], planned.policy[:7])
    assert (planned.policy[0, 0] != planned.policy[0, 1]).any()
    assert_models_match(agent, MDP, atol=0.02)
    starts, exact = options.initiation & (MDP.start > 0)[:, None], planning.solve(MDP, options).q
    np.testing.assert_allclose(agent.q_values[starts], exact[starts], atol=0.02)


def test_sparse_options_are_modelled_exactly_in_a_certain_world():
    env = gym.make("GridWorld-v0", layout=rooms(5, 3), step_reward=-0.1, max_episode_steps=20)
    agent = OptionDyna(env, hallway_options(env), epsilon=1, seed=0).learn(100_000)
    assert_models_match(agent, mdp := FiniteMDP.from_env(env), atol=1e-9)
    np.testing.assert_allclose(agent.q_values[:-1, -4:].max(1), planning.solve(mdp).values[:-1])


def test_with_too_few_exits_the_values_stay_right():
    agent = OptionDyna(room(), OPTIONS, gamma=0.9, epsilon=1, max_exits=1, seed=0).learn(100_000)
    exact = planning.solve(MDP, agent.options)
    np.testing.assert_allclose(agent.q_values[:7].max(axis=1), exact.values[:7], atol=0.02)
    assert (agent.q_values[:7, :3] < exact.q[:7, :3]).all()
    with pytest.raises(ValueError, match="max_exits"):
        _ = agent.models


def errands(**settings):
    env = gym.make("Errands-v0", **settings)
    places = env.unwrapped.landmark_positions
    return env, [Subtask(lambda x, place=place: x == {"position": place}) for place in places]


def test_shared_options_solve_a_route_and_then_another(tmp_path):
    env, subtasks = errands(route=(1, 2, 3, 0, 2, 1))
    agent = OptionDyna(env, subtasks, option_inputs=["position"], seed=0).learn(4000)
    assert agent.compiled and agent.episode_lengths[-10:].mean() < 1.1 * 86.7
    agent.save(tmp_path / "agent")
    other = errands(route=(0, 3, 1, 2), step_reward=-1)[0]
    moved = OptionDyna.load(tmp_path / "agent").transfer(other).learn(1000)
    best = planning.optimal_return(FiniteMDP.from_env(other), 1000)
    assert score(moved, other, 30, deterministic=True, seed=0).mean_return > 1.15 * best
    np.testing.assert_equal(*(tabulate(x.options, env).tables for x in (agent, moved)))
    seen = moved.inspect({"position": env.unwrapped.landmark_positions[2], "task": 0})
    assert seen.beta[0, :4].tolist() == [0, 0, 1, 0]


def test_landmarks_with_no_subtask_are_found_too():
    env, subtasks = errands()
    agent = OptionDyna(env, subtasks[:1], option_inputs=["position"], seed=0).learn(20_000)
    assert agent.episode_returns[-5:].mean() > 0.9 * 74.15


class Gate(gym.Env):
    """A ring of six cells, from 0 to 2. In every second episode, the short way is shut."""

    observation_space = gym.spaces.MultiDiscrete([6, 2])
    action_space = gym.spaces.Discrete(2)
    shut = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.shut = 0, 1 - self.shut
        return np.array([self.cell, self.shut]), {}

    def step(self, action):
        cell = (self.cell + 2 * action - 1) % 6
        self.cell = self.cell if self.shut and cell == 1 else cell
        return np.array([self.cell, self.shut]), -1.0, self.cell == 2, False, {}


def test_a_context_in_which_the_shared_model_is_wrong():
    goal = Subtask(lambda x: x[0] == 2)
    with uncompiled():
        agent = OptionDyna(Gate(), [goal], option_inputs=[0], epsilon=0, seed=0).learn(600)
        played = score(agent, Gate(), 2, deterministic=True, seed=0, max_steps=20)
    assert sorted(agent.episode_lengths[-2:]) == sorted(-played.returns) == [2, 4]


def test_transfer_can_let_the_options_learn_on():
    agent = OptionDyna(room(), [CORNER], seed=0)
    frozen, thawed = (agent.transfer(room(), x).learn(2000).options for x in (True, False))
    assert thawed.initiation[:, 0].sum() == 6 and not frozen.initiation[:, 0].any()


def test_a_subtask_that_is_never_achieved_is_named_and_stalls_nothing():
    never = [Subtask(lambda s: False, name="moon"), Subtask(lambda s: False, lambda *step: 1)]
    with pytest.warns(UserWarning, match=r"subtask 1 \('moon'\), subtask 2$"):
        agent = OptionDyna(room(), [CORNER, *never], seed=0).learn(3000)
    assert agent.episode_lengths[-300:].mean() < 4 and len(agent.unachieved) == 2


def test_rewards_of_their_own_must_be_passed_to_load(tmp_path):
    unbroken = OptionDyna(room(), [DETOUR], seed=0).learn(1000)
    OptionDyna(room(), [DETOUR], seed=0).learn(100).save(path := tmp_path / "agent")
    with pytest.raises(ValueError, match="pass options="):
        OptionDyna.load(path, room())
    resumed = OptionDyna.load(path, room(), options=[DETOUR]).learn(900, reset_num_timesteps=False)
    np.testing.assert_equal(resumed._arrays, unbroken._arrays)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([CORNER, Subtask(lambda s: 1 / s, name="mine")], r"subtask 1 \('mine'\).*ZeroDivision"),
        ([Subtask(lambda s: np.nan, name="mine")], "'mine'.* returned nan"),
        ([Subtask(lambda s: s == 2, lambda *step: np.nan, name="mine")], "reward of .*'mine'"),
        ([], "non-empty sequence"),
        (CORNER, "non-empty sequence"),
        (primitive_options(gym.make("FourRooms-v0")), "tables for 104 states"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        OptionDyna(room(), options, seed=0).learn(100)


def test_loading_refuses_other_subtasks(tmp_path):
    given = [Subtask(lambda s: s == 0), DETOUR]
    OptionDyna(room(), given, seed=0).learn(300).save(tmp_path / "agent")
    assert OptionDyna.load(tmp_path / "agent", room(), options=given).num_timesteps == 300
    with pytest.raises(ValueError, match="in the same order"):
        OptionDyna.load(tmp_path / "agent", room(), options=given[::-1])


def test_a_frozen_option_that_was_never_learned_stays_reported():
    with pytest.warns(UserWarning, match="corner"):
        moved = OptionDyna(room(), [CORNER], seed=0).transfer(room()).learn(1000)
    assert moved.unachieved == ["subtask 0 ('corner')"]
