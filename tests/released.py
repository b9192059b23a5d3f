"""The agents of `fixtures/format-N/`: their envs, their settings and what is recorded of them.

`python -m tests.released FOLDER` trains and saves each one with the installed code. Run it once
for each new saved format, and never again into the folder of a released one.
"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gym_options import agents
from gym_options.features import OneHot, TileCoding
from gym_options.options import primitive_options, random_options
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper

LAYOUT = "#####\n#...#\n#.#.#\n#..G#\n#####"


def grid(obs_type="index"):
    settings = {"slip": "other", "slip_prob": 0.2, "step_reward": -0.1, "max_episode_steps": 30}
    return gym.make("GridWorld-v0", layout=LAYOUT, obs_type=obs_type, **settings)


def with_dict():
    space = gym.spaces.Dict({"cell": gym.spaces.Discrete(8), "twice": gym.spaces.Box(0, 14, (1,))})
    return gym.wrappers.TransformObservation(
        grid(), lambda s: {"cell": s, "twice": np.float32([2 * s])}, space
    )


WORLDS = {
    "index": grid,
    "box": lambda: gym.make("CartPole-v1"),
    "image": lambda: grid("pixels"),
    "dict": with_dict,
    "torque": lambda: gym.make("Pendulum-v1"),
    "car": lambda: gym.make("MountainCar-v0"),
}
POLICIES = {"image": "CnnPolicy", "dict": "MultiInputPolicy"}
DEEP = {
    "OptionCritic": {"n_options": 3, "n_steps": 64, "batch_size": 32},
    "A2OC": {"n_options": 3},
    "DQNOC": {"n_options": 3, "buffer_size": 300},
    "SMDPDQN": {"buffer_size": 300},
    "SMDPPPO": {"n_steps": 64},
    "PPO": {"n_steps": 64},
}
VARIANTS = {
    "OptionCritic-dict": {},
    "OptionCritic-torque": {},
    "OptionCritic-index-masked": {"initiation": np.tri(8, 3, dtype=bool), "influence": True},
    "OptionCritic-index-frozen": {"update_all": True},
    "OptionCritic-index-table": {"policy_kwargs": {"net_arch": []}},
    "OptionCritic-box-normalised": {},
    "A2OC-torque": {"use_rms_prop": True},
    "PPO-torque": {},
}
FLAT = ["QLearning", "Sarsa", "TabularOptionCritic", "ActorCritic", "TD"]
WITH_OPTIONS = ["SMDPQLearning", "IntraOptionQLearning", "AugmentedTD", "IntraOptionTD"]
WITH_OPTIONS += ["IntraOptionModelLearning"]
NAMES = [
    *(f"{agent}-{world}" for agent in DEEP for world in ("index", "box", "image")),
    *VARIANTS,
    *(f"{agent}-index" for agent in [*FLAT, *WITH_OPTIONS, "SMDPLSTD", "LOEM"]),
    *(f"{agent}-car" for agent in ("TDC", "SMDPTDC", "LinearOptionCritic")),
]


def some_options(env):
    return random_options(env, 2, [0.5]) + primitive_options(env)


def class_of(name):
    agent = name.split("-")[0]
    return PPO if agent == "PPO" else getattr(agents, agent)


def env_of(name):
    agent, world, *_ = name.split("-")
    env = WORLDS[world]()
    if agent in ("SMDPDQN", "SMDPPPO"):
        return SMDPWrapper(env, some_options(env), gamma=0.9)
    return AugmentedStateWrapper(env, 3) if agent == "PPO" else env


def trained(name):
    (agent, world, *_), kind, env = name.split("-"), class_of(name), env_of(name)
    if agent not in DEEP:
        arguments = [some_options(env)] if agent in [*WITH_OPTIONS, "SMDPLSTD", "LOEM"] else []
        if world == "car":
            arguments = [some_options(env)] if agent == "SMDPTDC" else []
            arguments += [TileCoding(env.observation_space, tiles=3, n_tilings=2)]
        arguments += [OneHot(8)] if agent in ("SMDPLSTD", "LOEM") else []
        return kind(env, *arguments, seed=0).learn(2000)
    small = {"net_arch": [8, 8]}
    if world == "image":  # An optimiser with no state keeps the file small.
        width = {"features_dim": 8}
        small = {"features_extractor_kwargs": width, "optimizer_class": torch.optim.SGD}
        small |= {"net_arch": []}
    settings = {"policy_kwargs": small, **DEEP[agent], **VARIANTS.get(name, {})}
    policy = agents.OptionCriticPolicy if agent == "PPO" else POLICIES.get(world, "MlpPolicy")
    env = VecNormalize(DummyVecEnv([lambda env=env: env])) if "normalised" in name else env
    model = kind(policy, env, seed=0, **settings).learn(256 if world == "image" else 1024)
    return model.freeze_options() if "frozen" in name else model


def behaviour(model, name):
    """Deterministic choices along a fixed random walk, and the learned options' numbers on it."""
    env, state, seen = env_of(name), None, {"actions": [], "options": [], "numbers": []}
    env.action_space.seed(0)
    observation, ended = env.reset(seed=0)[0], True
    learned = name.split("-")[0] in ("OptionCritic", "A2OC", "DQNOC") and "normalised" not in name
    options = model.options if learned else []
    for _ in range(24):
        action, state = model.predict(observation, state, np.array([ended]), deterministic=True)
        seen["actions"].append(np.asarray(action).tolist())
        seen["options"].append(-1 if state is None else int(state[0][0]))
        seen["numbers"].append([float(option.termination(observation)) for option in options])
        if options and "torque" not in name:
            seen["numbers"][-1] += options[0].policy.probabilities(observation).tolist()
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if ended := terminated or truncated:
            observation = env.reset()[0]
    return seen


if __name__ == "__main__":
    folder, record = Path(sys.argv[1]), {}
    for name in NAMES:
        (model := trained(name)).save(folder / name)
        record[name] = {"num_timesteps": model.num_timesteps, **behaviour(model, name)}
        if name in ("DQNOC-box", "SMDPDQN-box"):
            model.save_replay_buffer(folder / f"replay-{name}")
        if name == "OptionCritic-box":
            model.policy.save(folder / f"policy-{name}.pt")
    lines = (f"{json.dumps(name)}: {json.dumps(seen)}" for name, seen in record.items())
    (folder / "behaviour.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
