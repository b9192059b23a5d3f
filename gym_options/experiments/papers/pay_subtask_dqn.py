"""The rows of "options-pay" for `SubtaskDQN`: discovered options in rooms, subtasks in DoorKey."""

import importlib.util
import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from gym_options import planning
from gym_options.agents import SubtaskDQN
from gym_options.agents.deep.encoders import FourierFeatures
from gym_options.envs.generators import rooms
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments.papers import pay_trials
from gym_options.experiments.papers.study import Study, Table, median_and_range
from gym_options.experiments.results import SweepResult
from gym_options.experiments.scoring import score
from gym_options.mdp import FiniteMDP
from gym_options.options import Subtask
from gym_options.plots.curves import COLOURS

OURS = "SubtaskDQN"
FEW_RUNS = 3
ALL_RUNS = ("16 rooms", OURS), ("16 rooms", "one option"), ("DoorKey-8x8", OURS)
"""Any other task and agent has at most `FEW_RUNS`."""
N_ENVS, STAGE, EPISODES = 16, 10_000, 48
FIRST_GOAL_STEPS, MOST_OVER_OPTIMUM, LEAST_RETURN = 100_000, 1.5, 0.8
BONUS = {"DQN, count bonus": 0.01, "no options, count bonus": 0.1}
"""Each step is replayed with this much over the root of its cell's visits so far."""


class Task(NamedTuple):
    """`across` counts the rooms along a side; it is 0 for DoorKey."""

    across: int
    steps: int
    baselines: list[str]


TASKS = {
    "16 rooms": Task(4, 300_000, [*BONUS, "one option", "no options"]),
    "DoorKey-8x8": Task(0, 500_000, ["PPO", "DQN", "one option", "no options"]),
    "36 rooms": Task(6, 300_000, ["DQN, count bonus", "one option"]),
}


def _holds_key(view: NDArray[Any]) -> Any:
    return view[3, 6, 0] == 5


def _sees_open_door(view: NDArray[Any]) -> Any:
    return ((view[..., 0] == 4) & (view[..., 2] == 0)).any()


def _faces_goal(view: NDArray[Any]) -> Any:
    return view[3, 5, 0] == 8


class _Waves(BaseFeaturesExtractor):
    """Gives stock DQN the Fourier features that `SubtaskDQN` has."""

    def __init__(self, space: gym.spaces.Box) -> None:
        waves = FourierFeatures(space, octaves=5)
        super().__init__(space, waves.size)
        self.waves = waves

    def forward(self, observations: torch.Tensor) -> Any:
        return self.waves(observations)


class Trial:
    """One run, which `sweep` makes and trains. Its seed also draws the doors between the rooms."""

    def __init__(self, env: Any, seed: int, task: str, agent: str) -> None:
        self.seed, self.task, self.agent = seed, TASKS[task], agent

    def _envs(self, n: int) -> gym.vector.VectorEnv[Any, Any, Any]:
        if not self.task.across:
            return pay_trials.Task("minigrid:MiniGrid-DoorKey-8x8-v0", 0).make(n)
        return gym.make_vec(
            "GridWorld-v0", n, layout=self._layout(), obs_type="coords", max_episode_steps=400
        )

    def _layout(self) -> list[str]:
        return rooms(self.task.across, 7, self.seed, start=True)

    def _fewest_steps(self) -> float:
        costly = gym.make("GridWorld-v0", layout=self._layout(), step_reward=-1, goal_reward=-1)
        return -planning.optimal_return(FiniteMDP.from_env(costly), 400)

    def _model(self) -> Any:
        """Stock DQN gets the settings and the layers of ours, where it has such settings."""
        envs, agent = self._envs(N_ENVS), self.agent
        shared: dict[str, Any] = {"seed": self.seed, "stats_window_size": 10**6}
        if agent in BONUS:  # The bonus does the exploring.
            shared |= {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.02}
        if not agent.startswith(("DQN", "PPO")):
            given = [Subtask(done) for done in (_holds_key, _sees_open_door, _faces_goal)]
            several, one = (8, 1) if self.task.across else (given, given[-1:])
            subtasks: Any = {OURS: several, "one option": one}.get(agent, 0)
            return SubtaskDQN("MlpPolicy", envs, subtasks, **shared)
        env: Any = VecEnvAdapter(envs)
        layers: dict[str, Any] = {"net_arch": [128, 64]}
        if self.task.across:
            layers["features_extractor_class"] = _Waves
        else:
            env = VecNormalize(env, norm_reward=False)
        shared |= {"policy_kwargs": layers, "learning_rate": 1e-3, "gamma": 0.98}
        if agent == "PPO":
            return PPO(
                "MlpPolicy", env, n_steps=128, batch_size=256, n_epochs=4, ent_coef=0.01, **shared
            )
        if not self.task.across:  # The best of four settings on another seed.
            shared |= {"exploration_fraction": 0.5, "exploration_final_eps": 0.1}
            shared["learning_rate"] = 5e-4
        return DQN(
            "MlpPolicy", env, buffer_size=100_000, learning_starts=500, batch_size=512,
            train_freq=2, n_steps=3, target_update_interval=640, **shared,
        )  # fmt: skip

    def _add_bonus(self, buffer: Any, *, new_rows: int) -> None:
        """Count the newest steps' cells, and renew the bonus of every step in the buffer."""
        cells = buffer.next_observations.astype(int) @ [math.isqrt(len(self._visits)), 1]
        np.add.at(self._visits, cells[np.arange(buffer.pos - new_rows, buffer.pos)], 1)
        bonus = BONUS[self.agent] / np.sqrt(self._visits.clip(1))
        buffer.rewards[:] = (buffer.dones > buffer.timeouts) + bonus[cells]

    def _result(self, returns: Any, lengths: Any) -> float:
        """The mean steps over the optimum in rooms, and the mean return in DoorKey."""
        return float(np.mean(lengths) / self._fewest if self.task.across else np.mean(returns))

    def _meets(self, result: float) -> bool:
        return result <= MOST_OVER_OPTIMUM if self.task.across else result >= LEAST_RETURN

    def _score(self, model: Any, *, deterministic: bool = False) -> float:
        n = max(round(pay_trials.SHARE_OF_STEPS * EPISODES), 1)
        played = score(model, self._envs(min(n, 4)), n, deterministic, seed=self.seed)
        return self._result(played.returns, played.lengths)

    def train(self) -> dict[str, Any]:
        """Learn until the target is met, by a stage's episodes and then by fresh ones."""
        model, seen = self._model(), 0
        curve: list[float] = []
        first_goal = solved = final = math.inf
        if self.task.across:
            self._fewest, self._visits = self._fewest_steps(), np.zeros(len(self._layout()) ** 2)

        def on_step(found: dict[str, Any], _: Any) -> bool:
            nonlocal first_goal, solved, final, seen
            steps = model.num_timesteps
            if found["rewards"].any():
                first_goal = min(first_goal, steps)
            if self.agent in BONUS and steps % (32 * N_ENVS) == 0:
                self._add_bonus(model.replay_buffer, new_rows=32)
            if steps >= STAGE * (len(curve) + 1):
                stage, seen = list(model.ep_info_buffer)[seen:], len(model.ep_info_buffer)
                stage = stage or [{"r": 0, "l": 400}]
                curve.append(self._result([x["r"] for x in stage], [x["l"] for x in stage]))
                if self._meets(curve[-1]) and self._meets(final := self._score(model)):
                    solved = steps
            return solved == math.inf

        budget = math.ceil(pay_trials.SHARE_OF_STEPS * self.task.steps)
        model.learn(budget, on_step, log_interval=10**9)
        series = {"first goal": [first_goal], "solved": [solved], "curve": curve}
        series["final"] = [final if solved < math.inf else self._score(model)]
        if self.agent == OURS:
            series["greedy"] = [self._score(model, deterministic=True)]
        return series


