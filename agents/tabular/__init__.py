"""Tabular agents."""

from gym_options.agents.tabular.actor_critics import ActorCritic, TabularOptionCritic
from gym_options.agents.tabular.control import IntraOptionQLearning, QLearning, Sarsa, SMDPQLearning
from gym_options.agents.tabular.dyna import OptionDyna
from gym_options.agents.tabular.prediction import (
    TD,
    AugmentedTD,
    IntraOptionModelLearning,
    IntraOptionTD,
)

__all__ = [
    "TD",
    "ActorCritic",
    "AugmentedTD",
    "IntraOptionModelLearning",
    "IntraOptionQLearning",
    "IntraOptionTD",
    "OptionDyna",
    "QLearning",
    "SMDPQLearning",
    "Sarsa",
    "TabularOptionCritic",
]
