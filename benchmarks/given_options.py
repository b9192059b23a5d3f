"""Deep agents that choose among hand-written options."""

import collections

import gymnasium as gym
import numpy as np
from minigrid.core.constants import DIR_TO_VEC
from minigrid.wrappers import ImgObsWrapper

from benchmarks.harness import Row, benchmark
from gym_options.agents import SMDPDQN, SMDPPPO
from gym_options.experiments import score
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE, WAIT = 0, 1, 2, 3, 5, 6


def way_to(world, kind):
    """Return the fewest actions that face a thing, or enter the goal; none if there is no way."""
    start = (*map(int, world.agent_pos), world.agent_dir)
    ways, queue = {start: []}, collections.deque([start])
    while queue:
        x, y, heading = here = queue.popleft()
        ahead = (DIR_TO_VEC[heading] + (x, y)).tolist()
        cell = world.grid.get(*ahead)
        if cell is not None and cell.type == kind:
            return ways[here] + [FORWARD] * (kind == "goal")
        moves = {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        if cell is None or cell.can_overlap():
            moves[FORWARD] = (*ahead, heading)
        for action, there in moves.items():
            if there not in ways:
                ways[there] = [*ways[here], action]
                queue.append(there)
    return []


def skills(env):
    def go_to(kind):
        return Option(
            lambda _: [*way_to(env.unwrapped, kind), WAIT][0],
            lambda _: not way_to(env.unwrapped, kind),
        )

    presses = [Option(lambda _, a=a: a, 1) for a in (PICK_UP, TOGGLE)]
    return [*map(go_to, ("key", "door", "goal")), *presses]


@benchmark
def door_key():
    """MiniGrid's DoorKey-6x6 from its 7 x 7 view, with five options that may start anywhere: go to
    the key, the door or the goal, pick up, and toggle. Most do nothing in most states. 10,000
    decisions of training, then the mean return of 30 greedy episodes, for each of seeds 0 to 2."""

    def make():
        return SMDPWrapper(ImgObsWrapper(gym.make("MiniGrid-DoorKey-6x6-v0")), skills)

    for kind in SMDPDQN, SMDPPPO:
        models = (kind("MlpPolicy", make(), seed=seed).learn(10_000) for seed in range(3))
        returns = [score(x, make(), 30, True, seed=0, max_steps=60).mean_return for x in models]
        measured = ", ".join(f"{x:.2f}" for x in returns)
        yield Row(f"`{kind.__name__}`", "0.85", measured, np.median(returns) >= 0.85)
