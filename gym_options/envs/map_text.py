"""The text of a map: its lines, from any source, and the header above its rows."""

import codecs
import io
import os
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MapSource = str | os.PathLike[str] | Sequence[str] | Sequence[Sequence[Any]] | NDArray[Any]

MAX_CELLS = 2048 * 2048
MAX_CHARACTERS = 8 * MAX_CELLS

_SEPARATORS = ",; \t"
_SIZE = re.compile(r"(?:# *)?(\d{1,9})(?:(?: *[,;x×\t] *| +)(\d{1,9}))?", re.IGNORECASE)
_MOVING_AI = re.compile(r"type\s+\w+|(?:height|width)\s+(\d{1,9})|map", re.IGNORECASE)


def check_size(cells: int, characters: int = 0) -> None:
    """Refuse a map that is past a limit."""
    if cells > MAX_CELLS or characters > MAX_CHARACTERS:
        raise ValueError(
            f"layout is too large: the limit is {MAX_CELLS:,} cells, written in at most "
            f"{MAX_CHARACTERS:,} characters"
        )


def map_lines(source: MapSource) -> tuple[str, ...]:
    """Return a map as lines of text, which read the same as `source` under any legend.

    Args:
        source: text, a path, a list of rows, or a matrix as nested lists or an array.

    Returns:
        The lines. A matrix is written as a Python literal.
    """
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        try:
            text = _read(Path(source).expanduser())
        except OSError as error:
            raise ValueError(f"layout {source} cannot be read: {error.strerror}") from None
        except UnicodeError as error:
            raise ValueError(f"layout {source} cannot be read as a UTF-8 map: {error}") from None
    else:
        text = source if isinstance(source, str) else _text_of_rows(source)
    check_size(0, len(text))
    text = text.removeprefix("\ufeff").replace("\xa0", " ")
    text = text.replace("\ufe0f", "")  # It only asks that the mark before it be drawn as an emoji.
    return tuple(text.splitlines())


def _read(path: Path) -> str:
    """Excel's "Unicode text" and PowerShell's `>` write UTF-16, with a BOM."""
    with path.open("rb") as file:
        wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig") as text:
            return text.read(MAX_CHARACTERS + 1)


def _is_path(text: str) -> bool:
    """Tell a path from a map on one line."""
    if re.search(r"[\r\n]", text) or re.fullmatch(r"[#W .GSX@T]*", text, re.IGNORECASE):
        return False
    return os.path.isfile(text) or bool(re.search(r"[/\\]|\.[a-zA-Z]{3}$", text))


def _text_of_rows(source: Any) -> str:
    if hasattr(source, "__array__"):
        check_size(np.size(source := np.asarray(source)))
        source = (source.astype(str) if source.dtype.kind == "S" else source).tolist()
    try:
        rows = list(source)
        if all(isinstance(row, str) for row in rows):
            return "\n".join(row.rstrip("\r\n") for row in rows)
        check_size(sum(map(len, rows)))
    except TypeError:
        raise ValueError(
            f"layout must be map text, rows, a matrix or a path, got {source!r:.200}"
        ) from None
    return "[\n" + "".join(f"[{','.join(_literals(row))}],\n" for row in rows) + "]"


def _literals(row: Iterable[Any]) -> Iterable[str]:
    for cell in row:
        if isinstance(cell, int):
            yield f"{cell:d}"
        elif (text := str(cell)) not in ("\r", "\n"):
            yield repr(text)


class Header(NamedTuple):
    """What stands above the rows of a map.

    Attributes:
        body: the map's lines, with those of the header emptied.
        sides: the lengths that it states, if any.
        moving_ai: whether it is the header of a Moving AI `.map` file.
    """

    body: list[str]
    sides: list[int]
    moving_ai: bool


def read_header(lines: Sequence[str], marks: Collection[str], walls: Collection[str]) -> Header:
    """Find the titles and size lines at the top of a map.

    Args:
        lines: the map's lines.
        marks: the marks that a row may hold, which are not taken for words or sizes.
        walls: the marks that may be walls.
    """
    filled = [i for i, line in enumerate(lines) if line.strip(_SEPARATORS)]
    # A blank line sets a title apart only if the rows are not set apart as well.
    close_set = len(filled) < 3 or filled[-1] - filled[-2] == 1
    end, sides, moving_ai = 0, [], False
    for i, below in pairwise(filled):
        line, last = lines[i].strip(_SEPARATORS), lines[filled[-1]]
        in_rows = {*marks, *last}
        if _numbers_columns(line, marks):
            raise ValueError(
                "layout starts with a row of column numbers; leave out the numbers of columns and "
                "rows, as pandas does with header=False, index=False"
            )
        if (entry := _MOVING_AI.fullmatch(line)) and (moving_ai or line.lower() == "type octile"):
            moving_ai = True
            sides += [int(entry[1])] if entry[1] else []
        elif stated := _sides(line, last, marks):
            sides += stated
        elif _is_prose(line, in_rows):
            above_a_box = set(lines[below] + last) <= {*walls, *_SEPARATORS}
            if _as_wide(lines[i], last) and not (above_a_box or (close_set and below > i + 1)):
                continue  # It may be a row of unknown marks, unless more of the header follows.
        elif i == filled[0] or not set(line) <= set("-=") - in_rows:  # Nor is it an underline.
            break
        end = i + 1
    return Header([""] * end + list(lines[end:]), sides, moving_ai)


def _numbers_columns(line: str, marks: Collection[str]) -> bool:
    """Whether a line counts 0, 1, 2, ... past the numbers that a row may hold."""
    cells = re.split(f"[{_SEPARATORS}]+", line)
    counts = all(cell == str(i) for i, cell in enumerate(cells))
    return counts and not set(cells) <= {"0", "1", *marks}


def _sides(line: str, row: str, marks: Collection[str]) -> list[int]:
    """Read a line such as "13,13", "13 x 13" or "13", unless it could be a row like `row`."""
    size = _SIZE.fullmatch(line)
    if not size or (_as_wide(line, row) and row.strip().isdigit()):
        return []
    numbers = [number for number in size.groups() if number]
    return [] if set(numbers) <= {"0", "1", *marks} else list(map(int, numbers))


def _as_wide(line: str, row: str) -> bool:
    """Whether a line has as many cells as a row, however those are separated."""
    for separator in ",;\t":
        if separator in row.strip(" ") and line.count(separator) == row.count(separator):
            return True
    if len(row.split()) == len(line.split()) > 1:
        return True
    return len(line) == len(row) or len(line.strip()) == len(row.strip())


def _is_prose(line: str, marks: Collection[str]) -> bool:
    """Whether most of a line's letters and dots are in words that are not made of marks."""
    words = re.findall(r"[^\W\d_]{2,}", line)
    words = [word for word in words if word not in marks and word.lower() not in ("true", "false")]
    foreign = [letter for letter in "".join(words) if letter not in marks]
    return len(set(foreign)) > 1 and 2 * len(foreign) >= len(re.findall(r"[^\W\d_]|\.", line))
