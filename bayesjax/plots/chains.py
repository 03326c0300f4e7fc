"""Plots that show how the chains mixed. Each takes a fit or named draws, and returns a Figure."""

from typing import Any

import numpy as np

from bayesjax import diagnostics
from bayesjax.arguments import whole_number
from bayesjax.diagnostics.inputs import MIN_DRAWS, as_probabilities
from bayesjax.diagnostics.mixing import MAX_RHAT
from bayesjax.plots import canvas, choosing
from bayesjax.plots.canvas import ALARM, CHAIN_COLOURS, FAINT, INK, MAIN
from bayesjax.plots.choosing import MAX_CHAINS, Names, choose_scalars
from bayesjax.plots.densities import density, grid_over, limits_of

_ROWS, _PANELS = 8, 12
_RANK_BINS, _RANK_ROWS = 20, 100
_RANK_EDGES = np.linspace(0, 1, _RANK_BINS + 1)
_STOPS = 40
_MOST_POINTS = 2000


def trace(fit: Any, names: Names = None) -> Any:
    """Each chain's density, and its draws in order. Red ticks mark divergences."""
    scalars = choose_scalars(fit, names, "trace", _ROWS, 2)
    figure, axes = canvas.new_figure(len(scalars.names), 2, (4.6, 1.35), width_ratios=[1, 2.2])
    divergent = choosing.divergent_draws(fit)
    for (left, right), name, draws in zip(axes, scalars.names, scalars.draws, strict=True):
        grid = grid_over(draws, *limits_of(draws))
        if len(draws) > MAX_CHAINS:
            left.fill_between(grid.centres, density(draws, grid), color=FAINT)
            band = np.quantile(draws.astype(float), [0.025, 0.975], axis=0)
            right.fill_between(np.arange(draws.shape[1]), *band, color=FAINT, linewidth=0)
        for chain, colour in zip(choosing.choose_chains(draws), CHAIN_COLOURS, strict=False):
            heights = density(draws[chain], grid)
            left.plot(grid.centres, heights, color=colour, lw=0.9, drawstyle=grid.drawstyle)
            right.plot(*_extremes(draws[chain]), color=colour, lw=0.5, alpha=0.7)
        if divergent is not None:
            places = np.flatnonzero(divergent.any(axis=0))
            right.vlines(places, 0, 0.07, ALARM, lw=0.7, transform=right.get_xaxis_transform())
        left.set_title(canvas.shortened(name), loc="left", fontsize=10, **canvas.as_typed(name))
        left.set(yticks=[], ylim=(0, None))
        left.spines["left"].set_visible(False)
        right.margins(x=0)
    axes[-1, 1].set_xlabel("draw", fontsize=9)
    chains = choosing.chains_note(draws)
    shaded = chains and f"{chains} Shaded: the density, and the central 95%, of all."
    marks = "" if divergent is None else f"Red: {divergent.sum():,} divergences."
    return canvas.finish(figure, scalars.note, shaded, marks)


def rank(fit: Any, names: Names = None) -> Any:
    """A histogram of each chain's ranks among all draws. Chains that mix have flat ones."""
    scalars = choose_scalars(fit, names, "rank", _PANELS, 2)
    is_many = len(scalars.draws[0]) > MAX_CHAINS
    figure, axes = canvas.panels(scalars.names, "rank, as a share of all draws", "chain")
    for axis, draws in zip(axes, scalars.draws, strict=True):
        image = (_rank_map if is_many else _rank_histograms)(axis, draws)
    if not is_many:
        return canvas.finish(figure, scalars.note)
    figure.colorbar(image, ax=axes, label="count / even count", shrink=0.8, extend="max")
    order = "The later half of each chain, in the order of the earlier half's mean."
    return canvas.finish(figure, scalars.note, order)


def autocorrelation(fit: Any, names: Names = None, *, max_lag: int = 50) -> Any:
    """The autocorrelation by lag: bars for the mean over chains, and lines for single ones."""
    scalars = choose_scalars(fit, names, "autocorrelation", _PANELS, 2)
    lags = whole_number("max_lag", max_lag, 1)
    figure, axes = canvas.panels(scalars.names, "lag", "autocorrelation")
    for axis, draws in zip(axes, scalars.draws, strict=True):
        # A chain that never moves remembers everything.
        values = np.nan_to_num(diagnostics.autocorrelation(draws, lags), nan=1.0)
        edges = np.arange(values.shape[1] + 1) - 0.5
        axis.stairs(values.mean(axis=0), edges, fill=True, color=FAINT)
        for chain, colour in zip(choosing.choose_chains(draws), CHAIN_COLOURS, strict=False):
            axis.plot(values[chain], color=colour, lw=0.7)
        axis.axhline(0, color=INK, lw=0.6)
        axis.set_ylim(min(-0.2, axis.get_ylim()[0]), 1.05)
    return canvas.finish(figure, scalars.note, choosing.chains_note(draws))


