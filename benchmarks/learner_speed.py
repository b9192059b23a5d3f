"""The speed of the tabular and linear learners, beside the first release's."""

import contextlib
import runpy
import subprocess
import sys

import numpy as np

from benchmarks.deep_speed import ROOT, release
from benchmarks.harness import Row, benchmark, best_seconds, run_script
from gym_options.agents import QLearning

WORKER = """
import sys, time
sys.path.insert(0, sys.argv[1])
import gymnasium as gym
from gym_options.agents import *
from gym_options.discovery import hallway_options
from gym_options.features import *
from gym_options.options import *

rooms, robot, car = map(gym.make, ["FourRooms-v0", "ColoredRooms-v0", "MountainCar-v0"])
lake = gym.Wrapper(gym.make("FrozenLake8x8-v1"))
hallways = hallway_options(rooms) + primitive_options(rooms)
tiles, agents = TileCoding(car.observation_space), {}
for line in sys.stdin:
    steps, code = line.split(" ", 1)
    if code not in agents:
        agents[code] = eval(code)
    began = time.process_time()
    agents[code].learn(int(steps))
    print(time.process_time() - began, flush=True)
"""
JOBS = {
    "QLearning(rooms)": 10**6,
    "Sarsa(rooms, trace_decay=0.9)": 200_000,
    "TD(rooms)": 10**6,
    "ActorCritic(rooms)": 10**6,
    "TabularOptionCritic(rooms)": 10**6,
    "SMDPQLearning(rooms, hallways)": 10**6,
    "IntraOptionQLearning(rooms, hallways)": 10**6,
    "IntraOptionTD(rooms, hallways)": 500_000,
    "IntraOptionModelLearning(rooms, hallways)": 100_000,
    "SMDPLSTD(rooms, hallways, OneHot(104))": 10**6,
    "SMDPTDC(robot, random_options(robot), robot_features())": 100_000,
    "LinearOptionCritic(robot, robot_features())": 50_000,
    "QLearning(lake)": 5000,
    "TabularOptionCritic(lake)": 5000,
    "SMDPTDC(car, random_options(car), tiles)": 5000,
    "LinearOptionCritic(car, tiles)": 5000,
}


@contextlib.contextmanager
def timer(folder):
    """Yield a function that times `learn` in another process, on the package in `folder`."""
    command, pipe = [sys.executable, "-c", WORKER, str(folder)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:

        def seconds(job, steps):
            print(steps, job.removesuffix(")") + ", seed=0)", file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        yield seconds


@benchmark
def beside_the_release():
    """Steps per second of `learn`, in two processes that take turns; the best of 15 runs.
    `rooms` is FourRooms, `robot` ColoredRooms and `hallways` the hallway and primitive options.
    `lake` (a wrapped FrozenLake8x8) and `car` (MountainCar) go through the Python loop."""
    with timer(ROOT) as ours, timer(release().name) as theirs:
        for job, steps in JOBS.items():
            turns = [[side(job, steps) for side in (ours, theirs)] for _ in range(16)]
            now, then = steps / np.min(turns[1:], axis=0)
            measured = f"{now / then:.2f}x ({now / 1e6:.2f}M against {then / 1e6:.2f}M)"
            yield Row(f"`{job}`", "0.9x", measured, now >= 0.9 * then)


@benchmark
def users_rule():
    """`examples/expected_sarsa.py`, with its bounds checks, against `QLearning` at the same ε on
    FourRooms. Best of 15 runs of a million steps."""
    mine = runpy.run_path(str(ROOT / "examples/expected_sarsa.py"))["ExpectedSarsa"]
    agents = [kind("FourRooms-v0", epsilon=0.05, seed=0) for kind in (mine, QLearning)]
    rule, built_in = best_seconds(*(lambda a=a: a.learn(1e6) for a in agents), repeats=15)
    measured = f"{built_in / rule:.2f}x ({1 / rule:.1f}M steps/s)"
    yield Row("Expected Sarsa", "0.9x `QLearning`", measured, built_in / rule >= 0.9)


@benchmark
def long_runs():
    """Peak memory of a script in which `QLearning` plays episodes of one step."""
    code = "import gymnasium as gym; from gym_options.agents import QLearning\n"
    code += "QLearning(gym.make('GridWorld-v0', layout='SG'), seed=0).learn(total_timesteps={})"
    run_script(code.format(1))
    for steps in 10**3, 2 * 10**7, 2 * 10**8:
        yield Row(f"{steps:,} steps", "", f"{1000 * run_script(code.format(steps))[1]:.0f} MB")
