"""The one integrator: half a kick, a drift and half a kick."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesjax.arrays import Array
from bayesjax.kernels.metrics import Metric

ValueAndGrad = Callable[[jax.Array], tuple[jax.Array, jax.Array]]


class Point(NamedTuple):
    """A point of phase space. `momentum` and `force` are in the metric's whitened coordinates."""

    position: jax.Array
    log_density: jax.Array
    gradient: jax.Array
    momentum: jax.Array
    force: jax.Array

    @property
    def energy(self) -> jax.Array:
        return 0.5 * jnp.sum(self.momentum * self.momentum) - self.log_density

    def reversed(self) -> "Point":
        return self._replace(momentum=-self.momentum)


class Stride(NamedTuple):
    """The coefficients of one step. Any pair is reversible and preserves volume."""

    kick: Array
    drift: Array


def stride(step_size: jax.Array, split: jax.Array) -> Stride:
    """Leapfrog's coefficients, or with `split` those that integrate a standard normal exactly.

    Split HMC rotates the whitened (position, momentum) by the angle ε, between half kicks with
    the residual force. With kicks of length tan(ε/2) the rotation and the Gaussian part of the
    kicks collapse into a plain drift of length sin ε. The Gaussian's centre drops out, and a
    flat tail is integrated exactly as well.
    """
    kick = jnp.tan(step_size / 2)
    return Stride(
        kick=jnp.where(split, kick, step_size / 2),
        drift=jnp.where(split, 2 * kick / (1 + kick * kick), step_size),
    )


def integrate(point: Point, stride: Stride, metric: Metric, value_and_grad: ValueAndGrad) -> Point:
    """One step, at the cost of one gradient."""
    momentum = point.momentum + stride.kick * point.force
    position = point.position + stride.drift * metric.velocity(momentum)
    log_density, gradient = value_and_grad(position)
    force = metric.force(gradient)
    return Point(position, log_density, gradient, momentum + stride.kick * force, force)
