"""Floor plans for the robot: unit cells with thin walls between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs.layout import Layout
from gym_options.envs.map_text import MapSource, map_lines, read_header

COLOURS = "PGYB"
MAX_SIDE = 512


class FloorPlan:
    """A plan of `2 * height + 1` rows of `2 * width + 1` characters.

    Odd rows and columns hold cells: P, G, Y or B (the colour), `S` for the start (yellow), `*` for
    the goal (purple). Between two cells, `|`, `-` or `#` is a wall and a space is none. The edge of
    the plan is always a wall.

    Arrays are indexed `[x, y]`, with y upwards from the bottom left corner.

    Attributes:
        colour: an index into `COLOURS`.
        goal: whether the cell is part of the goal.
        walls: `walls[x, y, side]`, for the sides west, east, south and north.
        start: the middle of the start cell.
    """

    width: int = check.set_once()
    height: int = check.set_once()
    goal: NDArray[np.bool_] = check.set_once()
    colour: NDArray[np.int64] = check.set_once()
    walls: NDArray[np.bool_] = check.set_once()
    start: tuple[float, float] = check.set_once()

    def __init__(self, source: MapSource) -> None:
        marks_used = COLOURS + COLOURS.lower() + "Ss*+|-#"
        lines = read_header(map_lines(source), set(marks_used), walls="+|-#").body
        rows = [line.strip().upper() for line in lines if line.strip()]
        width = len(rows[0]) if rows else 0
        if (
            len(rows) % 2 == 0
            or width % 2 == 0
            or not 3 <= min(len(rows), width) <= max(len(rows), width) <= 2 * MAX_SIDE + 1
        ):
            raise ValueError(
                f"layout must have an odd number, from 3 to {2 * MAX_SIDE + 1}, of rows and of "
                f"columns, got {len(rows)} and {width}"
            )
        for i, row in enumerate(rows):
            if len(row) != width:
                raise ValueError(f"layout is ragged at row {i}, column {min(len(row), width)}")
            for j, mark in enumerate(row):
                allowed = f"{COLOURS}S*" if i % 2 and j % 2 else "+|-# "
                if mark not in allowed:
                    raise ValueError(
                        f"layout has {mark!r} at row {i}, column {j}; use one of {allowed!r} there"
                    )
        marks: NDArray[Any] = np.array([list(row) for row in rows])
        if (marks == "S").sum() != 1 or not (marks == "*").any():
            raise ValueError("layout must have one start, S, and at least one goal cell, *")
        blocked = marks != " "
        blocked[::2, ::2] = blocked[[0, -1]] = blocked[:, [0, -1]] = True
        blocked[1::2, 1::2] = False
        as_grid = np.select([blocked, marks == "*", marks == "S"], ["#", "G", "S"], " ")
        grid = Layout(["".join(row) for row in as_grid])
        grid.check_reach(grid.starts, grid.goals)

        cells, blocked = marks[::-1].T[1::2, 1::2], blocked[::-1].T
        self.width, self.height = cells.shape
        self.goal = cells == "*"
        self.colour = np.select(
            [cells == "G", (cells == "Y") | (cells == "S"), cells == "B"], [1, 2, 3], 0
        )
        sides = blocked[:-1:2, 1::2], blocked[2::2, 1::2], blocked[1::2, :-1:2], blocked[1::2, 2::2]
        self.walls = np.stack(sides, axis=2)
        self.start = tuple((np.argwhere(cells == "S")[0] + 0.5).tolist())
        for array in self.goal, self.colour, self.walls:
            check.frozen(array)

    def pose(self, start: Any) -> tuple[float, float, int]:
        """Check a start (x, y, radians); return it with the heading in turns of 30 degrees."""
        x, y, heading = check.array("start", start, (3,)).tolist()
        if (
            not (0 < x < self.width - 1e-4 and 0 < y < self.height - 1e-4)
            or self.goal[int(x), int(y)]
        ):
            raise ValueError(f"start {start} must be on the floor and outside the goal")
        return x, y, round(heading / (np.pi / 6)) % 12
