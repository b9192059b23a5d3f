"""`SubtaskDQN`: options with rewards of their own, all learned from one replay buffer."""
