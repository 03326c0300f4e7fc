"""Tail probabilities in log space, and quantiles by search where they have no formula."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array
from bayesjax.distributions import ops

Tails = tuple[Array, Array]
"""log P(X <= x) and log P(X > x)."""

_erfc, _ndtri = map(ops.special, ("erfc", "ndtri"))

# Beyond this many standard deviations, the series for Mills' ratio is exact to 1e-12.
_FAR = 12.0
_LOG_TWO_PI = math.log(2 * math.pi)


def symmetric_tails(z: Array, log_far: Array) -> Tails:
    """The tails at `z` of a law symmetric about 0, from the one that lies beyond |z|."""
    log_near = ops.log1p(-ops.exp(log_far))
    return ops.where(z < 0, log_far, log_near), ops.where(z < 0, log_near, log_far)


def symmetric_quantile(distance: Callable, log_below: Array, log_above: Array) -> Array:
    """A quantile of a law symmetric about 0, from the `distance` that leaves a given log tail."""
    is_low = log_below < log_above
    size = distance(ops.where(is_low, log_below, log_above))
    return ops.where(is_low, -size, size)


def log_normal_below(z: Array) -> Array:
    """log P(Z < z) for z <= 0."""
    is_far = z < -_FAR
    near = ops.log(_erfc(ops.where(is_far, 0.0, z) * -math.sqrt(0.5)) / 2)
    square = ops.where(is_far, z, _FAR) ** 2
    return ops.where(is_far, _log_mills_ratio(square) - (square + _LOG_TWO_PI) / 2, near)


def _log_mills_ratio(square: Array) -> Array:
    inverse, series = 1 / square, 1.0
    for odd in range(15, 0, -2):
        series = 1 - odd * inverse * series
    return 0.5 * ops.log(inverse * series * series)


def normal_distance(log_tail: Array) -> Array:
    """The z with log P(Z > z) = `log_tail`, even where that probability would underflow."""
    edge = -(_FAR**2) / 2
    is_far = log_tail < edge
    near = -_ndtri(ops.exp(ops.where(is_far, -1.0, log_tail)))
    twice = -2 * ops.where(is_far, log_tail, edge) - _LOG_TWO_PI
    square = twice - ops.log(twice)
    for _ in range(2):  # Newton's steps
        square = square + (twice + 2 * _log_mills_ratio(square) - square) * square / (square + 1)
    return ops.where(is_far, ops.sqrt(square), near)


def _with_shape_derivatives(function: Callable, density: Callable, sign: float) -> Callable:
    """Make an incomplete gamma or beta function of (*shapes, x) differentiable any number of times.

    JAX lacks some derivatives in the shapes, so those are central differences of the log.
    """

    @jax.custom_jvp
    def logged(*args: Array) -> Array:
        return jnp.log(function(*args))

    def slope(position: int, args: tuple, result: Array) -> Array:
        if position == len(args) - 1:
            return sign * jnp.exp(density(*args) - result)
        size = args[position]
        step = jnp.minimum(size, jnp.sqrt(size)) * float(np.finfo(result.dtype).eps) ** (1 / 4) / 4
        up, down = (
            logged(*args[:position], size + shift, *args[position + 1 :]) for shift in (step, -step)
        )
        return (up - down) / (2 * step)

    def jvp(args: tuple, tangents: tuple) -> tuple[Array, Array]:
        result = logged(*args)
        change = jnp.zeros_like(result)
        for position, tangent in enumerate(tangents):
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero):
                rate = slope(position, args, result)
                change += jnp.where(jnp.isfinite(rate), rate, 0) * tangent
        return result, change

    logged.defjvp(jvp, symbolic_zeros=True)

    def call(*args: Array) -> Array:
        if not ops.in_jax(*args):
            return ops.log(function(*args))
        dtype = jnp.result_type(*args)
        return logged(*(jnp.asarray(arg, dtype) for arg in args))

    return call


def _gamma_density(a: Array, x: Array) -> Array:
    return (a - 1) * jnp.log(x) - x - ops.gammaln(a)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return (a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) - ops.log_beta(a, b)


_log_gamma_below = _with_shape_derivatives(ops.special("gammainc"), _gamma_density, 1)
_log_gamma_above = _with_shape_derivatives(ops.special("gammaincc"), _gamma_density, -1)
log_beta_below = _with_shape_derivatives(ops.special("betainc"), _beta_density, 1)


def gamma_tails(concentration: Array, x: Array) -> Tails:
    return _log_gamma_below(concentration, x), _log_gamma_above(concentration, x)


def beta_tails(a: Array, b: Array, x: Array, complement: Array) -> Tails:
    """`complement` is 1 - x, which the caller may know more precisely."""
    is_low = x * (a + b + 2) < a + 1
    first, second = ops.where(is_low, a, b), ops.where(is_low, b, a)
    outer = log_beta_below(first, second, ops.where(is_low, x, complement))
    inner = ops.log_complement(outer)
    return ops.where(is_low, outer, inner), ops.where(is_low, inner, outer)


def search_quantile(distribution: Any, log_below: Array, log_above: Array) -> Array:
    """The smallest float whose CDF reaches the target, by bisection on the floats' own bits.

    That takes one step for each bit, whatever the scale, and lands exactly on whole numbers.
    """
    shape = np.broadcast_shapes(np.shape(log_below), np.shape(log_above), distribution.batch_shape)
    problem = (distribution, log_below, log_above)
    if not ops.in_jax(*jax.tree.leaves(problem)):
        dtype = np.dtype(np.float64)
        bracket = _whole_line(shape, dtype)
        for step in range(64):
            bracket = _halve(distribution, log_below, log_above, dtype, step, bracket)
        return _from_rank(bracket[1], dtype) + 0.0
    dtype = jnp.result_type(log_below, distribution._dtype)
    law, below, above = jax.tree.map(ops.held_fixed, problem)
    halve = functools.partial(_halve, law, below, above, dtype)
    _, rank = lax.fori_loop(0, 8 * dtype.itemsize, halve, _whole_line(shape, dtype))
    value = _from_rank(rank, dtype)
    if distribution.is_discrete:
        # XLA takes subnormal numbers for zero, so a search for 0 can end just below it.
        return jnp.where(abs(value) < 0.5, 0, value)
    return _follow_root(value, *problem)


@jax.custom_jvp
def _follow_root(value: Array, distribution: Any, log_below: Array, log_above: Array) -> Array:
    """`value`, with the derivative that the implicit function theorem gives a quantile."""
    return value


@_follow_root.defjvp
def _follow_root_jvp(args: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, is_low = _follow_root(*args), args[2] < args[3]

    def shortfall(distribution: Any, log_below: Array, log_above: Array) -> Array:
        below, above = distribution.log_tails(value)
        return jnp.where(is_low, log_below - below, above - log_above)

    change = jax.jvp(shortfall, args[1:], tangents[1:])[1]
    return value, change * jnp.exp(jnp.minimum(args[2], args[3]) - args[1].log_prob(value))


def _whole_line(shape: ops.Shape, dtype: np.dtype) -> tuple[Array, Array]:
    top = np.array(np.inf, dtype).view(f"i{dtype.itemsize}")
    return np.full(shape, -top), np.full(shape, top)


def _halve(
    distribution: Any, log_below: Array, log_above: Array, dtype: np.dtype, _: Any, bracket: Any
) -> tuple[Array, Array]:
    low, high = bracket
    middle = (low >> 1) + (high >> 1) + (low & high & 1)
    below, above = distribution.log_tails(_from_rank(middle, dtype))
    is_low = log_below < log_above
    excess = ops.where(is_low, below - log_below, log_above - above)
    # At a jump, rounding must not push icdf(cdf(k)) on to k + 1.
    slack = 16 * np.finfo(dtype).eps if distribution.is_discrete else 0.0
    reached = excess >= -slack * ops.where(
        is_low, 1 - log_below, ops.minimum(ops.exp(-log_above), 1e3)
    )
    return ops.where(reached, low, middle), ops.where(reached, middle, high)


def _from_rank(rank: Array, dtype: np.dtype) -> Array:
    """The float that is `rank` floats away from zero."""
    size = abs(rank).view(dtype)
    return ops.where(rank < 0, -size, size)


def invert_smaller_tail(
    inverses: tuple[Callable, Callable], shapes: tuple, log_below: Array, log_above: Array
) -> np.ndarray:
    """A quantile from SciPy's `inverses` of the lower and the upper tail, each where precise."""
    *shapes_in_full, log_below, log_above = np.broadcast_arrays(*shapes, log_below, log_above)
    is_low, result = log_below < log_above, np.empty(log_below.shape)
    for inverse, side, logs in zip(
        inverses, (is_low, ~is_low), (log_below, log_above), strict=True
    ):
        result[side] = inverse(*(shape[side] for shape in shapes_in_full), np.exp(logs[side]))
    return result
