"""Two models whose discrete states are summed out: a mixture and a hidden Markov model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import expit

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import half_normal_on_log, normal, uniform_on_logit


def _gauss_mix(x: jax.Array, data: Data) -> jax.Array:
    low, log_gap, log_sigma, logit = x[0], x[1], x[2:4], x[4]
    high, sigma = low + jnp.exp(log_gap), jnp.exp(log_sigma)
    first = jax.nn.log_sigmoid(logit) + stats.norm.logpdf(data["y"], low, sigma[0])
    second = jax.nn.log_sigmoid(-logit) + stats.norm.logpdf(data["y"], high, sigma[1])
    means = normal(low, 0, 2) + normal(high, 0, 2) + log_gap
    weight = 5 * uniform_on_logit(logit)  # Beta(5, 5) and the Jacobian
    prior = means + half_normal_on_log(log_sigma, 2) + weight
    return prior + jnp.sum(jnp.logaddexp(first, second))


def _report_gauss_mix(draws: np.ndarray, data: Data) -> np.ndarray:
    low, log_gap, log_sigma, logit = np.split(draws, [1, 2, 4], axis=-1)
    return np.concatenate([low, low + np.exp(log_gap), np.exp(log_sigma), expit(logit)], axis=-1)


def _hmm_example(x: jax.Array, data: Data) -> jax.Array:
    logits, log_gaps = x[:2], x[2:]
    mu = jnp.cumsum(jnp.exp(log_gaps))
    log_transition = jax.nn.log_sigmoid(jnp.stack([logits, -logits], axis=1))
    log_emissions = stats.norm.logpdf(data["y"][:, None], mu)

    def forward(log_weights: jax.Array, log_emission: jax.Array) -> tuple[jax.Array, None]:
        paths = log_weights[:, None] + log_transition
        return jnp.logaddexp(paths[0], paths[1]) + log_emission, None

    log_weights, _ = jax.lax.scan(forward, log_emissions[0], log_emissions[1:])
    prior = uniform_on_logit(logits) + normal(mu[0], 3) + normal(mu[1], 10) + jnp.sum(log_gaps)
    return prior + jnp.logaddexp(log_weights[0], log_weights[1])


def _report_hmm_example(draws: np.ndarray, data: Data) -> np.ndarray:
    transitions = expit(draws[..., [0, 0, 1, 1]] * [1, -1, 1, -1])
    return np.concatenate([transitions, np.cumsum(np.exp(draws[..., 2:]), axis=-1)], axis=-1)


def _prepare(fields: Data) -> Data:
    return {"y": fields["y"]}


GAUSS_MIX = Model(_prepare, lambda data: 5, _gauss_mix, _report_gauss_mix)
HMM_EXAMPLE = Model(_prepare, lambda data: 4, _hmm_example, _report_hmm_example)
