"""Plots of the posterior. Each takes a fit or named draws, and returns a Figure."""

from collections import Counter
from typing import Any

import numpy as np

from bayesjax import diagnostics
from bayesjax.arguments import in_range
from bayesjax.errors import ModelError
from bayesjax.plots import canvas, choosing
from bayesjax.plots.canvas import ALARM, FAINT, INK, MAIN
from bayesjax.plots.choosing import Names
from bayesjax.plots.densities import density, grid_over, limits_of

_PAIRED = 5
_MOST_POINTS = 4000
_LABELLED_ROWS = 50


def pairs(fit: Any, names: Names = None) -> Any:
    """A scatter of each pair of scalars, with divergent draws in red, under their densities."""
    scalars = choosing.choose_scalars(fit, names, "pairs", _PAIRED, 1)
    count = len(scalars.names)
    if count < 2:
        raise ModelError(f"pairs needs two scalars, and got only '{scalars.names[0]}'. Name more.")
    inches = 3.0 if count == 2 else 1.9
    figure, axes = canvas.new_figure(count, count, (inches, inches), sharex="col")
    values, divergent = [x.ravel() for x in scalars.draws], choosing.divergent_draws(fit)
    # Evenly spaced draws could all fall at one point of their chains.
    shown = np.random.default_rng(0).permutation(len(values[0]))[:_MOST_POINTS]
    marked = np.flatnonzero([] if divergent is None else divergent)
    marked = marked[choosing.evenly_spaced(len(marked), _MOST_POINTS)]
    limits = [_view_of(x, marked) for x in values]
    for (row, column), axis in np.ndenumerate(axes):
        x, y = values[column], values[row]
        if column > row:
            axis.remove()
        elif column == row:
            grid = grid_over(x, *limits_of(x))
            axis.plot(grid.centres, density(x, grid), color=MAIN, drawstyle=grid.drawstyle)
            axis.set(yticks=[], ylim=(0, None))
            axis.spines["left"].set_visible(False)
        else:
            axis.plot(x[shown], y[shown], ".", color=MAIN, ms=3, mew=0, alpha=0.3, rasterized=True)
            axis.plot(x[marked], y[marked], ".", color=ALARM, ms=5, mew=0, rasterized=True)
            axis.set(xlim=limits[column], ylim=limits[row])
            axis.tick_params(labelleft=not column)
    for index, name in enumerate(scalars.names):
        axes[-1, index].set_xlabel(canvas.shortened(name), **canvas.as_typed(name))
        if index:
            axes[index, 0].set_ylabel(canvas.shortened(name), **canvas.as_typed(name))
    thinned = f"{len(shown):,} of {len(x):,} draws." * (len(shown) < len(x))
    marks = "" if divergent is None else f"Red: {divergent.sum():,} divergences."
    return canvas.finish(figure, scalars.note, f"{thinned} {marks}".strip())


def forest(fit: Any, names: Names = None, *, prob: float = 0.95) -> Any:
    """The median, the central half and the central `prob` of every scalar, one to a row.

    Past 50 scalars, each large variable gets a panel, with its entries along the bottom.
    """
    scalars = choosing.read_scalars(fit, names, "forest")
    mass = in_range("prob", prob, 0.5, 1, "a number from 0.5 to 1, such as 0.95")
    levels = [(1 - mass) / 2, 0.25, 0.5, 0.75, (1 + mass) / 2]
    values = np.array([diagnostics.quantiles(x, levels) for x in scalars.draws])
    owners, labels = np.array(scalars.variables), np.array(scalars.names)
    large = _large_variables(scalars.variables)
    is_listed = ~np.isin(owners, large)
    heights = [0.22 * min(int(is_listed.sum()), _LABELLED_ROWS) + 0.5] * bool(is_listed.any())
    heights += [1.9] * len(large)
    size = (9.0 if large else 6.5, float(np.mean(heights)))
    figure, axes = canvas.new_figure(len(heights), 1, size, height_ratios=heights)
    if is_listed.any():
        _rows(axes[0, 0], labels[is_listed].tolist(), values[is_listed])
    for axis, name in zip(axes[len(axes) - len(large) :, 0], large, strict=True):
        _columns(axis, name, values[owners == name])
    return canvas.finish(figure, f"Medians, with central 50% and {100 * mass:g}% intervals.")


def _view_of(values: np.ndarray, marked: np.ndarray) -> tuple[float, float]:
    """Axis limits that leave out a far tail, but no marked draw."""
    ends = np.array([*limits_of(values), *values[marked]])
    low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    margin = 0.05 * (high - low) or 0.05 * max(abs(low), 1)
    return low - margin, high + margin


def _large_variables(owners: list[str]) -> list[str]:
    """The largest variables, until the others fit the labelled rows or 8 panels are taken."""
    sizes = Counter(owners)
    large, rest = set(), len(owners)
    for name, size in sizes.most_common(8):
        if rest > _LABELLED_ROWS and size > 5:
            large.add(name)
            rest -= size
    return [name for name in sizes if name in large]


def _rows(axis: Any, names: list[str], values: np.ndarray) -> None:
    places, scale = np.arange(len(names)), min(1, _LABELLED_ROWS / len(names)) ** 0.7
    axis.hlines(places, values[:, 0], values[:, 4], MAIN, lw=scale)
    axis.hlines(places, values[:, 1], values[:, 3], MAIN, lw=3.5 * scale)
    axis.plot(values[:, 2], places, "o", color=INK, ms=4 * scale, mew=0)
    named = choosing.evenly_spaced(len(names), _LABELLED_ROWS)
    canvas.label_rows(axis, named, [names[place] for place in named])
    axis.set_ylim(len(names) - 0.4, -0.6)
    axis.grid(axis="x", lw=0.4, alpha=0.6)


def _columns(axis: Any, name: str, values: np.ndarray) -> None:
    places, width = np.arange(len(values)), np.clip(400 / len(values), 0.5, 3)
    options = {"lw": width, "rasterized": len(values) > 2000}
    axis.vlines(places, values[:, 0], values[:, 4], FAINT, **options)
    axis.vlines(places, values[:, 1], values[:, 3], MAIN, **options)
    axis.plot(places, values[:, 2], "o", color=INK, ms=1 + width, mew=0)
    axis.set_title(canvas.shortened(name), loc="left", fontsize=10, **canvas.as_typed(name))
    axis.set_xlabel("entry", fontsize=9)
    axis.margins(x=0.01)
