"""What the marks of a map stand for: the usual alphabets, and the user's legend."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

WALL, FLOOR, START, GOAL = "#", ".", "S", "G"
BLANK = " "
"""A space or an empty cell."""

MEANINGS = {"wall": WALL, "floor": FLOOR, "start": START, "goal": GOAL}

type Legend = Mapping[Any, str]
type Alphabet = dict[str, str]
"""From marks to `WALL`, `FLOOR`, `START` or `GOAL`."""


def _alphabet(wall: str, floor: str = ".", start: str = "S", goal: str = "G") -> Alphabet:
    groups = {WALL: wall, FLOOR: floor, START: start, GOAL: goal}
    return {mark: meaning for meaning, marks in groups.items() for mark in marks + marks.lower()}


STANDARD = _alphabet(wall="#W")
# A map is written in one of these. Among walls of #, an X, @, T or 1 is rarely one more wall: it
# is a trap, the player, a treasure or a reward.
ALPHABETS = (
    STANDARD,
    _alphabet(wall="X"),
    _alphabet(wall="@T"),
    _alphabet(wall="█▉▓▒■◼⬛", floor=".□◻⬜"),
    _alphabet(wall="1", floor="0", start="SR"),
)
MOVING_AI = _alphabet(wall="#@OTW", floor=".GS", start="", goal="")
"""G is ground and S is swamp. A walker cannot enter trees (T), water (W) or the outside (@, O)."""


def as_mark(cell: Any) -> str:
    """Spell a cell in one way: 1, "1.0e+00" and True are all "1", and "" is `BLANK`."""
    text = str(cell).strip()
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    with contextlib.suppress(ValueError):
        return f"{float(text) + 0.0:.15g}"  # Adding 0 drops the sign of -0.
    return text or BLANK


def checked_legend(legend: Legend | None) -> Alphabet:
    """Return a user's legend as an alphabet."""
    if not isinstance(legend, Mapping | None):
        raise ValueError(f"legend must be a dict such as {{'%': 'wall'}}, got {legend!r}")
    meanings = MEANINGS | {mark.lower(): mark for mark in MEANINGS.values()} | {BLANK: FLOOR}
    alphabet = {}
    for mark, meaning in (legend or {}).items():
        if str(meaning).lower() not in meanings:
            raise ValueError(
                f"legend gives {meaning!r} for {mark!r}; it must map each mark to one of "
                f"{', '.join(map(repr, MEANINGS))}"
            )
        alphabet[as_mark(mark)] = meanings[meaning.lower()]
    return alphabet


def usual_marks(meaning: str, legend: Alphabet) -> set[str]:
    """Return the marks that have a meaning in the legend or in any usual alphabet."""
    every = {mark: value for alphabet in (*ALPHABETS, legend) for mark, value in alphabet.items()}
    return {mark for mark, value in every.items() if value == meaning}


def alphabet_of(counts: Counter[str], legend: Alphabet) -> Alphabet:
    """Return the usual alphabet that explains the most cells that the legend does not."""
    others = Counter({mark: n for mark, n in counts.items() if mark not in legend})
    best = max(ALPHABETS, key=lambda alphabet: sum(others[mark] for mark in alphabet))
    if not any(counts[mark] for mark, meaning in best.items() if meaning in (WALL, FLOOR)):
        return STANDARD
    usual_walls = sum(others[mark] for mark, meaning in best.items() if meaning == WALL)
    own_walls = sum(counts[mark] for mark in legend.keys() - best.keys() if legend[mark] == WALL)
    return STANDARD if own_walls > usual_walls else best
