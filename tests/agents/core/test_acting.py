"""Observations made of parts, `inspect`, `option_inputs` and `transfer`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from gym_options import FiniteMDP, agents, planning
from gym_options.experiments import score
from gym_options.experiments.errands import roles
from gym_options.features import OneHot, TileCoding
from gym_options.kernels import uncompiled
from gym_options.options import Option, TabularOptions, primitive_options, tabulate
from gym_options.wrappers import SMDPWrapper
from tests.agents.cases import ARGUMENTS, MDP, OPTIONS, make
from tests.helpers import Stepped, room

LINE = {"layout": ".....", "landmarks": [(0, 0), (0, 4)], "slip_prob": 0}
TO_THE_ENDS = TabularOptions(np.tile(np.eye(4)[2:], (5, 1, 1)), np.eye(5)[:, [0, 4]])
IN_PARTS = [
    (spaces.MultiDiscrete([2, 4], start=[0, 3]), lambda s: np.array([s // 4, s % 4 + 3])),
    (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)]), lambda s: divmod(s, 4)),
    (
        spaces.Dict(b=spaces.Discrete(2), a=spaces.MultiBinary(2)),
        lambda s: {"b": s // 4, "a": np.array(divmod(s % 4, 2))},
    ),
]


def line(**settings):
    return gym.make("Errands-v0", **LINE | settings)


@pytest.mark.parametrize(("space", "split"), IN_PARTS)
def test_observations_in_parts_are_numbered(space, split, tmp_path):
    env = gym.wrappers.TransformObservation(room(), split, space)
    agent, plain = (agents.QLearning(x, seed=0).learn(500) for x in (env, Stepped(room())))
    np.testing.assert_array_equal(agent.q_values, plain.q_values)
    agent.save(tmp_path / "agent")
    batch = gym.vector.utils.concatenate(
        space, list(map(split, range(8))), gym.vector.utils.create_empty_array(space, 8)
    )
    np.testing.assert_array_equal(
        type(agent).load(tmp_path / "agent").values(batch), plain.q_values
    )
    assert agent.state_of(split(5)) == 5
    for wrong in split(8), 3:
        with pytest.raises(ValueError, match="observation"):
            agent.predict(wrong)


def test_the_errands_states_are_those_of_their_model():
    env = line(episodic=True)
    agent = agents.QLearning(env, epsilon=1, seed=0).learn(50_000)
    exact = planning.solve(FiniteMDP.from_env(env)).values
    assert agent.compiled
    np.testing.assert_allclose(agent.q_values.max(axis=1)[1:-1], exact[1:-1], atol=1e-6)


@pytest.mark.parametrize("name", sorted(ARGUMENTS.keys() - {"IntraOptionModelLearning"}))
def test_inspect_says_what_predict_does(name):
    agent = make(name, room()).learn(300)
    seen, actions = agent.inspect(np.arange(8)), agent.predict(np.full(20_000, 3))[0]
    expected = seen.mu[3] @ seen.policy[3]
    np.testing.assert_allclose(np.bincount(actions, minlength=4) / 20_000, expected, atol=0.015)
    np.testing.assert_allclose(agent.inspect(3).value, seen.value[3:4])
    assert seen.beta.shape == seen.mu.shape == seen.policy.shape[:2]


@pytest.mark.parametrize(
    "options",
    [
        TO_THE_ENDS,
        [Option(lambda x, a=a: a, lambda x: x["position"] in (0, 4)) for a in (2, 3)],
        [
            Option(lambda x, a=a: a, lambda x, a=a: x == {"position": 4 * a - 8}, max_steps=9)
            for a in (2, 3)
        ],
    ],
    ids=["tables", "callables", "live"],
)
def test_given_options_see_their_inputs_and_transfer(options):
    agent = agents.SMDPQLearning(line(), options, option_inputs=["position"], seed=0).learn(3000)
    assert score(agent, line(), 2, True, seed=0).mean_return >= 249
    route = line(route=(0, 1, 0), layout=".S...")
    moved = agent.transfer(route)
    assert not moved.q_values.any()
    assert score(moved.learn(3000), route, 2, True, seed=0).mean_length == 9


def test_learned_options_work_wherever_their_inputs_are(tmp_path):
    agent = agents.TabularOptionCritic(line(), option_inputs=["position"], seed=1).learn(20_000)
    route = line(route=(0, 1, 0), layout=".S...")
    options = agent.options + primitive_options(route)
    exact = planning.solve(FiniteMDP.from_env(route), tabulate(agent.options, route))
    assert exact.values[1] == pytest.approx(0.99**8, abs=0.01)
    wrapped = SMDPWrapper(route, options)
    wrapped.reset(seed=0)
    assert wrapped.step(exact.policy[1])[0]["position"] == 0
    agents.IntraOptionQLearning(route, options).save(tmp_path / "given")
    assert len(agents.IntraOptionQLearning.load(tmp_path / "given").options) == 8

    agent.transfer(route).save(tmp_path / "frozen")
    frozen = type(agent).load(tmp_path / "frozen", route).learn(500)
    thawed = agent.transfer(route, frozen=False, epsilon=0.5).learn(500)
    before, still, after = (tabulate(x.options, route).policy for x in (agent, frozen, thawed))
    assert np.array_equal(before, still) and not np.array_equal(before, after)


@pytest.mark.parametrize("in_python", [False, True])
def test_linear_options_see_only_their_inputs(in_python):
    env = room(obs_type="coords")
    rows = (lambda x: np.eye(5)[int(x[0])]) if in_python else TileCoding([0], [4], 4, 1)
    settings = {"option_inputs": [0], "option_features": rows, "seed": 0}
    with uncompiled():
        agent = agents.LinearOptionCritic(env, TileCoding([0, 0], [4, 4], 4, 1), **settings)
        cells = np.float32([[1, 1], [1, 3], [3, 1]])
        seen = agent.learn(300).inspect(cells)
        assert agent.compiled != in_python and agent.predict(cells)[0].shape == (3,)
        np.testing.assert_array_equal(agent.transfer(env).inspect(cells).policy, seen.policy)
    np.testing.assert_array_equal(seen.policy[0], seen.policy[1])
    assert not np.allclose(seen.policy[0], seen.policy[2]) and (seen.q[0] != seen.q[1]).any()
    np.testing.assert_allclose(agent.options.tables_at(cells).termination, seen.beta)


def test_the_models_values_can_be_inspected():
    seen = make("IntraOptionModelLearning", room(), gamma=0.9).learn(200_000).inspect(np.arange(7))
    exact = planning.evaluate_options(MDP, OPTIONS, np.full((8, 3), 1 / 3))[:7]
    np.testing.assert_allclose(seen.q, exact, atol=0.05)
    np.testing.assert_allclose(seen.value, seen.q.mean(axis=1))
    np.testing.assert_array_equal(seen.beta, OPTIONS.termination[:7])


@pytest.mark.parametrize("in_python", [False, True])
def test_linear_options_each_take_a_job(in_python):
    own = (lambda x: np.eye(5)[x["position"]]) if in_python else OneHot(5)
    settings = {"option_inputs": ["position"], "option_features": own, "seed": 0}
    agent = agents.LinearOptionCritic(line(), OneHot(10), 2, **settings).learn(10_000)
    found = roles(agent, line())
    assert agent.compiled != in_python and sorted(found.option) == [0, 1]
    assert found.beta_there.min() > 0.8


def learned():
    return agents.TabularOptionCritic(line(), option_inputs=["position"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agents.TabularOptionCritic(line(), option_inputs=["place"]), "'place'"),
        (lambda: learned().transfer(room()), "lacks the option_inputs"),
        (lambda: learned().transfer(line(layout="......")), "the options see"),
        (lambda: learned().transfer(line(), n_options=2), "n_options belongs to the options"),
        (lambda: learned().transfer(line(), colour=2), "no setting colour"),
        (lambda: agents.TabularOptionCritic(line()).transfer(line(route=(0, 1))), "option_inputs"),
        (lambda: agents.SMDPQLearning(room(), OPTIONS).transfer(room(), False), "frozen"),
        (lambda: agents.SMDPTDC(line(), None, OneHot(10), option_inputs=["task"]), "options must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
