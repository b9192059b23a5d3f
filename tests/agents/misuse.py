"""Random misuse of tabular and linear agents. `test_bounds.py` runs it with bounds checks on."""

import contextlib
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

from gym_options import agents
from gym_options.envs import grid_model, layout
from gym_options.features import RBF, OneHot, TableFeatures
from gym_options.options import Subtask, TabularOptions, random_options
from tests.helpers import random_mdp, room

NUMBERS = [-5, -1, 0, 1, 2, 3, 4, 7, 8, 9, 33, 10**6, 0.5, np.nan]


def new_agent(rng):
    """Between them, these have every kind of index that a kernel follows."""
    env, coords = room(), room(obs_type="coords")
    options = TabularOptions(*random_options(env, 3, [0.5]).tables)
    makers = [
        lambda: agents.SMDPQLearning(env, options, trace_decay=0.9),
        lambda: agents.SMDPTDC(coords, options, RBF(coords.observation_space, centres=3)),
        lambda: agents.AugmentedTD(env, options, features=OneHot(8), n_steps=3),
        lambda: agents.TabularOptionCritic(env, policies=options),
        lambda: agents.OptionDyna(env, [*options, Subtask(lambda state: state == 1)], max_exits=2),
    ]
    agent = makers[rng.integers(len(makers))]()
    agent.set_random_seed(int(rng.integers(2**31)))
    return agent.learn(rng.integers(30))


def pick(rng, items):
    return list(items)[rng.integers(len(items))]


def strange_value(rng):
    makers = [
        lambda: pick(rng, NUMBERS),
        lambda: np.full(rng.integers(1, 12, rng.integers(1, 3)), pick(rng, NUMBERS)),
        lambda: gym.spaces.Discrete(rng.integers(1, 20)),
        lambda: gym.make("GridWorld-v0", layout="S" + "." * rng.integers(12) + "G"),
        lambda: random_mdp(0, n=pick(rng, [3, 8, 20]), n_actions=pick(rng, [2, 4])),
        lambda: TableFeatures(np.ones((pick(rng, [3, 8]), rng.integers(1, 20)))),
        lambda: random_options(room(), rng.integers(1, 9)),
    ]
    return pick(rng, makers)()


def public_attribute(agent, rng):
    base = agent.env.unwrapped
    owners = [
        agent,
        agent,
        base,
        base.mdp,
        base.layout,
        base.action_space,
        *agent.settings.values(),
    ]
    owner = pick(rng, [x for x in owners if hasattr(x, "__dict__")])
    names = [x for x in dir(owner) if x[0] != "_" and not callable(getattr(type(owner), x, None))]
    return owner, pick(rng, names)


def assign(agent, rng, folder):
    setattr(*public_attribute(agent, rng), strange_value(rng))


def edit_in_place(agent, rng, folder):
    found = getattr(*public_attribute(agent, rng))
    array = pick(rng, found) if isinstance(found, tuple) and found else found
    if isinstance(array, np.ndarray) and rng.random() < 0.5:
        array[...] = pick(rng, NUMBERS)
    elif isinstance(array, np.ndarray):
        array.resize(1, refcheck=False)


def load_an_edited_file(agent, rng, folder):
    agent.save(path := folder / "agent.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    array = arrays[name := pick(rng, sorted(arrays.keys() - {"header"}))]
    if rng.random() < 0.3:
        arrays[name] = array[:-1]
    elif array.size:
        numbers = array[pick(rng, array.dtype.names)] if array.dtype.names else array
        numbers.flat[rng.integers(numbers.size)] = pick(rng, NUMBERS)
    np.savez(path, **arrays)
    return type(agent).load(path, agent.env)


def load_with_other_settings(agent, rng, folder):
    agent.save(path := folder / "agent.npz")
    return type(agent).load(path, agent.env, **{pick(rng, agent.settings): strange_value(rng)})


def predict_from_nonsense(agent, rng, folder):
    state = [np.array([pick(rng, NUMBERS)])] * 3
    agent.predict(strange_value(rng) if rng.random() < 0.5 else agent.env.reset()[0], state)


@contextlib.contextmanager
def anything_but_out_of_bounds(outcomes):
    try:
        yield
        outcomes.append(True)
    except Exception as error:
        if str(error) == "index is out of bounds":  # numba's words.
            raise
        outcomes.append(False)


def main(rounds):
    misuses = [assign, assign, edit_in_place, load_with_other_settings, predict_from_nonsense]
    misuses, learned = misuses + [load_an_edited_file] * 3, []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(rounds):
            agent = new_agent(rng := np.random.default_rng(seed))
            for _ in range(3):
                with anything_but_out_of_bounds([]):
                    agent = pick(rng, misuses)(agent, rng, Path(folder)) or agent
                with anything_but_out_of_bounds(learned):
                    agent.learn(100, reset_num_timesteps=False)
            grid_model._build_cached.cache_clear()  # Grids share their models and layouts.
            layout._parse_cached.cache_clear()
    print(np.mean(learned))


if __name__ == "__main__":
    main(int(sys.argv[1]))
