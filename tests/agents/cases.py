"""Every tabular and linear agent, with what it needs to learn in `room`."""

import numpy as np
import pytest

from gym_options import FiniteMDP, agents
from gym_options.features import OneHot
from tests.helpers import random_tables, room

MDP = FiniteMDP.from_env(room(), 0.9)
OPTIONS, MU = random_tables(MDP)
PHI = np.column_stack([np.ones(8), np.random.default_rng(0).normal(size=(8, 2))])
ARGUMENTS = {
    "TabularOptionCritic": (),
    "ActorCritic": (),
    "Sarsa": (),
    "QLearning": (),
    "TD": (),
    "SMDPQLearning": (OPTIONS,),
    "IntraOptionQLearning": (OPTIONS,),
    "OptionDyna": (OPTIONS,),
    "AugmentedTD": (OPTIONS,),
    "IntraOptionTD": (OPTIONS,),
    "IntraOptionModelLearning": (OPTIONS,),
    "TDC": (PHI,),
    "LinearOptionCritic": (OneHot(8),),
    "SMDPTDC": (OPTIONS, PHI),
    "SMDPLSTD": (OPTIONS, PHI),
    "LOEM": (OPTIONS, PHI),
}
every_agent = pytest.mark.parametrize("name", ARGUMENTS)


def make(name, env, seed=0, **settings):
    return getattr(agents, name)(env, *ARGUMENTS[name], seed=seed, **settings)


def assert_same(a, b):
    np.testing.assert_array_equal(a.episode_lengths, b.episode_lengths)
    np.testing.assert_array_equal(a.episode_returns, b.episode_returns)
    np.testing.assert_equal(a._arrays, b._arrays)
