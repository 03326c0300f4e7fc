"""Terms of a log density that several models share."""

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jax.typing import ArrayLike


def normal(value: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> jax.Array:
    """The summed log density of independent normal values."""
    return jnp.sum(stats.norm.logpdf(value, loc, scale))


def half_normal_on_log(log_value: jax.Array, scale: float) -> jax.Array:
    """A half-normal prior on `exp(log_value)`, with its Jacobian, up to a constant."""
    return jnp.sum(log_value - 0.5 * (jnp.exp(log_value) / scale) ** 2)


def half_cauchy_on_log(log_value: jax.Array, scale: float) -> jax.Array:
    """A half-Cauchy prior on `exp(log_value)`, with its Jacobian, up to a constant."""
    return jnp.sum(log_value - jnp.log1p((jnp.exp(log_value) / scale) ** 2))


def uniform_on_logit(logit: jax.Array) -> jax.Array:
    """A uniform prior on `sigmoid(logit)`: the Jacobian alone."""
    return jnp.sum(jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit))