def run(study: Study) -> Table:
    """Run the trials, draw `subtask-dqn.png`, and return the table's rows."""
    has_minigrid = importlib.util.find_spec("minigrid") is not None
    results = {name: SweepResult({}) for name, x in TASKS.items() if x.across or has_minigrid}
    for task, result in results.items():
        for agent in OURS, *TASKS[task].baselines:
            main = (task, agent) in ALL_RUNS
            result.runs |= study.sweep(
                f"SubtaskDQN, {task}/{agent}", {agent: Trial}, "GridWorld-v0",
                runs=study.runs if main else min(study.runs, FEW_RUNS),
                settings={"task": task, "agent": agent}, train=Trial.train,
            ).runs  # fmt: skip
    _draw(study, results)
    rows = [row for task, result in results.items() for row in _rows(task, result)]
    return rows + [["DoorKey-8x8", "", "not run: pip install minigrid", "", ""]] * (
        not has_minigrid
    )


def _rows(task: str, result: SweepResult) -> Table:
    def each(agent: str, series: str) -> NDArray[np.float64]:
        return np.array(result.series(agent, series))[:, 0]

    def row(work: str, series: str, most: int | None) -> list[str]:
        ours = each(OURS, series)
        others = (f"{x} {median_and_range(each(x, series))}" for x in TASKS[task].baselines)
        met = "" if most is None else f"{np.count_nonzero(ours <= most)} of {len(ours)}"
        target = "" if most is None else f"{most:,}"
        return [
            f"SubtaskDQN, {task}: {work}",
            target,
            median_and_range(ours),
            met,
            "; ".join(others),
        ]

    across, steps, _ = TASKS[task]
    measure = "steps over the optimum" if across else "return"
    goal = f"{MOST_OVER_OPTIMUM} of the optimum" if across else f"a return of {LEAST_RETURN}"
    final = row(f"{measure} then", "final", None)
    final[2] += f"; deterministic {median_and_range(each(OURS, 'greedy'))}"
    return [
        row("steps to the first goal", "first goal", FIRST_GOAL_STEPS if across == 4 else None),
        row(f"steps to {goal}", "solved", None if task == "36 rooms" else steps),
        final,
    ]


def _draw(study: Study, results: dict[str, SweepResult]) -> None:
    """Draw every run, since each one stops where it meets its target."""
    axes = study.figure([list(results)], (5 * len(results), 4.4), name="subtask-dqn")
    agents = list(dict.fromkeys(agent for result in results.values() for agent in result.runs))
    for task, result in results.items():
        for agent in result.runs:
            for k, curve in enumerate(result.series(agent, "curve")):
                axes[task].plot(
                    STAGE * np.arange(1, len(curve) + 1), curve, linewidth=1,
                    color=COLOURS[agents.index(agent)], label=None if k else agent,
                )  # fmt: skip
        measure = "steps over the optimum" if TASKS[task].across else "return"
        axes[task].set(title=task, xlabel="step", ylabel=f"{measure}, in training")
        axes[task].spines[["top", "right"]].set_visible(False)
        axes[task].xaxis.set_major_formatter(EngFormatter(sep=""))
        axes[task].legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
