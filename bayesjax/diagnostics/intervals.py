"""Quantiles, modes and credible intervals, pooled over chains."""

import math
from collections.abc import Sequence

import numpy as np

from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.arrays import pool, running_max
from bayesjax.diagnostics.inputs import as_probabilities, map_draws


def quantiles(
    x: PyTree, probs: float | Sequence[float] = (0.025, 0.25, 0.5, 0.75, 0.975)
) -> PyTree:
    """Linearly interpolated quantiles, of shape (len(probs), ...), or (...) for one number."""
    levels = as_probabilities(probs, "quantiles: probs", max_ndim=1)
    return map_draws(lambda rows: sorted_quantiles(sort_draws(rows), levels), x, "quantiles", 1)


def central_interval(x: PyTree, prob: float = 0.95) -> PyTree:
    """The interval with equal mass in both tails, of shape (2, ...)."""
    mass = as_probabilities(prob, "central_interval: prob")
    ends = np.array([1 - mass, 1 + mass]) / 2
    return map_draws(
        lambda rows: sorted_quantiles(sort_draws(rows), ends), x, "central_interval", 1
    )


def hdi(x: PyTree, prob: float = 0.95) -> PyTree:
    """The shortest single interval that holds `prob` of the draws, of shape (2, ...)."""
    mass = float(as_probabilities(prob, "hdi: prob"))
    return map_draws(lambda rows: _shortest_interval(sort_draws(rows), mass), x, "hdi", 1)


def mode(x: PyTree) -> PyTree:
    """The most probable value of each parameter's marginal.

    Of whole numbers it is the commonest, and the least of any that tie. Of other draws it is the
    half-sample mode, found by keeping the shortest half over and over, which needs no bandwidth.
    """
    return map_draws(lambda rows: _mode(sort_draws(rows)), x, "mode", 1)


def sort_draws(rows: Array) -> Array:
    return namespace(rows).sort(pool(rows), axis=-1)


def sorted_quantiles(ordered: Array, probs: Sequence[float] | np.ndarray) -> Array:
    xp = namespace(ordered)
    position = np.asarray(probs) * (ordered.shape[1] - 1)
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    low, high = ordered[:, below], ordered[:, above]
    between = low + (high - low) * (position - below).astype(ordered.dtype)
    return _spread_nan(xp.where(low == high, low, between), ordered)


def _shortest_interval(ordered: Array, mass: float) -> Array:
    xp = namespace(ordered)
    size = ordered.shape[1]
    span = min(math.floor(mass * size), size - 1)
    start = xp.argmin(ordered[:, span:] - ordered[:, : size - span], axis=-1)
    ends = xp.take_along_axis(ordered, xp.stack([start, start + span], axis=-1), axis=-1)
    return _spread_nan(ends, ordered)


def _mode(ordered: Array) -> Array:
    xp, half = namespace(ordered), ordered
    while half.shape[1] > 2:
        kept = half.shape[1] // 2 + 1
        start = xp.argmin(half[:, kept - 1 :] - half[:, : 1 - kept], axis=-1, keepdims=True)
        half = xp.take_along_axis(half, start + xp.arange(kept), axis=-1)
    places = xp.arange(ordered.shape[1])
    repeats = places - running_max(places * (ordered != xp.roll(ordered, 1, axis=-1)))
    commonest = xp.take_along_axis(ordered, repeats.argmax(axis=-1, keepdims=True), axis=-1)
    is_whole = (ordered == xp.round(ordered)).all(axis=-1)
    return _spread_nan(xp.where(is_whole, commonest[:, 0], half.mean(axis=-1)), ordered)


def _spread_nan(values: Array, ordered: Array) -> Array:
    """A NaN sorts last, and spoils every result for its own parameter."""
    xp = namespace(ordered)
    return xp.where(xp.isnan(ordered[:, -1]), xp.nan, values.T).T
