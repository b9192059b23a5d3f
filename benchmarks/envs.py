"""Stepping and import speed."""

import gymnasium as gym
import numpy as np

import gym_options  # noqa: F401
from benchmarks.harness import Row, benchmark, best_seconds, run_script, stepping


def vector_stepping(env_id, n, steps):
    env = gym.make_vec(env_id, n)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(env.single_action_space.n, size=(steps, n))

    def job():
        for batch in actions:
            env.step(batch)

    return job


@benchmark
def single():
    """Random actions through `gym.make`, resets included; best of 5 runs of 100,000 steps."""
    for ours, peer, target in [
        ("FourRooms-v0", "FrozenLake8x8-v1", 5),
        ("HallwayGrid-v0", "FrozenLake8x8-v1", 5),
        ("ColoredRooms-v0", "CartPole-v1", 3),
        ("Errands-v0", "FrozenLake8x8-v1", 5),
        ("TMaze-v0", "FrozenLake8x8-v1", 5),
    ]:
        mine, theirs = best_seconds(stepping(ours, 100_000), stepping(peer, 100_000))
        measured = f"{theirs / mine:.1f}x ({0.1 / mine:.2f}M steps/s)"
        yield Row(f"`{ours}`", f"{target}x `{peer}`", measured, theirs / mine >= target)


@benchmark
def vector():
    """Random actions through `gym.make_vec` with 4096 envs; best of 5 runs of 1000 steps."""
    targets = {"FourRooms-v0": 4, "ColoredRooms-v0": 2, "Errands-v0": 4, "TMaze-v0": 4}
    for ours, target in targets.items():
        mine, theirs = best_seconds(
            *(vector_stepping(i, 4096, 1000) for i in (ours, "CartPole-v1"))
        )
        measured = f"{theirs / mine:.1f}x ({4.096 / mine:.0f}M steps/s)"
        yield Row(f"`{ours}`", f"{target}x vector CartPole", measured, theirs / mine >= target)


@benchmark
def importing():
    """Wall time of a new process that does the import; best of 15, taken in turn."""
    runs = [[run_script(f"import {m}")[0] for m in ("gym_options", "gymnasium")] for _ in range(15)]
    mine, theirs = np.min(runs, axis=0)
    measured = f"{mine / theirs:.2f}x ({1000 * mine:.0f} ms)"
    yield Row(
        "`import gym_options`", "under 1.2x `import gymnasium`", measured, mine < 1.2 * theirs
    )
