"""Reading and checking the priors and observations of the closed-form updates."""

import math
from typing import Any

import numpy as np

from bayesjax.arrays import Array
from bayesjax.distributions import ops, parameters
from bayesjax.distributions.scalar_sets import Constraint, real
from bayesjax.errors import ModelError


def require_family(prior: Any, *families: type) -> Any:
    if not isinstance(prior, families):
        names = " or ".join(family.__name__ for family in families)
        raise ModelError(f"prior is {prior!r:.80}; the conjugate prior here is {names}.")
    return prior


def read(name: str, value: Any, allowed: Constraint | None = None) -> Array:
    array = parameters.as_floats(name, value)
    if not ops.in_jax(array):
        array = np.asarray(array, np.float64)
        if allowed:
            parameters.require(name, array, allowed.contains(array), allowed.requirement)
    return array


def observations(
    prior: Any, family: type, y: Any, allowed: Constraint, event_ndim: int = 0
) -> Array:
    """`y`, with the observations along a first axis that lies before the prior's batch."""
    require_family(prior, family)
    y = read("y", y, allowed)
    y = y[None] if y.ndim <= event_ndim else y
    wanted = prior.shape if event_ndim else prior.batch_shape
    if y.shape[y.ndim - len(wanted) :] != wanted or y.ndim <= len(wanted):
        raise ModelError(
            f"y has shape {y.shape}; it must have an axis of observations, and end with the "
            f"prior's shape {wanted}."
        )
    return y


def per_observation(name: str, value: Any, y: Array, domain: parameters.Domain) -> Array:
    value = parameters.as_floats(name, value)
    value = value.astype(np.float64) if isinstance(value, np.ndarray) else value
    sizes = zip(reversed(np.shape(value)), reversed(y.shape), strict=False)
    if np.ndim(value) > y.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ModelError(f"{name} has shape {np.shape(value)}; it must broadcast to y's {y.shape}.")
    parameters.require(name, value, domain.holds(value), domain.wanted)
    return value


def sum_over(value: Array, y: Array) -> Array:
    """The sum over the observations of a value that broadcasts to them."""
    return ops.broadcast(value, y.shape).sum(axis=0) if np.ndim(value) else value * len(y)


def regression_data(design: Any, y: Any) -> tuple[Array, Array]:
    design, y = read("design", design), read("y", y)
    if design.ndim != 2 or y.shape != design.shape[:1]:
        raise ModelError(
            f"design has shape {design.shape} and y {y.shape}; they must be (observations, "
            "coefficients) and (observations,)."
        )
    return design, y


def regression_prior(prior: Any, size: int) -> tuple[Array, Array, Array, Array]:
    """The fields of a `NormalInverseGamma`. Those of the usual types skip its slower checks."""
    loc, precision, *scalars = prior
    arrays = ((loc, (size,)), (precision, (size, size)))
    if (
        all(type(x) is np.ndarray and (x.shape, x.dtype) == (s, np.float64) for x, s in arrays)
        and all(isinstance(x, float | int) and 0 < x < math.inf for x in scalars)
        and precision.tobytes() == precision.T.tobytes()
    ):
        return loc, precision, float(scalars[0]), float(scalars[1])
    normal, variance = prior.given(1.0), prior.variance
    if normal.batch_shape or variance.batch_shape:
        raise ModelError("prior is a batch; it must be one distribution. For many, use jax.vmap.")
    if normal.shape != (size,):
        raise ModelError(f"prior has shape {normal.shape}, but there are {size} coefficients.")
    fields = normal.loc, normal.precision_matrix, variance.concentration, variance.rate
    return tuple(read("prior", field) for field in fields)


def gram_matrix(scaled: Array, design: Array) -> Array:
    """scaledᵀ scaled. It shows any bad entry of the design, which saves a pass to look for one."""
    with np.errstate(all="ignore"):
        gram = scaled.T @ scaled
    if not (ops.in_jax(gram) or np.isfinite(gram).all()):
        read("design", design, real)
    return gram
