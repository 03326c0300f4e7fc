"""Gaussian kernel density estimates, summed exactly and a few queries at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, even_length, namespace
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.numerics.calls import alike, evaluate, with_sizes
from bayesjax.numerics.inputs import (
    as_covariance,
    as_finite,
    as_floats,
    as_points,
    as_sample,
    as_shares,
    require,
    require_shape,
)
from bayesjax.numerics.logs import log_sum, safe_log

_PAIRS_A_TILE = 2**16  # these fit in a core's cache
_UNROLLED_COORDINATES = 16
_RULES = {
    "scott": lambda count, dimension: count ** (-1 / (dimension + 4)),
    "silverman": lambda count, dimension: (count * (dimension + 2) / 4) ** (-1 / (dimension + 4)),
}


@pytree_dataclass
class KernelDensity:
    """A normal density around each point. Calling it gives the density."""

    points: Array
    """(n,) or (n, dimension)"""
    weights: Array
    factor: Array
    """The lower Cholesky factor of the kernel's covariance."""

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T

    @property
    def bandwidth(self) -> Array:
        """The kernel's standard deviation along each coordinate."""
        return (self.covariance.diagonal() ** 0.5).reshape(self.points.shape[1:])[()]

    def log_prob(self, x: Any) -> Array:
        """Accurate in the far tails too. Time is O(points × queries), and memory their sum."""
        queries, shape = as_points(as_floats("x", x), self.points.shape[1:])
        return evaluate(_log_density, self, queries).reshape(shape)[()]

    def __call__(self, x: Any) -> Array:
        log_density = self.log_prob(x)
        return namespace(log_density).exp(log_density)

    def sample(self, key: Any, num_draws: int) -> Array:
        count = whole_number("num_draws", num_draws, 1)
        return evaluate(with_sizes(_draw, count), self, as_key(key))


def kde(x: Any, bandwidth: Any = "scott", *, weights: Any = None) -> KernelDensity:
    """The Gaussian kernel density estimate of `x`, of shape (n,) or (n, dimension).

    `bandwidth` is the kernel's standard deviation in the units of `x` (one, or one a coordinate),
    or its covariance matrix. The rules "scott" and "silverman" shrink the covariance of `x`.
    """
    x = as_sample("x", x).copy()
    count = len(x)
    shares = (
        np.full(count, 1 / count) if weights is None else as_shares("weights", weights, (count,))
    )
    x, shares = alike(x, shares)
    rows = x.reshape(count, -1)
    if isinstance(bandwidth, str):
        covariance = _by_rule(bandwidth, rows, shares)
    else:
        covariance = _as_given(bandwidth, rows.shape[1])
    return KernelDensity(*alike(x, shares, _cholesky(covariance)))


def _by_rule(rule: str, rows: Array, shares: Array) -> Array:
    if rule not in _RULES:
        raise ModelError(f"bandwidth is {rule!r}; it must be 'scott', 'silverman' or a number.")
    # Subtracting a row first leaves exact zeros where the data are constant.
    centred = rows - rows[shares.argmax()]
    centred = centred - shares @ centred
    crowding = shares @ shares
    scatter = (centred.T * shares) @ centred / namespace(crowding).maximum(1 - crowding, 1e-30)
    return scatter * _RULES[rule](1 / crowding, rows.shape[1]) ** 2


def _as_given(bandwidth: Any, dimension: int) -> Array:
    width = as_finite("bandwidth", bandwidth)
    shapes = [(), (dimension,), (dimension, dimension)]
    require_shape("bandwidth", width, shapes, "standard deviations, or a covariance")
    if width.ndim == 2:
        return as_covariance("bandwidth", width)
    if isinstance(width, np.ndarray):
        require("bandwidth", width, width > 0, "it must be positive")
    return width**2 * namespace(width).eye(dimension, dtype=width.dtype)


def _cholesky(covariance: Array) -> Array:
    if not isinstance(covariance, np.ndarray):
        return jnp.linalg.cholesky(covariance)
    if covariance.size == 1 and covariance[0, 0] > 0:
        return np.sqrt(covariance)
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        factor = np.zeros_like(covariance)
    if not (factor.diagonal() ** 2 > 1e-13 * covariance.diagonal()).all():
        raise ModelError(
            "The kernel has no width in some direction: x is constant there, or has too few rows. "
            "Pass a positive number as bandwidth. The shape of x must be (n, dimension)."
        )
    return factor


def _log_density(estimate: KernelDensity, queries: jax.Array) -> jax.Array:
    count, dimension = len(estimate.points), len(estimate.factor)
    rows = estimate.points.reshape(count, dimension)
    centre = estimate.weights @ rows

    def whiten(x: jax.Array) -> jax.Array:
        """One row a coordinate, in units where the kernel is exp(-distance²)."""
        if dimension == 1:
            return (x - centre).T / (estimate.factor * 2**0.5)
        return jax.scipy.linalg.solve_triangular(
            estimate.factor * 2**0.5, (x - centre).T, lower=True
        )

    sums = _log_sums(whiten(rows), estimate.weights, whiten(queries).T)
    volume = jnp.log(estimate.factor.diagonal()).sum() + dimension * float(np.log(2 * np.pi)) / 2
    is_far = jnp.isinf(queries).any(1) & ~jnp.isnan(queries).any(1)
    return jnp.where(is_far, -jnp.inf, sums - volume)


def _log_sums(points: jax.Array, weights: jax.Array, queries: jax.Array) -> jax.Array:
    """`points` has one row a coordinate, and `queries` one row a query."""
    dimension, count = points.shape
    is_wide, lengths = dimension > _UNROLLED_COORDINATES, (points**2).sum(0)

    def distances(tile: jax.Array) -> Array:
        if is_wide:
            return lengths - 2 * tile @ points + (tile**2).sum(1, keepdims=True)
        return sum((points[i] - tile[:, i, None]) ** 2 for i in range(dimension))

    @jax.checkpoint  # or a gradient would keep every pair
    def at(tile: jax.Array) -> jax.Array:
        sums = jnp.exp(-distances(tile)) @ weights
        # Only a query far from every point needs the slower sum in logs.
        return lax.cond(
            jnp.all(sums > jnp.finfo(sums.dtype).tiny ** 0.5),
            lambda: safe_log(sums),
            lambda: log_sum(safe_log(weights) - distances(tile)),
        )

    length = even_length(len(queries), max(_PAIRS_A_TILE // count, 32 if is_wide else 4))
    tiles = jnp.pad(queries, ((0, -len(queries) % length), (0, 0))).reshape(-1, length, dimension)
    return lax.map(at, tiles).reshape(-1)[: len(queries)]


def _draw(count: int, estimate: KernelDensity, key: jax.Array) -> jax.Array:
    choice_key, noise_key = jax.random.split(key)
    centres = jax.random.choice(choice_key, estimate.points, (count,), p=estimate.weights)
    noise = jax.random.normal(noise_key, (count, len(estimate.factor)), centres.dtype)
    return centres + (noise @ estimate.factor.T).reshape(centres.shape)
