"""Poisson counts over a non-centred Gaussian process. It needs float64."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import half_normal_on_log, normal

_JITTER = 1e-10


def _log_rates(x: Any, inputs: Any, xp: ModuleType) -> Any:
    """The process at `inputs`, for `x = (log rho, log alpha, z...)` with any leading axes."""
    rho, alpha = xp.exp(x[..., 0, None, None]), xp.exp(x[..., 1, None, None])
    covariance = alpha**2 * xp.exp(-0.5 * ((inputs[:, None] - inputs) / rho) ** 2)
    factor = xp.linalg.cholesky(covariance + _JITTER * xp.eye(len(inputs)))
    return (factor @ x[..., 2:, None])[..., 0]


def _logdensity(x: jax.Array, data: Data) -> jax.Array:
    log_rho, log_alpha, z = x[0], x[1], x[2:]
    length_scale = 25 * log_rho - 4 * jnp.exp(log_rho)  # Gamma(25, 4) and the Jacobian
    prior = length_scale + half_normal_on_log(log_alpha, 2) + normal(z)
    log_rates = _log_rates(x, data["x"], jnp)
    return prior + jnp.sum(data["k"] * log_rates - jnp.exp(log_rates))


def _report(draws: np.ndarray, data: Data) -> np.ndarray:
    return np.concatenate([np.exp(draws[..., :2]), _log_rates(draws, data["x"], np)], axis=-1)


GP_POIS_REGR = Model(
    prepare=lambda fields: {"x": fields["x"], "k": fields["k"]},
    dimension=lambda data: len(data["x"]) + 2,
    logdensity=_logdensity,
    report=_report,
)
