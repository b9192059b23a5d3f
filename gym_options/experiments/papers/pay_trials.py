"""One run of one agent on one task of the experiment "options-pay"."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents import A2OC, OptionCritic
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments.comparison import ppo_settings
from gym_options.experiments.errands import ROUTE, roles
from gym_options.experiments.scoring import score

POINTS, EPISODES = 10, 32
"""The points of a learning curve, and the episodes of a final score."""
SHARE_OF_STEPS = 1.0
"""Scales every budget."""
ROUTE_STEPS, FLAT_ROUTE_STEPS = 40_000, 240_000


@dataclass(frozen=True)
class Task:
    """An env with a budget.

    Attributes:
        goals: draw goals in 1000 steps, since nearly every episode's return is 1.
    """

    env_id: str
    steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    n_envs: int = 8
    goals: bool = False

    def make(self, n: int) -> gym.vector.VectorEnv[Any, Any, Any]:
        """Return `n` copies of the env."""
        if self.env_id.startswith("minigrid:"):
            from minigrid.wrappers import ImgObsWrapper

            return gym.make_vec(self.env_id, n, "sync", wrappers=[ImgObsWrapper])
        ours = "gym_options" in str(gym.spec(self.env_id).entry_point)
        return gym.make_vec(self.env_id, n, None if ours else "sync", **self.settings)


FIVE_ROOMS = """
#############
#...#...#...#
#...........#
#...#...#...#
#.####.###.##
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############
"""
NINE_ROOMS = """
###################
#S....#.....#.....#
#.................#
#.....#.....#.....#
###.#####.#####.###
#.....#.....#.....#
#.................#
#.....#.....#.....#
###.#####.#####.###
#.....#.....#.....#
#.................#
#.....#.....#....G#
###################
"""
TASKS = {
    "errands": Task("Errands-v0", 400_000, n_envs=16),
    "errands, another map": Task(
        "Errands-v0",
        400_000,
        {"layout": FIVE_ROOMS, "landmarks": [(1, 2), (1, 10), (8, 2), (7, 10)]},
        n_envs=16,
    ),
    "errands, coordinates": Task("Errands-v0", 400_000, {"obs_type": "coords"}, n_envs=16),
    "MountainCar": Task("MountainCar-v0", 150_000),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 150_000),
    "T-maze of 20": Task("TMaze-v0", 100_000),
    "T-maze of 50": Task("TMaze-v0", 100_000, {"length": 50}),
    "four rooms": Task("FourRooms-v0", 40_000, goals=True),
    "nine rooms": Task(
        "GridWorld-v0",
        80_000,
        {"layout": NINE_ROOMS, "slip": "other", "slip_prob": 0.1},
        goals=True,
    ),
    "robot": Task("ColoredRooms-v0", 40_000),
    "CartPole": Task("CartPole-v1", 40_000),
    "Acrobot": Task("Acrobot-v1", 40_000),
    "Pendulum": Task("Pendulum-v1", 80_000),
    "DoorKey-5x5": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 30_000),
    "A2OC's durations": Task("FourRooms-v0", 60_000, goals=True),
}


def make_model(task: Task, agent: str, seed: int) -> Any:
    """Make "four options", "one option", "PPO", "RecurrentPPO", or "cost X" for `A2OC`."""
    envs, shared = task.make(task.n_envs), {"seed": seed, "stats_window_size": 10**6}
    errands = task.env_id == "Errands-v0"
    policy = "MultiInputPolicy" if errands else "MlpPolicy"
    if agent.startswith("cost"):
        return A2OC(policy, envs, deliberation_cost=float(agent.split()[1]), **shared)  # type: ignore[arg-type]
    settings: dict[str, Any] = {"n_options": 4 if agent == "four options" else 1}
    if task.env_id == "TMaze-v0":
        settings |= OptionCritic.PRESETS["memory"]
    if errands and agent == "four options":
        settings["option_inputs"] = ["position"]
    model = OptionCritic(policy, envs, **settings, **shared)  # type: ignore[arg-type]
    return model if "option" in agent else _stock_like(model, agent, policy, **shared)


def _stock_like(ours: OptionCritic, agent: str, policy: str, **shared: Any) -> Any:
    """Make a stock agent with our tuned settings, and with SB3's own normalisation."""
    settings = ppo_settings(ours) | shared
    assert isinstance(ours.env, VecEnvAdapter)
    env = VecNormalize(ours.env, norm_obs=isinstance(ours.observation_space, gym.spaces.Box))
    if agent == "PPO":
        return PPO(policy, env, **settings)
    from sb3_contrib import RecurrentPPO

    return RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 32}, **settings)


