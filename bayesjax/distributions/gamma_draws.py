"""Exact gamma draws by Marsaglia and Tsang's method."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bayesjax.arrays import Array
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.uniform_draws import until_accepted


def log_gamma(key: jax.Array, concentration: Array, shape: Shape, dtype: Any = float) -> jax.Array:
    """The logs of Gamma(concentration, 1) draws of the given shape. They never underflow."""
    a = lax.stop_gradient(jnp.asarray(concentration, dtype))
    return until_accepted(key, _propose, 3, (a,), shape, a.dtype)


def gamma(key: jax.Array, concentration: Array, shape: Shape, dtype: Any = float) -> jax.Array:
    """Gamma(concentration, 1) draws of the given shape."""
    return exp_above_zero(log_gamma(key, concentration, shape, dtype))


def exp_above_zero(logs: jax.Array) -> jax.Array:
    """exp(logs), kept among the positive finite floats so that it stays inside an open support."""
    limits = jnp.finfo(logs.dtype)
    return jnp.clip(jnp.exp(logs), limits.tiny, limits.max)


def _propose(uniforms: jax.Array, a: jax.Array) -> tuple[jax.Array, jax.Array]:
    d = jnp.where(a < 1, a + 1, a) - 1 / 3
    z = math.sqrt(2) * lax.erf_inv(2 * uniforms[0] - 1)
    t = z * lax.rsqrt(9 * d)
    log_v = 3 * jnp.log1p(t)
    rejected = (t <= -1) | (jnp.log(uniforms[1]) > z * z / 2 + d * (log_v - jnp.expm1(log_v)))
    return jnp.log(d) + log_v + jnp.where(a < 1, jnp.log(uniforms[2]) / a, 0), rejected
