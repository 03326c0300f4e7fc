"""Importance weights: their effective sample size, and Pareto smoothing with its k-hat.

Smoothing follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), and the fit of the tail follows
Zhang and Stephens (2009). Draws lie along the first axis, and further axes are separate problems.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import in_range
from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics.blocks import map_parameters
from bayesjax.diagnostics.inputs import as_real_array
from bayesjax.errors import ModelError

MIN_TAIL = 5
# A weak prior steadies k-hat, as if this many more draws had shown this shape.
_PRIOR_DRAWS, _PRIOR_SHAPE = 10, 0.5
_FACTORS_PER_LOG = 8


class Smoothed(NamedTuple):
    log_weights: Array
    """Normalised: their exponentials sum to 1 over the draws."""
    k_hat: Array
    """The tail's shape: -inf if it is flat, inf if too short to fit, NaN for invalid weights."""


def weighted_ess(log_weights: Array) -> Array:
    """(Σw)² / Σw² over the first axis. The weights need no normalising; all zeros give 0."""
    log_weights = _as_log_weights(log_weights, "weighted_ess")
    xp = namespace(log_weights)
    with np.errstate(all="ignore"):
        top = xp.max(log_weights, axis=0)
        return ess_of_weights(xp.exp(log_weights - xp.where(top == -np.inf, 0, top)))


def ess_of_weights(weights: Array) -> Array:
    """`weighted_ess` for weights that are already out of log space."""
    xp = namespace(weights)
    squares = xp.sum(weights * weights, axis=0)
    return xp.sum(weights, axis=0) ** 2 / xp.where(squares == 0, 1, squares)


def k_hat_limit(num_draws: int) -> float:
    """The largest k-hat at which estimates from this many weights can be trusted."""
    return min(0.7, 1 - 1 / math.log10(max(num_draws, 2)))


def tail_length(num_draws: int, relative_efficiency: float = 1.0) -> int:
    """How many of the largest weights are smoothed."""
    return int(min(num_draws / 5, 3 * math.sqrt(num_draws / relative_efficiency)))


def pareto_smooth(log_weights: Array, relative_efficiency: float = 1.0) -> Smoothed:
    """Replace the largest weights by the quantiles of a generalised Pareto fit to them.

    `log_weights` has shape (draw, ...). `relative_efficiency` is the draws' ESS over their number;
    correlated draws get a longer tail. NumPy input compiles nothing.
    """
    log_weights = _as_log_weights(log_weights, "pareto_smooth")
    in_range("relative_efficiency", relative_efficiency, 1e-300, 1e300, "a positive number")

    def statistic(rows: Array) -> Array:
        smoothed, k_hat = smooth_rows(rows[:, 0], relative_efficiency)
        return namespace(rows).concat([smoothed, k_hat[:, None]], axis=1)

    both = map_parameters(statistic, log_weights[None])
    return Smoothed(both[:-1], both[-1])


def smooth_rows(rows: Array, relative_efficiency: float = 1.0) -> Smoothed:
    """`pareto_smooth` of float rows (problem, draw), unchecked, for use inside a block."""
    xp, draws = namespace(rows), rows.shape[1]
    length = tail_length(draws, relative_efficiency)
    with np.errstate(all="ignore"):
        rows = rows - xp.max(rows, axis=1, keepdims=True)
        k_hat = xp.full(len(rows), np.inf, rows.dtype)
        if length >= MIN_TAIL:
            places = np.arange(len(rows))[:, None], _largest(rows, length + 1)
            tail, k_hat = smooth_tail(rows[places])
            if xp is np:
                rows[places] = tail
            else:
                rows = rows.at[places].set(tail)
        total = xp.log(xp.sum(xp.exp(rows), axis=1, keepdims=True))
        rows -= total
    return Smoothed(rows, xp.where(xp.isnan(total[:, 0]), np.nan, k_hat))


def pareto_k_hat(log_weights: Array) -> Array:
    """The k-hat of `pareto_smooth`, which for one NumPy vector needs only the tail's values."""
    length = tail_length(len(log_weights))
    if namespace(log_weights) is jnp or log_weights.ndim > 1 or length < MIN_TAIL:
        return pareto_smooth(log_weights).k_hat
    tail = np.sort(np.partition(log_weights, -length - 1)[-length - 1 :]).astype(np.float64)
    with np.errstate(all="ignore"):
        return smooth_tail(tail[None] - tail[-1])[1][0] if np.isfinite(tail[-1]) else np.nan


