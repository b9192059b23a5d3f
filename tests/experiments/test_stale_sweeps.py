"""A sweep's runs belong to the experiment as it is now, wherever they ran."""

import json
import os
import random
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from gym_options.agents import QLearning
from gym_options.experiments import SweepResult, sweep
from gym_options.experiments.run_files import read_block, write_block
from tests.helpers import FIXTURES

SMALL = {"seeds": 2, "total_episodes": 3, "n_jobs": 1, "progress_bar": False}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("my_config", None)
    gym.registry.pop("Mine-v0", None)


def stamps():
    return {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}


def notebook(cell):
    """Run code that has no file, and return the `agent` and the `env` that it defines."""
    sys.modules.pop("my_config", None)
    names = {"QLearning": QLearning, "gym": gym, "np": np, "Path": Path, "env": "GridWorld-v0"}
    exec("agent = lambda env, seed: QLearning(env, seed=seed, epsilon=epsilon())", names)
    exec(textwrap.dedent(cell), names)
    return {"mine": names["agent"]}, names["env"]


CHANGES = {
    "a helper's code": "def epsilon(): return 0.VALUE",
    "a default": "def epsilon(x=0.VALUE): return x",
    "a dict": "C = {'a': [0.VALUE]}; epsilon = lambda: C['a'][0]",
    "a set": "C = {'a', 'b', 0.VALUE}; epsilon = lambda: min(C - {'a', 'b'})",
    "a big array": "C = np.zeros(10**5); C[777] = 0.VALUE; epsilon = lambda: C.max()",
    "a tensor": "import torch; C = torch.tensor([0.VALUE]); epsilon = lambda: C.item()",
    "a generator's seed": "C = np.random.default_rng(VALUE); epsilon = lambda: C.random()",
    "a comprehension": "C = 0.VALUE; epsilon = lambda: [C for _ in 'a'][0]",
    "a global by its name": "C = 0.VALUE; epsilon = lambda: globals()['C']",
    "a base's attribute": """
        class A: rate = 0.VALUE
        class B(A): pass
        epsilon = lambda: B.rate
    """,
    "a private slot": """
        class A:
            __slots__ = ("_rate",)
            def __call__(self): return self._rate
        epsilon = A(); epsilon._rate = 0.VALUE
    """,
    "a property": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class A:
            scale: int = 1
            @property
            def rate(self): return self.scale * 0.VALUE
        epsilon = lambda: A().rate
    """,
    "an enum": """
        import enum
        class A(enum.Enum): RATE = 0.VALUE
        epsilon = lambda: A.RATE.value
    """,
    "a cached helper": "import functools; epsilon = functools.cache(lambda: 0.VALUE)",
    "a module": """
        Path("my_config.py").write_text("RATE = 0.VALUE")
        import my_config
        epsilon = lambda: my_config.RATE
    """,
    "a late import": """
        Path("my_config.py").write_text("RATE = 0.VALUE")
        def epsilon():
            from my_config import RATE
            return RATE
    """,
    "a file": """
        Path("rate.json").write_text("0.VALUE")
        epsilon = lambda: float(Path(".".join(["rate", "json"])).read_text())
    """,
    "a map in a factory": """
        Path("m.txt").write_text("S" + "." * VALUE + "G")
        epsilon, env = lambda: 0.1, lambda: gym.make("GridWorld-v0", layout="m.txt")
    """,
    "a map in a registration": """
        Path("m.txt").write_text("S" + "." * VALUE + "G")
        gym.register("Mine-v0", "gym_options.envs.grid:GridWorld", kwargs={"layout": "m.txt"})
        epsilon, env = lambda: 0.1, "Mine-v0"
    """,
    "a registration": """
        gym.register("Mine-v0", "gym_options.envs.grid:GridWorld", max_episode_steps=VALUE)
        epsilon, env = lambda: 0.1, lambda: gym.make("Mine" + "-v%d" % len(""))
    """,
    "a registered class": """
        Path("my_config.py").write_text(
            "from gym_options.envs.grid import GridWorld\\n"
            "class Mine(GridWorld):\\n"
            "    def step(self, a): return super().step((a + VALUE) % 4)"
        )
        gym.register("Mine-v0", "my_config:Mine")
        epsilon, env = lambda: 0.1, "Mine-v0"
    """,
}


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_refused_and_the_same_again_resumes(name):
    def run(value):
        return sweep(*notebook(CHANGES[name].replace("VALUE", value)), out="out", **SMALL)

    assert not run("1").failures
    before = stamps()
    with pytest.raises(ValueError, match="other results"):
        run("2")
    run("1")
    assert stamps() == before


def test_files_that_runs_read_count_and_those_that_they_write_do_not():
    def train(agent):
        with open("log", "a") as log:
            log.write("x")
        return {"rate": [float(Path("rate").read_text())]}

    Path("log").touch(), Path("rate").write_text("1")
    for _ in range(2):
        sweep("QLearning", "GridWorld-v0", train=train, out="out", **SMALL)
    assert Path("log").read_text() == "xx"
    Path("rate").write_text("2")
    with pytest.raises(ValueError, match="rate has changed"):
        sweep("QLearning", "GridWorld-v0", train=train, out="out", **SMALL)


SCRIPT = """
import dataclasses, logging, re, sys, threading, time
from random import choice
import gymnasium as gym, numpy as np
from gym_options.agents import SMDPQLearning
from gym_options.experiments import sweep
from gym_options.options import random_options

BEGAN, LOCK, LOG = time.time(), threading.Lock(), logging.getLogger("mine")
OPTIONS, RNG = random_options(gym.make("GridWorld-v0"), 2), np.random.default_rng(0)

@dataclasses.dataclass
class Config:
    names: frozenset = frozenset("abcdefg")
    pattern: object = re.compile("a")

def agent(env, seed, config):
    with LOCK:
        LOG.debug("%s", choice([x for x in config.names if x in {"a", "b", "c"}]))
    return SMDPQLearning(env, OPTIONS, epsilon=RNG.random(), seed=seed)

sweep(agent, "GridWorld-v0", {"config": Config()}, SEEDS, total_episodes=2, out="out", n_jobs=1)
"""


def test_an_unchanged_experiment_resumes_in_another_process():
    kept = {}
    for seeds in "1", "2":
        Path("mine.py").write_text("# A comment.\n" * int(seeds) + SCRIPT.replace("SEEDS", seeds))
        subprocess.run(
            [sys.executable, "mine.py"], env={**os.environ, "PYTHONHASHSEED": seeds}, check=True
        )
        assert len(stamps()) == int(seeds) and kept.items() <= stamps().items()
        kept = stamps()


MODULE = """
import gymnasium as gym, numpy as np, threading
from random import uniform
from gym_options.agents import QLearning

RATES, RNG, LOCK, CALLS = {"rate": 0.0}, np.random.default_rng(0), threading.Lock(), 0

class Noisy(gym.Wrapper):
    memory = []

def agent(env, seed, used):
    global CALLS
    with LOCK:
        CALLS += 1
    used["times"] += 1
    Noisy.memory.append(seed)
    agent = QLearning(env, seed=seed)
    agent.seen = [RATES["rate"], CALLS, used["times"], len(Noisy.memory), 1, *RNG.random(1)]
    agent.seen += [uniform(0, 1), np.random.rand(), env.spec.max_episode_steps]
    return agent

def env():
    return gym.make("Mine-v0")
"""


def test_runs_see_the_same_in_any_process_and_in_any_order():
    Path("my_config.py").write_text(MODULE)
    import my_config

    my_config.RATES["rate"] = 0.5
    Path("my_config.py").write_text(MODULE.replace(", 1, ", ", 2, "))  # Edited, but not reloaded.
    gym.register("Mine-v0", "gym_options.envs.grid:GridWorld", max_episode_steps=7)
    job = {"settings": {"used": {"times": 0}}, "train": lambda agent: {"seen": agent.seen}}
    state = random.getstate()
    alone, together = (
        sweep(my_config.agent, my_config.env, **job, **SMALL | {"seeds": 3, "n_jobs": n})
        for n in (1, 2)
    )
    seen = np.array(alone.series("agent", "seen"))
    np.testing.assert_array_equal(together.series("agent", "seen"), seen)
    assert seen[:, [0, 1, 2, 3, 4, 8]].tolist() == [[0.5, 1, 1, 1, 1, 7]] * 3
    assert len(np.unique(seen[:, 5:8])) == 9 and random.getstate() == state


def test_an_empty_list_collects_from_runs_in_this_process():
    agents = []

    def train(agent):
        agents.append(agent)
        return {"before": [len(agents)]}

    result = sweep("QLearning", "GridWorld-v0", train=train, **SMALL)
    assert [x.seed for x in agents] == [0, 1]
    assert np.ravel(result.series("QLearning", "before")).tolist() == [1, 1]


def test_threads_are_for_runs_that_share_nothing():
    threads = {**SMALL, "n_jobs": 2, "backend": "threading"}
    np.testing.assert_equal(
        sweep("Sarsa", "GridWorld-v0", **threads).runs, sweep("Sarsa", "GridWorld-v0", **SMALL).runs
    )
    lock = threading.Lock()
    with pytest.raises(ValueError, match="threading"):
        sweep(lambda env, seed: lock and QLearning(env, seed=seed), "GridWorld-v0", **threads)


def edit_marker(**changes):
    marker = json.loads(Path("out/sweep.json").read_text())
    Path("out/sweep.json").write_text(json.dumps(marker | changes))


def spoil_runs():
    """Make the saved runs look like those of an agent that learned differently."""
    for path in Path("out/runs").iterdir():
        write_block(
            path, {s: r | {"lengths": r["lengths"] * 0} for s, r in read_block(path).items()}
        )


def test_after_an_upgrade_runs_are_kept_only_if_they_repeat():
    sweep("QLearning", "GridWorld-v0", out="out", **SMALL)
    before = stamps()
    edit_marker(installed={"gym-options": "older"})
    sweep("QLearning", "GridWorld-v0", out="out", **SMALL)
    assert stamps() == before
    edit_marker(installed={"gym-options": "older"})
    spoil_runs()
    with pytest.raises(ValueError, match="comes out differently"):
        sweep("QLearning", "GridWorld-v0", out="out", **SMALL)
    assert np.array_equal(SweepResult.load("out").series("QLearning", "lengths"), np.zeros((2, 3)))


def test_format_1_is_migrated_and_says_when_its_runs_do_not_repeat():
    shutil.copytree(FIXTURES / "sweep-1", "out")
    spoil_runs()
    for _ in range(2):
        with pytest.warns(UserWarning, match="QLearning from an earlier gym-options"):
            result = sweep("QLearning", "GridWorld-v0", out="out", **SMALL | {"total_episodes": 5})
        assert not np.any(result.series("QLearning", "lengths"))
        assert json.loads(Path("out/sweep.json").read_text())["format"] == 2


def test_format_1_with_a_map_that_was_edited_since_is_refused():
    job = {"env_settings": {"layout": "m.txt"}, "out": "out", **SMALL}
    Path("m.txt").write_text("S.G")
    sweep("QLearning", "GridWorld-v0", **job)
    edit_marker(format=1, fingerprints=None, files=None, installed=None)
    Path("m.txt").write_text("S" + "." * 30 + "G")
    with pytest.raises(ValueError, match="comes out differently"):
        sweep("QLearning", "GridWorld-v0", **job)
    Path("m.txt").write_text("S.G")
    assert len(sweep("QLearning", "GridWorld-v0", **job | {"seeds": 3}).runs["QLearning"]) == 3


@pytest.mark.parametrize("first", [["1.map"], ["1.map", "2.map"]])
def test_an_env_that_now_finds_another_file_is_refused(first):
    def newest():
        return gym.make("GridWorld-v0", layout=max(Path().glob("*.map")))

    maps = {"1.map": "SG", "2.map": "S" + "." * 30 + "G"}
    for name in first:
        Path(name).write_text(maps[name])
    sweep("QLearning", newest, out="out", **SMALL)
    if "2.map" in first:
        Path("2.map").unlink()
    else:
        Path("2.map").write_text(maps["2.map"])
    with pytest.raises(ValueError, match=r"comes out differently, so the use of .*\.map"):
        sweep("QLearning", newest, out="out", **SMALL)


def test_finished_runs_outlive_a_file_that_they_need():
    def train(agent):
        return {"rate": [float(Path("rate").read_text())]}

    Path("rate").write_text("1")
    sweep("QLearning", "GridWorld-v0", train=train, out="out", **SMALL)
    Path("rate").unlink()
    result = sweep("QLearning", "GridWorld-v0", train=train, out="out", **SMALL)
    assert np.ravel(result.series("QLearning", "rate")).tolist() == [1, 1]
