"""Planning turns subtasks into options."""

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, discovery, planning
from gym_options.options import Subtask
from tests.helpers import dense, random_mdp, room, seeds


def test_by_default_a_subtask_is_a_subgoal():
    env = gym.make("FourRooms-v0", obs_type="coords")
    mdp, layout = FiniteMDP.from_env(env), env.unwrapped.layout
    door = Subtask(lambda x: tuple(x) == (3, 6), initiation=lambda x: x[0] < 6, name="door")
    found = planning.subtask_options(mdp, [door])
    same = discovery.subgoal_options(mdp, [layout.state((3, 6))])
    np.testing.assert_equal(found.tables[:2], same.tables[:2])
    np.testing.assert_equal(found.initiation, same.initiation & (layout.cells[:, :1] < 6))
    assert found.names == ["door"]


@seeds
def test_an_option_maximises_its_own_reward(seed):
    mdp = random_mdp(2 * seed)
    paid = np.random.default_rng(seed).normal(size=(6, 3, 6))
    subtask = Subtask(lambda s: s == 0, reward=lambda s, a, arrived: paid[s, a, arrived])
    P, v = dense(mdp)[0], np.zeros(6)
    for _ in range(300):
        q = (P * (paid + 0.9 * v)).sum(axis=2)
        v = np.append(0, q[1:].max(axis=1))
    option = planning.subtask_options(mdp, [subtask])
    assert option.policy[1:, 0].argmax(axis=1).tolist() == q[1:].argmax(axis=1).tolist()
    assert option.termination[:, 0].tolist() == [1, 0, 0, 0, 0, 0]


def test_an_undiscounted_cost_takes_the_way_round():
    mdp = FiniteMDP.from_env(room(slip_prob=0, goal=[]), gamma=1)
    avoiding = Subtask(lambda s: s == 2, reward=lambda s, a, arrived: -10 if arrived == 1 else -1)
    assert planning.subtask_options(mdp, [avoiding]).policy[0, 0].argmax() == 1  # Down.


@pytest.mark.parametrize(
    ("subtask", "message"),
    [
        (Subtask(lambda s: 1 / s, name="mine"), r"done of subtask 0 \('mine'\).*ZeroDivision"),
        (Subtask(lambda s: s == 0, lambda *step: np.nan, name="mine"), "'mine'.* returned nan"),
        (Subtask(lambda s: False, name="mine"), "'mine'.* cannot be reached"),
        (None, "sequence of Subtask"),
    ],
)
def test_bad_subtasks(subtask, message):
    with pytest.raises(ValueError, match=message):
        planning.subtask_options(FiniteMDP.from_env(room()), [subtask])
