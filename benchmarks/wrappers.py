"""The cost of running options, and of features."""

import gymnasium as gym
import numpy as np
import smdpfier

from benchmarks.harness import Row, benchmark, best_seconds
from gym_options.features import robot_features
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper

STEPS = 60_000


def run(env, actions, length=None):
    def job():
        env.reset(seed=0)
        steps = 0
        for action in actions:
            _, _, terminated, truncated, info = env.step(action)
            steps += length(info) if length else 1
            if terminated or truncated:
                env.reset()
            if steps >= STEPS:
                break

    return job


@benchmark
def smdp():
    """60,000 primitive steps of FrozenLake-v1 under four options that each repeat an action three
    times, chosen at random; the bare env takes the same kind of action sequence. Best of 7."""
    choices = np.random.default_rng(0).integers(4, size=STEPS).tolist()
    ours = [Option(lambda s, a=a: a, lambda s: 0, max_steps=3) for a in range(4)]
    theirs = [smdpfier.Option([a] * 3, f"repeat {a}") for a in range(4)]
    peer = smdpfier.SMDPfier(
        gym.make("FrozenLake-v1"), options_provider=theirs, action_interface="index", max_options=4
    )
    mine, other, bare = best_seconds(
        run(SMDPWrapper(gym.make("FrozenLake-v1"), ours), choices, lambda info: info["duration"]),
        run(peer, choices, lambda info: info["smdp"]["k_exec"]),
        run(gym.make("FrozenLake-v1"), np.repeat(choices, 3).tolist()),
        repeats=7,
    )
    measured = f"{other / mine:.2f}x smdpfier, {bare / mine:.0%} of the bare env"
    met = other / mine >= 2 or bare / mine >= 0.9
    yield Row("`SMDPWrapper`", "2x smdpfier, or 90% of the bare env", measured, met)


@benchmark
def features():
    """`active` on 20,000 poses of the robot, with the floor, and so the feature count, enlarged."""
    poses = np.zeros((20_000, 7))
    poses[:, :2], poses[:, 3] = np.random.default_rng(0).uniform(2.5, 7.5, (20_000, 2)), 1
    maps = [robot_features(side, side) for side in (10, 100)]
    small, large = best_seconds(*(lambda f=f: [f.active(pose) for pose in poses] for f in maps))
    measured = f"{50 * small:.1f} and {50 * large:.1f} µs a state"
    yield Row(
        "1204 and 120,004 features",
        "cost follows the active features",
        measured,
        large < 1.5 * small,
    )
