"""Compiled dynamics of the robot. `dynamics.Dynamics` has the functions' contract."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options._jit import Kernel, accessor, kernel
from gym_options._sampling import Stream, below
from gym_options.envs.floor_plan import FloorPlan

TURN = math.pi / 6
GOAL_REWARD = 1.0
GAP = 1e-3
"""How far from a wall the robot stops."""

_GOAL = 64
_STEPS = np.round([[math.cos(k * TURN), math.sin(k * TURN)] for k in range(12)], 15)
_NORMAL = np.array([NormalDist().inv_cdf((k + 0.5) / 1024) for k in range(1024)])


class RobotWorld(NamedTuple):
    """`cells[x, y]` packs walls (4 bits), colour (2) and goal. `state` is the observation."""

    cells: NDArray[np.uint8]
    state: NDArray[np.float32]
    home_x: float
    home_y: float
    noise: float
    continuing: bool
    step_reward: float


def robot_world(plan: FloorPlan, noise: float, continuing: bool, step_reward: float) -> RobotWorld:
    """Lay out a plan, with one robot, for the kernels."""
    cells = plan.walls @ [1, 2, 4, 8] + 16 * plan.colour + _GOAL * plan.goal
    state = np.zeros((1, 7), dtype=np.float32)
    cells = np.ascontiguousarray(cells, np.uint8)
    return RobotWorld(cells, state, *plan.start, noise, continuing, step_reward)


def _put(world: RobotWorld, i: int, x: float, y: float) -> bool:
    """Place the robot; return whether that is in the goal."""
    state = world.state[i]
    state[0], state[1] = x, y
    cell = world.cells[np.uint32(state[0]), np.uint32(state[1])]
    for colour in range(4):
        state[3 + colour] = (cell >> 4) & 3 == colour
    return bool(cell & _GOAL)


def begin(world: RobotWorld, i: int, stream: Stream) -> None:
    """Go home, facing east."""
    _put(world, i, world.home_x, world.home_y)
    world.state[i, 2] = 0


def _slide(
    cells: NDArray[np.uint8], x: float, y: float, dx: float, dy: float
) -> tuple[float, float]:
    """Move along (dx, dy) cell by cell. A wall stops the motion across it, and only that."""
    column, row, east, north = int(x), int(y), int(dx > 0), int(dy > 0)
    # When each axis next meets a cell border, as a share of the move.
    next_x, next_y = (column + east - x) / dx if dx else 2.0, (row + north - y) / dy if dy else 2.0
    while min(next_x, next_y) < 1:
        if next_x < next_y:
            wall = int(cells[column, row]) >> east & 1
            column, next_x = column + (2 * east - 1) * (1 - wall), next_x + wall + 1 / abs(dx)
        else:
            wall = int(cells[column, row]) >> (2 + north) & 1
            row, next_y = row + (2 * north - 1) * (1 - wall), next_y + wall + 1 / abs(dy)
    x, y = (
        min(max(x + dx, column + GAP), column + 1 - GAP),
        min(max(y + dy, row + GAP), row + 1 - GAP),
    )
    return x, y


def move(world: RobotWorld, i: int, action: int, stream: Stream) -> tuple[float, bool]:
    """Go forward (0), or turn left (1) or right (2)."""
    state = world.state[i]
    heading = np.uint32(state[2] * (1 / TURN) + 0.5)
    if action != 0:
        state[2] = np.uint32(heading + 10 * action - 9) % np.uint32(12) * TURN
        return world.step_reward, False
    draw = np.uint64(below(1024 * 1024, stream))
    dx = _STEPS[heading, 0] + world.noise * _NORMAL[draw >> np.uint64(10)]
    dy = _STEPS[heading, 1] + world.noise * _NORMAL[draw & np.uint64(1023)]
    x, y = _slide(world.cells, np.float64(state[0]), np.float64(state[1]), dx, dy)
    if not _put(world, i, x, y):
        return world.step_reward, False
    if world.continuing:
        begin(world, i, stream)
    return GOAL_REWARD, not world.continuing


@accessor
def observe(world: RobotWorld, i: int) -> Any:
    """Return (x, y, heading, colour bits)."""
    return world.state[i]


def holds_state(world: RobotWorld) -> bool:
    """Whether every robot is on the floor, with one of the headings."""
    poses, limits = world.state[:, :3], (*world.cells.shape, 11.4 * TURN)
    return bool(((poses >= 0) & (poses < limits)).all())


@kernel
def place(world: RobotWorld, i: int, x: float, y: float, heading: int) -> None:
    """Put a robot at a checked pose."""
    _put(world, i, x, y)
    world.state[i, 2] = heading * TURN


@Kernel
def move_one(world: RobotWorld, action: int, stream: Stream) -> tuple[float, bool]:
    """`move`, for calls from Python."""
    return move(world, 0, action, stream)
