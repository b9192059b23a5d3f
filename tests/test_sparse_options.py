"""Sparse options behave as their whole tables do."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, agents, planning
from gym_options.discovery import hallway_options
from gym_options.envs.generators import rooms
from gym_options.experiments import run_episode
from gym_options.kernels import uncompiled
from gym_options.options import (
    Option,
    SparseOptions,
    TabularOptions,
    primitive_options,
    tabulate,
)
from gym_options.wrappers import SMDPWrapper
from tests.helpers import SOLVERS


def world(**settings):
    settings = {"slip_prob": 0.1, "step_reward": -0.1, **settings}
    return gym.make("GridWorld-v0", layout=rooms(5, 3), **settings)


def both(env):
    sparse = primitive_options(env) + hallway_options(env)
    assert isinstance(sparse, SparseOptions)
    return sparse, TabularOptions(*sparse.tables)


def test_every_way_of_reading_agrees():
    env = world()
    sparse, dense = both(env)
    states = [7, 3, 7, 200]
    np.testing.assert_equal(sparse.tables_at(states), dense.tables_at(states))
    np.testing.assert_equal(sparse[5:40:3].tables, dense[5:40:3].tables)
    np.testing.assert_equal(pickle.loads(pickle.dumps(sparse)).tables, dense.tables)
    callables = [Option(x.policy, x.termination, x.initiation) for x in list(sparse)[3:6]]
    listed = tabulate([*callables, *sparse[6:]], env)
    assert isinstance(listed, SparseOptions)
    np.testing.assert_equal(listed.tables, dense[3:].tables)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers(solver, gamma):
    mdp = FiniteMDP.from_env(env := world(), gamma)
    sparse, dense = both(env)
    influence = np.ones(dense.initiation.shape)
    influence[:, 1] = 0  # With no step down of their own, the options matter.
    found, exact = (solver(mdp, x, 1e-6, influence=influence) for x in (sparse, dense))
    np.testing.assert_allclose(found.values, exact.values, atol=1e-5)
    np.testing.assert_allclose(found.q, exact.q, atol=1e-5)
    states = np.arange(mdp.n_states)
    np.testing.assert_allclose(exact.q[states, found.policy], exact.values, atol=1e-5)
    assert dense.initiation[states, found.policy].all() and (found.policy > 3).any()


@pytest.mark.parametrize("kind", [agents.SMDPQLearning, agents.IntraOptionQLearning])
def test_learners_reach_the_exact_values(kind, tmp_path):
    env = world(slip_prob=0, max_episode_steps=4)
    sparse, dense = both(env)
    mdp = FiniteMDP.from_env(env, 0.9)
    agent = kind(env, sparse, gamma=0.9, epsilon=1, learning_rate=1, seed=0).learn(3_000_000)
    wanted = dense.initiation & (mdp.start > 0)[:, None]
    exact = planning.solve(mdp, dense)
    np.testing.assert_allclose(agent.q_values[wanted], exact.q[wanted], atol=1e-6)
    assert agent.option_statistics["usage"].min() > 0 and agent.n_choices == len(dense)

    seen = agent.inspect(np.arange(mdp.n_states))
    np.testing.assert_equal((seen.policy, seen.beta, seen.mu > 0), tuple(dense.tables))
    agent.save(tmp_path / "agent")
    loaded = kind.load(tmp_path / "agent", env)
    assert isinstance(loaded.options, SparseOptions)
    loaded.weights = 2 * agent.weights
    np.testing.assert_array_equal(loaded.values(3), 2 * agent.q_values[3])

    with uncompiled():
        episode = run_episode(agent, world(), deterministic=False, seed=0, max_steps=200)
    for t, (state, option) in enumerate(zip(episode.observations, episode.options, strict=False)):
        if episode.switches[t]:
            assert dense.initiation[state, option]
        assert t == 0 or episode.switches[t] == dense.termination[state, episode.options[t - 1]]


def test_the_wrapper_runs_them():
    env = world(slip_prob=0)
    wrapped = SMDPWrapper(env, options := hallway_options(env))
    _, info = wrapped.reset(seed=0, options={"start": (1, 1)})
    arrived = wrapped.step(option := info["action_mask"].argmax())[0]
    assert options.names[option] == f"room 0 to {env.unwrapped.layout.cell(arrived)}"


@pytest.mark.parametrize(
    ("states", "message"), [([1, 1], "must rise"), ([0, 5], r"states\[1\]"), ([0], "policy")]
)
def test_bad_rows(states, message):
    with pytest.raises(ValueError, match=message):
        SparseOptions([(states, np.eye(2), [0, 1], [1, 1])], n_states=5)
