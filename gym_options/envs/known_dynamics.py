"""Registers the compiled dynamics of our envs, and of Gymnasium's toy-text ones."""

import weakref
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from gym_options import _checks as check
from gym_options._env_code import departure_from_model
from gym_options._states import States, is_finite
from gym_options.envs import robot_dynamics
from gym_options.envs.dynamics import Dynamics, register
from gym_options.envs.errands import Errands
from gym_options.envs.finite_dynamics import (
    STATES,
    FiniteWorld,
    finite_world,
    observe_number,
    observe_numbers,
)
from gym_options.envs.grid import GridWorld
from gym_options.envs.robot import ColoredRooms
from gym_options.envs.t_maze import TMaze
from gym_options.mdp import FiniteMDP


def _counts(space: Any, n: int) -> bool:
    return isinstance(space, spaces.Discrete) and space.start == 0 and space.n == n


def _has_spaces_of(env: Any, mdp: FiniteMDP) -> bool:
    return _counts(env.action_space, mdp.n_actions) and _counts(env.observation_space, mdp.n_states)


def _observes_states(env: Any) -> bool:
    return _has_spaces_of(env, env.mdp)


def _observes_cells(grid: GridWorld) -> bool:
    cells = grid.obs_type == "coords" and np.shape(grid.layout.cells) == (grid.mdp.n_states, 2)
    return cells and _counts(grid.action_space, grid.mdp.n_actions)


def _cell_world(grid: GridWorld, copies: int) -> FiniteWorld:
    return finite_world(grid.mdp, copies, grid.layout.cells)


def _observes_numbers(env: Errands | TMaze) -> bool:
    return is_finite(env.observation_space) and _counts(env.action_space, env.mdp.n_actions)


def _observed_world(env: Errands | TMaze, copies: int) -> FiniteWorld:
    columns = States(env.observation_space).columns(env.observe(np.arange(env.mdp.n_states)))
    return finite_world(env.mdp, copies, check.frozen(np.column_stack(columns)))


_TOY_MODELS: weakref.WeakKeyDictionary[Any, tuple[Any, FiniteMDP]] = weakref.WeakKeyDictionary()


def _toy_model(env: Any) -> FiniteMDP:
    """Read a toy-text env's model, again whenever its table or its starts have been edited."""
    starts = np.asarray(env.initial_state_distrib).tobytes()
    if env not in _TOY_MODELS or _TOY_MODELS[env][0] != (env.P, starts):
        model, states = FiniteMDP.from_env(env), range(env.observation_space.n)
        actions = range(model.n_actions)
        table = {s: {a: list(map(tuple, env.P[s][a])) for a in actions} for s in states}
        _TOY_MODELS[env] = (table, starts), model
    return _TOY_MODELS[env][1]


def _toy_fits(env: Any) -> bool:
    if departure_from_model(env):
        return False
    try:
        mdp = _toy_model(env)
    except ValueError:  # Its `step` may make sense of a table that is no model.
        return False
    return _has_spaces_of(env, mdp)


def _toy_world(env: Any, copies: int) -> FiniteWorld:
    return finite_world(_toy_model(env), copies)


def _robot_fits(robot: ColoredRooms) -> bool:
    return _counts(robot.action_space, 3)


ROBOT = Dynamics(
    world=ColoredRooms.new_world,
    begin=robot_dynamics.begin,
    move=robot_dynamics.move,
    observe=robot_dynamics.observe,
    fits=_robot_fits,
    holds_state=robot_dynamics.holds_state,
)

register(ColoredRooms, ROBOT)
register(
    GridWorld,
    STATES._replace(fits=_observes_states),
    STATES._replace(world=_cell_world, observe=observe_numbers, fits=_observes_cells),
)
register(
    Errands, STATES._replace(world=_observed_world, observe=observe_numbers, fits=_observes_numbers)
)
register(
    TMaze, STATES._replace(world=_observed_world, observe=observe_number, fits=_observes_numbers)
)
for _kind in FrozenLakeEnv, CliffWalkingEnv, TaxiEnv:
    register(_kind, STATES._replace(world=_toy_world, fits=_toy_fits))
