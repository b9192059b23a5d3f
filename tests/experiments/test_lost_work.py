"""`train` and `atari` keep their work, go on as they began, and keep out of each other's way."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_options import agents
from gym_options._files import reserved_file, reserved_folder
from gym_options.cli import main
from gym_options.experiments import score, training
from gym_options.experiments.atari import train_atari
from tests.helpers import FIXTURES, is_installed, needs, room

RELEASED = FIXTURES / "format-1"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def cli(command):
    main(command.split())


@pytest.fixture
def refused(capsys):
    def check(command, message):
        before = {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}
        with pytest.raises(SystemExit, match="2"):
            cli(command)
        assert message in capsys.readouterr().err.splitlines()[-1]
        assert before == {path: path.read_bytes() for path in before}

    return check


@contextlib.contextmanager
def running(*arguments, until):
    """Start Python, and wait for a file that it writes."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            while not Path(until).exists():
                assert process.poll() is None
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


ENDLESS = "-m gym_options train FourRooms-v0 --agent QLearning --steps 100000000000 --out m"


@posix
def test_a_killed_training_leaves_a_checkpoint_and_no_lock():
    with running(*ENDLESS.split(), "--checkpoint-seconds", "0.05", until="m.npz"):
        pass
    steps = agents.QLearning.load("m").num_timesteps
    cli("train --resume --out m --steps 10")
    assert agents.QLearning.load("m").num_timesteps == steps + 10 > 10


class Signalling(gym.Wrapper):
    """Sends a signal to this process at its 70th step."""

    def __init__(self, env, number):
        super().__init__(env)
        self.number, self.steps = number, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 70:
            signal.raise_signal(self.number)
        return self.env.step(action)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("agent", ["QLearning", "A2OC"])
def test_a_signal_saves_and_then_ends_the_command(name, agent, monkeypatch):
    number = getattr(signal, name)
    spec = gym.envs.registration.EnvSpec("Mine-v0", lambda: Signalling(room(), number))
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    with (
        training.handling([number], signal.default_int_handler),  # Whatever this process ignores.
        pytest.raises(SystemExit, match=str(128 + number)),
    ):
        cli(f"train Mine-v0 --agent {agent} --steps 1000000000 --out m")
    assert 70 <= getattr(agents, agent).load("m").num_timesteps < 10**6
    assert [path.stem for path in Path().iterdir()] == ["m"]


@needs("ale_py")
def test_ctrl_c_in_atari_saves_and_the_number_of_envs_stays(monkeypatch):
    from gym_options.experiments import atari

    def interrupt(self):
        if self.num_timesteps == 14:
            signal.raise_signal(signal.SIGINT)
        return True

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(atari._Scores, "_on_step", interrupt)
        train_atari("Pong", "out", 10**6, "A2OC", n_envs=2)
    with pytest.raises(ValueError, match="on 2 envs, not 3"):
        train_atari("Pong", "out", 20, "A2OC", n_envs=3)
    model = train_atari("Pong", "out", 14, "A2OC")
    assert (model.n_envs, model.num_timesteps) == (2, 14)


@pytest.mark.parametrize("kind", ["TabularOptionCritic", "TDC", "DQNOC"])
def test_checkpoints_leave_the_training_as_it_would_be(kind, monkeypatch):
    def make():
        policy = ["MlpPolicy"] if kind == "DQNOC" else []
        features = [np.eye(8)] if kind == "TDC" else []
        return getattr(agents, kind)(*policy, room(), *features, seed=0)

    monkeypatch.setattr(training, "SAVING_SHARE", 1e9)
    monkeypatch.setattr(training, "PIECE_SECONDS", 1e-9 if kind == "TDC" else 1)
    unbroken, model, saves = make().learn(200), make(), []
    training.learn_with_checkpoints(
        model, 200, lambda: saves.append(model.save("m")), checkpoint_seconds=1e-9
    )
    assert len(saves) > 2
    if kind == "DQNOC":
        torch.testing.assert_close(model.policy.state_dict(), unbroken.policy.state_dict())
    else:
        np.testing.assert_equal(model._arrays, unbroken._arrays)


