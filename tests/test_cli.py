import csv
import json
import math
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest

from gym_options.agents import Sarsa
from gym_options.cli import main
from gym_options.experiments import SweepResult, score
from gym_options.experiments.model_files import Recipe
from gym_options.experiments.papers import (
    EXPERIMENTS,
    composed,
    deliberation,
    pay_trials,
    search,
    time_scales,
)
from tests.helpers import needs


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my map.txt").write_bytes(
        b"\xef\xbb\xbf#########\r\n#S  #   #\r\n#       #\r\n#   #  g#\r\n#########\r\n"
    )


def table(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize(
    "agent",
    [
        "option-critic",
        "TabularOptionCritic",
        "tdc",
        "SMDPPPO --set options=hallway+primitive",
        "smdp-q-learning --set options=hallway+primitive",
    ],
)
def test_train_evaluate_watch(agent, capsys):
    main(["train", "my map.txt", "--steps", "5120", "--out", "m", "--agent", *agent.split()])
    main(["train", "my map.txt", "--steps", "512", "--out", "m", "--resume"])
    assert "after 5,632 steps" in capsys.readouterr().out
    Path("my map.txt").unlink()
    main(["evaluate", "m", "--episodes", "5"])
    assert capsys.readouterr().out.startswith("return 1 ")
    main(["watch", "m", "--episodes", "1", "--out", "m.gif"])
    assert len(iio.imread("m.gif")) >= 9


def test_demo_without_a_display(capsys):
    Path("demo.gif").write_text("mine")
    main(["demo", "--steps", "200000", "--episodes", "1"])
    out = capsys.readouterr().out
    assert "the frozen options: 100% of routes" in out and "a flat agent: 0% of routes" in out
    assert "exact optimum: 74.1" in out and "demo-2.gif" in out
    assert Path("demo.gif").read_text() == "mine" and len(iio.imread("demo-2.gif")) > 80
    assert iio.imread("demo.png").std() > 10


def test_a_count_may_have_an_exponent(capsys):
    main(["train", "FourRooms-v0", "--agent", "Sarsa", "--steps", "1e3"])
    assert "after 1,000 steps" in capsys.readouterr().out


def test_sweep():
    main(
        [
            "sweep",
            "my map.txt",
            *[
                "--agent",
                "Sarsa",
                "--agent",
                "QLearning",
                "--set",
                "Sarsa.epsilon=[0.1,0.2]",
                "--episodes",
                "4",
                "--runs",
                "2",
                "--jobs",
                "1",
            ],
        ]
    )
    names = [row["agent"] for row in table("results/sweep/curves.csv")[::4]]
    assert names == ["Sarsa (epsilon=0.1)", "Sarsa (epsilon=0.2)", "QLearning"]


def test_wrappers_and_copies_are_remembered(capsys):
    wrapper = ["--wrapper", "minigrid.wrappers:ImgObsWrapper", "--wrapper", "TimeLimit(7)"]
    size = ["--steps", "64", "--set", "n_steps=16"]
    main(["train", "MiniGrid-DoorKey-5x5-v0", *wrapper, "--n-envs", "4", *size])
    main(["train", "--resume", "--steps", "1"])
    main(["evaluate", "model", "--episodes", "2"])
    assert "after 128 steps.\nreturn 0 " in capsys.readouterr().out
    main(["watch", "model", "--episodes", "1", "--out", "a.gif"])
    assert len(iio.imread("a.gif")) == 8
    with pytest.raises(SystemExit):
        main(["train", "--resume", "--n-envs", "2"])
    assert "number of envs, which is 4" in capsys.readouterr().err


def test_compare(capsys):
    size = ["--runs", "2", "--steps", "64", "--n-envs", "2", "--jobs", "1", "--keep-models"]
    main(["compare", "my map.txt", "--env-set", "max_episode_steps=4", *size])
    out = Path("results/compare-my-map.txt")
    rows = table(out / "curves_by_step.csv")
    assert [row["agent"] for row in rows if row["step"] == "64"] == [
        "4 options",
        "1 option",
        "PPO",
    ]
    assert all("4 options" in x for x in (capsys.readouterr().out, (out / "table.tex").read_text()))
    main(["evaluate", str(out / "models/0-1"), "--episodes", "1", "--figure", "o.png"])
    assert min(iio.imread(path).std() for path in (out / "figure.png", "o.png")) > 10


def test_a_sweeps_model_is_opened_on_its_env_with_its_options(capsys):
    line = "sweep FourRooms-v0 --agent SMDPQLearning --set options=hallway+primitive --runs 1"
    main(f"{line} --steps 50 --env-set max_episode_steps=1 --jobs 1 --keep-models".split())
    capsys.readouterr()
    main(["evaluate", "results/sweep/models/0-0", "--episodes", "3", "--seed", "1"])
    model = SweepResult.load("results/sweep").models["SMDPQLearning"][0]
    expected = score(model, gym.make("FourRooms-v0", max_episode_steps=1), 3, seed=1)
    assert capsys.readouterr().out.strip() == str(expected)


def test_transfer():
    main(["reproduce", "four-rooms-transfer", "--runs", "20", "--jobs", "1", "--out", "out"])
    rows = table("out/curves.csv")
    after = {
        rows[i]["agent"]: np.mean([float(r["mean"]) for r in rows[i + 1000 : i + 2000]])
        for i in range(0, len(rows), 2000)
    }
    assert list(after) == ["SARSA", "AC", "OC-2", "OC-4", "OC-6", "OC-8", "OC-default"]
    assert after["OC-default"] < 20 < after["OC-8"] < after["OC-2"] < after["AC"]
    assert (
        json.loads(Path("out/settings.json").read_text())["agents"]["OC-8"]["temperature"] == 0.01
    )


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_on_a_small_map(name, monkeypatch):
    monkeypatch.setattr(deliberation, "STAGES", 2)
    monkeypatch.setattr(search, "TRIALS", 3)
    monkeypatch.setattr(time_scales, "BUDGET", 10_000)
    monkeypatch.setattr(pay_trials, "SHARE_OF_STEPS", 0.002)
    monkeypatch.setattr(composed, "STEPS_PER_PAIR", 1)
    monkeypatch.setattr(composed, "SWEEPS", (1, 2))
    world = [] if name.endswith(("-robot", "-floor", "-pay")) else ["--map", "my map.txt"]
    main(
        ["reproduce", name, "--runs", "1" if name == "options-pay" else "2", "--jobs", "1", *world]
    )
    assert iio.imread(f"results/{name}/figure.png").std() > 10
    assert len(table(f"results/{name}/summary.csv")) >= 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reproduce four-rooms", "must be one of 'four-rooms-transfer'"),
        ("reproduce splittings --out .", "other results"),
        ("reproduce splittings --map nowhere.txt", "nowhere.txt"),
        ("reproduce splittings --runs 0", "--runs"),
        ("reproduce four-rooms-transfer --backend dask2", "backend"),
        ("train Nowhere-v0", "cannot make the env"),
        ("train FourRooms-v0 --env-set slipp=1", "slipp"),
        ("train FourRooms-v0 --agent Sarsa --set epsilom=1", "epsilom"),
        ("train FourRooms-v0 --agent SMDPQLearning", "needs the setting options"),
        ("train CartPole-v1 --agent Sarsa", "Discrete observation space"),
        ("train FourRooms-v0 --agent Sarsa --out MAP", "exists"),
        ("evaluate MAP", "not a saved"),
        ("watch m", "no display"),
        ("play FourRooms-v0", "no display"),
        ("train FourRooms-v0 --agent Sarsa --n-envs 2", "leave out --n-envs"),
        ("train FourRooms-v0 --wrapper nowhere:Wrapper", "cannot import the wrapper"),
        ("train Unheard-v0", "write module:Unheard-v0"),
        ("compare FourRooms-v0 --set n_options=1", "n_options"),
        pytest.param("atari Pongg", "unknown game", marks=needs("ale_py")),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([word.replace("MAP", "my map.txt") for word in command.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in Path().iterdir()] == ["my map.txt"]


@needs("ale_py")
def test_atari_logs_true_scores_and_resumes():
    from gym_options.experiments.atari import make_atari, rom_name, train_atari

    for game in "Amidar", "Asterix", "Breakout", "Hero", "Pong", "Seaquest", "MsPacman", "Zaxxon":
        assert rom_name(game).replace("_", "") == game.lower()
    env, rng, signs, done = make_atari("Asterix", 1), np.random.default_rng(0), 0, False
    env.seed(0)
    env.reset()
    while not done:
        _, (reward,), (done,), (info,) = env.step(rng.integers(9, size=1))
        signs += reward
    assert info["episode"]["r"] == 50 * signs > 0
    main(["atari", "Pong", "--agent", "A2OC", "--envs", "2", "--steps", "20"])
    assert train_atari("Pong", "results/pong", 30, "A2OC", n_envs=2).lifetime_steps == 30


@needs("rl_zoo3")
@pytest.mark.parametrize("algorithm", ["oc", "a2oc", "dqnoc"])
def test_zoo(algorithm):
    # Importing the zoo here would patch Gymnasium's TimeLimit for all later tests.
    zoo, shared = (
        [sys.executable, "-m", "gym_options.experiments.zoo"],
        ["--algo", algorithm, "--env", "FourRooms-v0", "-f", "logs"],
    )
    subprocess.run([*zoo, "train", *shared, "-n", "512", "--eval-freq", "-1"], check=True)
    assert Path(f"logs/{algorithm}/FourRooms-v0_1/FourRooms-v0.zip").exists()
    if algorithm == "oc":
        subprocess.run([*zoo, "enjoy", *shared, "-n", "20", "--no-render"], check=True)


def test_a_model_remembers_an_infinite_setting_beside_a_tuple():
    recipe = Recipe("Sarsa", {"limit": math.inf, "name": "inf"}, "FourRooms-v0", {"goal": (1, 1)})
    (agent := Sarsa("FourRooms-v0")).notes = recipe.notes()
    agent.save("model")
    assert Recipe.of_file("model.npz") == recipe
