"""Callables become tables only where that is known to be right; elsewhere they run live."""

import collections
import enum
import functools
import itertools
import math
import pickle
import random
import time

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, agents, planning
from gym_options.features import TableFeatures, TileCoding
from gym_options.options import Option, RandomPolicy, TabularOptions, known_tables, tabulate
from gym_options.wrappers import FeatureWrapper
from tests.helpers import ROOM, Stepped, random_tables, room

MDP = FiniteMDP.from_env(room())
TABLES = random_tables(MDP)[0]
BEST = planning.solve(MDP)


class Move(enum.IntEnum):
    LEFT = 2


class Noisy(RandomPolicy):
    def __init__(self, actions):
        self.actions = actions

    def probabilities(self, observation):
        p = np.full(4, 0.05)
        p[self.actions[observation]] += 0.8
        return p

    def sample(self, observation, uniform):
        return int(self.probabilities(observation).cumsum().searchsorted(uniform()))


class Threshold:
    def __init__(self, least):
        self.least = least

    def __call__(self, state):
        return state >= self.least


class Timer:
    def __init__(self):
        self.steps = 0

    def ends(self, state):
        self.steps += 1
        return self.steps % 4 == 0


def markov_terminations(env):
    doors, layout, betas = {2, 5}, env.unwrapped.layout, [0.1 * s for s in range(8)]
    taxi = gym.make("Taxi-v4").unwrapped
    return [
        lambda s: 0.25,
        lambda s, door=3: s == door,
        lambda s: s in doors,
        lambda s: any(s == door for door in doors),
        lambda s: betas[s],
        betas.__getitem__,
        lambda s: math.exp(-s) * float(np.clip(BEST.values[s], 0, 1)),
        lambda s: layout.cell(s)[1] > 1,
        lambda s: s == env.unwrapped.layout.state((1, 2)),
        lambda s: s == env.observation_space.n - 1,
        lambda s: tuple(taxi.decode(s))[2:] == taxi.locs[0],
        lambda s: TABLES.termination[s, 1],
        lambda s: BEST.policy[s] == Move.LEFT,
        functools.partial(lambda door, s: s == door, 4),
        Threshold(3),
        TABLES[0].termination,
    ]


def test_markov_callables_are_tabulated_unasked():
    env = room()
    options = [Option(lambda s: s % 4, x) for x in markov_terminations(env)]
    options += [Option(Noisy(BEST.policy), lambda s: 1), Option(TABLES[1].policy, lambda s: 1)]
    truth = [[option.termination(s) for option in options] for s in range(8)]
    for tables in known_tables(options, MDP), agents.IntraOptionQLearning(env, options).options:
        np.testing.assert_array_equal(tables.termination, truth)
        np.testing.assert_allclose(tables.policy[:, -2].max(axis=1), 0.85)
        np.testing.assert_allclose(tables.policy[:, -1], TABLES.policy[:, 1])


def one_in_four(env):
    """Terminations that end one step in four, and are no function of the state."""
    rng, cycle, box, count = np.random.default_rng(0), itertools.cycle([0, 0, 0, 1]), [0], 0
    python_rng, recent, array = random.Random(0), collections.deque(maxlen=4), np.zeros(1)
    space = gym.spaces.Discrete(4, seed=0)

    def with_nonlocal(s):
        nonlocal count
        count += 1
        return count % 4 == 0

    def with_list(s):
        box[0] = (box[0] + 1) % 4
        return box[0] == 0

    def with_default(s, seen=[]):  # noqa: B006
        seen.append(s)
        return len(seen) % 4 == 0

    def with_deque(s):
        recent.append(not any(list(recent)[-3:]))
        return recent[-1]

    return {
        "generator": lambda s: rng.random() < 0.25,
        "python generator": lambda s: python_rng.random() < 0.25,
        "the env's generator": lambda s: env.unwrapped.np_random.random() < 0.25,
        "space": lambda s: space.sample() == 0,
        "iterator": lambda s: next(cycle),
        "nonlocal": with_nonlocal,
        "list": with_list,
        "default": with_default,
        "deque": with_deque,
        "array": lambda s: np.add(array, 1, array)[0] % 4 == 0,
        "attribute": Timer().ends,
    }


@pytest.mark.parametrize("kind", one_in_four(None))
def test_other_callables_run_live_or_are_refused(kind):
    env = room(goal=[])
    options = [Option(lambda s: 0, one_in_four(env)[kind])]
    agent = agents.SMDPQLearning(env, options, seed=0).learn(6000)
    assert agent.option_statistics["mean_duration"] == pytest.approx(4, rel=0.1)
    for needs_tables in (
        lambda: planning.solve(MDP, options),
        lambda: agents.IntraOptionQLearning(env, options),
        lambda: agents.TabularOptionCritic(env, policies=options),
    ):
        with pytest.raises(ValueError, match=r"pass tabulate\(options, env\)"):
            needs_tables()
    with pytest.raises(ValueError, match=r"termination of option 0 .* two answers"):
        tabulate(options, env)


