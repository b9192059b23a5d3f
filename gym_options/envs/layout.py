"""Grid maps: reading them as people type them, and their cells and neighbours."""

from __future__ import annotations

import functools
import inspect
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check

Cell = tuple[int, int]
MapSource = str | os.PathLike[str] | Sequence[str]

MAPS = Path(__file__).parent / "maps"
MAX_CELLS = 2048 * 2048
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""Row and column steps of the actions up, down, left and right."""


class Layout:
    """A rectangular map whose floor cells are numbered in row-major order.

    Attributes:
        walls: `walls[row, column]`.
        cells: `cells[s]` is the (row, column) of state `s`.
        states: `states[row, column]`, or -1 in a wall.
        moves: `moves[s, a]` is the neighbour in direction `a`, or `s` at a wall or the map's edge.
        goals, starts: the states marked G and S.
    """

    def __init__(self, rows: Sequence[str]) -> None:
        from scipy import ndimage

        marks = np.frombuffer("".join(rows).upper().encode(), "S1").reshape(len(rows), -1)
        self.walls = check.frozen((marks == b"#") | (marks == b"W"))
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
        if np.shape(cell) != (2,):
            raise ValueError(f"{name} must be a (row, column) pair, got {cell!r}")
        row, column = (
            check.integer(f"the {axis} of {name} {tuple(cell)}", index, 0, size - 1)
            for axis, index, size in zip(("row", "column"), cell, self.walls.shape, strict=True)
        )
        if self.walls[row, column]:
            raise ValueError(f"{name} {(row, column)} is in a wall; it must be a floor cell")
        return int(self.states[row, column])

    def check_reach(self, starts: NDArray[Any], goals: Sequence[int]) -> None:
        """Raise unless a goal can be reached from every start."""
        stuck = starts[~np.isin(self.regions[starts], self.regions[list(goals)])]
        if len(stuck):
            row, column = self.cell(stuck[0])
            way_out = (
                "open a way, or mark the starts with S"
                if goals
                else "mark one with G, or pass goal=[] for a world without one"
            )
            raise ValueError(
                f"the start at row {row}, column {column} cannot reach a goal; {way_out}"
            )


def read_layout(source: MapSource) -> Layout:
    """Read map text, a list of rows or a map file. Rows and columns count from 0."""
    lines = map_lines(source)
    return (_parse_cached if sum(map(len, lines)) < 100_000 else _parse)(lines)


def map_lines(source: MapSource) -> tuple[str, ...]:
    """Return the lines of map text, of a list of rows or of a file."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        try:
            with Path(source).expanduser().open(encoding="utf-8-sig") as file:
                source = file.read(2 * MAX_CELLS + 1)
        except (OSError, UnicodeError) as error:
            raise ValueError(f"layout {source} cannot be read as a UTF-8 map: {error}") from None
    elif not isinstance(source, str):
        try:
            source = "\n".join("".join(row).rstrip("\r\n") for row in source)
        except TypeError:
            raise ValueError(f"layout must be map text, rows or a path, got {source!r}") from None
    if len(source) > 2 * MAX_CELLS:
        raise ValueError(f"layout is too large: the limit is {MAX_CELLS:,} cells")
    return tuple(source.removeprefix("\ufeff").replace("\xa0", " ").splitlines())


def _is_path(text: str) -> bool:
    """Tell a path from a map of one row."""
    if re.search(r"[\r\n]", text) or re.fullmatch(r"[#wW .gGsS]*", text):
        return False
    return os.path.isfile(text) or bool(re.search(r"[/\\]|\.[a-zA-Z]{3}$", text))


def _parse(lines: Sequence[str]) -> Layout:
    rows = _walled_rows(lines) or _open_rows(lines)
    if len(rows) * max(map(len, rows)) > MAX_CELLS:
        raise ValueError(f"layout is too large: the limit is {MAX_CELLS:,} cells")
    width = int(np.bincount([len(row) for row in rows]).argmax()) or max(map(len, rows))
    for i, row in enumerate(rows):
        if unknown := re.search(r"[^#wW .gGsS]", row):
            raise ValueError(
                f"layout has an unknown character {unknown[0]!r} at row {i}, column "
                f"{unknown.start()}; use # or w for wall, space or . for floor, G and S"
            )
    for i, row in enumerate(rows):
        if len(row) != width:
            raise ValueError(
                f"layout is ragged at row {i}, column {min(len(row), width)}: the row has "
                f"{len(row)} cells and others have {width}; write floor at an edge as '.'"
            )
    return Layout(rows)


_parse_cached = functools.lru_cache(maxsize=16)(_parse)


def _walled_rows(lines: Sequence[str]) -> list[str] | None:
    """Drop all outer white space, if it cannot be floor: walls or dots line the map's edges."""
    filled = [line.rstrip() for line in lines if line.strip()]
    if not filled:
        raise ValueError("layout has no floor: it is empty from row 0, column 0")
    dedented = textwrap.dedent("\n".join(filled)).split("\n")
    # In a triple-quoted string, the first row may follow the quotes and lack the indent.
    for rows in (dedented, inspect.cleandoc("\n".join(filled)).split("\n")):
        if len({len(row) for row in rows}) == 1 and not any(row[0] == " " for row in rows):
            edges = rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)
            if not edges.strip("#wW") or (" " not in edges and "." in "".join(rows)):
                return rows
    return None


def _open_rows(lines: Sequence[str]) -> list[str]:
    """Read a map in which white space at an edge may be floor."""
    filled = [line for line in lines if line.strip()]
    indent = min(len(line) - len(line.lstrip()) for line in filled)
    end = max(len(line.rstrip()) for line in filled)
    spaces_are_floor = not any("." in line for line in filled)
    kept = [
        i for i, line in enumerate(lines) if line.strip() or (spaces_are_floor and len(line) >= end)
    ]
    rows = lines[kept[0] : kept[-1] + 1]
    if spaces_are_floor and len({len(row) for row in rows}) == 1:
        on_the_left = indent > 0 and kept[0] == 0
        if on_the_left or len(rows[0]) > end:
            raise ValueError(
                f"layout has no outer wall, so the spaces from row 0, column "
                f"{0 if on_the_left else end - indent} may be floor or margin; write floor as '.'"
            )
    return [row[indent:end] for row in rows]