class _Stages(BaseCallback):
    """Notes the steps and episodes so far at the end of each of `POINTS` equal stages."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.stage, self.marks = steps / POINTS, [(0, 0)]

    def _on_step(self) -> bool:
        while len(self.marks) <= min(self.num_timesteps / self.stage + 1e-9, POINTS):
            self.marks.append((self.num_timesteps, len(self.model.ep_info_buffer or ())))
        return True


def learning_curve(model: Any, steps: int, *, goals: bool) -> list[float]:
    """Train, and return the training episodes' mean return, or goals in 1000 steps, in each stage.

    A stage in which no episode ends repeats the last figure, or at the start takes the next.
    """
    stages = _Stages(steps := math.ceil(SHARE_OF_STEPS * steps))
    model.learn(steps, stages, log_interval=10**9)
    returns, curve = [episode["r"] for episode in model.ep_info_buffer], []
    for (began, first), (ended, last) in itertools.pairwise(stages.marks):
        if goals:
            curve.append(1000 * sum(returns[first:last]) / max(ended - began, 1))
        else:
            curve.append(float(np.mean(returns[first:last])) if last > first else math.nan)
    known = [x for x in curve if not math.isnan(x)] or [0.0]
    for i, figure in enumerate(curve):
        curve[i] = figure if not math.isnan(figure) else curve[i - 1] if i else known[0]
    return curve


class Trial:
    """What `sweep` makes and trains. It builds its own vector env, and ignores the one given."""

    def __init__(self, env: Any, seed: int, task: str, agent: str) -> None:
        self.seed, self.task, self.agent = seed, task, agent

    def train(self) -> dict[str, Any]:
        """Return the series of the run."""
        task, model = TASKS[self.task], make_model(TASKS[self.task], self.agent, self.seed)
        series: dict[str, Any] = {"curve": learning_curve(model, task.steps, goals=task.goals)}
        n = max(round(SHARE_OF_STEPS * EPISODES), 1)
        n *= 16 if task.env_id in ("TMaze-v0", "FourRooms-v0") else 1
        result = score(model, task.make(n), n, seed=self.seed)
        series |= {"return": [result.mean_return], "duration": [result.mean_duration]}
        if task.env_id == "Errands-v0" and self.agent == "four options":
            series |= roles(model, gym.make(task.env_id, **task.settings))._asdict()
        if self.task == "errands" and self.agent != "PPO":
            series |= self._routes(model)
        return series

    def _routes(self, model: OptionCritic) -> dict[str, Any]:
        """Move the agent to a route. A flat one both keeps its weights and starts afresh."""
        route = Task("Errands-v0", ROUTE_STEPS, {"route": ROUTE}, n_envs=16, goals=True)
        if self.agent == "four options":
            models = {"route": model.transfer(route.make(route.n_envs))}
        else:
            models = {name: make_model(route, self.agent, self.seed) for name in ("route", "fresh")}
            _copy_weights(source=model, target=models["route"])
        steps, series = ROUTE_STEPS if self.agent == "four options" else FLAT_ROUTE_STEPS, {}
        for name, moved in models.items():
            series[f"{name} curve"] = learning_curve(moved, steps, goals=True)
            series[f"{name} steps"] = [
                score(moved, route.make(200), 200, seed=self.seed).mean_length
            ]
        return series


def _copy_weights(*, source: OptionCritic, target: OptionCritic) -> None:
    """Give `target` the actor of `source`. The rows of the route's further stages stay fresh."""
    pairs = zip(*(x.policy.network.actor.parameters() for x in (source, target)), strict=True)
    for theirs, ours in pairs:
        ours.data[: len(theirs)] = theirs.data
