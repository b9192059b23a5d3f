"""Hallway, subgoal, eigen and bottleneck options."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

from gym_options import FiniteMDP, discovery, planning
from gym_options.discovery.betweenness import betweenness
from gym_options.envs import generators
from gym_options.options import primitive_options


def test_the_classic_hallway_options():
    env = gym.make("FourRooms-v0", slip_prob=0)
    options, layout = discovery.hallway_options(env), env.unwrapped.layout
    assert discovery.hallways(env) == [(3, 6), (6, 2), (7, 9), (10, 6)]
    assert sorted((options.termination == 0).sum(axis=0)) == [20, 20, 25, 25, 25, 25, 30, 30]
    assert (options.initiation.sum(axis=0) == (options.termination == 0).sum(axis=0) + 1).all()
    transition = planning.option_models(env.unwrapped.model_with(()), options).transition
    ends = [set(F[options.initiation[:, o]].nonzero()[1]) for o, F in enumerate(transition)]
    assert sorted(layout.cell(*end) for end in ends) == sorted(discovery.hallways(env) * 2)


def test_hallway_options_spread_value_in_fewer_sweeps():
    env = gym.make("FourRooms-v0")
    mdp, primitive = FiniteMDP.from_env(env), primitive_options(env)
    alone, helped = (
        planning.value_iteration(mdp, x, 1e-3)
        for x in (primitive, discovery.hallway_options(env) + primitive)
    )
    assert helped.iterations < 0.6 * alone.iterations


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        (generators.rooms(3, 4), 24),
        (["...#...", "...#...", ".......", ".......", "...#..G"], 2),
        (["...##...", "........", "...##..G"], 2),
        (["...####...", "..........", "...####..G"], 4),
    ],
)
def test_hallways_of_other_maps(layout, count):
    assert len(discovery.hallway_options(gym.make("GridWorld-v0", layout=layout))) == count


def test_subgoals_take_shortest_paths():
    env = gym.make("FourRooms-v0", slip_prob=0)
    mdp = FiniteMDP.from_env(env, 0.9)
    F = planning.option_models(mdp, discovery.subgoal_options(mdp, [0])).transition[0]
    assert F[env.unwrapped.layout.state((11, 11)), 0] == pytest.approx(0.9**20)


def test_eigenoptions_run_to_the_ends_of_a_corridor():
    mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout="." * 9, goal=[]))
    options = discovery.eigenoptions(mdp, 2)
    assert sorted(np.flatnonzero(beta).tolist() for beta in options.termination.T) == [[0], [8]]
    assert sorted(options.policy[4].argmax(axis=1)) == [2, 3]


def test_bottlenecks_lie_at_the_hallways():
    env = gym.make("FourRooms-v0")
    cells = env.unwrapped.layout.cells[discovery.bottlenecks(FiniteMDP.from_env(env), 4)]
    assert (np.abs(cells[:, None] - discovery.hallways(env)).sum(axis=2).min(axis=0) <= 1).all()


@pytest.mark.parametrize("env_id", ["Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"])
def test_discovery_on_toy_text_keeps_the_optimum(env_id):
    mdp = FiniteMDP.from_env(gym.make(env_id), 0.9)
    options = (
        discovery.eigenoptions(mdp, 3)
        + discovery.bottleneck_options(mdp, 2)
        + primitive_options(mdp)
    )
    np.testing.assert_allclose(
        planning.solve(mdp, options).values, planning.solve(mdp).values, atol=1e-7
    )


def test_betweenness_counts_the_shortest_paths():
    """A square 0-1-3-2 with a tail 3-4. Each count is of ordered pairs, out of 25."""
    edges = sparse.csr_array((np.ones(5), ([0, 0, 1, 2, 3], [1, 2, 3, 3, 4])), shape=(5, 5))
    np.testing.assert_allclose(25 * betweenness(edges + edges.T, np.arange(5)), [1, 2, 2, 7, 0])


def test_a_far_subgoal_is_reached_by_the_shortest_way():
    mdp = FiniteMDP.from_env(gym.make("GridWorld-v0", layout="." * 3000, goal=[], slip_prob=0.2))
    assert (discovery.subgoal_options(mdp, [0]).policy[1:, 0, 2] == 1).all()