def test_resume_equals_an_unbroken_run_even_if_the_map_is_edited():
    Path("a.map").write_text("S....\n....G")
    start = "train GridWorld-v0 --agent Sarsa --set epsilon=0.3 --seed 5 --env-set layout=a.map"
    start += " --env-set goal=(1,2) --env-set slip_prob=0.2"
    cli(f"{start} --steps 900 --out whole")
    cli(f"{start} --steps 300 --out m")
    cli(f"{start} --steps 300 --out m --resume")
    Path("a.map").write_text("....S\nG....")
    cli("train --steps 300 --out m --resume")
    np.testing.assert_equal(*(agents.Sarsa.load(name).q_values for name in ("m", "whole")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("HallwayGrid-v0", "saved env,"),
        ("--env-set goal=(1,1)", "env's goal"),
        ("--env-set slip_prob=0", "env's slip_prob"),
        ("--env-set layout=a.txt", "env's layout"),
        ("--set epsilon=0.2", "agent's epsilon"),
        ("--agent Sarsa", "saved agent"),
        ("--agent OptionCritic", "saved agent"),
        ("--seed 1", "seed"),
        ("--out other", "no model"),
    ],
)
def test_resume_refuses_a_change(change, message, refused):
    shutil.copy(RELEASED / "cli-QLearning.npz", "m.npz")
    Path("a.txt").write_text("S.G")
    refused(f"train --resume --out m {change}", message)


def test_the_releases_commands_go_on(capsys):
    shutil.copy(RELEASED / "cli-QLearning.npz", "q.npz")
    shutil.copy(RELEASED / "cli-SMDPPPO.zip", "p.zip")
    shutil.copytree(RELEASED / "results-hallway-planning", "out")
    before = agents.SMDPPPO.load("p").num_timesteps
    cli("train GridWorld-v0 --resume --out p --steps 64")
    assert agents.SMDPPPO.load("p").num_timesteps == before + 64
    cli("reproduce hallway-planning --out out")
    assert Path("out/figure.png").exists()
    cli("train FourRooms-v0 --agent q-learning --resume --out q --steps 200000")
    result = score(agents.QLearning.load("q"), gym.make("FourRooms-v0", goal=(11, 11)), seed=0)
    capsys.readouterr()
    cli("evaluate q")
    assert f"steps {result.mean_length:.4g}" in capsys.readouterr().out and result.mean_length < 40


@pytest.mark.parametrize("agent", ["Greedy", "short"])
def test_resume_keeps_the_users_own_agent_and_its_wrappers(agent, capsys):
    Path("my_agents.py").write_text(
        "import gymnasium as gym\nfrom gym_options.agents import QLearning\n"
        "class Greedy(QLearning): pass\n"
        "def short(env, seed): return Greedy(gym.wrappers.TimeLimit(env, 2), seed=seed)\n"
    )
    cli(f"train GridWorld-v0 --agent my_agents:{agent} --steps 50 --out m")
    cli("train --resume --steps 50 --out m")
    model = sys.modules.pop("my_agents").Greedy.load("m")
    assert model.num_timesteps == 100
    assert (len(model.episode_lengths) >= 50) == (agent == "short")


def test_a_bare_name_never_stands_for_two_models(refused):
    shutil.copy(RELEASED / "cli-SMDPPPO.zip", "m.zip")
    refused("train FourRooms-v0 --agent QLearning --out m", "m.zip exists")
    shutil.copy(RELEASED / "cli-QLearning.npz", "m.npz")
    for command in "evaluate m", "watch m --out a.gif", "train --resume --out m":
        refused(command, "ambiguous")


def test_a_command_keeps_out_of_what_another_is_writing(refused):
    shutil.copy(RELEASED / "cli-QLearning.npz", "q.npz")
    holder = """
import contextlib, pathlib, time
from gym_options._files import reserved_file, reserved_folder
with reserved_file("m.npz"), reserved_file("q.npz"), reserved_file("a.gif"), reserved_folder("out"):
    pathlib.Path("held").touch()
    time.sleep(600)
"""
    with running("-c", holder, until="held"):
        for command in [
            "train FourRooms-v0 --out m",
            "train --resume --out q",
            "watch q --out a.gif",
            "sweep FourRooms-v0 --agent Sarsa --episodes 1 --out out",
            "reproduce splittings --out out",
            *["atari Pong --out out"] * is_installed("ale_py"),
        ]:
            refused(command, "in use by another command")
    with reserved_file("m.npz"), reserved_folder("out"):
        assert not Path("m.npz").exists()
