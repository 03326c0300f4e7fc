"""GARCH(1, 1), with a flat prior on the region where the process is stationary."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import normal, uniform_on_logit


def _logdensity(x: jax.Array, data: Data) -> jax.Array:
    mu, log_alpha0, logits = x[0], x[1], x[2:]
    alpha1, share = jax.nn.sigmoid(logits)
    beta1 = (1 - alpha1) * share

    def advance(variance: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        return shock + beta1 * variance, variance

    shocks = jnp.exp(log_alpha0) + alpha1 * (data["y"] - mu) ** 2
    _, variances = jax.lax.scan(advance, jnp.asarray(data["sigma1"] ** 2, shocks.dtype), shocks)
    jacobian = log_alpha0 + uniform_on_logit(logits) + jax.nn.log_sigmoid(-logits[0])
    return jacobian + normal(data["y"], mu, jnp.sqrt(variances))


def _report(draws: np.ndarray, data: Data) -> np.ndarray:
    mu, log_alpha0, logit_alpha1, logit_share = np.moveaxis(draws, -1, 0)
    beta1 = expit(-logit_alpha1) * expit(logit_share)
    return np.stack([mu, np.exp(log_alpha0), expit(logit_alpha1), beta1], axis=-1)


GARCH = Model(
    prepare=lambda fields: {"y": fields["y"], "sigma1": fields["sigma1"]},
    dimension=lambda data: 4,
    logdensity=_logdensity,
    report=_report,
)
