"""Small random worlds and options, and exact answers computed the slow, dense way."""

import importlib.util
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, planning
from gym_options.options import TabularOptions

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SOLVERS = [
    planning.solve,
    planning.value_iteration,
    planning.policy_iteration,
    planning.modified_policy_iteration,
]
seeds = pytest.mark.parametrize("seed", range(8))
ROOM = "#####\n#S..#\n#.#.#\n#..G#\n#####"


def room(**settings):
    """Eight cells around a pillar."""
    defaults = {
        "layout": ROOM.replace("S", "."),
        "slip": "other",
        "slip_prob": 0.2,
        "step_reward": -0.1,
    }
    return gym.make("GridWorld-v0", **{**defaults, **settings})


def random_mdp(seed, n=6, n_actions=3, gamma=0.9):
    """Three outcomes a row, of which some repeat a successor or end the episode."""
    rng, rows = np.random.default_rng(seed), n * n_actions
    p, ends = rng.dirichlet(np.ones(3), rows).ravel(), rng.random(3 * rows) < 0.1 * (seed % 2)
    successors, rewards = rng.integers(n, size=3 * rows), rng.normal(size=3 * rows)
    return FiniteMDP(
        n_actions,
        3 * np.arange(rows + 1),
        p,
        successors,
        rewards,
        ends,
        rng.dirichlet(np.ones(n)),
        gamma,
    )


def random_tables(mdp, seed=0, n=3):
    """Return options and a policy over them."""
    rng, states = np.random.default_rng(seed), mdp.n_states
    options = TabularOptions(
        rng.dirichlet(np.full(mdp.n_actions, 2), (states, n)), rng.uniform(0.1, 0.9, (states, n))
    )
    return options, rng.dirichlet(np.full(n, 2), states)


def dense(mdp):
    """Return P[s, a, s'] without the outcomes that end the episode, and r[s, a]."""
    P, r = (
        np.zeros((mdp.n_states, mdp.n_actions, mdp.n_states)),
        np.zeros((mdp.n_states, mdp.n_actions)),
    )
    for s, a in np.ndindex(r.shape):
        for p, arrived, reward, ended in mdp.outcomes(s, a):
            P[s, a, arrived] += p * (not ended)
            r[s, a] += p * reward
    return P, r


def optimal_q(mdp):
    (P, r), q = dense(mdp), np.zeros((mdp.n_states, mdp.n_actions))
    for _ in range(4000):
        q = r + mdp.gamma * P @ q.max(axis=1)
    return q


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


class Stepped(gym.Wrapper):
    """Changes nothing, but no agent can know that."""


class Constant(gym.Env):
    """One state, and the same reward at every step."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.reward, False, False, {}


def offset(env):
    """The same env, with Discrete spaces that start at 1."""
    states, actions = (
        gym.spaces.Discrete(s.n, start=1) for s in (env.observation_space, env.action_space)
    )
    env = gym.wrappers.TransformObservation(env, lambda s: s + 1, states)
    return gym.wrappers.TransformAction(env, lambda a: a - 1, actions)


def is_installed(module):
    return importlib.util.find_spec(module) is not None


def needs(module):
    """Skip a test without one of the libraries that have no build for Python 3.15 yet."""
    return pytest.mark.skipif(not is_installed(module), reason=f"needs {module}")
