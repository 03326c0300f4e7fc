"""Sets that parameters live in, each with a smooth map from unconstrained space onto it.

The maps use the array API, so JAX traces them inside a density and NumPy runs them on the draws.
Vector and matrix constraints act on the last one or two axes; any axes before are a batch.
"""

import jax
import numpy as np
from numpy.typing import ArrayLike

from bayesjax.arrays import Array
from bayesjax.distributions.ops import Shape as Shape
from bayesjax.distributions.ops import in_jax
from bayesjax.distributions.scalar_sets import (
    Constraint,
    HalfLine,
    Interval,
    positive,
    real,
    show,
    unit_interval,
)
from bayesjax.distributions.shaped_sets import (
    corr_cholesky,
    cov_cholesky,
    ordered,
    positive_ordered,
    simplex,
)
from bayesjax.errors import ModelError

__all__ = [
    "Constraint",
    "corr_cholesky",
    "cov_cholesky",
    "greater_than",
    "interval",
    "less_than",
    "ordered",
    "positive",
    "positive_ordered",
    "real",
    "simplex",
    "unit_interval",
]


def greater_than(low: ArrayLike) -> Constraint:
    """Values above `low`: a number, or an array that broadcasts to the parameter."""
    return HalfLine(_as_bound(low), above=True)


def less_than(high: ArrayLike) -> Constraint:
    """Values below `high`: a number, or an array that broadcasts to the parameter."""
    return HalfLine(_as_bound(high), above=False)


def interval(low: ArrayLike, high: ArrayLike) -> Constraint:
    """Values between `low` and `high`: numbers, or arrays that broadcast to the parameter."""
    result = Interval(_as_bound(low), _as_bound(high))
    try:
        np.broadcast_shapes(np.shape(result.low), np.shape(result.high))
    except ValueError:
        raise ModelError(f"The bounds of {result} have shapes that do not broadcast.") from None
    if not (in_jax(result.low, result.high) or np.all(result.low < result.high)):
        raise ModelError(f"{result} is empty. Every lower bound must be below its upper bound.")
    return result


def _as_bound(value: ArrayLike) -> Array:
    if isinstance(value, jax.core.Tracer):
        return value
    bound = np.array(value, dtype=np.float64)
    if not np.isfinite(bound).all():
        raise ModelError(
            f"A bound must be finite, and this one is {show(bound)}. For a parameter bounded on "
            "one side only, use greater_than(low) or less_than(high)."
        )
    return bound if bound.ndim else float(bound)
