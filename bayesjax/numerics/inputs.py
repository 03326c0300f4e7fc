"""Checks of arrays that may be traced. Shapes are always checked, and values where known."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, is_floating, is_real, is_traced, to_array
from bayesjax.errors import ModelError
from bayesjax.trees import entry_name

# Wide enough for probabilities that were computed in float32.
_SUM_TOLERANCE = 1e-5


def as_floats(name: str, value: Any) -> Array:
    """`value` in float64 NumPy, with NaN where entries are missing, unless it is traced."""
    if type(value) in (np.ndarray, float) and (plain := np.asarray(value)).dtype == np.float64:
        return plain
    return copied_floats(name, value)


def copied_floats(name: str, value: Any) -> Array:
    """`as_floats`, never sharing the caller's array: for a result that keeps it."""
    array = to_array(list(value) if isinstance(value, tuple) else value)
    if array is not None and is_real(array):
        return array.astype(np.float64, copy=False)
    if is_traced(value):
        traced = jnp.asarray(value)
        return traced if is_floating(traced) else traced * 1.0
    raise ModelError(f"{name} is {value!r:.60}; it must be a rectangular array of real numbers.")


def require(name: str, array: Array, holds: Array, wanted: str) -> None:
    """Raises on the first entry of a NumPy `array` at which `holds` is false."""
    if not (np.count_nonzero(holds) == holds.size if holds.ndim else holds):
        index = tuple(np.argwhere(~holds)[0]) if array.ndim else ()
        raise ModelError(f"{entry_name(name, index)} is {array[index]:g}; {wanted}.")


def as_finite(name: str, value: Any) -> Array:
    array = as_floats(name, value)
    if isinstance(array, np.ndarray) and (array.ndim or not math.isfinite(array)):
        require(name, array, np.isfinite(array), "it must be finite. Drop or fill such entries")
    return array


def as_sample(name: str, value: Any) -> Array:
    """Finite observations of shape (n,) or (n, dimension)."""
    array = as_finite(name, value)
    if array.ndim not in (1, 2) or not array.size:
        raise ModelError(f"{name} has shape {array.shape}; it must be (n,) or (n, dimension).")
    return array


def as_points(value: Array, event_shape: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """Points at which to evaluate a density, one a row, and the shape of the answer."""
    if event_shape and value.shape[-1:] != event_shape:
        raise ModelError(
            f"x has shape {value.shape}; its last axis must hold the {event_shape[0]} coordinates "
            "of a point."
        )
    return value.reshape(-1, *(event_shape or (1,))), value.shape[: value.ndim - len(event_shape)]


def as_non_negative(name: str, value: Any) -> Array:
    array = as_floats(name, value)
    if isinstance(array, np.ndarray):
        require(name, array, (array >= 0) & (array < np.inf), "it must be finite and at least 0")
    return array


def as_log_weights(name: str, value: Any) -> Array:
    array = as_floats(name, value)
    if isinstance(array, np.ndarray):
        wanted = "it must be finite or -inf. Use 0 for an observation that is missing"
        require(name, array, array < np.inf, wanted)
    return array


def as_law(
    name: str, value: Any, axis: int | tuple[int, ...] = -1, shape: tuple[int, ...] | None = None
) -> Array:
    """Probabilities that sum to 1 over `axis`. Known ones are rid of their rounding error."""
    array = as_floats(name, value)
    if shape is not None:
        require_shape(name, array, [shape], "one probability an outcome")
    if not array.ndim or not array.shape[-1]:
        raise ModelError(f"{name} has shape {array.shape}; it must list probabilities.")
    if not isinstance(array, np.ndarray):
        return array
    if not array.min(initial=0) >= 0:
        as_non_negative(name, array)
    totals = array.sum(axis, keepdims=True)
    holds = abs(totals - 1) <= _SUM_TOLERANCE
    if np.count_nonzero(holds) < holds.size:
        wanted = "probabilities must sum to 1. Divide by their sum, or check the order of the axes"
        require(f"The sum of {name}", totals.squeeze(axis), holds.squeeze(axis), wanted)
    return array / totals


def as_shares(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Weights of observations, scaled to sum to 1."""
    weights = as_non_negative(name, value)
    require_shape(name, weights, [shape], "one weight an observation")
    if isinstance(weights, np.ndarray) and not weights.any():
        raise ModelError(f"{name} are all 0; at least one must be positive.")
    weights = weights / weights.max()
    return weights / weights.sum()


def as_covariance(name: str, matrix: Array) -> Array:
    """`matrix`, if it is symmetric and has no negative eigenvalue, at any mix of scales."""
    if not isinstance(matrix, np.ndarray):
        return matrix
    variances = np.diagonal(matrix, axis1=-2, axis2=-1)
    require(f"The diagonal of {name}", variances, variances >= 0, "a variance is at least 0")
    if np.count_nonzero(matrix) == np.count_nonzero(variances):
        return matrix
    scales = np.sqrt(np.where(variances > 0, variances, 1))
    scaled = matrix / scales[..., None] / scales[..., None, :]
    require(name, matrix, abs(scaled - scaled.mT) < 1e-6, "a covariance must be symmetric")
    if np.linalg.eigvalsh(scaled).min() < -1e-6:
        raise ModelError(
            f"{name} has the eigenvalue {np.linalg.eigvalsh(matrix).min():g}; a covariance has "
            "none below 0. Keep each correlation within -1 and 1."
        )
    return (matrix + matrix.mT) / 2


def require_shape(name: str, array: Array, shapes: list[tuple[int, ...]], meaning: str) -> None:
    if array.shape not in shapes:
        allowed = " or ".join(map(str, shapes))
        raise ModelError(f"{name} has shape {array.shape}; it must have {allowed}: {meaning}.")


def require_room(what: str, entries: int, remedy: str, limit: int = 2**28) -> None:
    if entries > limit:
        raise ModelError(
            f"{what} would hold {entries:,} numbers; the limit is {limit:,}. {remedy}."
        )
