"""`OptionCritic`'s speed beside stock PPO, sbx, rejax and the first release.

sbx and rejax live in a venv of their own, which `make peers` sets up. Each side runs as a script in
a new process that is held to one core, and reports the CPU time of its work after a warm-up.
"""

import functools
import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import gymnasium as gym

from benchmarks.harness import Row, benchmark, best_seconds
from benchmarks.worlds import open_grid
from gym_options.agents import OptionCritic

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers" / "bin" / "python"
RELEASE = "cf0f6fc"

START = """
import os, time
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env

def report(job, repeats=3):  # The job returns the steps that it took.
    job()
    rates = []
    for _ in range(repeats):
        began = time.process_time()
        steps = job()
        rates.append(steps / (time.process_time() - began))
    print(max(rates))
"""
SIDES = {
    "ours": "from gym_options.agents import OptionCritic as Agent",
    "stock": "from stable_baselines3 import PPO as Agent",
    "sbx": "from sbx import PPO as Agent",
}
REJAX = """
import jax, rejax
agent = rejax.PPO.create(
    env="CartPole-v1", num_envs=8, num_steps=2048, num_epochs=10, num_minibatches=256,
    total_timesteps=4 * 16384, eval_freq=4 * 16384, skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh"},
).replace(eval_callback=lambda *_: ())
train = jax.jit(agent.train)
report(lambda: jax.block_until_ready(train(jax.random.PRNGKey(0))) and 4 * 16384)
"""


def figure(code, python=sys.executable, folder=ROOT):
    """Run a script on the package in `folder`, and return the last number that it prints."""
    path = f"import sys; sys.path.insert(0, {str(folder)!r})\n"
    done = subprocess.run([python, "-c", path + START + code], check=True, stdout=subprocess.PIPE)
    return float(done.stdout.split()[-1])


@functools.cache
def release():
    """Return a folder that holds the first release."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder.name, filter="data")
    return folder


def rate(side, env, steps, **settings):
    code = f"""{SIDES[side]}
model = Agent("MlpPolicy", {env}, seed=0, n_epochs=10, learning_rate=3e-4, **{settings!r})
report(lambda: model.learn({steps}).num_timesteps)
"""
    if "make_vec(" in env:
        code = "import gym_options\nfrom gym_options.envs.vec_env import VecEnvAdapter\n" + code
    return figure(code, PEERS if side == "sbx" else sys.executable)


def ratio_row(work, target, ours, theirs, name):
    measured = f"{ours / theirs:.2f}x ({ours:,.0f} against {theirs:,.0f} steps/s)"
    return Row(
        work, f"{target}x {name}" if target else name, measured, target and ours >= target * theirs
    )


@benchmark
def cartpole():
    """Steps per second of `learn` on 8 copies of CartPole-v1, with PPO's batch settings (2048
    steps of each, 10 epochs, batches of 64) and 64 x 64 networks on every side; ours has four
    options. Best of 3, compilation left out. rejax's envs are gymnax's, inside its JAX graph, so
    our row beside it uses Gymnasium's NumPy vector env. That env's restarts do not count as steps,
    so we are asked for 12,000 there, which is one rollout, and credited with those that count."""
    job = functools.partial(rate, steps=16_384, n_steps=2048, batch_size=64)
    env = "make_vec_env('CartPole-v1', 8)"
    yield ratio_row(
        "`compile=True`", 2, job("ours", env, compile=True), job("sbx", env), "sbx's PPO"
    )
    yield ratio_row(
        "not compiled (never under 1.5x)", 2, job("ours", env), job("stock", env), "stock PPO"
    )
    ours = job("ours", "gym.make_vec('CartPole-v1', 8)", steps=12_000, compile=True)
    yield ratio_row("`compile=True`", None, ours, figure(REJAX, PEERS), "beside rejax's PPO")


@benchmark
def grid():
    """The same on our vector form of FourRooms with 64 copies, 128 steps of each and batches of
    1024."""
    job = functools.partial(rate, steps=32_768, n_steps=128, batch_size=1024)
    env = "VecEnvAdapter(gym.make_vec('FourRooms-v0', 64))"
    yield ratio_row(
        "`compile=True`", 1.5, job("ours", env, compile=True), job("sbx", env), "sbx's PPO"
    )
    yield ratio_row("not compiled", 1.1, job("ours", env), job("stock", env), "stock PPO")


@benchmark
def many_states():
    """8192 steps of `OptionCritic` with its defaults on open grids with index observations; best of
    3."""
    for n_envs in 1, 16:
        layouts = open_grid(10), open_grid(100)
        envs = [gym.make_vec("GridWorld-v0", n_envs, layout=layout) for layout in layouts]
        models = [OptionCritic("MlpPolicy", env, seed=0) for env in envs]
        few, many = best_seconds(*(functools.partial(m.learn, 8192) for m in models), repeats=3)
        sizes = " against ".join(f"{env.single_observation_space.n:,}" for env in envs[::-1])
        measured = f"{many / few:.2f}x ({many:.2f} s)"
        yield Row(
            f"{sizes} states, {n_envs} envs", "at most 3x the time", measured, many <= 3 * few
        )


@benchmark
def pong():
    """Training steps per second on Pong, the emulator's time included, with each version's own
    settings for `gym-options atari`. They use bfloat16 where the processor has it, as this one
    does."""
    code = """
from gym_options.experiments.atari import AGENTS, make_atari
kind, n_envs, settings = AGENTS["OptionCritic"]
model = kind("CnnPolicy", make_atari("Pong", n_envs), seed=0, **settings | {})
report(lambda: model.learn(2048).num_timesteps, repeats=1)
"""
    before = figure(code.format({}), folder=release().name)
    yield ratio_row(
        "the command's settings", 2.5, figure(code.format({})), before, "the first release"
    )
    same = "dict(n_steps=2048 // n_envs, batch_size=512, n_epochs=4{})"
    for work, more in ("bfloat16", ""), ("float32", ", bfloat16=False"):
        ours = figure(code.format(same.format(more)))
        yield ratio_row(f"the release's batches and epochs, {work}", None, ours, before, "")
