"""Cutting the lines of a map into cells, and its cells from the margin around them."""

import ast
import csv
import inspect
import math
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from gym_options.envs.map_marks import BLANK, FLOOR, WALL, Alphabet, as_mark, usual_marks

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_OPENING = re.compile(r"(?:^|=|array\(|tensor\()[ \t]*(?=[\[{(])", re.MULTILINE)
_BRACKETED = re.compile(rf"""[\[{{(]((?:[^\[\]{{}}()'"]++|{_QUOTED})*+)[\]}})]""")
_ENTRY = re.compile(rf"{_QUOTED}|[^\s,]+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


class Table(NamedTuple):
    """The cells of each row. `delimited` says that they come from a file such as a CSV."""

    rows: Sequence[Sequence[str]]
    delimited: bool = False


def bracketed_cells(lines: Sequence[str], legend: Alphabet) -> Table | None:
    """Read a map that is written as in a program, such as `maze = [[1, 0], [1, "g"]]`."""
    text = "\n".join(lines)
    last = text.rstrip(" \t\n,;")[-1:]
    is_mark = last in legend and repr(last) not in text
    if last not in list("]})") or is_mark or not (opening := _OPENING.search(text)):
        return None
    before, *parts = _BRACKETED.split(text[opening.end() :])
    if not parts:
        return None
    rows, between, after = parts[::2], parts[1:-1:2], parts[-1]
    outside = [before.lstrip("[{( \t\n"), *between, re.sub(r"[\]})]|dtype=[\w.<'\"]+", "", after)]
    for i, gap in enumerate(outside):
        if stray := re.sub(r"(#|//).*|[\s,;]", "", gap):
            raise ValueError(f"layout has {stray[:20]!r} outside its brackets, before row {i}")
    entries = [_ENTRY.findall(row) for row in rows]
    unquoted = {entry: _unquoted(entry) for entry in set(chain.from_iterable(entries))}
    if before or len(rows) > 1:
        return Table([[unquoted[entry] for entry in row] for row in entries])
    # One pair of brackets holds the rows as strings, or as lines.
    strings = all(entry != bare for entry, bare in unquoted.items())
    inner = [unquoted[entry] for entry in entries[0]] if strings else re.split("[;\n]", rows[0])
    return separated_cells(inner, legend)


def _unquoted(entry: str) -> str:
    try:
        return str(ast.literal_eval(entry)) if re.fullmatch(_QUOTED, entry) else entry
    except SyntaxError, ValueError:
        return entry


def separated_cells(lines: Sequence[str], legend: Alphabet) -> Table:
    """Cut lines at their separator; where they have none, each character is a cell."""
    words = [row for line in lines if (row := line.split())]
    if not words:
        return Table(lines)
    several = max(map(len, words)) > 1
    spaced = several and BLANK not in legend and _mostly_cells(words, legend)
    spaced = spaced and _are_cells(words[0], legend)
    # A map that has a mark for its floor needs no spaces for that.
    marks = set(map(as_mark, set(chain.from_iterable(words)))) if spaced else set()
    marked_floor = bool(marks & usual_marks(FLOOR, legend))
    if marked_floor and len(set(map(len, words))) == 1:
        return Table(words)

    for delimiter in "\t;,":
        if delimiter not in legend and any(delimiter in line.strip() for line in lines):
            rows = [_fields(line, delimiter) for line in lines]
            filled = [cells for row in rows if (cells := [cell for cell in row if cell])]
            if _mostly_cells(filled, legend):
                return Table(rows, delimited=True)

    if spaced and (columns := _columns(lines, marked_floor, legend)):
        return Table(columns)
    numbers = any(len(mark) > 1 and _NUMBER.fullmatch(mark) for mark in marks)
    return Table(words if marked_floor or numbers else lines)


def _fields(line: str, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [field.strip() for field in fields]


def _are_cells(row: Sequence[str], legend: Alphabet) -> bool:
    """Whether each piece of a row is one cell, and not a run of them such as "###" or "1001"."""
    longer = {as_mark(piece) for piece in set(row) if len(piece) > 1} - legend.keys()
    return not longer or (len(row) > 1 and all(map(_NUMBER.fullmatch, longer)))


def _mostly_cells(rows: Sequence[Sequence[str]], legend: Alphabet) -> bool:
    return 2 * sum(_are_cells(row, legend) for row in rows) > len(rows)


def _columns(lines: Sequence[str], marked_floor: bool, legend: Alphabet) -> list[str] | None:
    """Read a map whose spaces may be both floor and separators, by where its marks stand.

    Return None if the spaces are floor alone.
    """
    places = [[mark.start() for mark in re.finditer(r"\S", line)] for line in lines]
    left = min(row[0] for row in places if row)
    pitch = math.gcd(*{place - left for row in places for place in row})
    walls = usual_marks(WALL, legend)
    if pitch > 1:
        rows = [line[left % pitch :: pitch] for line in lines]
        filled = [row.strip() for row in rows if row.strip()]
        joined = [any(a in walls and b in walls for a, b in pairwise(row)) for row in filled]
        boxed = len(filled) > 2 and joined[0] and joined[-1] and BLANK not in filled[0] + filled[-1]
        if marked_floor or boxed:
            return rows
        doubtful = joined.index(True) if any(joined) else None
    else:  # A top wall with even gaps belongs to a spaced map in which some row has slipped.
        top = next(line for line in lines if line.strip())
        evenly = re.fullmatch(r"\s*(\S)( +)\1(\2\1)+\s*", top)
        doubtful = 0 if evenly and evenly[1] in walls and not marked_floor else None
    if doubtful is not None:
        raise ValueError(
            f"the spaces between the walls of layout's row {doubtful} may be floor or may separate "
            "cells; write floor as '.'"
        )
    return None


def without_margins(lines: Sequence[str], delimited: bool) -> list[str]:
    """Drop the blanks around a map of one character a cell, whose walls are # and floor `.`."""
    if rows := _walled_rows(lines):
        return rows
    if any(FLOOR in line for line in lines):
        filled = [line for line in lines if line.strip()]
        left, right = _extent(filled)
        return [line[left:right] for line in filled]
    return _open_rows(lines, delimited)


def _extent(filled: Sequence[str]) -> tuple[int, int]:
    """Return the first column that has a mark, and the one after the last."""
    left = min(len(line) - len(line.lstrip()) for line in filled)
    return left, max(len(line.rstrip()) for line in filled)


def _walled_rows(lines: Sequence[str]) -> list[str] | None:
    """Drop all outer white space, if it cannot be floor: walls or dots line the map's edges."""
    filled = [line.rstrip() for line in lines if line.strip()]
    if not filled:
        raise ValueError("layout has no floor: it is empty from row 0, column 0")
    dedented = textwrap.dedent("\n".join(filled)).split("\n")
    # In a triple-quoted string, the first row may follow the quotes and lack the indent.
    for rows in (dedented, inspect.cleandoc("\n".join(filled)).split("\n")):
        if len({len(row) for row in rows}) == 1 and not any(row[0] == BLANK for row in rows):
            edges = rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)
            if not edges.strip(WALL) or (BLANK not in edges and FLOOR in "".join(rows)):
                return rows
    return None


def _open_rows(lines: Sequence[str], delimited: bool) -> list[str]:
    """Read a map with no outer wall and blank floor. Refuse blanks that may as well be margin."""
    filled = [line for line in lines if line.strip()]
    left, right = _extent(filled)
    kept = [i for i, line in enumerate(lines) if line.strip() or len(line) >= right]
    rows = lines[kept[0] : kept[-1] + 1]
    open_side = any(BLANK in (line[left], line[right - 1 : right]) for line in filled)
    width, count = Counter(map(len, rows)).most_common(1)[0]
    even = count == len(rows)
    if left > 0 and (delimited or (even and kept[0] == 0)):
        raise _floor_or_margin(0, 0)
    if width > right and (even or (open_side and 2 * count > len(rows))):
        raise _floor_or_margin(0, right - left)
    for i, row in enumerate(rows):
        # An editor may have stripped a row of floor, and a spreadsheet may have added empty rows.
        stripped = open_side and len(row) < right
        added = (delimited or len(row) > right) and i in (0, len(rows) - 1)
        if not row.strip() and (stripped or added):
            raise _floor_or_margin(i, 0)
    return [row[left:right] for row in rows if row.strip() or len(row) >= right]


def _floor_or_margin(row: int, column: int) -> ValueError:
    return ValueError(
        f"layout has no outer wall, so the blanks from row {row}, column {column} may be floor or "
        "margin; write floor as '.'"
    )
