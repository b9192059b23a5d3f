"""No compiled code outlives what it was built from, and a bad cache costs only time."""

import importlib
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from gym_options._jit import Kernel

SCRIPT = """
from gym_options._jit import kernel
import inner

@kernel
def outer(x):
    return inner.scaled(x)

print(outer(1), outer(0.5), sum(outer.version().stats.cache_hits.values()))
"""
INNER = "FACTOR = {}\ndef scaled(x):\n    return FACTOR * x\n"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "outer.py").write_text(SCRIPT)
    (tmp_path / "inner.py").write_text(INNER.format(2))
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    command, settings = [sys.executable, "outer.py"], {"stdout": subprocess.PIPE, "text": True}
    return lambda **more: subprocess.Popen(command, cwd=tmp_path, env=env, **settings, **more)


def printed(process):
    return process.communicate()[0].split()


def test_the_cache_is_shared_and_follows_a_constant_in_another_file(start, tmp_path):
    assert [printed(x)[:2] for x in [start(), start()]] == [["2", "1.0"]] * 2
    printed(start())  # It mends whatever the two that ran at once have left unsealed.
    assert printed(start()) == ["2", "1.0", "2"]
    (tmp_path / "inner.py").write_text(INNER.format(3))
    assert printed(start()) == ["3", "1.5", "0"]


def test_a_damaged_cache_is_rebuilt(start, tmp_path):
    printed(start())
    first, second = tmp_path.glob("cache/**/*.nbc")
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(second.read_bytes().replace(b"\xc3", b"\xcc"))  # It would still load.
    assert printed(start()) == ["2", "1.0", "0"]
    assert printed(start()) == ["2", "1.0", "2"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_a_full_disk(start, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    (tmp_path / "outer.py").write_text(limit + SCRIPT)
    assert printed(start()) == printed(start()) == ["2", "1.0", "0"]


def test_edits_within_a_process(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text(INNER.format(2))
    monkeypatch.syspath_prepend(tmp_path)
    module, table, offset = importlib.import_module("edited"), np.array([10]), 100

    def helper():
        return module.scaled(1) + table[0] + offset

    def result():
        return kernel.entry_point()()

    kernel = Kernel(specialised, part=helper)
    assert result() == 112
    module.FACTOR = 3
    assert result() == 113
    table[0] = 20
    assert result() == 123
    offset = 200
    assert result() == 223
    (tmp_path / "edited.py").write_text(INNER.format("4 + 1"))
    importlib.reload(module)
    assert result() == 225


part = None


def specialised():
    return part()


def test_reordered_fields_are_another_signature():
    def first(pair):
        return pair.a

    for fields, expected in (("a", "b"), 1), (("b", "a"), 2):
        pair = NamedTuple("Pair", [(name, int) for name in fields])
        assert Kernel(first)(pair(1, 2)) == expected


def test_numba_can_be_switched_off():
    code = "from gym_options import agents, discovery, planning, features\n"
    code += "import gymnasium as gym; env = gym.make('FourRooms-v0')\n"
    code += "agents.SMDPQLearning(env, discovery.hallway_options(env)).learn(100).predict(0)\n"
    code += "agents.TDC('ColoredRooms-v0', features.robot_features()).learn(100)\n"
    code += "envs = gym.make_vec('FourRooms-v0', 2); envs.reset(); envs.step([0, 1])"
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", code], env=env)
    assert run.returncode == 0
