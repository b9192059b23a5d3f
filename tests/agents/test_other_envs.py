"""Default settings on other people's envs: an agent runs, or says in one line what it needs."""

import gymnasium as gym
import minigrid.wrappers
import pytest

from gym_options.experiments import run_episode
from gym_options.experiments.catalog import agent_class, make_agent
from tests.helpers import offset, room

TABULAR, LINEAR, DEEP = (
    ["TabularOptionCritic", "QLearning"],
    ["TDC", "LinearOptionCritic"],
    ["OptionCritic", "A2OC", "DQNOC"],
)
ENVS = {
    "FrozenLake-v1": TABULAR + LINEAR + DEEP,
    "Taxi-v4": TABULAR + LINEAR + DEEP,
    "CliffWalkingSlippery-v1": TABULAR + LINEAR + DEEP,
    "Blackjack-v1": TABULAR + LINEAR,
    "CartPole-v1": DEEP,
    "Acrobot-v1": LINEAR + DEEP,
    "MountainCar-v0": LINEAR + DEEP,
    "MountainCarContinuous-v0": DEEP,
    "MiniGrid-FourRooms-v0": [],
    "minigrid images": DEEP,
    "offset": TABULAR + LINEAR,
}


def make(name):
    if name == "minigrid images":
        return minigrid.wrappers.ImgObsWrapper(gym.make("MiniGrid-FourRooms-v0"))
    return offset(room()) if name == "offset" else gym.make(name)


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize("agent", TABULAR + LINEAR + DEEP)
def test_runs_or_explains(name, agent):
    if agent not in ENVS[name]:
        with pytest.raises(ValueError, match=r"^[^\n]*; (use|pass|wrap) [^\n]*$"):
            make_agent(agent_class(agent), make(name), 0, {})
        return
    model = make_agent(agent_class(agent), env := make(name), 0, {}).learn(200)
    assert all(
        env.action_space.contains(action)
        for action in run_episode(model, env, 0, max_steps=20).actions
    )
