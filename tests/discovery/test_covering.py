"""Options from experience alone."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csgraph

from gym_options import FiniteMDP, discovery, planning
from gym_options.discovery.graphs import undirected
from gym_options.envs.generators import rooms
from tests.helpers import offset, room


class Recorded(gym.Wrapper):
    """Hides the env's model, and lists the states that its steps lead to."""

    def __init__(self, env):
        super().__init__(env)
        self.arrivals = []

    unwrapped = property(lambda self: self)

    def step(self, action):
        outcome = self.env.step(action)
        self.arrivals.append(outcome[0])
        return outcome


def test_it_covers_the_rooms_soon_and_leads_to_their_far_ends():
    world = gym.make("GridWorld-v0", layout=rooms(2, 5, start=True), goal=[], max_episode_steps=100)
    options = discovery.covering_options(env := Recorded(world), 2)
    assert len(set(env.arrivals[:1000])) == 104
    ends = [int(name.split()[1]) for name in options.names]
    mdp = FiniteMDP.from_env(world, 0.9)
    learned, planned = (
        [F.toarray() for F in planning.option_models(mdp, x).transition]
        for x in (options, discovery.subgoal_options(mdp, ends))
    )
    np.testing.assert_allclose(learned, planned)
    fiedler = np.linalg.eigh(csgraph.laplacian(undirected(mdp)).toarray())[1][:, 1]
    assert sorted(ends) == sorted([fiedler.argmin(), fiedler.argmax()])


def test_spaces_that_start_at_one_and_a_limit_on_steps():
    plain, shifted = Recorded(room()), Recorded(offset(room()))
    a, b = (discovery.covering_options(env, 2, steps=40) for env in (plain, shifted))
    assert len(plain.arrivals) == 40 and (b.first_state, b.first_action) == (1, 1)
    np.testing.assert_equal(a.tables, b.tables)


@pytest.mark.parametrize(
    ("env", "n", "message"),
    [
        (room(obs_type="coords"), 1, "Discrete observation"),
        (room(), 0, "n must be"),
        (room(), 9, "at most 8"),
        (FiniteMDP.from_env(room()), 1, "Gymnasium env"),
    ],
)
def test_bad_input(env, n, message):
    with pytest.raises(ValueError, match=message):
        discovery.covering_options(env, n)
