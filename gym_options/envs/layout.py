"""Grid maps: their cells and neighbours, and reading them as people write them."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.envs import map_marks
from gym_options.envs.map_cells import Table, bracketed_cells, separated_cells, without_margins
from gym_options.envs.map_marks import BLANK, FLOOR, WALL, Alphabet, Legend
from gym_options.envs.map_text import Header, MapSource, check_size, map_lines, read_header

__all__ = ["MAPS", "MOVES", "Cell", "Layout", "Legend", "MapSource", "map_lines", "read_layout"]

type Cell = tuple[int, int]

MAPS = Path(__file__).parent / "maps"
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""Row and column steps of the actions up, down, left and right."""


class Layout:
    """A rectangular map whose floor cells are numbered in row-major order.

    Args:
        rows: one character for each cell: `#`, `S`, `G`, or any other for floor.

    Attributes:
        walls: `walls[row, column]`.
        cells: `cells[s]` is the (row, column) of state `s`.
        states: `states[row, column]`, or -1 in a wall.
        moves: `moves[s, a]` is the neighbour in direction `a`, or `s` at a wall or the map's edge.
        goals, starts: the states marked G and S.
        regions: `regions[s]` is the same for states that a walk joins.
    """

    def __init__(self, rows: Sequence[str]) -> None:
        from scipy import ndimage

        marks = np.frombuffer("".join(rows).encode(), "S1").reshape(len(rows), -1)
        self.walls = check.frozen(marks == b"#")
        self.cells = check.frozen(np.argwhere(~self.walls).copy())
        if not len(self.cells):
            raise ValueError(
                f"layout has no floor: every cell from row 0, column 0 to row {len(rows) - 1}, "
                f"column {len(rows[0]) - 1} is a wall"
            )
        own = np.arange(len(self.cells), dtype=np.int32)
        states = np.full(marks.shape, -1, dtype=np.int32)
        states[~self.walls] = own
        self.states = check.frozen(states)
        padded, (row, column) = np.pad(states, 1, constant_values=-1), self.cells.T + 1
        moves = np.stack([padded[row + i, column + j] for i, j in MOVES], axis=1)
        self.moves = check.frozen(np.where(moves < 0, own[:, None], moves))
        self.goals: tuple[int, ...] = tuple(states[marks == b"G"].tolist())
        self.starts: tuple[int, ...] = tuple(states[marks == b"S"].tolist())
        self.regions: NDArray[np.int32] = ndimage.label(~self.walls)[0][~self.walls]

    def cell(self, state: int) -> Cell:
        """Return the (row, column) of a state."""
        row, column = self.cells[state].tolist()
        return row, column

    def state(self, cell: Any, name: str = "cell") -> int:
        """Return the state of a floor cell."""
        if np.shape(np.array(cell, dtype=object)) != (2,):
            raise ValueError(f"{name} must be a (row, column) pair, got {cell!r}")
        row, column = (
            check.integer(f"the {axis} of {name} {tuple(cell)}", index, 0, size - 1)
            for axis, index, size in zip(("row", "column"), cell, self.walls.shape, strict=True)
        )
        if self.walls[row, column]:
            raise ValueError(f"{name} {(row, column)} is in a wall; it must be a floor cell")
        return int(self.states[row, column])

    def as_text(self, marks: Mapping[int, str]) -> str:
        """Draw the map in characters, with a mark on some states."""
        characters = np.where(self.walls, WALL, BLANK)
        for state, mark in marks.items():
            characters[self.cell(state)] = mark
        return "".join("".join(row) + "\n" for row in characters)

    def joined_to(self, states: Sequence[int]) -> NDArray[np.bool_]:
        """Return, for each state, whether a walk leads from it to one of `states`."""
        return np.isin(self.regions, self.regions[list(states)])

    def check_reach(self, starts: Sequence[int], goals: Sequence[int]) -> None:
        """Raise unless a goal can be reached from every start."""
        stuck = np.asarray(starts, dtype=int)[~self.joined_to(goals)[list(starts)]]
        if len(stuck):
            row, column = self.cell(stuck[0])
            way_out = (
                "open a way"
                if goals
                else "mark one with G or pass goal=(row, column), or goal=[] for a world with none"
            )
            raise ValueError(
                f"the start at row {row}, column {column} cannot reach a goal; {way_out}"
            )

    def start_states(self, goals: Sequence[int]) -> NDArray[np.int64]:
        """Return where episodes start: on an S, or else wherever a goal can be reached from."""
        starts = np.setdiff1d(self.starts or np.arange(len(self.cells)), goals, assume_unique=True)
        if not len(starts):
            raise ValueError(f"goal {self.cell(goals[0])} leaves no cell to start from")
        if not goals:
            return starts
        reaching = starts[self.joined_to(goals)[starts]]
        if self.starts or not len(reaching):
            self.check_reach(starts.tolist(), goals)
        return reaching


