"""The arguments that all envs on a grid share."""

from gym_options import _checks as check
from gym_options.envs.grid_model import Rules, checked_rules
from gym_options.envs.layout import Layout


class GridSettings:
    """An env's model is built from these, so they can be read but not assigned."""

    layout: Layout = check.set_once()
    obs_type: str = check.set_once()
    rules: Rules = check.set_once()
    slip: str = check.set_once()
    slip_prob: float = check.set_once()
    goal_reward: float = check.set_once()
    step_reward: float = check.set_once()
    wall_reward: float = check.set_once()

    def _set_rules(
        self,
        slip: str,
        slip_prob: float,
        goal_reward: float,
        step_reward: float,
        wall_reward: float | None,
    ) -> None:
        self.rules = checked_rules(slip, slip_prob, goal_reward, step_reward, wall_reward)
        vars(self).update(self.rules._asdict())