@pytest.mark.parametrize(
    "termination",
    [
        lambda s: random.random() < 1e-12,
        lambda s: np.random.rand() < 1e-12,  # noqa: NPY002
        lambda s: time.time() < 0,
    ],
)
def test_what_no_call_would_show_is_still_refused(termination):
    with pytest.raises(ValueError, match="effects are unknown"):
        planning.solve(MDP, [Option(lambda s: 0, termination)])


@pytest.mark.parametrize("env_id", ["FourRooms-v0", "FrozenLake-v1"])
def test_a_policy_that_reads_the_env(env_id):
    env, mismatches = gym.make(env_id), []
    read = (lambda: env.unwrapped.s) if "Lake" in env_id else (lambda: env.unwrapped.state)
    options = [Option(lambda s: read() % 4, lambda s: 0.5)]
    with pytest.raises(ValueError, match="reads the env's"):
        agents.IntraOptionQLearning(env, options)
    state, _ = env.reset(seed=0)
    with pytest.raises(ValueError, match="reads the env"):
        tabulate(options, env)
    assert read() == state
    watched = gym.wrappers.TransformAction(
        env, lambda a: mismatches.append(a - read() % 4) or a, None
    )
    agents.SMDPQLearning(watched, options, seed=0).learn(300)
    assert mismatches == [0] * 300


def test_tabulate_takes_the_users_word():
    remembered = functools.cache(lambda s: s % 4)
    options = [Option(remembered, lambda s: 1)]
    with pytest.raises(ValueError, match="tabulate"):
        planning.solve(MDP, options)
    assert tabulate(options, MDP).policy[:, 0].argmax(axis=1).tolist() == [0, 1, 2, 3] * 2


def test_data_that_changes_later_is_followed_or_noticed():
    beta = 1.0
    options = [Option(lambda s: 0, lambda s: beta)]
    live, tabled = (
        kind(Stepped(room(goal=[])), options, seed=0).learn(1)
        for kind in (agents.SMDPQLearning, agents.IntraOptionQLearning)
    )
    beta = 0.25
    assert live.learn(6000).option_statistics["mean_duration"] == pytest.approx(4, rel=0.1)
    with pytest.raises(ValueError, match="`beta`, which has changed"):
        tabled.learn(1)
    assert pickle.loads(pickle.dumps(tabled)).options.termination.min() == 1


def test_constant_callables_stay_compiled():
    options = [Option(lambda s, a=a: a, lambda s: 0.25) for a in range(4)]
    assert agents.SMDPTDC(room(), options, lambda s: np.eye(8)[s]).compiled


def test_live_options_under_a_mu_with_zeros():
    actions, mu = BEST.policy.tolist(), [0] * 8
    options = [Option(lambda s: actions[s], lambda s: 0.5), Option(lambda s: 0, lambda s: 1)]
    agent = agents.SMDPLSTD(room(), options, np.eye(8), mu, seed=0).learn(10_000)
    assert not agent.compiled
    np.testing.assert_allclose(agent.weights, BEST.values, atol=0.03)
    options[0] = Option(lambda s: actions[s], lambda s: 1, lambda s: s != 2)
    with pytest.raises(ValueError, match="no option that mu chooses can start"):
        agents.SMDPLSTD(room(), options, np.eye(8), mu, seed=0).learn(1000)


def test_predicting_with_live_options():
    options = [Option(Noisy(BEST.policy), lambda s: 0.12)]  # The median duration is 6.
    agent, twin = (agents.SMDPQLearning(room(), options, seed=0).learn(200) for _ in range(2))
    state, switches = None, []
    for _ in range(13):
        action, state = agent.predict(0, state, deterministic=True)
        assert action == BEST.policy[0]
        switches.append(state.switched[0])
    assert np.flatnonzero(switches).tolist() == [0, 6, 12]
    draws = []
    for _ in range(2):
        agent.seed_predict(3)
        draws.append(agent.predict(np.zeros(200, int))[0].tolist())
    assert draws[0] == draws[1] and len(set(draws[0])) == 4
    np.testing.assert_array_equal(agent.learn(500).q_values, twin.learn(500).q_values)


