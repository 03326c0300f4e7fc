"""Figures, and text that is shown as it was typed."""

import functools
import math
from typing import Any

from bayesjax.extras import require

MAIN, FAINT, ALARM, INK = "#1f6fb2", "#b9cfe3", "#d1352b", "#222222"
CHAIN_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#7a5195",
    "#8c6d31",
    "#555",
)
_LONGEST_NAME = 40


def new_figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """A figure and its (row, column) axes, each of `size` inches."""
    pyplot = require("matplotlib.pyplot", "bj.plots")
    inches = (columns * size[0], rows * size[1] + 0.5)
    figure, axes = pyplot.subplots(
        rows, columns, figsize=inches, squeeze=False, layout="constrained", **options
    )
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=8)
    return figure, axes


def panels(names: list[str], across: str, up: str) -> Any:
    """A figure, and titled axes for each name."""
    columns = min(len(names), 2 if len(names) == 4 else 3)
    size = (3.4, 2.1) if columns > 1 else (6.0, 3.0)
    figure, axes = new_figure(math.ceil(len(names) / columns), columns, size)
    for axis in axes.flat[len(names) :]:
        axis.remove()
    used = list(axes.flat[: len(names)])
    for axis, name in zip(used, names, strict=True):
        axis.set_title(shortened(name), fontsize=10, **as_typed(name))
    figure.supxlabel(across, fontsize=9)
    figure.supylabel(up, fontsize=9)
    return figure, used


def finish(figure: Any, *notes: str) -> Any:
    """Says at the top what was left out or marked."""
    if text := "\n".join(filter(None, notes)):
        figure.suptitle(text, fontsize=8, color="#555555", **as_typed(text))
    return figure


def label_rows(axis: Any, places: Any, names: list[str]) -> None:
    axis.set_yticks(places, [*map(shortened, names)], fontsize=9, **as_typed("".join(names)))
    axis.tick_params(axis="y", length=0)


def shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def as_typed(text: str) -> dict[str, Any]:
    """Options under which dollar signs are no formula, and any script finds an installed font."""
    families = require("matplotlib", "bj.plots").rcParams["font.family"]
    extra = filter(None, (_font_with(letter) for letter in text if not letter.isascii()))
    return {"parse_math": False, "usetex": False, "family": [*families, *dict.fromkeys(extra)]}


@functools.lru_cache(maxsize=4096)
def _font_with(letter: str) -> str | None:
    fonts = require("matplotlib.font_manager", "bj.plots")
    upright = (font for font in fonts.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: font.name != "DejaVu Sans"):
        try:
            if "Last Resort" not in font.name and fonts.get_font(font.fname).get_char_index(
                ord(letter)
            ):
                return font.name
        except (OSError, RuntimeError):  # a font that FreeType cannot open
            continue
    return None
