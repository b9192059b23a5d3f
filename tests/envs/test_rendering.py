import os
import shutil
import subprocess
import sys

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pygame
import pytest

from gym_options._palette import PALETTE, WALL
from gym_options._running import show_option
from gym_options.agents import SMDPDQN, QLearning
from gym_options.experiments import record, run_episode
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper
from tests.helpers import needs


def rgb(colour):
    return list(pygame.Color(colour)[:3])


def test_trail_has_the_options_colours_and_marks_switches():
    env = gym.make("FourRooms-v0", slip_prob=0, render_mode="rgb_array")
    env.reset(options={"start": (1, 1)})
    for option, switched in (0, True), (0, False), (2, True), (2, False):
        show_option(env, option, switched)
        env.step(3)
    frame = env.render()
    colours = [frame[72, 24 + 48 * column].tolist() for column in range(6)]
    assert colours == [rgb(x) for x in (WALL, "white", PALETTE[0], "white", PALETTE[2], PALETTE[2])]


def test_robot_shows_its_heading():
    env = gym.make("ColoredRooms-v0", render_mode="rgb_array")
    env.reset()
    east = env.render()
    env.step(1)
    assert (env.render()[:624] != east[:624]).any()


def test_ansi_and_vector_frames():
    env = gym.make("GridWorld-v0", layout="#S.G", render_mode="ansi")
    env.reset()
    assert env.render() == "#A G\n"
    for env_id in "FourRooms-v0", "ColoredRooms-v0":
        envs = gym.make_vec(env_id, 2, render_mode="rgb_array")
        envs.reset()
        assert np.shape(envs.render()) == (2, 672, 624, 3)


@needs("moviepy")
def test_record_video(tmp_path):
    with gym.wrappers.RecordVideo(
        gym.make("FourRooms-v0", render_mode="rgb_array", max_episode_steps=5), str(tmp_path / "v")
    ) as env:
        episode = run_episode(QLearning("FourRooms-v0"), env, seed=0)
    assert len(iio.imread(next(tmp_path.glob("v/*.mp4")))) == len(episode) + 1


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_record_keeps_every_primitive_frame(name, tmp_path):
    env = SMDPWrapper(
        gym.make("GridWorld-v0", layout="S....G", render_mode="rgb_array"),
        [Option(lambda s: 3, lambda s: 0)],
    )
    assert len(record(SMDPDQN("MlpPolicy", env), env, tmp_path / name)[0]) == 5
    assert len(iio.imread(tmp_path / name)) == 6


WINDOW = """
import gymnasium as gym, pygame
from gym_options.experiments import run_episode

class Closer:
    steps = 0
    def predict(self, *arguments, **named):
        self.steps += 1
        assert pygame.display.get_driver() == "x11"
        assert pygame.display.get_surface().get_at((72, 72))[:3] == (138, 148, 163)
        if self.steps == 3:
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        return 0, None

rows = ["#" * 13, "#S" + " " * 9 + "G#", *["#" * 13] * 11]
env = gym.make("GridWorld-v0", layout=rows, render_mode="human")
assert [len(run_episode(Closer(), env)) for _ in range(2)] == [3, 0]
assert not pygame.display.get_init()

from gym_options.agents import A2OC
with gym.make("FourRooms-v0", render_mode="human") as env:
    env.reset()
    A2OC("MlpPolicy", env)  # Its optimiser imports Triton, which crashes beside Mesa's LLVM.
"""


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_closing_a_real_window_ends_playback_and_torch_loads_beside_one():
    done = subprocess.run(
        ["xvfb-run", "-a", sys.executable, "-c", WINDOW],
        env={**os.environ, "SDL_VIDEODRIVER": "x11"},
    )
    assert done.returncode == 0


@pytest.mark.parametrize("init_again", [False, True])
def test_frames_survive_another_env_quitting_pygame(init_again):
    env = gym.make("FourRooms-v0", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    pygame.quit()
    if init_again:
        pygame.font.init()
    assert np.array_equal(env.render(), before)


def test_the_bar_names_no_option_while_none_runs():
    env = SMDPWrapper(
        gym.make("GridWorld-v0", layout="S....G", render_mode="rgb_array"),
        [Option(lambda s: 3, 1, name="east")],
    )
    env.reset()
    first = env.render()
    env.step(0)
    env.reset()
    np.testing.assert_array_equal(env.render(), first)
