"""A user's own rule and dynamics, through public names alone."""

import inspect
import runpy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from gym_options import FiniteMDP, agents, kernels, planning
from gym_options.experiments import score, sweep
from gym_options.features import OneHot, TileCoding
from gym_options.options import primitive_options
from tests.helpers import ROOT, Stepped, room

AMOUNT = 1


@pytest.fixture(scope="module")
def expected_sarsa():
    return runpy.run_path(str(ROOT / "examples/expected_sarsa.py"))["ExpectedSarsa"]


def agent_of(function, env=None):
    return type("Mine", (kernels.RuleAgent,), {"rule": function})(env or room(), seed=0)


def test_a_rule_learns_what_it_should(expected_sarsa):
    mdp, agent = FiniteMDP.from_env(room(), 0.9), expected_sarsa(room(), 0.002, 1, 0.9, seed=0)
    exact = planning.evaluate_options(mdp, primitive_options(mdp), np.full((8, 4), 0.25))
    np.testing.assert_allclose(agent.learn(2e6).memory.q[:7], exact[:7], atol=0.04)
    assert score(agent, room(), 200, True, seed=0).mean_length < 4
    agent.epsilon = 0
    assert agent.learn(2000).episode_lengths[-300:].mean() < 4


@pytest.mark.parametrize("wrap", [lambda env: env, Stepped])
def test_a_rule_is_saved_called_back_and_debugged(expected_sarsa, wrap, tmp_path):
    unbroken = expected_sarsa(wrap(room()), epsilon=0.3, seed=0).learn(500)
    broken = expected_sarsa(wrap(room()), epsilon=0.3, seed=0)
    broken.learn(500, lambda known, _: known["self"].num_timesteps < 123).save(tmp_path / "agent")
    with kernels.uncompiled():
        resumed = expected_sarsa.load(tmp_path / "agent", wrap(room()))
        resumed.learn(377, reset_num_timesteps=False)
    np.testing.assert_allclose(resumed.memory.q, unbroken.memory.q)
    assert "epsilon: float = 0.05" in str(inspect.signature(expected_sarsa))


def test_a_rule_is_swept(expected_sarsa):
    job = {"seeds": 2, "total_episodes": 20, "progress_bar": False}
    here, there = (
        sweep({"mine": expected_sarsa}, "FourRooms-v0", n_jobs=n, **job).series("mine", "lengths")
        for n in (1, 2)
    )
    np.testing.assert_array_equal(here, there)


def test_a_linear_rule():
    def td(memory, step, stream):
        if not step.first:
            here = kernels.value(memory.features, memory.q, step.state, 0)
            later = kernels.value(memory.features, memory.q, step.next_state, 0)
            error = step.reward + 0.9 * later * (not step.terminated) - here
            kernels.add(memory.features, memory.q, step.state, 0, 0.002 * error)
        return kernels.below(4, stream)

    class Linear(kernels.RuleAgent):
        features: object
        rule = td

    exact = planning.evaluate(FiniteMDP.from_env(room(), 0.9), np.full((8, 4), 0.25))
    learned = Linear(room(), OneHot(8), seed=0).learn(1e6).memory.q[:7, 0]
    np.testing.assert_allclose(learned, exact[:7], atol=0.04)


def test_an_edited_rule_runs_its_new_code(monkeypatch):
    def count(memory, step, stream):
        memory.q[0] += AMOUNT * np.ones(4) * (not step.first)  # It makes arrays, too.
        return 0

    agent = agent_of(count).learn(10)
    monkeypatch.setitem(globals(), "AMOUNT", 5)
    assert agent.learn(10).memory.q[0, 0] == 60


def test_errors_point_at_the_line():
    def outside(memory, step, stream):
        memory.q[step.next_state + 1, 0] = 1
        return kernels.below(4, stream)

    def misspelt(memory, step, stream):
        return memory.qq[0]

    with pytest.raises(IndexError) as caught:
        agent_of(outside).learn(1000)
    assert caught.traceback[-1].lineno == outside.__code__.co_firstlineno
    line = misspelt.__code__.co_firstlineno + 1
    with pytest.raises(ValueError, match=rf"(?s)'qq'.*test_kernels.py\", line {line}") as caught:
        agent_of(misspelt).learn(1)
    assert len(str(caught.value).splitlines()) < 12


@pytest.mark.parametrize("action", [4, -1, 0.5, None])
def test_an_invalid_action_is_caught(action):
    with pytest.raises(ValueError, match=f"test_kernels.py.* returned {action}"):
        agent_of(lambda memory, step, stream: action).learn(10)


class Walk(gym.Env):
    """A noisy walk along a line, with actions -1, 0 and 1."""

    def __init__(self, prize=1.0):
        self.prize = prize
        self.observation_space = gym.spaces.Box(0, 5, (1,))
        self.action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 2.0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x = min(max(self.x + action + 0.1 * self.np_random.normal(), 0.0), 5.0)
        return np.float32([self.x]), self.prize * (self.x == 5), self.x == 5, False, {}


def begin(world, i, stream):
    world.state[i] = 2.0


