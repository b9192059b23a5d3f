import os
import shutil
import subprocess
import sys

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pygame
import pytest
from pygame import K_1, K_ESCAPE, K_LEFT, K_MINUS, K_RIGHT, K_SPACE, K_TAB, K_a, K_n, K_t, K_v

from gym_options._palette import PALETTE
from gym_options.agents import SMDPPPO, SMDPQLearning
from gym_options.envs.rendering.window import Window
from gym_options.experiments import play, record, watch
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper


@pytest.fixture
def press(monkeypatch):
    """Feed keys, one each time that the window waits; None lets a frame's time pass."""

    def feed(*keys):
        left, screens = list(keys), []

        def event(*timeout):
            screens.append(pygame.surfarray.array3d(pygame.display.get_surface()))
            key = left.pop(0) if left else K_ESCAPE
            return pygame.Event(pygame.KEYDOWN, key=key) if key else pygame.Event(pygame.NOEVENT)

        monkeypatch.setattr(pygame.event, "wait", event)
        monkeypatch.setattr(pygame.event, "poll", event)
        return screens

    return feed


def corridor(mode="human"):
    return gym.make("GridWorld-v0", layout="S" + "." * 7 + "G", render_mode=mode)


def walker():
    return SMDPQLearning(corridor(None), [Option(lambda s: 3, lambda s: s == 4)], seed=0).learn(200)


@pytest.mark.parametrize("mode", ["human", "rgb_array"])
def test_pause_step_and_next_episode(mode, press):
    """While it is paused, time moves nothing."""
    press(K_SPACE, None, None, K_RIGHT, None, K_RIGHT, K_n, None, K_SPACE, *[None] * 9)
    first, second = watch(walker(), corridor(mode), episodes=2)
    assert (len(first), first.cut, len(second), second.cut) == (2, True, 8, False)


def test_speed_sets_the_time_of_a_frame(monkeypatch):
    waits, events = [], [pygame.Event(pygame.KEYDOWN, key=K_MINUS), pygame.Event(pygame.NOEVENT)]
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    monkeypatch.setattr(pygame.event, "wait", lambda ms: waits.append(ms) or events.pop(0))
    (env := corridor("rgb_array")).reset()
    (window := Window({"render_fps": 8})).show(env.unwrapped.option_viewer)
    window.close()
    assert waits == [125, 250]


def test_overlays_land_on_their_cells(press):
    screens = press(None, K_SPACE, K_t, K_t, K_a, K_a, K_v)
    watch(walker(), corridor(), episodes=1)
    plain, ending, arrows, values = (screens[i][32:576:64, 32].astype(int) for i in (2, 3, 5, 7))
    assert np.flatnonzero((ending != plain).any(axis=1)).tolist() == [4]
    assert (abs(arrows[2:8] - pygame.Color(PALETTE[0])[:3]) < 16).all()
    assert np.flatnonzero(values[2:, 0] < 200).tolist() == [2]  # It chooses only in cells 0 and 4.


def test_a_person_acts_and_starts_options(press):
    options = [
        Option(lambda s: 2, 1, lambda s: False),
        *[Option(lambda s: 2, 1)] * 9,
        Option(lambda s: 3, max_steps=6),
    ]
    env = gym.make("GridWorld-v0", layout="S......G", step_reward=-1, render_mode="rgb_array")
    press(None, K_LEFT, None, K_TAB, K_1, *[None] * 6, K_RIGHT, None, K_n, None, K_RIGHT, None)
    assert play(env, options) == [-6]
    assert env.unwrapped.state == 1


def test_a_person_plays_any_env_from_the_menu(press):
    press(None, *[K_1, None] * 30)
    assert 8 <= play(gym.make("CartPole-v1", render_mode="rgb_array"), seed=0)[0] <= 11


def test_a_video_of_any_env_names_the_running_option(tmp_path):
    films = []
    for name in "push", "shove":
        env = gym.make("CartPole-v1", render_mode="rgb_array")
        env = SMDPWrapper(env, [Option(lambda x: 0, name=name)])
        record(SMDPPPO("MlpPolicy", env), env, tmp_path / "a.gif", seed=0, max_steps=2)
        films.append(iio.imread(tmp_path / "a.gif"))
        assert not hasattr(env.unwrapped, "option_viewer")
    assert (films[0][:, :400] == films[1][:, :400]).mean() > 0.999
    assert (films[0][1:, 400:] != films[1][1:, 400:]).any(axis=(1, 2, 3)).all()


GYMNASIUM_PLAY = """
import gymnasium as gym, pygame, gym_options
from gymnasium.utils.play import play

for env_id, expected in ("FourRooms-v0", 3), ("ColoredRooms-v0", 2), ("Errands-v0", 3):
    taken = []
    def callback(before, after, action, *rest):
        taken.append(action)
        key = pygame.Event(pygame.KEYDOWN, key=pygame.K_RIGHT)
        pygame.event.post(pygame.Event(pygame.QUIT) if action else key)
    play(gym.make(env_id, render_mode="rgb_array"), fps=100, callback=callback)
    assert taken[-1] == expected
"""


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_gymnasiums_play_needs_no_key_map():
    command = ["xvfb-run", "-a", sys.executable, "-c", GYMNASIUM_PLAY]
    subprocess.run(command, env={**os.environ, "SDL_VIDEODRIVER": "x11"}, check=True, timeout=120)