def test_callable_features_of_states_are_called_at_each_step():
    rng, env = np.random.default_rng(0), room()

    def noisy(s):
        return np.append(np.eye(8)[s], rng.normal())

    wrapped = FeatureWrapper(env, noisy)
    seen = [wrapped.reset(options={"start": (1, 1)})[0] for _ in range(2)]
    assert seen[0][8] != seen[1][8] and all(map(wrapped.observation_space.contains, seen))
    agent = agents.SMDPLSTD(env, None, noisy, gamma=0.7, seed=0).learn(10_000)
    plain = agents.SMDPLSTD(Stepped(room()), None, np.eye(8), gamma=0.7, seed=0).learn(10_000)
    np.testing.assert_allclose(agent.weights, [*plain.weights, 0], atol=0.01)
    with pytest.raises(ValueError, match="tabulate"):
        planning.solve(MDP, agents.LinearOptionCritic(env, noisy).options)


def test_a_callable_and_its_table_learn_and_load_alike(tmp_path):
    table, env = np.tri(8, 5, -1) / 2, functools.partial(room, slip_prob=0, layout=ROOM)
    frozen, live = (agents.TDC(env(), x, seed=0) for x in (table, lambda s: table[s]))
    np.testing.assert_allclose(live.learn(500).weights, frozen.learn(500).weights)
    np.testing.assert_array_equal(*(x.predict(np.arange(8))[0] for x in (live, frozen)))
    assert FeatureWrapper(env(), lambda s: table[s]).observation_space.high.max() == 0.5

    sparse = np.eye(8)
    (saved := agents.TDC(env(), TableFeatures(sparse), seed=0).learn(100)).save(tmp_path / "agent")
    loaded = agents.TDC.load(tmp_path / "agent", env(), features=lambda s: sparse[s])
    np.testing.assert_allclose(loaded.learn(100).weights, saved.learn(100).weights)


def test_tabulate_shows_options_what_the_wrappers_show():
    env = room(obs_type="coords")
    doubled = gym.wrappers.TransformObservation(env, lambda x: 2 * x, gym.spaces.Box(0, 8, (2,)))
    tables = tabulate([Option(lambda x: 0, lambda x: x[0] / 8)], doubled)
    np.testing.assert_allclose(tables.termination[:, 0], env.unwrapped.layout.cells[:, 0] / 4)
    critic = agents.LinearOptionCritic(env, TileCoding(env.observation_space))
    assert isinstance(tabulate(critic.options, env), TabularOptions)
    with pytest.raises(ValueError, match="tabulate"):
        planning.solve(MDP, critic.options)
    options = [Option(lambda x: 0, lambda x: np.max(x) > 2)]
    with pytest.raises(ValueError, match="not the state's number"):
        planning.solve(FiniteMDP.from_env(doubled), options)
    mdp = FiniteMDP.from_env(env)
    assert (planning.solve(mdp, options).q == planning.solve(mdp, tabulate(options, env)).q).all()


def test_a_model_keeps_the_observations_of_its_own_goal():
    env = room(obs_type="pixels")
    mdp, before = FiniteMDP.from_env(env), env.unwrapped.observe(3)
    env.reset(options={"goal": env.unwrapped.layout.cell(1)})
    assert (mdp.observe(3) == before).all() and (env.unwrapped.observe(3) != before).any()


def test_a_sealed_off_cell_needs_no_option():
    rooms = ["#######", "#..#.G#", "#.....#", "#..#..#", "#######"]
    whole = gym.make("GridWorld-v0", layout=rooms)
    env = gym.make("GridWorld-v0", layout=[*rooms, "#..####", "#######"])
    east = [Option(lambda s: 3, lambda s: 1, lambda s: s < 13)]
    options, n = tabulate(east, env), whole.observation_space.n
    assert not options.initiation[n:].any()
    for gamma in 0.9, 1:
        values = planning.solve(FiniteMDP.from_env(env, gamma), options).values
        expected = planning.solve(FiniteMDP.from_env(whole, gamma), east).values
        np.testing.assert_allclose(values, [*expected, 0, 0], atol=1e-8)
    assert not agents.SMDPQLearning(env, options, seed=0).learn(100).q_values[n:].any()

    class StartsElsewhere(gym.Wrapper):
        def reset(self, **settings):
            return n, {}

    with pytest.raises(ValueError, match=f"no option can start in state {n}"):
        agents.SMDPQLearning(StartsElsewhere(env), options)


def test_annotations_do_not_count_as_code():
    def policy(state):
        def inner(env: gym.Env, rng: random.Random) -> int:
            return 3

        return inner(None, None)

    assert known_tables([Option(policy, 1)], room()).policy[0, 0, 3] == 1
