"""Options that are known to be functions of the observation, and their tables."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, agents, planning
from gym_options.features import OneHot
from gym_options.options import MarkovOptions, Tables, primitive_options, tabulate
from gym_options.wrappers import SMDPWrapper
from tests.helpers import random_tables, room


class Compass(MarkovOptions):
    """Option o takes action o, and ends with probability 1 / (1 + s + o)."""

    def __init__(self):
        self.batches = []

    def __len__(self):
        return 4

    def tables_at(self, observations):
        self.batches.append(len(observations))
        beta = 1 / (1 + np.add.outer(observations, np.arange(4)))
        return Tables(np.tile(np.eye(4), (len(beta), 1, 1)), beta, beta > 0)


def test_tabulate_reads_markov_options_in_chunks():
    options, env = Compass(), gym.make("GridWorld-v0", layout=["." * 100] * 50, goal=[])
    tables = tabulate(options, env)
    assert options.batches == [4096, 904]
    np.testing.assert_allclose(tables.termination[:, 1], 1 / np.arange(2, 5002))


@pytest.mark.parametrize(
    ("pick", "actions"),
    [
        (lambda x, steps: x[1::2], [1, 3]),
        (lambda x, steps: x + steps[:1], [0, 1, 2, 3, 0]),
        (lambda x, steps: (steps[2:] + x)[1:4], [3, 0, 1]),
        (lambda x, steps: [x[-1], steps[1], x[0]], [3, 1, 0]),
        (lambda x, steps: [steps[2]] + x[:2], [2, 0, 1]),  # noqa: RUF005
    ],
)
def test_slices_sums_and_picks_stay_markov(pick, actions):
    options = Compass()
    picked = pick(options, primitive_options(room()))
    tables = tabulate(picked, room())
    assert options.batches == [8]
    assert tables.policy[5].argmax(axis=1).tolist() == actions
    assert tables.termination[5].tolist() == [option.termination(5) for option in picked]
    if not isinstance(picked, list):
        np.testing.assert_equal(picked.tables_at(range(8)), tables.tables)


def test_a_changed_option_is_no_longer_its_source():
    options, _ = random_tables(FiniteMDP.from_env(room()))
    changed = dataclasses.replace(options[1], termination=lambda s: 0.5)
    tables = tabulate([changed], room())
    assert (tables.termination == 0.5).all()
    np.testing.assert_allclose(tables.policy[:, 0], options.policy[:, 1])


def test_markov_options_run():
    env = SMDPWrapper(room(slip_prob=0), Compass())
    env.reset(seed=0, options={"start": (1, 2)})
    state, *_, info = env.step(2)
    assert state == 0 and info["action_mask"].all()


def test_a_linear_critics_options_are_planned_with():
    mdp, agent = FiniteMDP.from_env(room()), agents.LinearOptionCritic(room(), OneHot(8), seed=0)
    options = agent.learn(5000).options
    before = tabulate(options, mdp)
    np.testing.assert_allclose(before.policy[3, 2], options[2].policy.probabilities(3))
    agent.learn(5000)
    np.testing.assert_equal(tabulate(options, mdp).tables, before.tables)
    np.testing.assert_allclose(
        planning.solve(mdp, options + primitive_options(mdp)).values,
        planning.solve(mdp).values,
        atol=1e-7,
    )
