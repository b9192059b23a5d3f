"""Drive `OptionCriticPolicy` from a hand-written loop: one-step actor-critic on eight envs."""

import gymnasium as gym
import torch
from stable_baselines3.common.env_util import make_vec_env

from gym_options.agents import OptionCriticPolicy
from gym_options.experiments import score
from gym_options.wrappers import AugmentedStateWrapper


def make_env():
    return AugmentedStateWrapper(gym.make("GridWorld-v0", max_episode_steps=-1), n_options=2)


torch.manual_seed(0)
envs = make_vec_env(make_env, 8, seed=0)
policy = OptionCriticPolicy(envs.observation_space, envs.action_space, lambda _: 2e-3)
seen = policy.obs_to_tensor(envs.reset())[0]
for _ in range(2500):
    actions, values, log_probs = policy(seen)
    observations, rewards, dones, _ = envs.step(actions.numpy())
    seen = policy.obs_to_tensor(observations)[0]
    with torch.no_grad():  # With no time limit, every end is a true one.
        targets = (
            torch.tensor(rewards) + 0.9 * torch.tensor(~dones) * policy.predict_values(seen)[:, 0]
        )
    errors = targets - values[:, 0]
    policy.optimizer.zero_grad()
    (errors.square() - errors.detach() * log_probs).mean().backward()
    policy.optimizer.step()

steps = score(policy, make_env(), seed=0).mean_length
print(f"{steps:.1f} steps to the goal")
assert steps < 12