def move(world, i, action, stream):
    x = min(max(world.state[i] + action + world.noise * kernels.normal(stream), 0.0), 5.0)
    world.state[i] = x
    return world.prize * (x == 5), x == 5


def observe(world, i):
    return (world.state[i],)


def registered(noise=0.1, factor=1.0, **functions):
    def world(env, copies):
        return {"state": np.zeros(copies), "prize": factor * env.prize, "noise": noise}

    kind = type("Registered", (Walk,), {})
    functions = {"begin": begin, "move": move, "observe": observe} | functions
    kernels.register_dynamics(kind, world=world, **functions)
    return kind


def test_registered_dynamics_are_learned_on_and_follow_the_env(tmp_path):
    env = (kind := registered())()
    agent = agents.TDC(env, TileCoding(env.observation_space), seed=0).learn(5000)
    assert agent.compiled and score(agent, env, 20, True, seed=0).mean_length < 4
    agent.save(tmp_path / "agent")
    loaded = agents.TDC.load(tmp_path / "agent", kind())
    np.testing.assert_array_equal(
        *(x.learn(99, reset_num_timesteps=False).weights for x in (loaded, agent))
    )
    env.prize = 7.0
    assert agent.learn(100).episode_returns[-1] == 7

    class Changed(kind):
        def step(self, action):
            return super().step(-action)

    assert not agents.TDC(Changed(), agent.features).compiled
    with pytest.raises(ValueError, match="`step` is not the one"):
        kernels.check_dynamics(Changed())


def test_the_vector_form():
    envs = kernels.vector_form(registered())(500, 9, AutoresetMode.SAME_STEP, prize=3.0)
    assert envs.reset(seed=0)[0] in envs.observation_space
    seen = envs.step(np.full(500, -1))[0]
    assert (seen.mean(), seen.std()) == pytest.approx((1, 0.1), abs=0.02)
    assert sum(envs.step(np.ones(500, int))[1].sum() for _ in range(5)) == 1500
    with pytest.raises(ValueError, match="from -1 to 1"):
        envs.step(np.full(500, 2))


@pytest.mark.parametrize(
    "env_id",
    ["FourRooms-v0", "Errands-v0", "TMaze-v0", "ColoredRooms-v0", "FrozenLake-v1", "Taxi-v4"],
)
def test_the_known_dynamics_equal_stepping(env_id):
    env = gym.make(env_id, max_episode_steps=50)
    assert kernels.check_dynamics(env, 10_000) is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"factor": 2.0}, "differ from the env"),
        ({"noise": 0.5}, "differ from the env"),
        ({"observe": lambda world, i: (0.0, 0.0)}, "outside the env's observation space"),
    ],
)
def test_the_checker_finds_mistakes(mistake, message):
    kernels.check_dynamics(gym.wrappers.TimeLimit(registered()(), 20), 4000)
    with pytest.raises(ValueError, match=message):
        kernels.check_dynamics(gym.wrappers.TimeLimit(registered(**mistake)(), 20), 4000)


def test_the_checker_needs_one_visit_where_both_sides_are_deterministic():
    class Rare(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.s = 0
            return 0, {}

        def step(self, action):
            self.s += 1
            return self.s, float(self.s == 7), self.s == 9, False, {}

    def start(world, i, stream):
        world.state[i] = 0

    def forward(world, i, action, stream):
        world.state[i] += 1
        return 0.0, world.state[i] == 9

    functions = {"begin": start, "move": forward, "observe": lambda world, i: world.state[i]}
    kernels.register_dynamics(Rare, world=lambda env, n: {"state": np.zeros(n, int)}, **functions)
    with pytest.raises(ValueError, match=r"at the observation \(6,\)"):
        kernels.check_dynamics(Rare(), 9)


def test_the_checker_finds_dynamics_that_serve_one_copy_only():
    def first_copy(world, i, action, stream):
        world.state[0] += 1
        return 0.0, False

    class Counter(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, 0.0, True, False, {}

    functions = {"begin": lambda world, i, stream: None, "observe": lambda world, i: world.state[i]}
    functions["world"] = lambda env, n: {"state": np.zeros(n, int)}
    with pytest.raises(ValueError, match=r"move must take \(world, i, action, stream\)"):
        kernels.register_dynamics(Counter, move=lambda world, action: None, **functions)
    kernels.register_dynamics(Counter, move=first_copy, **functions)
    with pytest.raises(ValueError, match=r"use world.state\[i\]"):
        kernels.check_dynamics(Counter())
    with pytest.raises(ValueError, match="must be an instance"):
        kernels.check_dynamics(Counter)


def test_a_rule_that_takes_self_or_assigns_a_setting_is_told_so():
    with pytest.raises(ValueError, match=r"rule must take \(memory, step, stream\)"):
        agent_of(lambda self, memory, step, stream: 0)

    class Decaying(kernels.RuleAgent):
        epsilon: float = 0.5

        def rule(memory, step, stream):
            memory.epsilon *= 0.99
            return 0

    with pytest.raises(ValueError, match="cannot be replaced"):
        Decaying(room()).learn(10)
