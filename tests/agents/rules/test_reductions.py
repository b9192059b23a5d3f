"""Special cases of the rules, against textbook updates that replay the agent's own steps."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import softmax

from gym_options import agents
from gym_options.features import OneHot
from gym_options.options import primitive_options
from tests.agents.cases import PHI
from tests.helpers import room

GAMMA, ALPHA = 0.9, 0.3
COMMON = {"gamma": GAMMA, "seed": 0}
PRIMITIVE = primitive_options(room())


class Recorded(gym.Wrapper):
    """Keeps (s, a, r, discount, s') of each step."""

    def __init__(self):
        super().__init__(room(max_episode_steps=6))
        self.steps = []

    def reset(self, **settings):
        self.state, info = self.env.reset(**settings)
        return self.state, info

    def step(self, action):
        arrived, reward, terminated, *rest = self.env.step(action)
        self.steps.append((self.state, action, reward, GAMMA * (not terminated), arrived))
        self.state = arrived
        return arrived, reward, terminated, *rest


@pytest.mark.parametrize(
    ("name", "arguments", "settings"),
    [
        ("QLearning", (), {"optimistic": False}),
        ("SMDPQLearning", (PRIMITIVE,), {"optimistic": False}),
        ("IntraOptionQLearning", (PRIMITIVE,), {"optimistic": False}),
        ("TDC", (OneHot(8),), {"correction_rate": 0}),
    ],
)
def test_primitive_options_and_one_hot_features_give_q_learning(name, arguments, settings):
    env, q = Recorded(), np.zeros((8, 4))
    settings = {"learning_rate": ALPHA, "epsilon": 0.2, **settings, **COMMON}
    agent = getattr(agents, name)(env, *arguments, **settings).learn(2000)
    for s, a, reward, discount, arrived in env.steps:
        q[s, a] += ALPHA * (reward + discount * q[arrived].max() - q[s, a])
    np.testing.assert_allclose(agent.weights, q, atol=1e-12)


@pytest.mark.parametrize("with_options", [False, True])
def test_options_of_one_step_give_tdc(with_options):
    env, pi, theta, w = Recorded(), np.array([[0.1, 0.4, 0.2, 0.3]]), np.zeros(3), np.zeros(3)
    settings = {"behaviour": [[0.25] * 4], "learning_rate": ALPHA, "correction_rate": 0.1, **COMMON}
    if with_options:
        agent = agents.SMDPTDC(env, PRIMITIVE, PHI, mu=pi, **settings).learn(2000)
    else:
        agent = agents.TDC(env, PHI, policy=pi, **settings).learn(2000)
    norm = (PHI**2).sum(axis=1).max()
    for s, a, reward, discount, arrived in env.steps:
        phi, later, rho = PHI[s], discount * PHI[arrived], pi[0, a] / 0.25
        delta = reward + theta @ (later - phi)
        theta += ALPHA / norm * rho * (delta * phi - (phi @ w) * later)
        w += 0.1 / norm * (rho * delta - phi @ w) * phi
    np.testing.assert_allclose(agent.weights, theta, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("ActorCritic", ()), ("TabularOptionCritic", (1,)), ("LinearOptionCritic", (OneHot(8), 1))],
)
def test_one_option_gives_actor_critic(name, arguments):
    env, v, logits = Recorded(), np.zeros(8), np.zeros((8, 4))
    plain = {"normalize": False, "damped": False, "optimistic": False, **COMMON}
    agent = getattr(agents, name)(env, *arguments, critic_rate=ALPHA, policy_rate=0.5, **plain)
    seen = agent.learn(2000).inspect(np.arange(8))
    for s, a, reward, discount, arrived in env.steps:
        delta = reward + discount * v[arrived] - v[s]
        v[s] += ALPHA * delta
        logits[s] += 0.5 * delta * (np.eye(4)[a] - softmax(logits[s]))
    np.testing.assert_allclose(seen.value, v, atol=1e-9)
    np.testing.assert_allclose(seen.policy[:, 0], softmax(logits, axis=1), atol=1e-5)
