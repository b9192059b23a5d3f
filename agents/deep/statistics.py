"""How the options were used in training, for the log."""

from typing import Any

import numpy as np

from gym_options._running import option_statistics
from gym_options.agents.deep.rollout import Rollout


class OptionCounts:
    """Counts steps and choices of options over some rollouts."""

    def __init__(self, n_options: int) -> None:
        self.steps = np.zeros(n_options)
        self.choices = self.episodes = 0

    def add(self, rollout: Rollout) -> None:
        """Count one more rollout."""
        real = rollout.real
        self.steps += np.bincount(rollout.options[real], minlength=len(self.steps))
        self.choices += int(np.count_nonzero(rollout.switched & real))
        self.episodes += int(np.count_nonzero(rollout.episode_starts & real))

    def statistics(self) -> dict[str, Any]:
        """Return the options' starts, mean duration, shares of the steps and rate of ending."""
        return option_statistics(self.steps, self.choices, self.episodes)
