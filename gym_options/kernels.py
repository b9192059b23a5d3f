"""The kit for compiled rules and dynamics. Both are plain functions, which numba compiles.

They may call each other, other plain functions of yours, the helpers here, and what numba supports
of `math` and numpy. Every index in them is checked. A `stream` is a source of random numbers, to
pass on to the helpers that draw.
"""

from gym_options._choosing import epsilon_greedy, epsilon_greedy_value
from gym_options._jit import uncompiled
from gym_options._sampling import below, categorical, normal, sigmoid, softmax, uniform
from gym_options.agents.core.rule_agent import RuleAgent, Step
from gym_options.agents.rules.weights import add, value, values
from gym_options.envs.dynamics import register_dynamics
from gym_options.envs.dynamics_check import check_dynamics
from gym_options.envs.dynamics_vector import vector_form

__all__ = [
    "RuleAgent",
    "Step",
    "add",
    "below",
    "categorical",
    "check_dynamics",
    "epsilon_greedy",
    "epsilon_greedy_value",
    "normal",
    "register_dynamics",
    "sigmoid",
    "softmax",
    "uncompiled",
    "uniform",
    "value",
    "values",
    "vector_form",
]
