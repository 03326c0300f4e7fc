"""Exact Poisson, binomial and multinomial draws, at any mean and in either float width.

Small means use inversion, and the rest Hörmann's transformed rejection (1993). Its test compares
log masses, written here so that nothing cancels at a large mean. NaN in gives NaN out.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arrays import Array
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.uniform_draws import open_uniform, until_accepted

# The rejection method's constants hold from this mean.
_LARGE_MEAN = 10.0
_STEPS_PER_TRIP = 4
_STIRLING_ERRORS = np.array(
    [math.lgamma(m) - (m - 0.5) * math.log(m) + m - math.log(math.tau) / 2 for m in range(1, 17)]
)


def poisson(key: jax.Array, rate: Array, shape: Shape, dtype: Any) -> jax.Array:
    rate = lax.stop_gradient(jnp.asarray(rate, dtype))
    is_large = rate >= _LARGE_MEAN
    small = jnp.where(is_large, 0, rate)
    counts = _by_size(
        is_large,
        lambda: _invert(key, jnp.exp(-small), lambda count: small / count, shape),
        lambda: until_accepted(key, _propose_poisson, (jnp.where(is_large, rate, np.nan),), shape),
    )
    return jnp.where(rate == np.inf, rate, jnp.where(rate >= 0, counts, np.nan))


def binomial(
    key: jax.Array, total_count: Array, probs: Array, complement: Array, shape: Shape, dtype: Any
) -> jax.Array:
    """`complement` is 1 - probs, which the caller may know more precisely."""
    total, probs, complement = (
        lax.stop_gradient(jnp.asarray(x, dtype)) for x in (total_count, probs, complement)
    )
    rarer = jnp.minimum(probs, complement)
    is_large = total * rarer >= _LARGE_MEAN
    small, large = jnp.where(is_large, 0, rarer), jnp.where(is_large, rarer, np.nan)
    first, odds = jnp.exp(total * jnp.log1p(-small)), small / (1 - small)
    counts = _by_size(
        is_large,
        lambda: _invert(key, first, lambda count: odds * (total - count + 1) / count, shape),
        lambda: until_accepted(key, _propose_binomial, (total, large), shape),
    )
    counts = jnp.where(probs > complement, total - counts, counts)
    return jnp.where((rarer >= 0) & (total >= 0), counts, np.nan)


def multinomial(
    key: jax.Array, total_count: Array, probs: Array, shape: Shape, dtype: Any
) -> jax.Array:
    """Each category in turn takes a binomial share of what is left."""
    probs = jnp.moveaxis(jnp.asarray(probs, dtype), -1, 0)
    onwards = lax.cumsum(probs, reverse=True)

    def take(left: jax.Array, step: tuple) -> tuple[jax.Array, jax.Array]:
        index, prob, later = step
        whole = jnp.where(prob + later == 0, 1, prob + later)
        count = binomial(streams.fold(key, index), left, prob / whole, later / whole, shape, dtype)
        return left - count, count

    indices = jnp.arange(len(probs) - 1)
    start = jnp.broadcast_to(jnp.asarray(total_count, dtype), shape)
    left, counts = lax.scan(take, start, (indices, probs[:-1], onwards[1:]))
    return jnp.moveaxis(jnp.concat([counts, left[None]]), 0, -1)


def _by_size(is_large: jax.Array, small: Callable, large: Callable) -> jax.Array:
    """Each method runs only if some entry needs it."""
    kind = jax.eval_shape(small)
    nothing = lambda: jnp.zeros(kind.shape, kind.dtype)  # noqa: E731
    return jnp.where(
        is_large, lax.cond(is_large.any(), large, nothing), lax.cond(is_large.all(), nothing, small)
    )


def _invert(key: jax.Array, first: jax.Array, ratio: Callable, shape: Shape) -> jax.Array:
    """Count up from the mass `first` at 0; `ratio(k)` is the mass at k over that at k - 1."""
    level = open_uniform(key, shape, first.dtype)
    # Rounding may keep the running total below the level for ever.
    negligible = np.finfo(first.dtype).eps / 100

    def is_short(mass: jax.Array, total: jax.Array) -> jax.Array:
        return (total < level) & (mass > negligible)

    def advance(state: tuple) -> tuple:
        count, mass, total, result = state
        for _ in range(_STEPS_PER_TRIP):
            count += 1
            mass, was_short = mass * ratio(count), is_short(mass, total)
            total, result = total + mass, result + (was_short & (mass > 0))
        return count, mass, total, result

    start = (jnp.zeros((), first.dtype), first, first, jnp.zeros(shape, first.dtype))
    return lax.while_loop(lambda state: is_short(*state[1:3]).any(), advance, start)[3]


def _propose_poisson(u: jax.Array, v: jax.Array, rate: jax.Array) -> tuple[jax.Array, jax.Array]:
    width = 0.931 + 2.53 * jnp.sqrt(rate)
    count, slope = _transform(u, rate + 0.43, width, 0.02483 * width - 0.059)
    height = v * (1.1239 + 1.1328 / (width - 3.4)) / slope
    is_sure = (abs(u - 0.5) <= 0.43) & (v <= 0.9277 - 3.6224 / (width - 2))
    return count, ~is_sure & ((count < 0) | (height > jnp.exp(_log_poisson(count, rate))))


def _propose_binomial(
    u: jax.Array, v: jax.Array, total: jax.Array, probs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    mean = total * probs
    spread = jnp.sqrt(mean * (1 - probs))
    width = 1.15 + 2.53 * spread
    count, slope = _transform(u, mean + 0.5, width, 0.0248 * width + 0.01 * probs - 0.0873)
    height = v * (2.83 + 5.1 / width) * spread / slope

    def log_mass(count: jax.Array) -> jax.Array:
        # Up to a constant, successes and failures are independent Poisson counts.
        return _log_poisson(count, mean) + _log_poisson(total - count, total - mean, mean - count)

    is_sure = (abs(u - 0.5) <= 0.43) & (v <= 0.92 - 4.2 / width)
    too_high = height > jnp.exp(log_mass(count) - log_mass(jnp.floor(mean + probs)))
    return count, ~is_sure & ((count < 0) | (count > total) | too_high)


def _transform(
    u: jax.Array, centre: jax.Array, width: jax.Array, tail: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The proposed count, and its derivative in `u` before rounding down."""
    edge, whole = jnp.minimum(u, 1 - u), jnp.floor(centre)
    offset = (2 * tail / edge + width) * (u - 0.5) + (centre - whole)
    return whole + jnp.floor(offset), tail / edge**2 + width


def _log_poisson(count: jax.Array, rate: jax.Array, excess: Array = None) -> jax.Array:
    """The log mass, through Stirling's formula. `excess` is count - rate, if better known."""
    size, gap = count + 1, (count - rate if excess is None else excess) + 1
    square = 1 / size**2
    series = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / size
    listed = jnp.take(_STIRLING_ERRORS.astype(size.dtype), count.astype(np.int32), mode="clip")
    error = jnp.where(count < len(_STIRLING_ERRORS), listed, series)
    return gap - (count + 0.5) * jnp.log1p(gap / rate) - jnp.log(math.tau * rate) / 2 - error
