"""Every feature on a usual input and on a far larger one."""

import contextlib
import functools
import io
import itertools
import tempfile
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pygame
from matplotlib.figure import Figure
from stable_baselines3 import PPO

from benchmarks.harness import Row, benchmark, best_seconds, clock
from examples.expected_sarsa import ExpectedSarsa
from examples.towers_of_hanoi import Hanoi
from gym_options import FiniteMDP, agents, cli, discovery, kernels, planning, plots
from gym_options.envs.generators import maze, rooms
from gym_options.experiments import Curve, Episode, SweepResult, record, run_episode, score, sweep
from gym_options.features import robot_features
from gym_options.options import Option, Subtask, primitive_options, random_options
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper

NOTHING = pygame.Event(pygame.NOEVENT)


def drawn(plot, *arguments):
    figure = Figure()
    plot(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def saved(agent):
    with tempfile.TemporaryDirectory() as folder:
        agent.save(Path(folder, "agent"))
        type(agent).load(Path(folder, "agent"))


def on_maze(side):
    make = functools.partial(gym.make, "GridWorld-v0", layout=maze(side), slip_prob=0.2)
    env, shown = make(), make(render_mode="rgb_array", max_episode_steps=20)
    mdp = FiniteMDP.from_env(env)
    uniform, few = np.full((mdp.n_states, 4), 0.25), random_options(env, 2, (0.5, 0.1))
    agent, logits = agents.TabularOptionCritic(env, seed=0), np.zeros((mdp.n_states, 4, 4))
    shown.reset(seed=0)
    return {
        "`gym.make`": make,
        "`solve`": lambda: planning.solve(mdp),
        "`value_iteration`": lambda: planning.value_iteration(mdp),
        "`policy_iteration`": lambda: planning.policy_iteration(mdp),
        "`evaluate`": lambda: planning.evaluate(mdp, uniform),
        "`stationary_distribution`": lambda: planning.stationary_distribution(mdp, uniform),
        "Gauss-Seidel `splitting().iterate()`": lambda: planning.splitting(
            mdp, uniform, "gauss_seidel"
        ).iterate(),
        "`solve`, 4 options": lambda: planning.solve(mdp, few),
        "`evaluate_options`": lambda: planning.evaluate_options(mdp, few, uniform),
        "`option_gradient`": lambda: planning.option_gradient(
            mdp, logits, logits[:, 0], logits[:, 0]
        ),
        "8 `eigenoptions`": lambda: discovery.eigenoptions(mdp, 8),
        "4 `bottleneck_options`": lambda: discovery.bottleneck_options(mdp, 4),
        "a million steps of `TabularOptionCritic`": lambda: agent.learn(1e6),
        "its save and load": lambda: saved(agent),
        "2048 steps of `OptionCritic`": lambda: agents.OptionCritic("MlpPolicy", env).learn(2048),
        "20 frames": lambda: [(shown.step(t % 4), shown.render()) for t in range(20)],
        "`policy_arrows`": lambda: drawn(plots.policy_arrows, env, agent.options, 0),
    }


def with_options(n):
    env = gym.make("FourRooms-v0")
    tabular, deep = agents.TabularOptionCritic(env, n), agents.OptionCritic("MlpPolicy", env, n)
    stock = PPO(agents.OptionCriticPolicy, AugmentedStateWrapper(env, n), n_steps=512)
    return {
        "a million steps of `TabularOptionCritic`": lambda: tabular.learn(1e6),
        "2048 steps of `OptionCritic`": lambda: deep.learn(2048),
        "its save and load": lambda: saved(deep),
        "512 steps of stock PPO": lambda: stock.learn(512),
        "`score`, 200 episodes": lambda: score(tabular, gym.make("FourRooms-v0"), 200),
    }


def with_random_options(n):
    env = gym.make("FourRooms-v0")
    options, mdp = random_options(env, n // 5), FiniteMDP.from_env(env)
    wrapped, learners = (
        SMDPWrapper(env, options),
        [k(env, options) for k in (agents.SMDPQLearning, agents.IntraOptionQLearning)],
    )
    return {
        "`solve`": lambda: planning.solve(mdp, options),
        "`option_models`": lambda: list(planning.option_models(mdp, options).transition),
        "100,000 steps of `SMDPQLearning`": lambda: learners[0].learn(1e5),
        "100,000 steps of `IntraOptionQLearning`": lambda: learners[1].learn(1e5),
        "1000 `SMDPWrapper` episode starts": lambda: [
            (wrapped.reset(), wrapped.step(t % n)) for t in range(1000)
        ],
    }


def with_features(side):
    env, features = gym.make("ColoredRooms-v0"), robot_features(side, side)
    tdc, critic = agents.TDC(env, features), agents.LinearOptionCritic(env, features)
    return {
        "200,000 steps of `TDC`": lambda: tdc.learn(2e5),
        "200,000 steps of `LinearOptionCritic`": lambda: critic.learn(2e5),
        "its save and load": lambda: saved(critic),
        "the robot's `value_map`": lambda: drawn(plots.value_map, env, tdc.values),
    }


def with_steps(n):
    env, rng = (
        gym.make("GridWorld-v0", layout=rooms(3, 5), goal=[], max_episode_steps=n),
        np.random.default_rng(0),
    )
    agent = agents.TabularOptionCritic(env, seed=0)
    episode: Episode = run_episode(agent, env, 0)
    return {
        "`run_episode`": lambda: run_episode(agent, env, 0),
        "`trajectory`": lambda: drawn(plots.trajectory, env, episode),
        "`option_timeline`": lambda: drawn(plots.option_timeline, episode),
        "`learning_curves`": lambda: drawn(
            plots.learning_curves, {"a": Curve(*rng.random((3, n)))}
        ),
    }


def with_rooms(across):
    env = gym.make("GridWorld-v0", layout=rooms(across, 9))
    return {"`hallway_options`": lambda: discovery.hallway_options(env)}


def on_errands(across):
    layout = rooms(across, 5)
    far = len(layout) - 2
    world = {"layout": layout, "landmarks": [(1, 1), (1, far), (far, 1), (far, far)]}
    env, route = gym.make("Errands-v0", **world), gym.make("Errands-v0", route=(1, 2, 0), **world)
    envs, blind = (
        gym.make_vec("Errands-v0", 16, **world),
        {"option_inputs": ["position"], "seed": 0},
    )
    tabular = agents.TabularOptionCritic(env, **blind)
    deep = agents.OptionCritic("MultiInputPolicy", envs, **blind)
    everywhere = env.unwrapped.observe(np.arange(env.unwrapped.mdp.n_states))
    subtasks = [
        Subtask(lambda x, p=p: x["position"] == p) for p in env.unwrapped.landmark_positions
    ]
    dyna = agents.OptionDyna(route, subtasks, **blind)
    given = agents.SubtaskDQN("MultiInputPolicy", envs, subtasks, **blind)
    return {
        "`gym.make`": lambda: gym.make("Errands-v0", **world),
        "a million steps of `TabularOptionCritic`": lambda: tabular.learn(1e6),
        "its `transfer`": lambda: tabular.transfer(route),
        "4096 steps of `OptionCritic`": lambda: deep.learn(4096),
        "its `inspect` of all states": lambda: deep.inspect(everywhere),
        "its `transfer` to a route": lambda: deep.transfer(route),
        "its `export`": lambda: deep.export("agent.pt2"),
        "its `score` with `single_options`": lambda: score(
            deep, envs, 16, max_steps=100, single_options=True
        ),
        "its `plots.options`": lambda: plots.options(deep, env, Figure()).savefig(io.BytesIO()),
        "making `OptionDyna`": lambda: agents.OptionDyna(route, subtasks, **blind),
        "its 50,000 steps": lambda: dyna.learn(50_000),
        "its `plots.options`, with the actions": lambda: plots.options(dyna, route, Figure()),
        "2048 steps of `SubtaskDQN`": lambda: given.learn(2048),
    }


def with_discovery(across):
    make = functools.partial(gym.make, "GridWorld-v0", layout=rooms(across, 5))
    env, coordinates = make(), make(obs_type="coords")
    options = discovery.hallway_options(env) + primitive_options(env)
    found = agents.SubtaskDQN("MlpPolicy", coordinates, 8, seed=0)
    dyna, mdp = agents.OptionDyna(env, options, seed=0), FiniteMDP.from_env(env)
    return {
        "4 `covering_options`": lambda: discovery.covering_options(make(goal=[]), 4),
        "`solve` with hallway options": lambda: planning.solve(mdp, options),
        "50,000 steps of `OptionDyna` with them": lambda: dyna.learn(50_000),
        "`plots.options` of them": lambda: plots.options(options, env, Figure()),
        "2048 steps of `SubtaskDQN`, discovering": lambda: found.learn(2048),
    }


def with_robot_options(n):
    env = gym.make("ColoredRooms-v0")
    agent = agents.SMDPTDC(env, random_options(env, n // 5), robot_features(), intra_option=True)
    return {
        "10,000 steps of `SMDPTDC(intra_option=True)`": lambda: agent.learn(10_000),
        "its `plots.options`": lambda: plots.options(agent, env, Figure(), which=[0, 1]),
    }


def with_memory(length):
    envs = gym.make_vec("TMaze-v0", 16, length=length)
    agent = agents.OptionCritic.from_preset("memory", "MlpPolicy", envs, seed=0)
    return {'4096 steps of the preset "memory"': lambda: agent.learn(4096)}


def with_own_code(discs):
    env = gym.wrappers.TimeLimit(Hanoi(discs), 1000)
    rule, flat = ExpectedSarsa(env, seed=0), agents.QLearning(env, seed=0)
    wrapped = SMDPWrapper(
        env, lambda env: [Option.from_model(flat, 0.25), Option(lambda x: 0, 0.5)]
    )
    return {
        "a million steps of a rule of your own": lambda: rule.learn(1e6),
        "`check_dynamics`": lambda: kernels.check_dynamics(env),
        "1000 runs of `Option.from_model`": lambda: [
            (wrapped.reset(), wrapped.step(0)) for _ in range(1000)
        ],
    }


def with_runs(n):
    rng = np.random.default_rng(0)
    lengths = (rng.integers(5, 200, rng.integers(1000, 2000)) for _ in range(n))
    result = SweepResult({"a": dict(enumerate({"lengths": x, "returns": -x} for x in lengths))})
    curves = functools.partial(plots.learning_curves, stat="iqm")
    job = {"total_timesteps": 5000, "eval_every": 2500, "eval_episodes": 1, "keep_models": True}
    return {
        "`learning_curves` by steps": lambda: drawn(functools.partial(curves, x="steps"), result),
        "`learning_curves` by episodes": lambda: drawn(curves, result),
        "`table`": lambda: result.table("latex", stat="iqm"),
        "`to_dict`": result.to_dict,
        "`sweep` that evaluates and keeps `Sarsa`": lambda: sweep(
            "Sarsa", "GridWorld-v0", seeds=n, n_jobs=1, **job
        ),
    }


def with_copies(n):
    job = {"seeds": 1, "total_timesteps": 8192, "n_envs": n, "n_jobs": 1}
    pushes = {"options": lambda env: [Option(lambda x, a=a: a, max_steps=8) for a in (0, 2)]}
    return {
        "`sweep` of `OptionCritic` on MountainCar": lambda: sweep(
            "OptionCritic", "MountainCar-v0", **job
        ),
        "`sweep` of `SMDPDQN`": lambda: sweep("SMDPDQN", "MountainCar-v0", pushes, **job),
    }


def with_frames(n):
    env = gym.make("MountainCar-v0", render_mode="rgb_array", max_episode_steps=n)
    env = SMDPWrapper(env, [Option(lambda x: 1, 0.25, name="coast")])
    agent = agents.SMDPPPO("MlpPolicy", env)
    return {"`record` with captions": lambda: record(agent, env, "film.gif")}


def with_commands(scale):
    """Each command's work grows with `scale`: its map's side, or else its steps or runs."""
    Path(f"{scale}.txt").write_text("\n".join(rooms(2 * scale, 5)))
    world, outs = f"{scale}.txt --env-set max_episode_steps=100", itertools.count()
    cli.main(f"train {world} --agent TabularOptionCritic --out m{scale}".split())

    def command(line):
        return lambda: cli.main(line.replace("OUT", f"{scale}-{next(outs)}").split())

    def play():
        keys = [pygame.K_PLUS] * 6 + [pygame.K_a] + [pygame.K_1] * 10 + [pygame.K_ESCAPE]
        events = (pygame.Event(pygame.KEYDOWN, key=key) for key in keys)
        with (
            mock.patch("gym_options.envs.rendering.window.has_display"),
            mock.patch("pygame.event.wait", lambda ms: next(events) if ms == 100 else NOTHING),
        ):
            command(f"play {world} --options hallway")()

    minigrid = "MiniGrid-DoorKey-5x5-v0 --wrapper minigrid.wrappers:ImgObsWrapper"
    return {
        "`train`, tabular": command(f"train {world} --agent Sarsa --out OUT"),
        "`train --n-envs 16`": command(f"train {world} --n-envs 16 --steps 4096 --out OUT"),
        "`train --wrapper`": command(
            f"train {minigrid} --n-envs 8 --steps {512 * scale} --out OUT"
        ),
        "`evaluate --figure`": command(f"evaluate m{scale} --figure OUT.png"),
        "`watch --out`": command(f"watch m{scale} --episodes 1 --out OUT.gif"),
        "`play`": play,
        "`sweep`": command(f"sweep {world} --agent Sarsa --steps 100000 --jobs 1 --out OUT"),
        "`compare`": command(f"compare {world} --steps 512 --runs 1 --jobs 1 --out OUT"),
        "`reproduce hallway-planning`": command(
            f"reproduce hallway-planning --map {scale}.txt --out OUT"
        ),
        "`atari`": command(f"atari Pong --agent A2OC --envs 2 --steps {40 * scale} --out OUT"),
        "`demo`": command(f"demo --steps {2000 * scale} --episodes 1 --gif OUT.gif"),
    }


def two_sizes(*groups):
    """Time each job in a scratch folder, after a warm-up on the small size."""
    for sizes, jobs, pair in groups:
        rows, sink = [], io.StringIO()
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            small, large = map(jobs, pair)
            for name in small:
                (a,), began = best_seconds(small[name], repeats=1), clock()
                large[name]()
                b = clock() - began
                measured = f"{1000 * a:,.0f} and {1000 * b:,.0f} ms ({b / a:.1f}x)"
                rows.append(Row(f"{name}: {sizes}", "", measured))
        yield from rows


@benchmark
def scaling():
    """Envs, planners, the classic learners and plots: one timed call on each of two sizes."""
    return two_sizes(
        ("maze of side 61 and 201", on_maze, (61, 201)),
        ("4 and 64 learned options", with_options, (4, 64)),
        ("200 and 2000 random options", with_random_options, (200, 2000)),
        ("1204 and 12,292 features", with_features, (10, 32)),
        ("100,000 and a million steps", with_steps, (10**5, 10**6)),
        ("9 and 100 rooms", with_rooms, (3, 10)),
    )


@benchmark
def reuse():
    """Errands, subtasks, discovery and code of your own: one timed call on each of two sizes."""
    return two_sizes(
        ("errands in 4 and 100 rooms", on_errands, (2, 10)),
        ("4 and 100 rooms", with_discovery, (2, 10)),
        ("20 and 200 random options", with_robot_options, (20, 200)),
        ("T-mazes of 20 and 2000", with_memory, (20, 2000)),
        ("243 and 59,049 states", with_own_code, (5, 10)),
    )


@benchmark
def results():
    """Sweeps, their figures and videos: one timed call on each of two sizes. The figures and
    tables are of interquartile means, for runs of 1000 to 2000 episodes."""
    return two_sizes(
        ("10 and 200 runs", with_runs, (10, 200)),
        ("8192 steps in 4 and 64 envs", with_copies, (4, 64)),
        ("30 and 300 frames", with_frames, (30, 300)),
    )


@benchmark
def commands():
    """Each command, called in a process that has done its imports. The large size has 25 times the
    rooms (100); `train --wrapper`, `atari` and `demo` have 5 times the steps."""
    return two_sizes(("small and large", with_commands, (1, 5)))
