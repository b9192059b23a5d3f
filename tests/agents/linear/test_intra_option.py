"""`SMDPTDC(intra_option=True)` against exact values."""

import numpy as np
import pytest

from gym_options import planning
from gym_options.agents import SMDPTDC
from gym_options.features import OneHot
from gym_options.options import Option
from tests.agents.cases import MDP, MU, OPTIONS, PHI
from tests.helpers import dense, room

SETTINGS = {"intra_option": True, "gamma": 0.9, "decay_steps": 5000, "seed": 0}
STATES = np.arange(7)


def test_control_learns_every_option_from_the_steps_of_others():
    agent = SMDPTDC(room(), OPTIONS, OneHot(8), epsilon=1, **SETTINGS).learn(1_000_000)
    exact = planning.solve(MDP, OPTIONS)
    np.testing.assert_allclose(agent.values(STATES), exact.q[:7], atol=0.02)
    agent.epsilon = 0
    seen, chosen = agent.inspect(STATES), agent.predict(STATES)[1].option
    assert chosen.tolist() == seen.q.argmax(axis=1).tolist() == seen.mu.argmax(axis=1).tolist()


def test_prediction_is_off_policy():
    behaviour = [[0.8, 0.1, 0.1]]
    agent = SMDPTDC(room(), OPTIONS, OneHot(8), mu=MU, behaviour=behaviour, **SETTINGS)
    exact = planning.evaluate_options(MDP, OPTIONS, MU)[:7]
    np.testing.assert_allclose(agent.learn(1_000_000).inspect(STATES).q, exact, atol=0.02)
    np.testing.assert_allclose(agent.values(STATES), (MU[:7] * exact).sum(axis=1), atol=0.02)


def test_with_few_features_it_reaches_the_td_fixed_point():
    """One option's weights, for each action, solve Φᵀ D (r + γ P π Φ θ - Φ θ) = 0."""
    pi, (P, r) = OPTIONS.policy[:, 0], dense(MDP)
    d = planning.stationary_distribution(MDP, pi)[:, None] * pi
    phi = np.einsum("sk,ab->sakb", PHI, np.eye(4)).reshape(8, 4, -1)
    onward = 0.9 * np.einsum("sat,tb,tbk->sak", P, pi, phi)
    A, b = np.einsum("sa,sak,saj->kj", d, phi, phi - onward), np.einsum("sa,sak,sa->k", d, phi, r)
    settings = SETTINGS | {"correction_rate": 0.05, "decay_steps": 20_000}
    agent = SMDPTDC(room(), OPTIONS[:1], PHI, mu=[[1]], **settings).learn(3_000_000)
    np.testing.assert_allclose(agent.weights.ravel(), np.linalg.solve(A, b), atol=0.03)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (OPTIONS, {"trace_decay": 0.5}, "trace_decay has no effect"),
        (None, {}, "options must be"),
        ([Option(lambda s: 0, lambda s: 0, max_steps=3)], {}, "not Markov"),
    ],
)
def test_bad_input(options, settings, message):
    with pytest.raises(ValueError, match=message):
        SMDPTDC(room(), options, PHI, intra_option=True, **settings)
