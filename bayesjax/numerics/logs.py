"""Log-space arithmetic, in NumPy or JAX, whose derivatives stay finite at probability zero."""

import numpy as np
from jax import lax

from bayesjax.arrays import Array, is_tracer, namespace


def safe_log(x: Array) -> Array:
    xp = namespace(x)
    if xp is np:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(x))
    return xp.where(x == 0, -xp.inf, xp.log(xp.where(x == 0, 1, x)))


def or_zero(log_x: Array) -> Array:
    """A shift that can be subtracted from -inf."""
    xp = namespace(log_x)
    return xp.where(log_x == -xp.inf, 0, log_x)


def log_sum(log_x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """log Σ exp. The shift cancels, so no derivative passes through it."""
    xp = namespace(log_x)
    top = (lax.stop_gradient(log_x) if is_tracer(log_x) else log_x).max(axis, keepdims=True)
    shift = xp.where(xp.isfinite(top), top, 0)
    return safe_log(xp.exp(log_x - shift).sum(axis)) + shift.squeeze(axis)


def pick(weights: Array, uniform: Array) -> Array:
    """The index on the last axis at which the running total passes `uniform` of the whole."""
    xp = namespace(weights)
    totals = xp.cumsum(weights, -1)
    return xp.argmax((totals > uniform[..., None] * totals[..., -1:]) & (weights > 0), -1)
