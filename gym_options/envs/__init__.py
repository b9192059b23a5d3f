"""Environments. `import gym_options` registers them with Gymnasium."""
