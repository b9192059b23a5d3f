"""Exact planning against QuantEcon, and its memory."""

import gymnasium as gym
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

from benchmarks.harness import Row, benchmark, best_seconds, run_script
from benchmarks.worlds import open_grid, random_mdp
from gym_options import FiniteMDP, planning
from gym_options.envs.generators import maze, rooms


def grid(layout, **settings):
    settings = {"slip": "other", "slip_prob": 1 / 3, **settings}
    return FiniteMDP.from_env(gym.make("GridWorld-v0", layout=layout, **settings))


def as_quantecon(mdp):
    """Our grids' goals absorb and pay nothing, so their outcomes can be used as they are."""
    shape = len(mdp.indptr) - 1, mdp.n_states
    P = sparse.csr_matrix((mdp.probability.copy(), mdp.next_state.copy(), mdp.indptr.copy()), shape)
    P.sum_duplicates()
    states, actions = np.divmod(np.arange(shape[0]), mdp.n_actions)
    return DiscreteDP(mdp.expected_reward.flatten(), P, mdp.gamma, states, actions)


@benchmark
def solve():
    """`solve` with gamma 0.99 and tol 1e-6, against the best of QuantEcon's value iteration and its
    modified policy iteration with k = 5, 20 (its default) and 80, at the same error bound. Its
    policy iteration takes minutes on these sizes and is left out. Best of 3; building the model
    is not timed on either side."""
    for name, mdp in [
        ("open 300 x 300 grid", grid(open_grid(300))),
        ("301 x 301 maze", grid(maze(301))),
        ("random MDP, 100,000 states, 4 actions, 5 successors", random_mdp(100_000, 4, 5)),
        ("random MDP, 10,000 states, 20 actions, 10 successors", random_mdp(10_000, 20, 10)),
        ("400 rooms, step cost, slip 0.15", grid(rooms(20, 9), slip_prob=0.15, step_reward=-1)),
    ]:
        peer = as_quantecon(mdp)
        methods = [{"method": "vi"}] + [{"method": "mpi", "k": k} for k in (5, 20, 80)]
        jobs = [
            lambda m=m, peer=peer: peer.solve(epsilon=2e-6, max_iter=10**5, **m) for m in methods
        ]
        assert np.abs(jobs[2]().v - planning.solve(mdp, tol=1e-6).values).max() < 2e-6
        mine, *theirs = best_seconds(
            lambda mdp=mdp: planning.solve(mdp, tol=1e-6), *jobs, repeats=3
        )
        ratio = min(theirs) / mine
        yield Row(
            name,
            "2x QuantEcon",
            f"{ratio:.1f}x ({mine:.3f} s; {theirs[2] / mine:.1f}x its default)",
            ratio >= 2,
        )


@benchmark
def memory():
    """Peak resident memory and wall time of a new process, imports included."""
    prelude = """
import gymnasium as gym, numpy as np
from benchmarks.worlds import open_grid, random_mdp
from gym_options.envs.generators import maze, rooms
from gym_options import FiniteMDP, options, planning
env = gym.make("GridWorld-v0", layout=open_grid({}), slip="other", slip_prob=1 / 3)
mdp = FiniteMDP.from_env(env)
"""
    with_options = prelude.format(100) + "many = options.random_options(env)\n"
    for work, code, limit in [
        ("build and solve a 1000 x 1000 grid", prelude.format(1000) + "planning.solve(mdp)", 2),
        (
            "solve with 200 random options, 100 x 100 grid",
            with_options + "planning.solve(mdp, many)",
            1,
        ),
        (
            "evaluate them",
            with_options + "planning.evaluate_options(mdp, many, np.full((10000, 200), 0.005))",
            1,
        ),
    ]:
        seconds, peak = run_script(code)
        yield Row(work, f"under {limit} GB", f"{peak:.2f} GB, {seconds:.1f} s", peak < limit)
