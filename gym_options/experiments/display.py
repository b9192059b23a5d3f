"""Tables and pictures of results, for a terminal, a paper or a notebook."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gym_options import _checks as check
from gym_options._running import label

FORMATS = {"markdown": "pipe", "latex": "latex_raw", "html": "html", "text": "simple"}
MAX_OPTIONS = 16


def table(rows: Sequence[Sequence[Any]], format: str) -> str:
    """Lay out rows, of which the first is the header. What is in a cell stays text."""
    import tabulate
    from pylatexenc.latexencode import unicode_to_latex

    # After the end of a row, LaTeX would take [ and * for its arguments.
    latex = str.maketrans(tabulate.LATEX_ESCAPE_RULES | {"[": "{[}", "*": "{*}", "|": "$|$"})
    escape: Callable[[str], str] = {
        "markdown": lambda text: re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", text),
        "latex": lambda text: unicode_to_latex(
            text.translate(latex), non_ascii_only=True, unknown_char_warning=False
        ),
    }.get(check.choice("format", format, FORMATS), str)
    header, *body = ([escape(" ".join(str(cell).split())) for cell in row] for row in rows)
    sides = ["left", *["right"] * (len(header) - 1)] if body else None
    return str(
        tabulate.tabulate(body, header, FORMATS[format], disable_numparse=True, colalign=sides)
    )


def with_intervals(column: Sequence[Sequence[float]]) -> list[str]:
    """Format (value, low, high)s alike, to four digits of the largest."""
    largest = np.abs(np.nan_to_num(column, posinf=0, neginf=0)).max(initial=0) or 1
    shown = f"{{:.{max(3 - int(np.floor(np.log10(largest))), 0)}f}}".format
    return [
        "none" if np.isnan(x) else shown(x) + f" ({shown(low)}, {shown(high)})" * (low <= high)
        for x, low, high in np.reshape(column, (-1, 3)).tolist()
    ]


def report(
    lines: list[str], names: Sequence[str], usage: Any, more: dict[str, list[str]], format: str
) -> str:
    """Lay out some figures above a table of the options, or of the most used ones."""
    shown = np.sort(np.argsort(-usage, kind="stable")[:MAX_OPTIONS]).tolist()
    rows = [[label(o, names), f"{usage[o]:.0%}", *(x[o] for x in more.values())] for o in shown]
    if others := len(usage) - len(shown):
        rows.append([f"{others} others", f"{np.delete(usage, shown).sum():.0%}", *[""] * len(more)])
    options = table([["option", "share of the steps", *more], *rows], format) if rows else ""
    if format == "html":
        return f"<p>{'<br>'.join(lines)}</p>{options}"
    return "\n".join([*lines, "", options]).rstrip()


def picture(draw: Callable[[Any], Any], size: tuple[float, float]) -> str:
    """Return an HTML image of what a function draws on some axes."""
    from matplotlib.figure import Figure

    figure, file = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(file, format="png", dpi=90)
    return f'<img src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
