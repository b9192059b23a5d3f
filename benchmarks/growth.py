"""How the time of planning and discovery grows with the states."""

import gymnasium as gym
import numpy as np

from benchmarks.harness import Row, benchmark, best_seconds
from benchmarks.worlds import open_grid
from gym_options import FiniteMDP, agents, discovery, planning
from gym_options.envs.generators import maze, rooms
from gym_options.options import primitive_options, random_options, tabulate

LIMIT = 15
MAPS = {
    "maze": (maze(71, seed=5, loops=0.05), maze(223, seed=5, loops=0.05)),
    "open grid": (open_grid(52), open_grid(165)),
    "rooms": (rooms(6, 7, seed=5), rooms(19, 7, seed=5)),
}


def jobs(layout):
    """Return the number of states, and the jobs by name."""
    settings = {"layout": layout, "slip": "other", "slip_prob": 0.25}
    env = gym.make("GridWorld-v0", **settings)
    mdp = FiniteMDP.from_env(env)
    timed = FiniteMDP.from_env(gym.make("GridWorld-v0", step_reward=-1, **settings), gamma=1)
    few, mu = random_options(env, 2, (0.5, 0.1), seed=5), np.full((mdp.n_states, 4), 0.25)
    learned, both = agents.OptionCritic("MlpPolicy", env).options, few + primitive_options(env)
    return mdp.n_states, {
        "`tabulate` of a network's 4 options": lambda: tabulate(learned, env),
        "4 `bottleneck_options`": lambda: discovery.bottleneck_options(mdp, 4),
        "`evaluate_options`, 4 options": lambda: planning.evaluate_options(mdp, few, mu),
        "`solve`, γ = 1, a cost for each step": lambda: planning.solve(timed),
        "`solve`, γ = 1, only the goal pays": lambda: planning.solve(mdp.with_gamma(1)),
        "`solve`, γ = 1, 4 options and the actions": lambda: planning.solve(timed, both),
    }


@benchmark
def states():
    """Each call on a map, and on one of the same kind with about ten times the states. Best of 5
    after a warm-up."""
    for kind, layouts in MAPS.items():
        (n, small), (m, large) = map(jobs, layouts)
        for name in small:
            (a,), (b,) = best_seconds(small[name]), best_seconds(large[name])
            yield Row(
                f"{name}: {kind} of {n:,} and {m:,} states",
                f"under {LIMIT}x",
                f"{b / a:.1f}x ({1000 * a:,.0f} and {1000 * b:,.0f} ms)",
                b / a < LIMIT,
            )
