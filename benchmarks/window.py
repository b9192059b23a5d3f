"""The window's pace. It needs a display, such as that of `xvfb-run -a`."""

import gymnasium as gym
import numpy as np

from benchmarks.harness import Row, benchmark, clock
from gym_options import agents
from gym_options.envs.generators import rooms
from gym_options.envs.rendering.window import has_display
from gym_options.experiments import run_episode
from gym_options.options import random_options


class Timed(gym.Wrapper):
    """Notes the time of each step."""

    def step(self, action):
        self.times.append(clock())
        return self.env.step(action)


def frame_times(make_agent, steps=400, **settings):
    """Return the seconds until the first step, and those of each later frame."""
    settings = {"layout": rooms(9, 10), "max_episode_steps": steps, **settings}
    agent = make_agent(gym.make("GridWorld-v0", **settings))
    with Timed(gym.make("GridWorld-v0", render_mode="human", **settings)) as env:
        window = env.unwrapped.option_viewer.window
        window.speed, window.overlays = 10**6, {"values", "terminations", "arrows"}
        for most in 2, steps:  # The first compiles the agent.
            env.times, began = [], clock()
            run_episode(agent, env, seed=0, max_steps=most)
    return env.times[0] - began, np.diff(env.times)


@benchmark
def overlays():
    """`run_episode` for 400 steps on 100 x 100 cells with all three overlays on, and no waiting
    between frames. The time is that of choosing, stepping, drawing and sending the frame."""
    where = "" if has_display() else " (with no display)"
    for name, make_agent in {
        "`TabularOptionCritic`": lambda env: agents.TabularOptionCritic(env, seed=0).learn(10**6),
        "`OptionCritic`": lambda env: agents.OptionCritic("MlpPolicy", env, seed=0),
        "200 random options": lambda env: agents.SMDPQLearning(env, random_options(env), seed=0),
    }.items():
        first, times = frame_times(make_agent, goal=[])
        measured = (
            f"{1 / times.mean():.0f} frames/s; the slowest takes {1000 * times.max():.0f} ms, "
            f"and the first {1000 * first:.0f} ms{where}"
        )
        yield Row(name, "30 frames/s", measured, times.mean() < 1 / 30)