def running_rhat(fit: Any, names: Names = None, *, method: str = "split") -> Any:
    """R-hat of the later half of the first t draws, against t. `method` is as for `rhat`."""
    scalars = choose_scalars(fit, names, "running_rhat", _PANELS, 2 * MIN_DRAWS)
    figure, axes = canvas.panels(scalars.names, "draws in each chain", "R-hat")
    for axis, draws in zip(axes, scalars.draws, strict=True):
        ends = _stops(draws.shape[1], 2 * MIN_DRAWS)
        axis.plot(ends, diagnostics.running_rhat(draws, ends.tolist(), method), color=MAIN)
        axis.axhline(MAX_RHAT, color=ALARM, lw=0.7, ls="--")
    return canvas.finish(figure, scalars.note, f"Dashed: {MAX_RHAT}.")


def running_quantiles(fit: Any, names: Names = None, *, probs: Any = (0.025, 0.5, 0.975)) -> Any:
    """Quantiles of the first t draws, against t: black for all chains, coloured for single ones."""
    scalars = choose_scalars(fit, names, "running_quantiles", _PANELS, 2)
    levels = np.atleast_1d(as_probabilities(probs, "running_quantiles: probs", max_ndim=1))
    up = f"quantiles at {', '.join(f'{100 * level:g}%' for level in levels)}"
    figure, axes = canvas.panels(scalars.names, "draws in each chain", up)
    for axis, draws in zip(axes, scalars.draws, strict=True):
        ends = _stops(draws.shape[1], 1)
        lines = [
            (draws[[c]], CHAIN_COLOURS[i], 0.6) for i, c in enumerate(choosing.choose_chains(draws))
        ]
        for chains, colour, width in [*lines, (draws, INK, 1.3)]:
            values = [diagnostics.quantiles(chains[:, :end], levels.tolist()) for end in ends]
            axis.plot(ends, values, color=colour, lw=width)
    return canvas.finish(figure, scalars.note, choosing.chains_note(draws))


def _stops(num_draws: int, least: int) -> np.ndarray:
    return np.unique(np.linspace(max(least, num_draws // _STOPS), num_draws, _STOPS).astype(int))


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A long chain's lowest and highest draw in each stretch, which look like all of them."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values)), values
    starts = choosing.evenly_spaced(len(values), _MOST_POINTS // 2)
    ends = [np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)]
    return starts.repeat(2), np.column_stack(ends).ravel()


def _rank_histograms(axis: Any, draws: np.ndarray) -> None:
    heights = _rank_heights(draws)
    scale = 0.9 / max(heights.max(), 1.5)
    for chain, colour in zip(range(len(draws)), CHAIN_COLOURS, strict=False):
        tops = chain + scale * heights[chain]
        axis.stairs(tops, _RANK_EDGES, baseline=chain, fill=True, color=colour, alpha=0.8)
        axis.axhline(chain + scale, color=INK, lw=0.6, ls="--")
    axis.set(yticks=range(len(draws)), xlim=(0, 1))


def _rank_map(axis: Any, draws: np.ndarray) -> Any:
    """Sorting gathers the stray chains. By the draws shown, it would give healthy ones a slant."""
    earlier, later = np.array_split(draws, 2, axis=1)
    heights = _rank_heights(later)[np.argsort(earlier.mean(axis=1))]
    # The two end chains keep a row each, so that pooling cannot hide a lone stray.
    inner = np.array_split(heights[1:-1], min(len(draws), _RANK_ROWS) - 2)
    rows = [heights[0], *(part.mean(axis=0) for part in inner), heights[-1]]
    places = np.linspace(0, len(draws), len(rows) + 1)
    return axis.pcolormesh(_RANK_EDGES, places, rows, cmap="RdBu_r", vmin=0, vmax=2)


def _rank_heights(draws: np.ndarray) -> np.ndarray:
    """Each chain's counts by bin, over the even count. Ties fall in a shuffled order."""
    shuffled = np.random.default_rng(0).permutation(draws.size)
    order = shuffled[np.argsort(draws.ravel()[shuffled])]
    cells = order // draws.shape[1] * _RANK_BINS + np.arange(draws.size) * _RANK_BINS // draws.size
    counts = np.bincount(cells, minlength=len(draws) * _RANK_BINS).reshape(len(draws), -1)
    return counts * _RANK_BINS / draws.shape[1]
