"""Linear regressions. Each has `x = (coefficients..., log sigma)`, and differs in priors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import half_cauchy_on_log, half_normal_on_log, normal


def _regression(
    prepare: Callable[[Data], Data], log_prior: Callable[[jax.Array, jax.Array], jax.Array]
) -> Model:
    def logdensity(x: jax.Array, data: Data) -> jax.Array:
        beta, log_sigma = x[:-1], x[-1]
        likelihood = normal(data["y"], data["design"] @ beta, jnp.exp(log_sigma))
        return log_prior(beta, log_sigma) + likelihood

    return Model(prepare, lambda data: data["design"].shape[1] + 1, logdensity, _report)


def _report(draws: np.ndarray, data: Data) -> np.ndarray:
    return np.concatenate([draws[..., :-1], np.exp(draws[..., -1:])], axis=-1)


def _interaction(y: np.ndarray, first: np.ndarray, second: np.ndarray) -> Data:
    return {"y": y, "design": np.column_stack([np.ones_like(y), first, second, first * second])}


def _autoregression(fields: Data) -> Data:
    series, order = fields["y"], int(fields["K"])
    lagged = [series[order - lag : -lag] for lag in range(1, order + 1)]
    y = series[order:]
    return {"y": y, "design": np.column_stack([np.ones_like(y), *lagged])}


def _centred_then_intercept(fields: Data) -> Data:
    ones, predictors = fields["X"][:, 0], fields["X"][:, 1:]
    return {"y": fields["Y"], "design": np.column_stack([predictors - predictors.mean(0), ones])}


def _diamonds_prior(beta: jax.Array, log_sigma: jax.Array) -> jax.Array:
    intercept = stats.t.logpdf(beta[-1], 3, 8, 10)
    sigma = stats.t.logpdf(jnp.exp(log_sigma), 3, 0, 10) + log_sigma
    return normal(beta[:-1]) + intercept + sigma


KIDIQ = _regression(
    lambda fields: _interaction(fields["kid_score"], fields["mom_hs"], fields["mom_iq"]),
    lambda beta, log_sigma: half_cauchy_on_log(log_sigma, 2.5),
)
LOGEARN = _regression(
    lambda fields: _interaction(np.log(fields["earn"]), fields["height"], fields["male"]),
    lambda beta, log_sigma: log_sigma,
)
ARK = _regression(
    _autoregression,
    lambda beta, log_sigma: normal(beta, 0, 10) + half_cauchy_on_log(log_sigma, 2.5),
)
SBLRC = _regression(
    lambda fields: {"y": fields["y"], "design": fields["X"]},
    lambda beta, log_sigma: normal(beta, 0, 10) + half_normal_on_log(log_sigma, 10),
)
DIAMONDS = _regression(_centred_then_intercept, _diamonds_prior)
FLAT_PRIOR = _regression(lambda fields: fields, lambda beta, log_sigma: jnp.zeros_like(log_sigma))
