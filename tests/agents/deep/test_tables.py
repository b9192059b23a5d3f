"""Running the network once for each state changes no result."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

from gym_options.agents import OptionCritic
from gym_options.agents.deep.tables import states_of

HALL = {"layout": ["....."], "landmarks": [(0, 0), (0, 4)], "max_episode_steps": 20}


def errands(**settings):
    env = gym.make_vec("Errands-v0", 4, **HALL)
    return OptionCritic("MultiInputPolicy", env, n_steps=32, batch_size=64, seed=0, **settings)


@pytest.mark.parametrize("settings", [{}, {"option_inputs": ["position"]}])
def test_a_table_learns_what_the_network_does(settings):
    by_table, by_step, rows = errands(**settings), errands(**settings), []
    by_step.policy.network.actor.register_forward_hook(lambda _, x, y: rows.append(len(y)))
    assert states_of(by_table.policy.network).n == 10
    ours, theirs = (x.learn(300).policy.parameters_to_vector() for x in (by_table, by_step))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert {4, 64} <= set(rows)  # A hook sees every step and every minibatch.


def test_layers_that_mix_or_disturb_rows_get_no_table():
    model = errands(policy_kwargs={"activation_fn": torch.nn.Dropout})
    assert states_of(model.policy.network) is None


def test_a_change_within_a_rollout_takes_effect_at_once():
    class Left(BaseCallback):
        def _on_step(self):
            if self.n_calls == 10:
                with torch.no_grad():
                    self.model.policy.network.actor[-1].bias[:16:4] = 100
            return True

    model = errands(learning_rate=0).learn(1, Left())
    actions = model.rollout_buffer.actions
    assert actions[:10].any() and not actions[10:].any()
