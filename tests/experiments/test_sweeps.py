import csv
import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gym_options.agents import A2OC, QLearning
from gym_options.experiments import SweepResult, sweep
from gym_options.wrappers import AugmentedStateWrapper

SMALL = {"env": "GridWorld-v0", "total_episodes": 6, "seeds": 3, "n_jobs": 1, "progress_bar": False}


class Wanderer:
    """A user's agent, with nothing but `learn`."""

    def __init__(self, env, seed, bad_seed=None):
        self.env, self.fails = env, seed == bad_seed

    def learn(self, total_timesteps):
        if self.fails:
            raise RuntimeError("out of luck")
        self.env.reset()
        for _ in range(total_timesteps):
            if any(self.env.step(self.env.action_space.sample())[2:4]):
                self.env.reset()


def test_runs_equal_training_by_hand_and_have_t_intervals():
    result = sweep(["QLearning"], settings={"epsilon": [0.1, 0.5], "gamma": 0.9}, **SMALL)
    by_hand = [
        QLearning("GridWorld-v0", epsilon=0.5, gamma=0.9, seed=s)
        .learn(total_episodes=6)
        .episode_lengths
        for s in range(3)
    ]
    np.testing.assert_array_equal(result.series("QLearning (epsilon=0.5)", "lengths"), by_hand)
    _mean, *interval = result.curves("lengths")["QLearning (epsilon=0.5)"]
    student = stats.t.interval(0.95, 2, np.mean(by_hand, axis=0), stats.sem(by_hand))
    np.testing.assert_allclose(interval, np.clip(student, np.min(by_hand), np.max(by_hand)))


@pytest.mark.parametrize("backend", [None, "ray"])
def test_every_kind_of_agent_is_the_same_on_every_backend(backend):
    kinds = {
        "linear": "TDC",
        "deep": "A2OC",
        "stock": "A2C",
        "smdp": "SMDPDQN",
        "own": lambda env, seed: QLearning(env, seed=seed),
    }
    job = {**SMALL, "seeds": 2, "total_episodes": 2, "env_settings": {"max_episode_steps": 60}}
    settings = {"smdp": {"options": "hallway+primitive"}}
    alone = sweep(kinds, settings=settings, **job)
    if backend == "ray":
        ray = pytest.importorskip("ray")
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=10**8,
        )
    try:
        together = sweep(kinds, settings=settings, **{**job, "n_jobs": 2, "backend": backend})
    finally:
        if backend == "ray":
            ray.shutdown()
    assert not alone.failures and all(len(runs[1]["lengths"]) == 2 for runs in alone.runs.values())
    np.testing.assert_equal(together.runs, alone.runs)


def test_a_failing_run_is_reported_and_loses_no_other(tmp_path):
    with pytest.warns(UserWarning, match="1 of 3 runs failed.*seed 1.*out of luck"):
        result = sweep([Wanderer], settings={"bad_seed": 1}, out=tmp_path, **SMALL)
    assert (list(result.runs["Wanderer"]), result.failures[0].seed) == ([0, 2], 1)
    assert len(list(tmp_path.glob("runs/*.npz"))) == 2


