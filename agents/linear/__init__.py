"""Agents that are linear in sparse features."""

from gym_options.agents.linear.least_squares import LOEM, SMDPLSTD
from gym_options.agents.linear.option_learning import LinearOptionCritic
from gym_options.agents.linear.tdc import SMDPTDC, TDC

__all__ = ["LOEM", "SMDPLSTD", "SMDPTDC", "TDC", "LinearOptionCritic"]
