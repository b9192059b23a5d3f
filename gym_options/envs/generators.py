"""Maps of rooms and mazes, as rows of text for the `layout` of a grid."""

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check

MAX_SIDE = 2000


def rooms(across: int, size: int, seed: int = 0, *, start: bool = False) -> list[str]:
    """Make a square of square rooms, with one door at a random place in each inner wall.

    Args:
        across: the rooms along each side.
        size: the cells along each side of a room.
        seed: fixes the doors.
        start: mark the top left cell as the start. Otherwise episodes start anywhere.

    Returns:
        The rows. The goal is the bottom right cell.

    Example:
        >>> print(*rooms(2, 2, start=True), sep="\\n")
        #######
        #S.#..#
        #.....#
        ##.##.#
        #.....#
        #..#.G#
        #######
    """
    step = check.integer("size", size, 2) + 1
    side = check.integer("the map's side", check.integer("across", across) * step + 1, 1, MAX_SIDE)
    rng = np.random.default_rng(check.integer("seed", seed, 0))
    cells = np.full((side, side), ".")
    cells[::step] = cells[:, ::step] = "#"
    for wall in range(step, across * step, step):
        for first in range(1, across * step, step):
            cells[wall, first + rng.integers(size)] = cells[first + rng.integers(size), wall] = "."
    return _rows(cells, start=start)


def maze(side: int, seed: int = 0, *, loops: float = 0.1, start: bool = False) -> list[str]:
    """Make a square maze by depth-first search.

    Args:
        side: the cells along each side, with the outer wall; rounded down to an odd number.
        seed: fixes the maze.
        loops: the share of inner walls that is taken out. With 0, one path joins any two cells.
        start: mark the top left cell as the start. Otherwise episodes start anywhere.

    Returns:
        The rows. The goal is the bottom right cell.
    """
    n = (check.integer("side", side, 5, MAX_SIDE) - 1) // 2
    rng = np.random.default_rng(check.integer("seed", seed, 0))
    cells = np.full((2 * n + 1, 2 * n + 1), "#")
    cells[1, 1], path = ".", [(1, 1)]
    while path:
        r, c = path[-1]
        around = [(r - 2, c), (r + 2, c), (r, c - 2), (r, c + 2)]
        new = [
            (i, j) for i, j in around if min(i, j) > 0 and max(i, j) < 2 * n and cells[i, j] == "#"
        ]
        if not new:
            path.pop()
            continue
        i, j = new[rng.integers(len(new))]
        cells[i, j] = cells[(r + i) // 2, (c + j) // 2] = "."
        path.append((i, j))
    between = np.add(*np.indices((2 * n - 1,) * 2)) % 2 == 1
    opened = rng.random(between.shape) < check.number("loops", loops, 0, 1)
    cells[1:-1, 1:-1][between & opened] = "."
    return _rows(cells, start=start)


def _rows(cells: NDArray[np.str_], *, start: bool) -> list[str]:
    cells[1, 1], cells[-2, -2] = "S" if start else ".", "G"
    return ["".join(row) for row in cells]
