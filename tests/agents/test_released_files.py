"""What users saved with a release opens, acts as it did, and goes on learning."""

import json

import numpy as np
import pytest

from gym_options import agents
from tests import released
from tests.helpers import FIXTURES

FOLDER = FIXTURES / "format-1"
RECORD = json.loads((FOLDER / "behaviour.json").read_text())


def test_every_agent_of_the_first_release_is_covered():
    assert len({name.split("-")[0] for name in RECORD} & set(agents.__all__)) == 20


@pytest.mark.parametrize("name", RECORD)
def test_a_released_file_acts_the_same_and_goes_on(name, tmp_path):
    kind, then = released.class_of(name), RECORD[name]
    model = kind.load(FOLDER / name, released.env_of(name))
    model.save(tmp_path / "again")
    for opened in model, kind.load(tmp_path / "again"):
        now = released.behaviour(opened, name)
        assert now["options"] == then["options"]
        np.testing.assert_allclose(now["actions"], then["actions"], atol=1e-4)
        np.testing.assert_allclose(now["numbers"], then["numbers"], atol=1e-5)
    model.learn(128, reset_num_timesteps=False)
    assert model.num_timesteps == then["num_timesteps"] + 128


@pytest.mark.parametrize("name", ["DQNOC-box", "SMDPDQN-box"])
def test_a_released_replay_buffer_is_learned_from(name):
    model = released.class_of(name).load(FOLDER / name, released.env_of(name))
    model.load_replay_buffer(FOLDER / f"replay-{name}")
    updates = model._n_updates
    assert model.replay_buffer.size() == 300
    assert model.learn(8, reset_num_timesteps=False)._n_updates > updates


def test_a_released_policy_file_acts_the_same():
    name = "OptionCritic-box"
    policy = agents.OptionCriticPolicy.load(FOLDER / f"policy-{name}.pt")
    assert released.behaviour(policy, "policy-box")["actions"] == RECORD[name]["actions"]
