"""Numbers to their significant digits, and tables of them as text and HTML."""

import html
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

from bayesjax.extras import require

Table = Sequence[Sequence[str]]  # a header, then rows that start with their label

SPREAD_DIGITS = 3
FLOAT_DIGITS = 16


def format_to_spread(value: float, spread: float) -> str:
    """`value`, down to the decimal place of the third significant digit of `spread`."""
    if not (math.isfinite(value) and 0 < spread < math.inf):
        return f"{value:.7g}"
    place = _exponent(spread) - SPREAD_DIGITS + 1
    finest_place = -6 if abs(value) < 1e-3 else -15
    if finest_place <= place <= 3 and abs(value) < 1e12:
        return _fixed(value, place)
    digits = _exponent(value) - place if value else 0
    return f"{value:z.{min(max(1, digits), FLOAT_DIGITS)}e}"


def format_significant(value: float, digits: int) -> str:
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    if 1e-4 <= abs(value) < 1e6:
        return _fixed(value, _exponent(value) - digits + 1)
    return f"{value:.{digits - 1}e}"


def as_text(table: Table, note: str) -> str:
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
        lines.append("  ".join([row[0] + gaps[0], *numbers]).rstrip())
    return "\n".join([*lines, note] if note else lines)


def as_html(table: Table, note: str) -> str:
    header, *rows = table
    head = "".join(f"<th>{html.escape(cell)}</th>" for cell in header)
    body = "".join(
        f'<tr><th style="text-align:left">{html.escape(label)}</th>'
        + "".join(f"<td>{cell}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in rows
    )
    caption = f'<caption style="caption-side:bottom">{html.escape(note)}</caption>' if note else ""
    # These classes stop a notebook from typesetting the text between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{caption}'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def as_frame(rows: Sequence[str], columns: Sequence[str], values: Any) -> Any:
    pandas = require("pandas", "to_frame")
    return pandas.DataFrame(values, index=list(rows), columns=list(columns), copy=True)


def _fixed(value: float, place: int) -> str:
    return f"{round(value, -place):z.{max(0, -place)}f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _width(text: str) -> int:
    """The terminal columns that `text` takes."""
    visible = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
