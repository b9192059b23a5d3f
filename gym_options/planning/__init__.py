"""Exact planning on a `FiniteMDP`, with and without options."""

from gym_options.planning.chains import ConvergenceError
from gym_options.planning.control import (
    modified_policy_iteration,
    policy_iteration,
    solve,
    value_iteration,
)
from gym_options.planning.evaluation import (
    average_reward,
    discounted_weighting,
    evaluate,
    optimal_return,
    policy_gradient,
    stationary_distribution,
    successor_representation,
)
from gym_options.planning.gradients import gradient_ascent, option_gradient
from gym_options.planning.models import option_models
from gym_options.planning.option_values import (
    augmented_mdp,
    evaluate_options,
    expected_cost,
    interrupted,
)
from gym_options.planning.problem import Solution
from gym_options.planning.search import RolloutSearch
from gym_options.planning.splittings import (
    lambda_models,
    n_step_models,
    option_splitting,
    polling_splitting,
    splitting,
)
from gym_options.planning.subtasks import subtask_options

__all__ = [
    "ConvergenceError",
    "RolloutSearch",
    "Solution",
    "augmented_mdp",
    "average_reward",
    "discounted_weighting",
    "evaluate",
    "evaluate_options",
    "expected_cost",
    "gradient_ascent",
    "interrupted",
    "lambda_models",
    "modified_policy_iteration",
    "n_step_models",
    "optimal_return",
    "option_gradient",
    "option_models",
    "option_splitting",
    "policy_gradient",
    "policy_iteration",
    "polling_splitting",
    "solve",
    "splitting",
    "stationary_distribution",
    "subtask_options",
    "successor_representation",
    "value_iteration",
]
