"""The default step size, and how a rollout is dealt into minibatches."""

import numpy as np
import pytest

from gym_options.agents import OptionCritic
from tests.helpers import room


class Watched(OptionCritic):
    def train(self, rollout):
        self.rates.append(self.policy.optimizer.param_groups[0]["lr"])
        super().train(rollout)


def rates(*calls, **settings):
    model = Watched("MlpPolicy", room(), n_steps=10, n_epochs=1, seed=0, **settings)
    model.rates = []
    for steps in calls:
        model.learn(steps, reset_num_timesteps=False)
    return model.rates


def test_the_default_step_size_cools_within_each_call():
    assert rates(40, 10, 40) == pytest.approx([2e-3, 2e-3, 2e-3, 1e-3, 2e-3] + [2e-3] * 3 + [1e-3])


def test_a_given_step_size_is_sb3s():
    assert rates(40, learning_rate=0.01) == [0.01] * 4
    assert rates(20, 20, learning_rate=lambda left: left) == [0.5, 0, 0.25, 0]


@pytest.mark.parametrize("batch_size", [7, 10, 64])
def test_each_epoch_has_every_step_in_minibatches_of_one_size(batch_size):
    model = OptionCritic("MlpPolicy", "CartPole-v1", n_steps=30, batch_size=batch_size, n_epochs=1)
    batch = model._batch(model.learn(1).rollout_buffer)
    parts = [part.observations.cpu() for part in model._minibatches(batch)]
    assert {len(part) for part in parts} == {min(batch_size, 30)}
    assert len(np.unique(np.concatenate(parts), axis=0)) == 30
    assert len(parts) == -(-30 // batch_size)


@pytest.mark.parametrize(
    ("given", "cost", "termination"),
    [({}, 0, 0.1), ({"deliberation_cost": 0}, 0, 0.5), ({"initial_termination": 0.3}, None, 0.3)],
)
def test_options_are_kept_long_by_the_prior_unless_the_user_steps_in(
    given, cost, termination, tmp_path
):
    OptionCritic("MlpPolicy", room(), **given).save(tmp_path / "model")
    model = OptionCritic.load(tmp_path / "model")
    assert (model.deliberation_cost, model.initial_termination) == (cost, termination)
    assert model.inspect(0).beta == pytest.approx(termination, abs=0.01)
