"""Writing episodes to a file."""

import tempfile
from pathlib import Path

from benchmarks.harness import Row, benchmark, run_script

SCRIPT = """
import time
import gymnasium as gym
from gym_options.agents import TabularOptionCritic
from gym_options.experiments import record

env = gym.make("FourRooms-v0", goal=[], max_episode_steps={steps}, render_mode="rgb_array")
agent = TabularOptionCritic("FourRooms-v0", seed=0)
record(agent, env, {path!r}, max_steps=1)
began = time.process_time()
record(agent, env, {path!r}, seed=0)
open({path!r} + ".seconds", "w").write(str(time.process_time() - began))
"""


def recorded(frames):
    """Return the seconds, the process's peak memory in MB and the file's size in MB."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "walk.gif"))
        for steps in 1, frames - 1:  # The first fills the kernels' cache.
            _, peak = run_script(SCRIPT.format(steps=steps, path=path))
        seconds = float(Path(f"{path}.seconds").read_text())
        return seconds, 1000 * peak, Path(path).stat().st_size / 1e6


@benchmark
def gif():
    """`record` of an untrained `TabularOptionCritic` wandering in four rooms, at 624 x 672 pixels.
    The time includes playing and drawing; the memory is the peak of the whole process, of which
    Python, numba and pygame take about 190 MB."""
    seconds, peak, size = recorded(1000)
    measured = f"{seconds:.1f} s, {peak:.0f} MB; the file has {size:.1f} MB"
    yield Row("1000 frames", "under 5 s and 200 MB", measured, seconds < 5 and peak < 200)
    seconds, peak, _ = recorded(5000)
    yield Row("5000 frames", "", f"{seconds:.1f} s, {peak:.0f} MB")
