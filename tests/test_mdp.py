"""Reading a `FiniteMDP` from an env or from arrays, with no guess."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import sparse
from stable_baselines3.common.monitor import Monitor

from gym_options import FiniteMDP, agents, planning
from gym_options.envs.grid import FourRooms, GridWorld
from gym_options.features import OneHot
from gym_options.options import Option
from gym_options.wrappers import FeatureWrapper
from tests.helpers import Stepped, dense, random_mdp, room


class Template(gym.Env):
    def step(self, action):
        raise NotImplementedError


class Corridor(Template):
    """Somebody's own toy-text env, whose states and actions start at 1."""

    observation_space = gym.spaces.Discrete(3, start=1)
    action_space = gym.spaces.Discrete(2, start=1)
    isd = (1, 0, 0)

    def __init__(self):
        self.P = {
            s: {1: [(1, s, 0, False)], 2: [(1, min(s + 1, 3), s == 3, s == 3)]} for s in (1, 2, 3)
        }

    def reset(self, *, seed=None, options=None):
        self.s = 1
        return self.s, {}

    def step(self, action):
        _, self.s, reward, ended = self.P[self.s][action][0]
        return self.s, reward, ended, False, {}


class Slippery(GridWorld):
    def __init__(self):
        super().__init__(slip_prob=0.5)


class Costly:
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


class Cornered:
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options={"start": (1, 1)})


class Mirrored:
    def observe(self, state, goals=None):
        return 103 - state


def mixed(change, kind, *arguments):
    return type("Changed", (change, kind), {})(*arguments)


def patched(env, method):
    setattr(env, method, getattr(env, method))
    return env


CHANGED = {
    "Costly overrides `step`": lambda: mixed(Costly, FourRooms),
    "overrides `step`": lambda: mixed(Costly, FrozenLakeEnv),
    "`step`": lambda: mixed(Costly, Corridor),
    "overrides `reset`": lambda: mixed(Cornered, FourRooms),
    "overrides `observe`": lambda: mixed(Mirrored, FourRooms),
    "`step` has been replaced": lambda: patched(FourRooms(), "step"),
    "`reset` has been replaced": lambda: patched(FrozenLakeEnv(), "reset"),
    "its own `reset`": lambda: mixed(Cornered, gym.Wrapper, FourRooms()),
    "its own `step`": lambda: mixed(Costly, gym.wrappers.TimeLimit, FourRooms(), 5),
    "TimeLimit, which has its own": lambda: patched(room(), "step"),
    "renumber": lambda: gym.wrappers.TransformObservation(room(), lambda s: 7 - s, None),
}


@pytest.mark.parametrize("cause", CHANGED)
def test_planners_and_agents_distrust_the_same_envs(cause):
    env = CHANGED[cause]()
    with pytest.raises(ValueError, match=cause):
        FiniteMDP.from_env(env)
    assert not agents.QLearning(env).compiled
    assert FiniteMDP.declared_by(env).n_states == env.observation_space.n


def test_a_method_replaced_on_a_known_class(monkeypatch):
    monkeypatch.setattr(FrozenLakeEnv, "step", lambda self, action: (0, 0, False, False, {}))
    with pytest.raises(ValueError, match="replaced"):
        FiniteMDP.from_env(FrozenLakeEnv())
    assert not agents.QLearning(FrozenLakeEnv()).compiled


def test_other_actions_than_the_models():
    bare, wrapped = FourRooms(), Stepped(FourRooms())
    bare.action_space = wrapped.action_space = gym.spaces.Discrete(2)
    for env, cause in (bare, "does not fit"), (wrapped, "other actions"):
        with pytest.raises(ValueError, match=cause):
            FiniteMDP.from_env(env)


@pytest.mark.parametrize(
    "wrap",
    [
        Stepped,
        Monitor,
        gym.wrappers.RecordEpisodeStatistics,
        lambda env: FeatureWrapper(env, OneHot(env.observation_space)),
    ],
)
def test_other_defaults_and_harmless_wrappers_keep_the_model(wrap):
    np.testing.assert_equal(
        dense(FiniteMDP.from_env(wrap(Slippery()))),
        dense(FiniteMDP.from_env(GridWorld(slip_prob=0.5))),
    )


def test_an_env_with_its_own_table():
    mdp = FiniteMDP.from_env(Corridor(), 0.5)
    assert mdp.start @ planning.solve(mdp).values == pytest.approx(0.25)
    forward = Option(lambda s: 2, lambda s: s == 3)
    assert planning.option_models(mdp, [forward]).transition[0][0, 2] == pytest.approx(0.25)


def as_objects(matrices):
    objects = np.empty(len(matrices), dtype=object)
    for a, matrix in enumerate(matrices):
        objects[a] = matrix
    return objects


@pytest.mark.parametrize("holder", [list, tuple, as_objects])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.lil_matrix])
@pytest.mark.parametrize("n_actions", [1, 2, 6])
def test_one_sparse_matrix_for_each_action(holder, kind, n_actions):
    P, r = dense(random_mdp(0, n_actions=n_actions))
    matrices = holder([kind(P[:, a]) for a in range(n_actions)])
    by_step = np.random.default_rng(0).normal(size=P.shape)
    for given, expected in [
        (r, r),
        (r[:, 0], r[:, [0] * n_actions]),
        (holder([kind(by_step[:, a]) for a in range(n_actions)]), (P * by_step).sum(axis=2)),
    ]:
        read_P, read_r = dense(FiniteMDP.from_arrays(matrices, given, 0.9))
        np.testing.assert_allclose(read_P, P)
        np.testing.assert_allclose(read_r, expected)


STAY = sparse.eye_array(3, format="csr")


@pytest.mark.parametrize(
    ("P", "r", "message"),
    [
        ([STAY, STAY[:2]], np.zeros((3, 2)), "one square matrix"),
        ([STAY, STAY], np.zeros((2, 3)), r"r must have shape \(3, 2\)"),
        ([STAY] * 3, np.zeros((3, 3, 3)), "for x in r"),
        ([STAY, STAY], [STAY], "2 matrices"),
        ([STAY, 0.5 * STAY], np.zeros(3), "state 0, action 1 must sum to 1"),
        ([np.eye(3)] * 2, np.zeros((3, 2)), "for x in P"),
        (as_objects([np.eye(3)] * 3), np.zeros((3, 3)), "no known order"),
    ],
)
def test_arrays_in_doubt_are_refused(P, r, message):
    with pytest.raises(ValueError, match=message):
        FiniteMDP.from_arrays(P, r, 0.9)
