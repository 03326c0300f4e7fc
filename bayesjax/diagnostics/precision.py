"""Effective sample sizes and standard errors."""

import math

import numpy as np

from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.arrays import (
    pool,
    rescale,
    running_max,
    split_chains,
)
from bayesjax.diagnostics.correlation import DIRECT_LAGS, mean_autocovariance
from bayesjax.diagnostics.inputs import map_draws
from bayesjax.diagnostics.intervals import sort_draws, sorted_quantiles
from bayesjax.diagnostics.ranks import Ranking

TAIL_PROBS = (0.05, 0.95)


def ess_bulk(x: PyTree) -> PyTree:
    """Effective sample size of the rank-normalised split chains (Vehtari et al., 2021).

    Like every ESS here it is positive, at most S log10(S) for S draws, and NaN for draws that
    hold a NaN or never move.
    """
    return map_draws(
        lambda rows: effective_size(Ranking(split_chains(rows)).scores()), x, "ess_bulk"
    )


def ess_tail(x: PyTree) -> PyTree:
    """The smaller effective sample size of the 5% and the 95% quantile."""
    return map_draws(lambda rows: tail_size(tail_indicators(rows, sort_draws(rows))), x, "ess_tail")


def ess_mean(x: PyTree) -> PyTree:
    """Effective sample size of the mean, from the split chains as they are."""
    return map_draws(_size_for_mean, x, "ess_mean")


def naive_se(x: PyTree) -> PyTree:
    """sd / sqrt(S): the standard error of the mean, were the S draws independent."""
    return map_draws(
        lambda rows: standard_deviation(rows) / math.sqrt(pool(rows).shape[1]), x, "naive_se", 2
    )


def mcse_mean(x: PyTree) -> PyTree:
    """sd / sqrt(ESS): the time-series (Monte Carlo) standard error of the mean."""
    return map_draws(standard_error, x, "mcse_mean")


def standard_deviation(rows: Array) -> Array:
    scaled, scale = rescale(rows)
    return scale * pool(scaled).std(axis=-1, ddof=1)


def standard_error(rows: Array) -> Array:
    return standard_deviation(rows) / _size_for_mean(rows) ** 0.5


def tail_indicators(rows: Array, ordered: Array) -> list[Array]:
    """For each tail quantile, split chains that are 1 at or below it and 0 above."""
    xp = namespace(rows)
    halves, largest = split_chains(rows), ordered[:, -1:]
    cuts = sorted_quantiles(ordered, TAIL_PROBS)
    # Nothing lies above a quantile that is the largest value, as with coin flips: cut below it.
    cuts = xp.where(cuts == largest, xp.nextafter(cuts, -xp.inf), cuts)
    return [(halves <= cut[:, None, None]).astype(rows.dtype) for cut in cuts.T]


def tail_size(indicators: list[Array]) -> Array:
    return namespace(indicators[0]).minimum(*map(effective_size, indicators))


def effective_size(rows: Array, between_chains: bool = True) -> Array:
    """ESS of well-scaled rows. With `between_chains` off, each chain keeps its own mean."""
    xp = namespace(rows)
    _, chains, draws = rows.shape
    means = rows.mean(axis=-1, keepdims=True)
    centred = rows - means
    between = means.var(axis=1, ddof=1) * between_chains
    # Most chains forget within a few lags. NumPy can look further for just the others.
    lags = min(draws, DIRECT_LAGS) if xp is np else draws
    time, is_complete = _correlation_time(centred, between, lags)
    if lags < draws and not is_complete.all():
        slow = ~is_complete
        time[slow], _ = _correlation_time(centred[slow], between[slow], draws)
    return chains * draws / xp.maximum(time, 1 / math.log10(chains * draws))


def _size_for_mean(rows: Array) -> Array:
    return effective_size(split_chains(rescale(rows)[0]))


def _correlation_time(centred: Array, between: Array, lags: int) -> tuple[Array, Array]:
    """Draws per independent draw, and whether `lags` lags were enough to tell."""
    xp = namespace(centred)
    draws = centred.shape[-1]
    covariance = mean_autocovariance(centred, lags)
    within = covariance[:, :1]
    correlation = 1 - (within * draws / (draws - 1) - covariance) / (within + between)
    correlation = xp.where(xp.arange(lags) == 0, 1, correlation)
    time, is_complete = _geyer_sum(correlation[:, : max(2, draws - 1)])
    moves = (within > xp.finfo(centred.dtype).eps * between)[:, 0]
    return xp.where(moves, time, xp.nan), is_complete | ~moves


def _geyer_sum(correlation: Array) -> tuple[Array, Array]:
    """Geyer's initial monotone sequence: sum pairs of lags for as long as they are positive."""
    xp = namespace(correlation)
    count = correlation.shape[1] // 2
    even = correlation[:, : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    falling = -running_max(-pairs)
    stop = xp.sum(falling[:, :-1] > 0, axis=-1, keepdims=True)
    total = xp.sum(xp.where(xp.arange(count) < stop, falling, 0), axis=-1)
    # Half of the next pair lowers the variance of the estimate for antithetic chains.
    extra = xp.take_along_axis(xp.where((even > 0) | (pairs >= 0), even, 0), stop, axis=-1)
    return 2 * total - 1 + extra[:, 0], falling[:, -1] <= 0
