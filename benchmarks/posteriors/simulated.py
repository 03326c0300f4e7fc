"""Posteriors of any size on simulated data, whose means and spreads are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, softmax

from benchmarks.posteriors.posterior import Data, Posterior, Reference
from benchmarks.posteriors.regressions import FLAT_PRIOR
from benchmarks.posteriors.terms import half_normal_on_log, normal

_PRIOR_SCALE = 10.0
_GRID_POINTS = 2000


def hierarchies(num_groups: int, units_per_group: int = 98) -> Posterior:
    """Non-centred normal hierarchies, each with its own mean and spread.

    The dimension is `num_groups * (units_per_group + 2)`. The groups' spreads differ a hundredfold,
    and so do the measurement errors within a group. Reported: each group's mean, then each group's
    spread, then each group's first unit.
    """
    rng = np.random.default_rng(0)
    shape = (num_groups, units_per_group)
    tau = 10 ** rng.uniform(-1, 1, (num_groups, 1))
    sigma = tau * 10 ** rng.uniform(-0.5, 1.5, shape)
    data = {"y": rng.normal(rng.normal(0, tau), np.hypot(tau, sigma)), "sigma": sigma}
    moments = [_hierarchy_moments(*group) for group in zip(data["y"], sigma, strict=True)]
    mean, second_moment = np.transpose(moments, (1, 2, 0)).reshape(2, -1)
    names = [f"{name}[{i + 1}]" for name in ("mu", "tau", "theta") for i in range(num_groups)]
    return Posterior(
        name="hierarchies",
        dimension=num_groups * (units_per_group + 2),
        data=data,
        logdensity=_hierarchies_logdensity,
        report=lambda draws: _report_hierarchies(draws, num_groups),
        reference=_exact(names, mean, second_moment - mean**2),
    )


def _hierarchies_logdensity(x: jax.Array, data: Data) -> jax.Array:
    num_groups = len(data["y"])
    mu, log_tau, z = jnp.split(x, [num_groups, 2 * num_groups])
    theta = mu[:, None] + jnp.exp(log_tau)[:, None] * z.reshape(data["y"].shape)
    prior = normal(mu, 0, _PRIOR_SCALE) + half_normal_on_log(log_tau, _PRIOR_SCALE) + normal(z)
    return prior + normal(data["y"], theta, data["sigma"])


def _report_hierarchies(draws: np.ndarray, num_groups: int) -> np.ndarray:
    mu, log_tau, z = np.split(draws, [num_groups, 2 * num_groups], axis=-1)
    tau, first_z = np.exp(log_tau), z[..., :: z.shape[-1] // num_groups]
    return np.concatenate([mu, tau, mu + tau * first_z], axis=-1)


def _hierarchy_moments(y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """First and second moments of (mu, tau, first unit). Given tau all is normal: sum over tau."""
    tau = np.geomspace(1e-5, 10, _GRID_POINTS) * _PRIOR_SCALE
    precision = 1 / (tau[:, None] ** 2 + sigma**2)
    mu_variance = 1 / (precision.sum(axis=1) + _PRIOR_SCALE**-2)
    mu = mu_variance * (precision @ y)
    log_determinant = np.log(precision).sum(axis=1) + np.log(mu_variance)
    log_likelihood = 0.5 * (log_determinant - precision @ y**2 + mu**2 / mu_variance)
    weights = softmax(log_likelihood - 0.5 * (tau / _PRIOR_SCALE) ** 2 + np.log(tau))
    pooling = sigma[0] ** 2 * precision[:, 0]
    theta = pooling * mu + (1 - pooling) * y[0]
    theta_variance = pooling * tau**2 + pooling**2 * mu_variance
    first = [mu, tau, theta]
    second = [mu**2 + mu_variance, tau**2, theta**2 + theta_variance]
    return np.array([first, second]) @ weights


def regression(num_rows: int, num_predictors: int) -> Posterior:
    """A linear regression on correlated predictors, flat in its coefficients and in log sigma."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(num_rows, num_predictors)) + rng.normal(size=(num_rows, 1))
    y = rng.normal(design @ rng.normal(size=num_predictors))
    data = {"y": y, "design": design}
    beta, (squared_error,), *_ = np.linalg.lstsq(design, y)
    freedom = num_rows - num_predictors
    mean_variance = squared_error / (freedom - 2)
    gamma_ratio = np.exp(gammaln((freedom - 1) / 2) - gammaln(freedom / 2))
    mean_sigma = np.sqrt(squared_error / 2) * gamma_ratio
    beta_variance = mean_variance * np.diag(np.linalg.inv(design.T @ design))
    names = [f"beta[{i + 1}]" for i in range(num_predictors)] + ["sigma"]
    variance = np.append(beta_variance, mean_variance - mean_sigma**2)
    return FLAT_PRIOR.bind("regression", data, _exact(names, np.append(beta, mean_sigma), variance))


def _exact(names: list[str], mean: np.ndarray, variance: np.ndarray) -> Reference:
    return Reference(tuple(names), mean, np.sqrt(variance), np.zeros_like(mean))