def _largest(rows: Array, count: int) -> Array:
    """The columns of each row's `count` largest values, in rising order."""
    if namespace(rows) is jnp:
        return jax.lax.top_k(rows, count)[1][:, ::-1]
    columns = np.argpartition(rows, -count, axis=1)[:, -count:]
    order = np.argsort(np.take_along_axis(rows, columns, axis=1), axis=1)
    return np.take_along_axis(columns, order, axis=1)


def smooth_tail(tail: Array) -> tuple[Array, Array]:
    """New values and k-hat for rising log weights that start at the cutoff and end at 0."""
    xp, limits = namespace(tail), np.finfo(tail.dtype)
    cutoff = xp.exp(xp.maximum(tail[:, :1], math.log(limits.tiny)))
    excess = xp.maximum(xp.exp(tail) - cutoff, 0)
    # Weights that tie with the cutoff are no part of the tail.
    is_above = excess > 0
    count = xp.sum(is_above, axis=1, keepdims=True)
    first = tail.shape[1] - count
    quartile = xp.take_along_axis(excess, first + (count + 2) // 4 - 1, axis=1)
    count, first = count.astype(tail.dtype), first.astype(tail.dtype)
    shape, scale = _fit_pareto(excess[:, 1:], count, quartile)
    k_hat = (count * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (count + _PRIOR_DRAWS)
    k_hat = xp.where((count < MIN_TAIL) | xp.isnan(k_hat), np.inf, k_hat)
    k_hat = xp.where(tail[:, :1] > -math.sqrt(limits.eps), -np.inf, k_hat)

    levels = (xp.arange(tail.shape[1], dtype=tail.dtype) - first + 0.5) / count
    power = xp.where(k_hat == 0, limits.eps, k_hat)
    fitted = xp.log(cutoff + scale * xp.expm1(-power * xp.log1p(-levels)) / power)
    is_usable = xp.isfinite(k_hat) & (quartile < excess[:, -1:])
    return xp.where(is_above & is_usable, xp.minimum(fitted, 0), tail), k_hat[:, 0]


def _fit_pareto(excess: Array, count: Array, quartile: Array) -> tuple[Array, Array]:
    """Shape and scale, from the posterior mean of -shape/scale over a grid. Zeros do not count."""
    xp = namespace(excess)
    size = 30 + math.isqrt(excess.shape[1])
    offsets = (1 - np.sqrt(size / (np.arange(size) + 0.5))).astype(excess.dtype)
    rates = 1 / excess[:, -1:] + offsets / (3 * quartile)
    shapes = _sum_log_gaps(rates, excess) / count
    profile = count * (xp.log(-rates / shapes) - shapes)
    profile = xp.where(xp.isfinite(profile), profile, -np.inf)
    posterior = xp.exp(profile - xp.max(profile, axis=1, keepdims=True))
    rate = (xp.sum(posterior * rates, axis=1) / xp.sum(posterior, axis=1))[:, None]
    shape = xp.sum(xp.log1p(-rate * excess), axis=1, keepdims=True) / count
    return shape, -shape / rate


def _sum_log_gaps(rates: Array, excess: Array) -> Array:
    """Σ log(1 - rate · excess) over each row's excesses, for each of its rates."""
    xp = namespace(excess)
    if xp is np and not np.any(np.abs(rates) > 1e300 ** (1 / _FACTORS_PER_LOG)):
        # Logs are most of the cost, so take one for several factors while that cannot overflow.
        padded = np.pad(excess, ((0, 0), (0, -excess.shape[1] % _FACTORS_PER_LOG)))
        factors = np.einsum("pgi,pr->gpri", padded.reshape(len(rates), _FACTORS_PER_LOG, -1), rates)
        return np.log(np.subtract(1, factors, out=factors).prod(axis=0)).sum(axis=2)
    return xp.sum(xp.log1p(-rates[:, :, None] * excess[:, None, :]), axis=2)


def _as_log_weights(values: Any, caller: str) -> Array:
    array = as_real_array(values, f"{caller}: log_weights")
    if not array.ndim or not len(array):
        raise ModelError(
            f"{caller}: log_weights has shape {array.shape}. Pass one for each draw along the "
            "first axis."
        )
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array * 1.0
