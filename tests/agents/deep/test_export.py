"""Exported agents choose as `predict` does."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnvMultiDiscrete
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents import A2OC, DQNOC, SMDPDQN, SMDPPPO, OptionCritic
from gym_options.agents.deep.batches import stack
from gym_options.options import primitive_options
from gym_options.wrappers import SMDPWrapper
from tests.helpers import room


def whole_torques():
    return gym.wrappers.TransformAction(
        gym.make("Pendulum-v1"), np.float32, gym.spaces.Box(-2, 2, (1,), int)
    )


CASES = {
    "masked": (OptionCritic, "MlpPolicy", room, {"initiation": np.tri(8, 4)}),
    "normalised": (A2OC, "MlpPolicy", lambda: gym.make("Pendulum-v1"), {}),
    "image": (DQNOC, "CnnPolicy", lambda: room(obs_type="pixels"), {"buffer_size": 200}),
    "dict": (
        OptionCritic,
        "MultiInputPolicy",
        lambda: gym.make("Errands-v0"),
        {"option_inputs": ["position"]},
    ),
    "multiple": (A2OC, "MlpPolicy", lambda: IdentityEnvMultiDiscrete(3), {}),
    "whole": (OptionCritic, "MlpPolicy", whole_torques, {"initial_termination": 0.5}),
}


def opened(path):
    if path.suffix == ".pt2":
        module = torch.export.load(path).module()
        return lambda **inputs: [x.numpy() for x in module(*map(torch.tensor, inputs.values()))]
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return lambda **inputs: session.run(None, inputs)


@pytest.mark.parametrize(("case", "suffix"), [*((x, "onnx") for x in CASES), ("dict", "pt2")])
def test_an_exported_option_critic_equals_predict(case, suffix, tmp_path):
    kind, policy, make, settings = CASES[case]
    env = VecNormalize(make_vec_env(make, 2)) if case == "normalised" else make()
    model = kind(policy, env, seed=0, **settings).learn(128)
    for parameter in model.policy.network.actor.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    model.export(path := tmp_path / f"agent.{suffix}")
    run, space, state = opened(path), make().observation_space, None
    option, survival, switches = np.full(5, 4), np.ones(5, np.float32), 0
    space.seed(0)
    for _ in range(10):
        raw = stack([space.sample() for _ in range(5)])
        seen = env.normalize_obs(raw) if case == "normalised" else raw
        expected, state = model.predict(seen, state, deterministic=True)
        named = raw if isinstance(raw, dict) else {"observation": raw}
        action, option, survival = run(**named, option=option, survival=survival)
        np.testing.assert_allclose(action, expected, atol=1e-4)
        np.testing.assert_array_equal(option, state.option)
        switches += state.switched.sum()
    assert 5 < switches < 50


@pytest.mark.parametrize("kind", [SMDPDQN, SMDPPPO])
def test_an_exported_chooser_equals_predict(kind, tmp_path):
    model = kind("MlpPolicy", SMDPWrapper(room(), primitive_options(room())), seed=0).learn(200)
    model.export(tmp_path / "agent.onnx")
    states, masks = np.arange(8), np.tri(8, 4, dtype=bool)
    (action,) = opened(tmp_path / "agent.onnx")(observation=states, action_masks=masks)
    expected, _ = model.predict(states, deterministic=True, action_masks=masks)
    np.testing.assert_array_equal(action, expected)


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(ValueError, match="suffix"):
        OptionCritic("MlpPolicy", room()).export(tmp_path / "agent.zip")
    with pytest.raises(ValueError, match="callable initiation"):
        OptionCritic("MlpPolicy", room(), 1, initiation=lambda _: [1]).export(tmp_path / "a.pt2")
    assert not list(tmp_path.iterdir())
