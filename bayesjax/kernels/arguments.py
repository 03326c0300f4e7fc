"""Checks of the tuning values that kernel constructors share."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from bayesjax.arguments import in_range
from bayesjax.arrays import is_traced
from bayesjax.errors import ModelError
from bayesjax.kernels.base import LogDensity, as_pytree
from bayesjax.kernels.metrics import Diagonal, Metric


def function(name: str, value: Any, of: str = "the position") -> Callable[..., Any]:
    """A user's function, ready to ride in a kernel."""
    if not callable(value):
        raise ModelError(f"{name} is {value!r}; it must be a function of {of}.")
    return as_pytree(value)


def checked_metric(metric: Metric | None) -> Metric:
    if not isinstance(metric, Metric | None):
        raise ModelError(
            f"metric is of type {type(metric).__name__}; build one with bj.metrics.diagonal, "
            "bj.metrics.low_rank or bj.metrics.dense."
        )
    return metric or Diagonal(1.0)  # type: ignore[arg-type]


def per_coordinate(name: str, value: Any, positive: bool = True) -> Any:
    """One number, or one for each coordinate, from a vector or a pytree like the position."""
    leaves = jax.tree.leaves(value)
    if is_traced(leaves):
        flat = ravel_pytree(value)[0]
        return flat[0] if flat.size == 1 else flat
    numbers = np.concat([np.ravel(leaf) for leaf in leaves or [None]])
    is_finite = numbers.dtype.kind in "fiu" and numbers.size and np.isfinite(numbers).all()
    if not is_finite or (positive and numbers.min() <= 0):
        wanted = "positive and finite" if positive else "finite"
        raise ModelError(f"{name} is {value!r}; it must be {wanted}.")
    return float(numbers[0]) if numbers.size == 1 else numbers.astype(float)


def require_fit(name: str, value: Any, dimension: int) -> None:
    """Refuses a vector of tuning values that was made for another position."""
    if np.shape(value) not in ((), (1,), (dimension,)):
        raise ModelError(
            f"The {name} has {np.size(value)} coordinates and the position has {dimension}. "
            "Give one number, or one for each coordinate of one chain's flattened position."
        )


def hamiltonian_fields(
    logdensity: LogDensity, step_size: Any, metric: Metric | None, split: bool
) -> dict[str, Any]:
    """The checked fields of a `Hamiltonian`."""
    largest, wanted = (3.0, "an angle in (0, 3]") if split else (1e300, "positive and finite")
    return {
        "logdensity": function("logdensity", logdensity),
        "step_size": in_range("step_size", step_size, math.ulp(0), largest, wanted),
        "metric": checked_metric(metric),
        "split": split,
    }
