"""A Gaussian over the flattened position: an ellipse's prior, or the hot end of a ladder."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from bayesjax.arrays import Array, PyTree
from bayesjax.kernels.arguments import per_coordinate, require_fit
from bayesjax.kernels.base import in_width, pytree_dataclass
from bayesjax.kernels.metrics import Dense, Diagonal, dense


@pytree_dataclass
class Gaussian:
    """The covariance is `L Lᵀ` for the factor `L` of `metric`."""

    mean: Array
    metric: Diagonal | Dense
    inverse_factor: Array = None
    """Of a dense metric, kept because a triangular solve would slow the whole loop."""

    def check_fits(self, dimension: int) -> None:
        require_fit("mean", self.mean, dimension)
        require_fit("covariance", self.metric.scale, dimension)

    def centre(self, dtype: Any) -> jax.Array:
        return jnp.asarray(self.mean, dtype)

    def colour(self, whitened: jax.Array) -> jax.Array:
        """The offset from the mean that a standard normal vector stands for."""
        return in_width(self.metric, whitened.dtype).velocity(whitened)

    def whiten(self, flat: jax.Array) -> jax.Array:
        scaled = (flat - self.centre(flat.dtype)) / jnp.asarray(self.metric.scale, flat.dtype)
        if self.inverse_factor is None:
            return scaled
        return jnp.dot(jnp.asarray(self.inverse_factor, flat.dtype), scaled, precision="highest")

    def log_kernel(self, position: PyTree) -> jax.Array:
        """The log density without its constant."""
        return -0.5 * jnp.sum(self.whiten(ravel_pytree(position)[0]) ** 2)


def gaussian(mean: Any, covariance: Any) -> Gaussian:
    """From a covariance matrix, or from variances as a number, a vector or a pytree."""
    mean = per_coordinate("mean", mean, positive=False)
    is_nested = isinstance(covariance, list) and all(isinstance(row, list) for row in covariance)
    if not (is_nested or getattr(covariance, "ndim", 0) == 2):
        return Gaussian(mean, Diagonal(per_coordinate("covariance", covariance) ** 0.5))
    metric = dense(covariance)
    identity = np.eye(metric.scale.size, dtype=metric.factor.dtype)
    inverse = jax.lax.linalg.triangular_solve(metric.factor, identity, left_side=True, lower=True)
    return Gaussian(mean, metric, inverse)
