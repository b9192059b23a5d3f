"""The tabular and linear learners."""

import subprocess
import sys
import tempfile

import gymnasium as gym
import numpy as np

from benchmarks.deep_speed import ROOT, release
from benchmarks.harness import Row, benchmark, best_seconds, clock, stepping
from gym_options import FiniteMDP, agents, planning
from gym_options.discovery import hallway_options
from gym_options.envs.generators import maze, rooms
from gym_options.experiments import sweep
from gym_options.experiments.catalog import default_features
from gym_options.experiments.errands import ROUTE, roles
from gym_options.features import robot_features
from gym_options.options import primitive_options, random_options


def learning(agent, steps):
    return lambda: agent.learn(steps)


@benchmark
def tabular():
    """`learn` on FourRooms with defaults, against merely stepping `FrozenLake8x8-v1`. The 12
    options are the hallway and primitive ones. Best of 5 runs of 2 million steps."""
    env = gym.make("FourRooms-v0")
    options = hallway_options(env) + primitive_options(env)
    for name, arguments, target in [
        ("TabularOptionCritic", (), 80),
        ("ActorCritic", (), 80),
        ("QLearning", (), 80),
        ("Sarsa", (), 80),
        ("TD", (), 80),
        ("SMDPQLearning", (options,), 80),
        ("IntraOptionQLearning", (options,), 40),
    ]:
        agent = getattr(agents, name)(env, *arguments, seed=0)
        mine, bare = best_seconds(learning(agent, 2e6), stepping("FrozenLake8x8-v1", 40_000))
        ratio = 50 * bare / mine
        yield Row(
            f"`{name}`", f"{target}x", f"{ratio:.0f}x ({2 / mine:.1f}M steps/s)", ratio >= target
        )


@benchmark
def smdp_tdc():
    """`SMDPTDC` on the robot with 200 random options; best of 3 runs of a million primitive steps.
    The larger feature sets cover a larger floor, with the same bumps."""
    env = gym.make("ColoredRooms-v0")
    for side in (10, 32, 100):
        features = robot_features(side, side)
        agent = agents.SMDPTDC(env, random_options(env), features, seed=0)
        (seconds,) = best_seconds(learning(agent, 1e6), repeats=3)
        measured = f"{1 / seconds:.1f}M steps/s, {2 * agent.weights.nbytes / 1e6:.0f} MB of weights"
        yield Row(f"{features.n_features:,} features", "1M steps/s", measured, seconds <= 1)


@benchmark
def foreign_envs():
    """`learn` through the Python driver, against merely stepping the same env with random actions.
    Best of 5 runs of 20,000 steps."""
    for name, env_id, arguments in [
        ("QLearning", "FrozenLake8x8-v1", lambda env: ()),
        ("TabularOptionCritic", "FrozenLake8x8-v1", lambda env: ()),
        ("IntraOptionQLearning", "Taxi-v4", lambda env: (random_options(env, 2),)),
        ("TDC", "MountainCar-v0", lambda env: (default_features(env),)),
        ("SMDPTDC", "MountainCar-v0", lambda env: (random_options(env), default_features(env))),
        ("LinearOptionCritic", "MountainCar-v0", lambda env: (default_features(env),)),
    ]:
        env = gym.Wrapper(gym.make(env_id))
        agent = getattr(agents, name)(env, *arguments(env), seed=0)
        mine, bare = best_seconds(learning(agent, 20_000), stepping(env_id, 20_000))
        yield Row(
            f"`{name}` on `{env_id}`",
            "60% of the bare rate",
            f"{bare / mine:.0%}",
            bare / mine >= 0.6,
        )


@benchmark
def transfer():
    """Mean steps over episodes 1000 to 1999 of FourRooms with `move_goal_after=1000`; 200 runs with
    default settings, and the half-width of the 95% interval. The optimum is 13.86. The flat agents
    have the same optimistic values; their default step size is listed first, then a bolder one."""
    names = ["TabularOptionCritic", "ActorCritic", "QLearning", "Sarsa"]
    job = {
        "total_episodes": 2000,
        "env_settings": {"move_goal_after": 1000},
        "n_jobs": 1,
        "progress_bar": False,
    }
    rates = {name: {"learning_rate": [0.3, 0.5]} for name in names[2:]}
    rates["ActorCritic"] = {"policy_rate": [0.05, 0.1]}
    result = sweep(names, "FourRooms-v0", rates, seeds=range(1000, 1200), **job)
    for name, (mean, low, _) in result.summary("lengths", slice(1000, None)).items():
        ours = name == names[0]
        yield Row(
            f"`{name}`",
            "at most 20" * ours,
            f"{mean:.1f} ± {mean - low:.1f}",
            mean <= 20 if ours else None,
        )


