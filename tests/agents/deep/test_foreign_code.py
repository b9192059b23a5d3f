"""Models that hold lambdas or a script's classes, as 0.1.0 saved them under Python 3.11."""

import gymnasium as gym
import pytest
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gym_options.agents import SMDPPPO, OptionCritic
from gym_options.experiments import run_episode
from gym_options.options import Option
from gym_options.wrappers import SMDPWrapper
from tests.helpers import FIXTURES

FOLDER = FIXTURES / "python-3.11"


def corridor():
    return gym.make("GridWorld-v0", layout="S...G", max_episode_steps=20)


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layer = torch.nn.Linear(5, 4)

    def forward(self, x):
        return self.layer(x.flatten(1)).tanh()


def test_it_acts_without_its_schedules_and_learns_once_it_has_them_again(tmp_path):
    OptionCritic.load(FOLDER / "schedules").save(tmp_path / "again")
    for path in FOLDER / "schedules", tmp_path / "again":
        model = OptionCritic.load(path, corridor())
        assert model.options[1].termination(2) == pytest.approx(0.50031984, abs=1e-6)
        with pytest.raises(ValueError, match=r"learning_rate is a function that Python 3\.11"):
            model.learn(64)
        model.learning_rate = lambda remaining: 1e-3
        with pytest.raises(ValueError, match="pass clip_range to load"):
            model.learn(64)
        model = OptionCritic.load(path, corridor(), learning_rate=0.01, clip_range=0.2)
        assert model.learn(64, reset_num_timesteps=False).num_timesteps == 192
        assert model.policy.optimizer.param_groups[0]["lr"] == 0.01


@pytest.mark.parametrize(
    ("name", "entry", "value", "beta"),
    [
        ("initiation", "initiation", lambda s: [True, s > 1], 0.49615595),
        (
            "extractor",
            "policy_kwargs",
            {"net_arch": [8], "features_extractor_class": Extractor},
            0.49986210,
        ),
    ],
)
def test_code_that_acting_needs_is_asked_for(name, entry, value, beta):
    with pytest.raises(ValueError, match=f"custom_objects={{'{entry}'"):
        OptionCritic.load(FOLDER / name)
    for given in {"custom_objects": {entry: value}}, {entry: value}:
        model = OptionCritic.load(FOLDER / name, corridor(), **given)
        assert model.options[1].termination(2) == pytest.approx(beta, abs=1e-6)
        assert model.learn(64).num_timesteps == 64


def test_initiation_sets_come_from_the_wrapper():
    env = SMDPWrapper(corridor(), [Option(lambda s: 3, 1), Option(lambda s: 2, 1, lambda s: s > 1)])
    alone = SMDPPPO.load(FOLDER / "options")
    assert len(run_episode(alone, env, seed=0, deterministic=True)) == 4
    model = SMDPPPO.load(FOLDER / "options", env)
    assert (model.inspect([0, 1, 2]).mu[:, 1] > 0).tolist() == [False, False, True]


def test_this_pythons_own_code_is_loaded(tmp_path):
    OptionCritic("MlpPolicy", corridor(), learning_rate=lambda p: p / 8).save(tmp_path / "model")
    assert OptionCritic.load(tmp_path / "model").lr_schedule(0.5) == 1 / 16


def test_initiation_sets_that_are_tables_need_no_wrapper():
    model = SMDPPPO.load(FOLDER / "hallways")
    chosen = model.predict(list(range(0, 104, 8)), deterministic=True)[0]
    assert chosen.tolist() == [0, 3, 3, 0, 0, 3, 3, 3, 5, 6, 6, 6, 5]
