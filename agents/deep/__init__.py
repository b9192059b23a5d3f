"""Agents built on Stable-Baselines3."""