def read_layout(source: MapSource, legend: Legend | None = None) -> Layout:
    """Read a map. Errors count its rows and columns from 0.

    Args:
        source: text, a path, a list of rows, or a matrix as nested lists or an array.
        legend: from marks to "wall", "floor", "start" or "goal". It overrides the usual meanings.

    Returns:
        The layout. Those of small maps are shared.
    """
    entries, lines = tuple(map_marks.checked_legend(legend).items()), map_lines(source)
    return (_parse_cached if sum(map(len, lines)) < 100_000 else _parse)(lines, entries)


def _parse(lines: Sequence[str], legend_entries: tuple[tuple[str, str], ...]) -> Layout:
    legend = dict(legend_entries)
    header, table = Header([], [], moving_ai=False), bracketed_cells(lines, legend)
    if table is None:
        marks = map_marks.STANDARD | legend
        header = read_header(lines, marks, walls=map_marks.usual_marks(WALL, legend))
        table = separated_cells(header.body, legend)
    # Margins may take as much room as the map.
    check_size(sum(map(len, table.rows)) // 2)
    rows = _standard_rows(table, legend, header.moving_ai)

    width = Counter(map(len, rows)).most_common(1)[0][0]
    for i, row in enumerate(rows):
        if len(row) != width:
            raise ValueError(
                f"layout is ragged at row {i}, column {min(len(row), width)}: the row has "
                f"{len(row)} cells and others have {width}; write floor at an edge as '.'"
            )
    check_size(len(rows) * width)
    if Counter(header.sides) - Counter([len(rows), width]):
        raise ValueError(
            f"layout's header gives its size as {' x '.join(map(str, header.sides))}, but it has "
            f"{len(rows)} rows of {width} cells"
        )
    return Layout(rows)


_parse_cached = functools.lru_cache(maxsize=16)(_parse)


def _standard_rows(table: Table, legend: Alphabet, moving_ai: bool) -> list[str]:
    """Write each cell as one of `#.SG`, and drop the margins."""
    written = Counter(chain.from_iterable(table.rows))
    marks = {cell: map_marks.as_mark(cell) for cell in written}
    counts: Counter[str] = Counter()
    for cell, mark in marks.items():
        counts[mark] += written[cell]
    usual = map_marks.MOVING_AI if moving_ai else map_marks.alphabet_of(counts, legend)
    alphabet = usual | legend

    meanings = {cell: alphabet.get(mark, "?") for cell, mark in marks.items()}
    meanings |= {cell: BLANK for cell, mark in marks.items() if mark == BLANK}
    meanings["\t"] = "\t"  # It may be indentation, but it is no one cell.
    lines = ["".join(map(meanings.__getitem__, row)) for row in table.rows]
    rows = without_margins(lines, table.delimited)

    unknown = [mark for mark in counts if mark not in alphabet and mark != BLANK]
    if unknown:
        walls = [mark for mark in counts if alphabet.get(mark) == WALL]
        raise ValueError(_unknown_marks(unknown, _place(rows, "?"), walls))
    if place := _place(rows, "\t"):
        raise ValueError(f"layout has a tab at {place}, and none between its other cells")
    if "0" in counts and BLANK not in legend and (place := _place(rows, BLANK)):
        raise ValueError(f"layout has no number at {place}; fill the cell, or name ' ' in legend")
    return [row.replace(BLANK, legend.get(BLANK, FLOOR)) for row in rows]


def _place(rows: Sequence[str], mark: str) -> str:
    """Say where a mark first stands; "" if nowhere."""
    return next(
        (f"row {i}, column {row.index(mark)}" for i, row in enumerate(rows) if mark in row), ""
    )


def _unknown_marks(unknown: Sequence[str], place: str, walls: Sequence[str]) -> str:
    first, *others = (f"{mark!r:.30}" for mark in unknown[:10])
    return (
        f"layout has an unknown mark {first} at {place}"
        + (f" (also {', '.join(others)})" if others else "")
        + (f", among walls of {walls[0]!r}" if walls else "")
        + f". If it is a wall, floor, start or goal, say which, as in legend={{{first}: 'floor'}}; "
        "grids have no holes, rewards or other objects. A title needs a blank line under it"
    )
