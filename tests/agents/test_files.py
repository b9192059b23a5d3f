"""Saved files: formats, damage, crashes and full disks."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from gym_options import agents
from gym_options.experiments import score, sweep
from gym_options.features import OneHot
from tests.helpers import FIXTURES, room

both = pytest.mark.parametrize(
    ("kind", "name"), [("TabularOptionCritic", "agent-1.npz"), ("OptionCritic", "model-1.zip")]
)


@both
def test_format_1_opens_and_goes_on(kind, name):
    model = getattr(agents, kind).load(FIXTURES / name, room())
    assert score(model, room(), 200, seed=0).mean_length < 4
    assert (
        model.num_timesteps + 512
        == model.learn(512, reset_num_timesteps=False).num_timesteps
        > 4000
    )


@pytest.mark.filterwarnings("ignore:.*from an earlier gym-options")
def test_sweep_format_1_resumes(tmp_path):
    shutil.copytree(FIXTURES / "sweep-1", tmp_path / "sweep")
    before = {path: path.read_bytes() for path in tmp_path.glob("sweep/runs/*")}
    result = sweep(
        ["QLearning"], "GridWorld-v0", seeds=3, total_episodes=5, out=tmp_path / "sweep", n_jobs=1
    )
    assert [len(x) for x in result.series("QLearning")] == [5] * 3
    assert len(before) == 2 and all(path.read_bytes() == data for path, data in before.items())


@both
def test_damaged_foreign_and_newer_files(kind, name, tmp_path):
    load, data, path = getattr(agents, kind).load, (FIXTURES / name).read_bytes(), tmp_path / name
    flipped = bytearray(data)
    flipped[len(data) // 2 : len(data) // 2 + 200] = bytes(range(200))
    for damaged in data[: len(data) // 2], b"", b"text", flipped:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    PPO("MlpPolicy", room()).save(tmp_path / "ppo.zip")
    with pytest.raises(ValueError, match="another algorithm"):
        load(tmp_path / "ppo.zip")
    with pytest.raises(ValueError, match=f"saved by {kind}, not by"):
        (agents.A2OC if kind == "OptionCritic" else agents.Sarsa).load(FIXTURES / name)
    with pytest.raises(ValueError, match=f"saved by {kind}, not by"):
        (agents.Sarsa if kind == "OptionCritic" else agents.A2OC).load(FIXTURES / name)
    with zipfile.ZipFile(FIXTURES / name) as old, zipfile.ZipFile(path, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, old.read(entry).replace(b'"format": 1', b'"format": 9'))
    with pytest.raises(ValueError, match="format 9"):
        load(path)


@both
def test_notes_belong_to_one_agent(kind, name, tmp_path):
    load = getattr(agents, kind).load
    first, second = load(FIXTURES / name), load(FIXTURES / name)
    first.notes["task"] = "mine"
    first.save(tmp_path / name)
    assert (load(tmp_path / name).notes, second.notes) == ({"task": "mine"}, {})


def test_tabular_files_hold_no_pickle(tmp_path):
    env = gym.make("Errands-v0")
    learned = agents.TabularOptionCritic(env, option_inputs=["position"]).options
    agents.SMDPTDC(env, learned, OneHot(416)).save(tmp_path / "tables")
    agents.TDC(room(), lambda s: np.random.default_rng().random(2)).save(tmp_path / "callable")
    for path in tmp_path / "tables.npz", tmp_path / "callable.npz":
        with np.load(path, allow_pickle=False) as archive:
            assert json.loads(dict(archive)["header"].tobytes())["format"] == 2
        assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())


def test_format_2_opens_and_goes_on():
    env = gym.make("Errands-v0", layout="....", landmarks=[(0, 0), (0, 3)])
    model = agents.TabularOptionCritic.load(FIXTURES / "agent-2.npz", env)
    assert model.predict({"position": 1, "task": 1}, deterministic=True)[0] == 3
    assert model.learn(100, reset_num_timesteps=False).num_timesteps == 5100


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
@both
@pytest.mark.parametrize(
    ("reaction", "status"), [("SIG_DFL", -25), ("SIG_IGN", 1)], ids=["killed", "disk full"]
)
def test_a_save_that_dies_midway_harms_nothing(kind, name, reaction, status, tmp_path):
    """Past the size limit, the kernel kills the process in mid-write, or fails the write."""
    shutil.copy(FIXTURES / name, tmp_path)
    code = f"""
import resource, signal
from gym_options.agents import {kind}
model = {kind}.load({name!r})
signal.signal(signal.SIGXFSZ, signal.{reaction})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
model.save({name!r})
"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True).returncode
        == status
    )
    assert (tmp_path / name).read_bytes() == (FIXTURES / name).read_bytes()
    assert status < 0 or len(list(tmp_path.iterdir())) == 1


@both
def test_a_name_that_fits_two_files_is_refused(kind, name, tmp_path):
    shutil.copy(FIXTURES / "agent-1.npz", tmp_path / "m.npz")
    shutil.copy(FIXTURES / "model-1.zip", tmp_path / "m.zip")
    with pytest.raises(ValueError, match=r"ambiguous.*m\.zip and .*m\.npz"):
        getattr(agents, kind).load(tmp_path / "m")
    assert getattr(agents, kind).load(tmp_path / f"m{Path(name).suffix}").num_timesteps


def test_a_space_keeps_its_dtype(tmp_path):
    space = gym.spaces.Discrete(8, dtype=np.int32)
    env = gym.wrappers.TransformObservation(room(), np.int32, space)
    agents.QLearning(env).save(tmp_path / "agent")
    assert agents.QLearning.load(tmp_path / "agent", env).observation_space == space


def test_traces_can_be_turned_on_by_loading(tmp_path):
    (agent := agents.QLearning(room(), seed=0).learn(500)).save(tmp_path / "agent")
    loaded = agents.QLearning.load(tmp_path / "agent", room(), trace_decay=0.5)
    np.testing.assert_array_equal(loaded.q_values, agent.q_values)
    assert loaded.learn(500).trace_decay == 0.5


def test_notes_that_would_be_lost_are_refused(tmp_path):
    (agent := agents.QLearning(room())).notes["map"] = Path("map.txt")
    with pytest.raises(ValueError, match="notes must hold only JSON"):
        agent.save(tmp_path / "agent")
