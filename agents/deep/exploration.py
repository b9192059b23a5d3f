"""An epsilon schedule that survives saving, loading and further calls of `learn`."""

from __future__ import annotations

from dataclasses import dataclass

from gym_options import _checks as check


@dataclass
class Exploration:
    """Falls from `initial` to `final` over a `fraction` of the first training run's steps."""

    initial: float
    final: float
    fraction: float
    steps: float | None = None

    def __post_init__(self) -> None:
        check.number("exploration_initial_eps", self.initial, 0, 1)
        check.number("exploration_final_eps", self.final, 0, 1)
        check.number("exploration_fraction", self.fraction, 0, 1)

    def plan(self, total_timesteps: int) -> None:
        """Fix the schedule's length, the first time."""
        if self.steps is None and total_timesteps:
            self.steps = self.fraction * total_timesteps

    def __call__(self, lifetime_steps: int, ends: tuple[float, float] | None = None) -> float:
        """Return epsilon, or what goes between the two `ends` on the same schedule."""
        initial, final = ends or (self.initial, self.final)
        done = min(lifetime_steps / max(self.steps or 0, 1), 1)
        return (1 - done) * initial + done * final
