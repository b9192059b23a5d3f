"""`OptionDyna`, intra-option `SMDPTDC` and sparse options."""

import gymnasium as gym
import numpy as np

from benchmarks.harness import Row, benchmark, best_seconds, run_script
from gym_options import agents
from gym_options.discovery import hallway_options
from gym_options.envs.generators import rooms
from gym_options.experiments.papers.time_scales import make_agent
from gym_options.options import primitive_options


@benchmark
def speed():
    """The first 500,000 steps of a new agent with default settings; best of 5, or of 2 for
    `SMDPTDC`. The rooms are of 7 x 7, with a slip of 0.2. Later steps are faster, as they call for
    less planning."""
    env = gym.make("GridWorld-v0", layout=rooms(6, 7), slip="other", slip_prob=0.2)
    for name, options, least in [
        ("hallway options", hallway_options(env), 1),
        ("the actions alone", primitive_options(env), None),
    ]:
        fresh = [agents.OptionDyna(env, options, seed=seed) for seed in range(6)]
        (seconds,) = best_seconds(lambda fresh=fresh: fresh.pop().learn(500_000))
        target, met = ("", None) if least is None else ("1M steps/s", 0.5 / seconds >= least)
        yield Row(f"`OptionDyna`, 36 rooms, {name}", target, f"{0.5 / seconds:.2f}M steps/s", met)
    for env_id in "HallwayGrid-v0", "ColoredRooms-v0":
        fresh = [make_agent(gym.make(env_id), seed, 200, intra_option=True) for seed in range(3)]
        (seconds,) = best_seconds(lambda fresh=fresh: fresh.pop().learn(500_000), repeats=2)
        work = f"`SMDPTDC(intra_option=True)`, 204 options, `{env_id}`"
        yield Row(work, "", f"{0.5 / seconds:.2f}M steps/s")


@benchmark
def sparse_options():
    """Peak resident memory and wall time of a new process, imports included. It builds the hallway
    options of rooms of 9 x 9, solves with them and the actions, and has `SMDPQLearning`,
    `IntraOptionQLearning` and `OptionDyna` each learn with them for a million steps."""
    code = """
import gymnasium as gym
from gym_options import FiniteMDP, agents, discovery, planning
from gym_options.envs.generators import rooms
from gym_options.options import primitive_options
env = gym.make("GridWorld-v0", layout=rooms({}, 9), slip="other", slip_prob=0.1)
options = discovery.hallway_options(env) + primitive_options(env)
planning.solve(FiniteMDP.from_env(env), options)
kinds = agents.SMDPQLearning, agents.IntraOptionQLearning, agents.OptionDyna
learned = [kind(env, options, seed=0).learn(1_000_000) for kind in kinds]
"""
    run_script(code.format(6))  # Compiles the kernels.
    for across in 10, 20:
        seconds, peak = run_script(code.format(across))
        states = np.count_nonzero(np.array(list("".join(rooms(across, 9)))) != "#")
        work = f"{across**2} rooms: {states:,} states, {4 * across * (across - 1)} options"
        yield Row(work, "under 1 GB", f"{peak:.2f} GB, {seconds:.1f} s", peak < 1)
