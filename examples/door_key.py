"""MiniGrid's DoorKey from the agent's own view, with three subtasks. Needs `minigrid`."""

import gymnasium as gym
from minigrid.core.constants import OBJECT_TO_IDX, STATE_TO_IDX
from minigrid.wrappers import ImgObsWrapper

from gym_options.agents import SubtaskDQN
from gym_options.experiments import score
from gym_options.options import Subtask

KEY, DOOR, GOAL = (OBJECT_TO_IDX[name] for name in ("key", "door", "goal"))
OPEN = STATE_TO_IDX["open"]

# A view is [column, row, (object, colour, state)]. The agent's cell, [3, 6], shows what it holds.
subtasks = [
    Subtask(lambda view: view[3, 6, 0] == KEY, name="take the key"),
    Subtask(lambda view: (view[view[..., 0] == DOOR, 2] == OPEN).any(), name="open the door"),
    Subtask(lambda view: view[3, 5, 0] == GOAL, name="face the goal"),
]

# DoorKey-8x8 takes about 50,000 steps.
envs = gym.make_vec("MiniGrid-DoorKey-5x5-v0", 16, "sync", wrappers=[ImgObsWrapper])
model = SubtaskDQN("MlpPolicy", envs, subtasks, seed=0).learn(12_000)

result = score(model, envs, 16, seed=0)
print(f"return {result.mean_return:.2f}; shares of the steps {result.usage[:3].round(2)}")
assert result.mean_return > 0.8
