"""Every argument is shown, described, and either takes effect or is refused."""

import inspect

import numpy as np
import pytest

from gym_options import agents, kernels
from tests.agents.cases import MU, OPTIONS, PHI, every_agent, make
from tests.helpers import room


def undescribed(function):
    names = inspect.signature(function).parameters.keys() - {"self"}
    return [name for name in names if f"{name}:" not in inspect.getdoc(function)]


@every_agent
def test_help_shows_every_argument_with_its_default(name):
    agent = make(name, room())
    parameters = inspect.signature(type(agent)).parameters
    assert parameters.keys() == {"env", "seed", *agent.settings}
    for key, parameter in parameters.items():
        if parameter.default not in (parameter.empty, None):
            assert getattr(agent, key) == parameter.default
    methods = [x for key, x in inspect.getmembers(type(agent), callable) if key[0] != "_"]
    assert {x.__name__: undescribed(x) for x in [type(agent), *methods] if undescribed(x)} == {}


def test_the_kit_describes_its_arguments():
    functions = filter(inspect.isfunction, (getattr(kernels, name) for name in kernels.__all__))
    assert {x.__name__: undescribed(x) for x in functions if undescribed(x)} == {}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("QLearning", {"options": OPTIONS}),
        ("TDC", {"options": OPTIONS}),
        ("ActorCritic", {"n_options": 8}),
        ("ActorCritic", {"deliberation_cost": 0.1}),
        ("IntraOptionQLearning", {"trace_decay": 0.5}),
        ("LinearOptionCritic", {"optimistic": True}),
        ("LinearOptionCritic", {"option_features": PHI}),
        ("TabularOptionCritic", {"mu_rate": 0.3}),
        ("TabularOptionCritic", {"role_bonus": 1}),
        ("TabularOptionCritic", {"epsilon": 0.3, "policy_over_options": "learned"}),
        ("TabularOptionCritic", {"n_options": 8, "policies": OPTIONS}),
        ("SMDPTDC", {"on_policy": True, "mu": MU}),
    ],
)
def test_no_argument_is_dropped(name, settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        make(name, room(), **settings)


@every_agent
def test_whatever_can_be_assigned_saves_and_loads(name, tmp_path):
    agent, changed = make(name, room()), set()
    for key in [*agent.settings, "epsilon", "learning_rate"]:
        for value in 0.5, 7, None, "x", np.nan:
            try:
                setattr(agent, key, value)
            except ValueError:
                continue
            changed.add(key)
            agent.save(tmp_path / "agent")
            assert getattr(type(agent).load(tmp_path / "agent"), key) == getattr(agent, key)
    assert "gamma" in changed and changed <= agent.settings.keys()


def test_a_cost_discount_of_gamma_follows_gamma(tmp_path):
    agent = agents.TabularOptionCritic(room(), cost_discount=0.99)
    agent.gamma = 0.9
    agent.save(tmp_path / "agent")
    loaded = agents.TabularOptionCritic.load(tmp_path / "agent")
    assert (loaded.gamma, loaded.cost_discount) == (0.9, None)


def test_a_subclass_changes_a_default_with_a_plain_value():
    class Curious(agents.QLearning):
        epsilon = 0.5

    assert Curious(room()).epsilon == 0.5 and agents.QLearning(room()).epsilon != 0.5
    with pytest.raises(ValueError, match="epsilon"):
        Curious(room(), epsilon=2)


def test_a_list_of_observations_is_a_batch_of_them():
    hands = [(15, 1, 0), (10, 3, 1), (1, 1, 0)]
    tasks = [{"position": 5, "task": 1}, {"position": 7, "task": 2}]
    for env, listed in ("Blackjack-v1", hands), ("Errands-v0", tasks):
        agent = agents.QLearning(env)
        assert agent.state_of(listed).tolist() == [agent.state_of(x) for x in listed]
        assert len(agent.predict(listed)[0]) == len(listed)
