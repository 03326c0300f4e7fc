"""The reference posteriors, written as a `Model`.

Each takes the data of the hand-written density, and lists its variables in that density's order,
so the two share their unconstrained vector.
"""

from typing import Any

import jax
import jax.numpy as jnp

from bayesjax import distributions as dist
from bayesjax.distributions.constraints import interval, positive, positive_ordered
from bayesjax.models import Factor, Model


def _regression(coefficient: dist.Distribution, sigma: dist.Distribution) -> Model:
    return Model(
        beta=lambda design: coefficient.iid(design.shape[1]),
        sigma=sigma,
        y=lambda design, beta, sigma: dist.Normal(design @ beta, sigma),
    )


def _garch(mu: Any, alpha0: Any, alpha1: Any, beta1: Any, y: Any, sigma1: Any) -> Factor:
    def advance(variance: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        return shock + beta1 * variance, variance

    _, variances = jax.lax.scan(advance, sigma1**2, alpha0 + alpha1 * (y - mu) ** 2)
    return Factor(dist.Normal(mu, jnp.sqrt(variances)).log_prob(y))


def _hidden_markov(to_first: Any, mu: Any, y: Any) -> Factor:
    log_transition = jnp.log(jnp.stack([to_first, 1 - to_first], axis=1))
    log_emissions = dist.Normal(mu, 1).log_prob(y[:, None])

    def forward(log_weights: jax.Array, log_emission: jax.Array) -> tuple[jax.Array, None]:
        paths = log_weights[:, None] + log_transition
        return jnp.logaddexp(paths[0], paths[1]) + log_emission, None

    log_weights, _ = jax.lax.scan(forward, log_emissions[0], log_emissions[1:])
    return Factor(jnp.logaddexp(log_weights[0], log_weights[1]))


def _gaussian_process(rho: Any, alpha: Any, z: Any, x: Any) -> jax.Array:
    covariance = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2)
    return jnp.linalg.cholesky(covariance + 1e-10 * jnp.eye(len(x))) @ z


MODELS = {
    "eight_schools": Model(
        z=lambda sigma: dist.Normal().iid(len(sigma)),
        mu=dist.Normal(0, 5),
        tau=dist.HalfCauchy(5),
        theta=lambda mu, tau, z: mu + tau * z,
        y=lambda theta, sigma: dist.Normal(theta, sigma),
    ),
    "kidiq": _regression(dist.Flat(), dist.HalfCauchy(2.5)),
    "ark": _regression(dist.Normal(0, 10), dist.HalfCauchy(2.5)),
    "garch": Model(
        mu=dist.Flat(),
        alpha0=dist.Flat(positive),
        alpha1=dist.Uniform(0, 1),
        beta1=lambda alpha1: dist.Flat(interval(0, 1 - alpha1)),
        likelihood=_garch,
    ),
    "gauss_mix": Model(
        mu=dist.Ordered(dist.Normal(0, 2).iid(2)),
        sigma=dist.HalfNormal(2).iid(2),
        theta=dist.Beta(5, 5),
        y=lambda mu, sigma, theta: dist.Mixture([theta, 1 - theta], dist.Normal(mu, sigma)),
    ),
    "hmm_example": Model(
        to_first=dist.Uniform(0, 1).iid(2),
        mu=dist.Flat(positive_ordered, 2),
        mu_prior=lambda mu: Factor(dist.Normal([3, 10], 1).log_prob(mu)),
        likelihood=_hidden_markov,
    ),
    "sblrc": _regression(dist.Normal(0, 10), dist.HalfNormal(10)),
    "logearn": _regression(dist.Flat(), dist.Flat(positive)),
    "radon": Model(
        z=lambda county: dist.Normal().iid(int(county.max()) + 1),
        beta=dist.Normal(0, 10).iid(2),
        mu_alpha=dist.Normal(0, 10),
        sigma_alpha=dist.HalfNormal(1),
        sigma_y=dist.HalfNormal(1),
        alpha=lambda mu_alpha, sigma_alpha, z: mu_alpha + sigma_alpha * z,
        y=lambda alpha, beta, sigma_y, county, log_uranium, floor: dist.Normal(
            alpha[county] + beta[0] * log_uranium + beta[1] * floor, sigma_y
        ),
    ),
    "gp_pois_regr": Model(
        rho=dist.Gamma(25, 4),
        alpha=dist.HalfNormal(2),
        z=lambda x: dist.Normal().iid(len(x)),
        f=_gaussian_process,
        k=lambda f: dist.Poisson(log_rate=f),
    ),
    "irt_2pl": Model(
        sigma_theta=dist.HalfCauchy(2),
        theta=lambda sigma_theta, y: dist.Normal(0, sigma_theta).iid(y.shape[1]),
        sigma_a=dist.HalfCauchy(2),
        a=lambda sigma_a, y: dist.LogNormal(0, sigma_a).iid(len(y)),
        mu_b=dist.Normal(0, 5),
        sigma_b=dist.HalfCauchy(2),
        b=lambda mu_b, sigma_b, y: dist.Normal(mu_b, sigma_b).iid(len(y)),
        y=lambda a, b, theta: dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])),
    ),
    "diamonds": Model(
        slopes=lambda design: dist.Normal().iid(design.shape[1] - 1),
        intercept=dist.StudentT(3, 8, 10),
        sigma=dist.HalfStudentT(3, 10),
        y=lambda design, slopes, intercept, sigma: dist.Normal(
            design @ jnp.append(slopes, intercept), sigma
        ),
    ),
}
