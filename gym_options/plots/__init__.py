"""Figures of learning curves, options, values and episodes, in colour-blind safe colours.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes; `options` does the
same with a whole figure.
"""

from gym_options.plots.curves import learning_curves
from gym_options.plots.episodes import option_timeline, trajectory
from gym_options.plots.overview import options, termination_densities
from gym_options.plots.worlds import policy_arrows, termination_map, value_map

__all__ = [
    "learning_curves",
    "option_timeline",
    "options",
    "policy_arrows",
    "termination_densities",
    "termination_map",
    "trajectory",
    "value_map",
]