def test_a_killed_sweep_resumes(tmp_path):
    job = {**SMALL, "seeds": 40, "total_episodes": 200_000}
    code = (
        f"import gym_options.experiments as e; e.sweep(['Sarsa'], out={str(tmp_path)!r}, **{job})"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and len(list(tmp_path.glob("runs/0-*"))) < 2:
            time.sleep(0.01)
        process.kill()
    kept = {path: os.stat(path).st_mtime_ns for path in tmp_path.glob("runs/0-*")}
    assert 2 <= len(kept) < 40
    job["seeds"] = len(kept) + 2
    np.testing.assert_equal(
        sweep(["Sarsa"], out=tmp_path, **job).runs, sweep(["Sarsa"], **job).runs
    )
    assert kept == {path: os.stat(path).st_mtime_ns for path in kept}


def test_changed_code_is_not_resumed(tmp_path):
    def agent_with(epsilon):
        return {"mine": lambda env, seed: QLearning(env, epsilon=epsilon, seed=seed)}

    for _ in range(2):
        sweep(agent_with(0.1), out=tmp_path, **SMALL)
    with pytest.raises(ValueError, match="differ in agents"):
        sweep(agent_with(0.2), out=tmp_path, **SMALL)


def test_names_stay_text(tmp_path):
    sweep({'=1+1,"x"': QLearning}, **SMALL).to_csv(tmp_path / "curves.csv")
    rows = list(csv.reader((tmp_path / "curves.csv").read_text().splitlines()))
    assert rows[:2] == [
        ["agent", "episode", "mean", "ci_low", "ci_high"],
        ['\'=1+1,"x"', "0", "1.0", "1.0", "1.0"],
    ]


def test_bad_input_writes_nothing(tmp_path):
    sweep(["Sarsa"], out=tmp_path / "used", **SMALL)
    before = sorted(tmp_path.rglob("*"))
    for agents, settings, out, message in [
        (["Sarsa2"], {}, "new", "unknown agent 'Sarsa2'"),
        (["Sarsa"], {"epsilom": [0.1]}, "new", "epsilom"),
        (["Sarsa"], {"epsilon": [0.1, 7]}, "new", "epsilon"),
        (["Sarsa"], {"epsilon": 0.2}, "used", "other results"),
        (["Sarsa"], {}, ".", "other results"),
        (["Sarsa"], {}, "used/sweep.json/x", "cannot write"),
    ]:
        with pytest.raises(ValueError, match=message):
            sweep(agents, settings=settings, out=tmp_path / out, **SMALL)
    assert sorted(tmp_path.rglob("*")) == before


FOUR = {"layout": "S.....G", "step_reward": -2, "max_episode_steps": 4}


def costly():
    """Each episode has four steps that pay -2, whatever the wrappers make of them."""
    env = gym.make("GridWorld-v0", **FOUR)
    return gym.wrappers.NormalizeReward(gym.wrappers.TransformReward(env, lambda r: r + 5))


def on_its_own_vector_env(env, seed):
    envs = VecNormalize(DummyVecEnv([costly] * 2), norm_obs=False)
    return A2C("MlpPolicy", envs, seed=seed)


def test_series_are_true_returns_and_primitive_steps_for_every_kind_of_agent():
    kinds = {
        "stepped": "QLearning",
        "compiled": lambda env, seed: QLearning(env.env.env, seed=seed),
        "own": Wanderer,
        "options": "SMDPPPO",
        "augmented": lambda env, seed: A2C("MultiInputPolicy", AugmentedStateWrapper(env, 2, 1.0)),
        "vector": on_its_own_vector_env,
        "native": lambda env, seed: A2OC("MlpPolicy", gym.make_vec("GridWorld-v0", 2, **FOUR)),
    }
    settings = {"options": {"options": "random"}}
    result = sweep(kinds, settings=settings, **{**SMALL, "env": costly, "seeds": 1})
    for name in kinds:
        assert result.runs[name][0]["returns"].tolist() == [-8] * 6, name
        assert result.runs[name][0]["lengths"].tolist() == [4] * 6, name


def test_series_are_wide_copies():
    result = sweep("QLearning", **SMALL)
    run = result.runs["QLearning"][0]
    result.series("QLearning")[0][:] = 7
    assert run["returns"].tolist() == [1] * 6
    for view in run, dict(run), dict(run.items()), run.copy():
        assert (view["lengths"].dtype, view.get("returns").dtype) == (np.int64, np.float64)


def test_a_series_that_only_some_runs_have_is_kept(tmp_path):
    def train(agent):
        return {"always": [1]} | ({"odd": [agent.seed]} if agent.seed % 2 else {})

    sweep("QLearning", "GridWorld-v0", seeds=64, train=train, out=tmp_path, n_jobs=1)
    runs = SweepResult.load(tmp_path).runs["QLearning"]
    assert len(runs) == 64
    assert sorted(run["odd"][0] for run in runs.values() if "odd" in run) == [*range(1, 64, 2)]
