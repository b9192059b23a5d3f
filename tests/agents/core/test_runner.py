"""At each `learn`, the compiled world is the env as it is now, or the Python loop runs."""

import copy

import gymnasium as gym
import numpy as np
import pytest

from gym_options import agents
from tests.helpers import room


def multiply_rewards(env, factor):
    for row in env.unwrapped.P.values():
        for action, outcomes in row.items():
            row[action] = [(p, s, factor * reward, ended) for p, s, reward, ended in outcomes]


def test_an_edited_table_is_followed():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    agent = agents.QLearning(env, seed=0).learn(5000)
    multiply_rewards(env, 100)
    assert agent.learn(5000).episode_returns.max() == 100 and agent.compiled
    env.unwrapped.initial_state_distrib[:] = np.eye(16)[14]
    assert agent.learn(total_episodes=99).episode_lengths[-99:].min() == 1


def test_an_edit_by_a_callback_is_followed():
    env = gym.make("FrozenLake-v1", is_slippery=False)

    def edit(known, _):
        if known["self"].num_timesteps == 10:
            multiply_rewards(env, 7)
        return True

    assert agents.QLearning(env, seed=0).learn(2000, edit).episode_returns.max() == 7


def test_a_new_time_limit_model_or_step_is_followed():
    agent = agents.QLearning(env := room(), seed=0).learn(100)
    env._max_episode_steps = 1
    assert agent.learn(50).episode_lengths[-50:].max() == 1
    env.unwrapped.mdp = room(goal_reward=9).unwrapped.mdp
    assert agent.learn(500).episode_returns.max() == 9 and agent.compiled
    env.unwrapped._move = lambda action: (1.0, 0, 33.0, True)
    assert agent.learn(5).episode_returns[-1] == 33 and not agent.compiled
    del env.unwrapped._move
    assert agent.compiled


@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        *(("FourRooms-v0", x) for x in ("goal_reward", "slip_prob", "layout", "move_goal_after")),
        *(("FourRooms-v0", x) for x in ("goal", "goal_states", "P", "mdp", "obs_type")),
        *(("Errands-v0", x) for x in ("step_reward", "landmarks", "route")),
        *(("ColoredRooms-v0", x) for x in ("noise", "continuing", "plan")),
        ("TMaze-v0", "length"),
    ],
)
def test_a_setting_that_would_not_be_followed_cannot_be_assigned(env_id, name):
    with pytest.raises((AttributeError, ValueError), match=name):
        setattr(gym.make(env_id).unwrapped, name, 0.5)


def test_our_envs_tables_cannot_be_edited_but_their_copies_can():
    env = room()
    with pytest.raises(ValueError, match="read-only"):
        multiply_rewards(env, 2)
    table = copy.deepcopy(env.unwrapped.P)
    table[0][0].clear()
    assert env.unwrapped.P[0][0] and table[1] == env.unwrapped.P[1]


def test_other_spaces_are_refused_or_stepped():
    agent = agents.QLearning(room(), seed=0)
    with pytest.raises(ValueError, match="does not match"):
        agent.env = gym.make("FourRooms-v0")
    agent.env.unwrapped.action_space = gym.spaces.Discrete(5)
    with pytest.raises(ValueError, match="does not match"):
        agent.learn(1)
    with pytest.raises(ValueError, match="action must be"):
        agents.QLearning(agent.env, seed=0).learn(1000)
