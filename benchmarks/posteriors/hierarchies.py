"""Three hierarchical models."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import half_cauchy_on_log, half_normal_on_log, normal


def _eight_schools(x: jax.Array, data: Data) -> jax.Array:
    z, mu, log_tau = x[:-2], x[-2], x[-1]
    prior = normal(z) + normal(mu, 0, 5) + half_cauchy_on_log(log_tau, 5)
    return prior + normal(data["y"], mu + jnp.exp(log_tau) * z, data["sigma"])


def _report_eight_schools(draws: np.ndarray, data: Data) -> np.ndarray:
    z, mu, log_tau = np.split(draws, [-2, -1], axis=-1)
    tau = np.exp(log_tau)
    return np.concatenate([mu + tau * z, mu, tau], axis=-1)


def _prepare_radon(fields: Data) -> Data:
    return {
        "county": fields["county_idx"].astype(np.int32) - 1,
        "log_uranium": fields["log_uppm"],
        "floor": fields["floor_measure"],
        "y": fields["log_radon"],
    }


def _radon(x: jax.Array, data: Data) -> jax.Array:
    z, beta, mu_alpha, log_scales = x[:-5], x[-5:-3], x[-3], x[-2:]
    sigma_alpha, sigma_y = jnp.exp(log_scales)
    alpha = mu_alpha + sigma_alpha * z
    mean = alpha[data["county"]] + beta[0] * data["log_uranium"] + beta[1] * data["floor"]
    prior = normal(z) + normal(beta, 0, 10) + normal(mu_alpha, 0, 10)
    return prior + half_normal_on_log(log_scales, 1) + normal(data["y"], mean, sigma_y)


def _report_radon(draws: np.ndarray, data: Data) -> np.ndarray:
    z, beta, mu_alpha, log_scales = np.split(draws, [-5, -3, -2], axis=-1)
    scales = np.exp(log_scales)
    return np.concatenate([mu_alpha + scales[..., :1] * z, beta, mu_alpha, scales], axis=-1)


def _irt_boundaries(data: Data) -> np.ndarray:
    """Where `x` splits into log sigma_theta, theta, log sigma_a, log a, mu_b, log sigma_b and b."""
    items, people = data["y"].shape
    return np.cumsum([1, people, 1, items, 1, 1])


def _irt_2pl(x: jax.Array, data: Data) -> jax.Array:
    parts = jnp.split(x, _irt_boundaries(data))
    log_sigma_theta, theta, log_sigma_a, log_a, mu_b, log_sigma_b, b = parts
    log_scales = jnp.concatenate([log_sigma_theta, log_sigma_a, log_sigma_b])
    sigma_theta, sigma_a, sigma_b = jnp.exp(log_scales)
    prior = half_cauchy_on_log(log_scales, 2) + normal(mu_b, 0, 5)
    effects = normal(theta, 0, sigma_theta) + normal(log_a, 0, sigma_a) + normal(b, mu_b, sigma_b)
    logits = jnp.exp(log_a)[:, None] * (theta - b[:, None])
    return prior + effects + jnp.sum(data["y"] * logits - jax.nn.softplus(logits))


def _report_irt_2pl(draws: np.ndarray, data: Data) -> np.ndarray:
    parts = np.split(draws, _irt_boundaries(data), axis=-1)
    log_sigma_theta, theta, log_sigma_a, log_a, mu_b, log_sigma_b, b = parts
    people = [np.exp(log_sigma_theta), theta]
    items = [np.exp(log_sigma_a), np.exp(log_a), mu_b, np.exp(log_sigma_b), b]
    return np.concatenate(people + items, axis=-1)


EIGHT_SCHOOLS = Model(
    prepare=lambda fields: {"y": fields["y"], "sigma": fields["sigma"]},
    dimension=lambda data: len(data["y"]) + 2,
    logdensity=_eight_schools,
    report=_report_eight_schools,
)
RADON = Model(
    prepare=_prepare_radon,
    dimension=lambda data: int(data["county"].max()) + 1 + 5,
    logdensity=_radon,
    report=_report_radon,
)
IRT_2PL = Model(
    prepare=lambda fields: {"y": fields["y"]},
    dimension=lambda data: int(_irt_boundaries(data)[-1]) + len(data["y"]),
    logdensity=_irt_2pl,
    report=_report_irt_2pl,
)
