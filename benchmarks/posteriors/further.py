"""Four posteriors on simulated data, of kinds that the posteriordb set lacks."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import (
    half_cauchy_on_log,
    half_normal_on_log,
    normal,
)

_SLAB_SCALE = 2.0


def _bernoulli_on_logit(y: jax.Array, logits: jax.Array) -> jax.Array:
    return jnp.sum(y * logits - jax.nn.softplus(logits))


def _simulate_volatility(_: Data) -> Data:
    rng, level, levels = np.random.default_rng(1), 0.0, []
    for shock in rng.normal(0, 0.25, 500):
        level = 0.95 * level + shock
        levels.append(level)
    return {"y": rng.normal(0, np.exp((np.array(levels) - 1) / 2))}


def _volatility(x: jax.Array, data: Data) -> jax.Array:
    """An AR(1) log variance, non-centred."""
    mu, logit_phi, log_sigma, z = x[0], x[1], x[2], x[3:]
    phi, shocks = jnp.tanh(logit_phi / 2), jnp.exp(log_sigma) * z
    first = shocks[0] * jnp.cosh(logit_phi / 2)
    _, later = jax.lax.scan(lambda level, shock: (phi * level + shock,) * 2, first, shocks[1:])
    log_variance = mu + jnp.concatenate([first[None], later])
    # (phi + 1) / 2 is Beta(20, 1.5), as in Kim, Shephard and Chib (1998).
    persistence = 20 * jax.nn.log_sigmoid(logit_phi) + 1.5 * jax.nn.log_sigmoid(-logit_phi)
    prior = normal(mu, 0, 2) + persistence + half_cauchy_on_log(log_sigma, 5)
    fit = -0.5 * jnp.sum(log_variance + data["y"] ** 2 * jnp.exp(-log_variance))
    return prior + normal(z) + fit


def _report_volatility(draws: np.ndarray, data: Data) -> np.ndarray:
    mu, logit_phi, log_sigma = np.split(draws[..., :3], 3, axis=-1)
    return np.concatenate([mu, np.tanh(logit_phi / 2), np.exp(log_sigma), draws[..., 3::25]], -1)


def _simulate_horseshoe(_: Data) -> Data:
    rng = np.random.default_rng(2)
    design = rng.normal(size=(100, 50))
    return {"design": design, "y": rng.normal(design[:, :5] @ [2, -1.5, 1, 0.5, -0.3])}


def _horseshoe_coefficients(x, xp):
    """The regularised horseshoe of Piironen and Vehtari (2017), non-centred."""
    log_local, z = xp.split(x[..., 2:], 2, axis=-1)
    return z / xp.sqrt(xp.exp(-2 * (x[..., 1:2] + log_local)) + _SLAB_SCALE**-2)


def _horseshoe(x: jax.Array, data: Data) -> jax.Array:
    log_sigma, log_global, (log_local, z) = x[0], x[1], jnp.split(x[2:], 2)
    scales = half_cauchy_on_log(log_global, 0.1) + half_cauchy_on_log(log_local, 1)
    mean = data["design"] @ _horseshoe_coefficients(x, jnp)
    prior = half_normal_on_log(log_sigma, 2) + scales + normal(z)
    return prior + normal(data["y"], mean, jnp.exp(log_sigma))


def _report_horseshoe(draws: np.ndarray, data: Data) -> np.ndarray:
    return np.concatenate([np.exp(draws[..., :2]), _horseshoe_coefficients(draws, np)], axis=-1)


_SUBJECTS, _ITEMS = 60, 40


def _simulate_crossed(_: Data) -> Data:
    rng = np.random.default_rng(3)
    subject, item = rng.integers(_SUBJECTS, size=1200), rng.integers(_ITEMS, size=1200)
    treated = rng.integers(2, size=1200).astype(float)
    effects = rng.normal(0, 1, _SUBJECTS)[subject] + rng.normal(0, 0.5, _ITEMS)[item]
    y = rng.random(1200) < expit(0.3 + 0.5 * treated + effects)
    return {"subject": subject, "item": item, "treated": treated, "y": y.astype(float)}


def _crossed(x: jax.Array, data: Data) -> jax.Array:
    """Logistic, with non-centred effects of subjects and of items."""
    beta, log_scales, of_subjects, of_items = jnp.split(x, [2, 4, 4 + _SUBJECTS])
    scales = jnp.exp(log_scales)
    effects = (scales[0] * of_subjects)[data["subject"]] + (scales[1] * of_items)[data["item"]]
    prior = normal(beta, 0, 5) + half_normal_on_log(log_scales, 2) + normal(x[4:])
    return prior + _bernoulli_on_logit(data["y"], beta[0] + beta[1] * data["treated"] + effects)


def _report_crossed(draws: np.ndarray, data: Data) -> np.ndarray:
    scales = np.exp(draws[..., 2:4])
    effects = draws[..., 4:] * np.repeat(scales, [_SUBJECTS, _ITEMS], axis=-1)
    return np.concatenate([draws[..., :2], scales, effects], axis=-1)


def _simulate_logistic(_: Data) -> Data:
    rng = np.random.default_rng(4)
    design = rng.normal(size=(100_000, 20)) + 0.7 * rng.normal(size=(100_000, 1))
    y = rng.random(100_000) < expit(design @ rng.normal(0, 0.3, 20))
    return {"design": design, "y": y.astype(float)}


def _logistic(x: jax.Array, data: Data) -> jax.Array:
    return normal(x, 0, 2.5) + _bernoulli_on_logit(data["y"], data["design"] @ x)


MODELS = {
    "volatility": Model(
        _simulate_volatility, lambda data: len(data["y"]) + 3, _volatility, _report_volatility
    ),
    "horseshoe": Model(
        _simulate_horseshoe,
        lambda data: 2 + 2 * data["design"].shape[1],
        _horseshoe,
        _report_horseshoe,
    ),
    "crossed": Model(
        _simulate_crossed, lambda _: 4 + _SUBJECTS + _ITEMS, _crossed, _report_crossed
    ),
    "logistic": Model(
        _simulate_logistic, lambda data: data["design"].shape[1], _logistic, lambda draws, _: draws
    ),
}