@benchmark
def errands():
    """Default `TabularOptionCritic` with `option_inputs=["position"]`: a million steps on the
    errands and, frozen, a million on the route of six; seeds 0 to 9. Each option has a role if each
    landmark has its own, with beta of 0.8 or more there and 0.1 or less elsewhere. The defaults
    were tuned with other seeds, on four rooms and on a third map."""
    maze_world = {"layout": rooms(3, 4), "landmarks": [(1, 1), (2, 13), (13, 2), (8, 8)]}
    for name, settings in ("four rooms", {}), ("nine rooms", maze_world):
        env, route = (gym.make("Errands-v0", route=x, **settings) for x in (None, ROUTE))
        timed = gym.make("Errands-v0", route=ROUTE, step_reward=-1, goal_reward=-1, **settings)
        mdp = FiniteMDP.from_env(timed, gamma=1)
        fewest = -mdp.start @ planning.solve(mdp).values
        best, runs = planning.optimal_return(FiniteMDP.from_env(env), 1000), []
        agents.TabularOptionCritic(env, option_inputs=["position"]).learn(1)
        for seed in range(10):
            began = clock()
            agent = agents.TabularOptionCritic(env, option_inputs=["position"], seed=seed).learn(
                1e6
            )
            learned = clock()
            steps = agent.transfer(route).learn(1e6).episode_lengths[-200:].mean()
            seconds, found = max(learned - began, clock() - learned), roles(agent, env)
            apart = found.beta_there.min() >= 0.8 and found.beta_elsewhere.max() <= 0.1
            earned = agent.episode_returns[-50:].mean() / best
            runs.append((apart and len(set(found.option)) == 4, earned, steps / fewest, seconds))
        distinct, earned, steps, seconds = np.transpose(runs)
        for work, met, detail in [
            ("a role for each option", distinct > 0, ""),
            ("90% of the optimal return", earned >= 0.9, f"; worst {earned.min():.0%}"),
            ("route within 25% of the optimum", steps <= 1.25, f"; worst {steps.max():.2f}x"),
            ("each run under a second", seconds < 1, f"; worst {seconds.max():.2f} s"),
        ]:
            yield Row(f"{name}: {work}", "9 seeds", f"{met.sum()}{detail}", met.sum() >= 9)


@benchmark
def other_worlds():
    """Default `TabularOptionCritic`: the mean return of the last 2000 training episodes after two
    million steps, in the worst of 5 seeds. The defaults were tuned on FourRooms, the first three
    worlds here and one other maze."""
    for name, env_id, settings in [
        ("HallwayGrid", "HallwayGrid-v0", {}),
        ("Taxi", "Taxi-v4", {}),
        ("CliffWalking", "CliffWalking-v1", {}),
        (
            "31 x 31 maze, step -1",
            "GridWorld-v0",
            {"layout": maze(31, 7), "slip_prob": 0.2, "step_reward": -1},
        ),
        ("31 x 31 maze, goal 1", "GridWorld-v0", {"layout": maze(31, 8), "slip_prob": 0.2}),
        (
            "16 rooms, goal 100, step -0.5",
            "GridWorld-v0",
            {
                "layout": rooms(4, 5),
                "slip": "other",
                "slip_prob": 0.2,
                "goal_reward": 100,
                "step_reward": -0.5,
            },
        ),
        ("FrozenLake", "FrozenLake-v1", {}),
    ]:
        env = gym.make(env_id, **settings)
        best = planning.optimal_return(FiniteMDP.from_env(env), env.spec.max_episode_steps or 1000)
        worst = min(
            agents.TabularOptionCritic(env, seed=s).learn(2e6).episode_returns[-2000:].mean()
            for s in range(5)
        )
        yield Row(
            name, f"within 10% of {best:.4g}", f"{worst:.4g}", best - worst <= 0.1 * abs(best)
        )


@benchmark
def start_up():
    """CPU time of a whole script that trains `TabularOptionCritic` for 100,000 steps, beside the
    first release's. The warm figure is the best of 5."""
    code = "import os, sys, time; os.environ['NUMBA_CACHE_DIR'] = {!r}; sys.path.insert(0, {!r})\n"
    code += "from gym_options.agents import TabularOptionCritic\n"
    code += "TabularOptionCritic('FourRooms-v0').learn(1e5); print(time.process_time())"
    with tempfile.TemporaryDirectory() as cache:
        commands = [
            [sys.executable, "-c", code.format(cache, str(x))] for x in (ROOT, release().name)
        ]
        cold, *warm = ([float(subprocess.check_output(x)) for x in commands] for _ in range(6))
    for work, limit, (now, then) in ("cold cache", 10, cold), ("warm cache", 1.5, np.min(warm, 0)):
        yield Row(work, f"under {limit} s", f"{now:.2f} s; the release {then:.2f} s", now < limit)
