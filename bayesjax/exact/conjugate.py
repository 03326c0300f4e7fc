"""Closed-form Bayesian updates.

The `update_*` functions take a prior and sufficient statistics, and give the posterior; a Gibbs
sweep calls them under jit. The others take observations along the first axis of `y`, check them,
and add the evidence and the predictive. Concrete inputs are computed in NumPy, in float64.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax import distributions as dist
from bayesjax.arguments import as_key
from bayesjax.arrays import Array
from bayesjax.distributions import matrices, ops, parameters
from bayesjax.distributions.scalar_sets import Integers, counts, nonnegative, real
from bayesjax.errors import ModelError
from bayesjax.exact.conjugate_inputs import (
    gram_matrix,
    observations,
    per_observation,
    read,
    regression_data,
    regression_prior,
    require_family,
    sum_over,
)
from bayesjax.exact.regression import regress

__all__ = [
    "NormalInverseGamma",
    "Update",
    "beta_bernoulli",
    "beta_binomial",
    "dirichlet_categorical",
    "dirichlet_multinomial",
    "gamma_exponential",
    "gamma_poisson",
    "linear_coefficients",
    "linear_regression",
    "normal_mean",
    "normal_precision",
    "normal_variance",
    "update_beta",
    "update_coefficients",
    "update_dirichlet",
    "update_gamma",
    "update_normal",
]


class Update(NamedTuple):
    """`predictive(...)` is the distribution of one more observation. The whole is a pytree."""

    posterior: Any
    log_evidence: Array
    predictive: Callable[..., dist.Distribution]


class NormalInverseGamma(NamedTuple):
    """variance ~ InverseGamma(concentration, rate), and given it the coefficients are normal,
    with mean `loc` and precision `precision_matrix` / variance."""

    loc: Any
    precision_matrix: Any
    concentration: Any
    rate: Any

    @property
    def variance(self) -> dist.InverseGamma:
        """The marginal distribution of the noise variance."""
        return dist.InverseGamma(self.concentration, self.rate)

    @property
    def coefficients(self) -> dist.MultivariateStudentT:
        """Their marginal distribution."""
        precision = self.given(self.rate / self.concentration).precision_matrix
        return dist.MultivariateStudentT(
            2 * self.concentration, self.loc, precision_matrix=precision
        )

    def given(self, variance: Array) -> dist.MultivariateNormal:
        """The distribution of the coefficients at one value of the variance."""
        precision = parameters.as_floats("precision_matrix", self.precision_matrix)
        return dist.MultivariateNormal(self.loc, precision_matrix=precision / variance)

    def sample(self, key: Any, shape: ops.Shape | int = ()) -> tuple[jax.Array, jax.Array]:
        """Joint draws of the coefficients and the variance."""
        first, second = jax.random.split(as_key(key))
        variance, unit = self.variance.sample(first, shape), self.given(1.0)
        offsets = unit.sample(second, shape) - unit.loc
        return unit.loc + offsets * jnp.sqrt(variance)[..., None], variance


def update_beta(prior: dist.Beta, successes: Array, failures: Array) -> dist.Beta:
    """For a likelihood ∝ p^successes (1 - p)^failures."""
    return _over_batch(dist.Beta(prior.a + successes, prior.b + failures), prior)


def update_gamma(prior: Any, count: Array, exposure: Array) -> Any:
    """For a likelihood ∝ x^count exp(-exposure x). With an InverseGamma prior, put 1 / x for x.

    A normal precision or variance has count n / 2, and exposure half the sum of squared errors.
    """
    return _over_batch(type(prior)(prior.concentration + count, prior.rate + exposure), prior)


def update_dirichlet(prior: dist.Dirichlet, counts: Array) -> dist.Dirichlet:
    """For a likelihood ∝ the product of p^counts along the last axis."""
    return _over_batch(dist.Dirichlet(prior.concentration + counts), prior)


def update_normal(prior: dist.Normal, precision: Array, weighted_sum: Array) -> dist.Normal:
    """For a likelihood ∝ exp(weighted_sum x - precision x² / 2)."""
    variance = 1 / (1 / prior.scale**2 + precision)
    loc = prior.loc + variance * (weighted_sum - precision * prior.loc)
    return _over_batch(dist.Normal(loc, ops.sqrt(variance)), prior)


def update_coefficients(
    prior: dist.Normal | dist.MultivariateNormal, precision: Array, weighted_sum: Array
) -> dist.MultivariateNormal:
    """For a likelihood ∝ exp(weighted_sum · x - xᵀ precision x / 2), with x on the last axis."""
    prior = _as_multivariate(prior, precision.shape[-1])
    total = prior.precision_matrix + precision
    factor, pull = matrices.cholesky(total), weighted_sum - matrices.multiply(precision, prior.loc)
    loc = prior.loc + matrices.solve(factor, matrices.solve(factor, pull), transposed=True)
    return _over_batch(dist.MultivariateNormal(loc, precision_matrix=total), prior)


def beta_bernoulli(prior: dist.Beta, y: Any) -> Update:
    """y ~ Bernoulli(p). The evidence is that of the sequence, in its order."""
    update = beta_binomial(prior, y, 1)
    return update._replace(predictive=Partial(dist.Bernoulli, update.posterior.mean))


def beta_binomial(prior: dist.Beta, y: Any, total_count: Any) -> Update:
    """y ~ Binomial(total_count, p). Call `predictive(total_count)`."""
    y = observations(prior, dist.Beta, y, counts)
    total = per_observation("total_count", total_count, y, parameters.COUNT)
    parameters.require("y", y, y <= total, "at most the number of trials")
    posterior = update_beta(prior, y.sum(axis=0), (total - y).sum(axis=0))
    point = (posterior.a + 1) / (posterior.a + posterior.b + 2)
    evidence = _log_evidence(prior, posterior, point, dist.Binomial(total, point), y)
    return Update(posterior, evidence, Partial(dist.BetaBinomial, posterior.a, posterior.b))


def gamma_poisson(prior: dist.Gamma, y: Any, exposure: Any = 1.0) -> Update:
    """y ~ Poisson(exposure * rate). Call `predictive(exposure=1)`."""
    y = observations(prior, dist.Gamma, y, counts)
    exposure = per_observation("exposure", exposure, y, parameters.NONNEGATIVE)
    posterior = update_gamma(prior, y.sum(axis=0), sum_over(exposure, y))
    point = posterior.mean
    evidence = _log_evidence(prior, posterior, point, dist.Poisson(exposure * point), y)
    return Update(posterior, evidence, Partial(_next_count, posterior))


def gamma_exponential(prior: dist.Gamma, y: Any) -> Update:
    """y ~ Exponential(rate)."""
    y = observations(prior, dist.Gamma, y, nonnegative)
    posterior = update_gamma(prior, len(y), y.sum(axis=0))
    evidence = _log_evidence(prior, posterior, posterior.mean, dist.Exponential(posterior.mean), y)
    return Update(posterior, evidence, Partial(dist.Lomax, posterior.concentration, posterior.rate))


def dirichlet_categorical(prior: dist.Dirichlet, y: Any) -> Update:
    """y ~ Categorical(p). The evidence is that of the sequence, in its order."""
    (size,) = require_family(prior, dist.Dirichlet).event_shape
    y = observations(prior, dist.Dirichlet, y, Integers(0.0, size - 1.0))
    xp, batch = ops.namespace_of(y), y.shape[1:]
    cells = size * np.arange(np.prod(batch, dtype=int)).reshape(batch) + y.astype(int)
    length = {"length" if xp is jnp else "minlength": size * np.prod(batch, dtype=int)}
    posterior = update_dirichlet(prior, xp.bincount(cells.ravel(), **length).reshape(*batch, size))
    point = posterior.mean
    evidence = _log_evidence(prior, posterior, point, dist.Categorical(point), y)
    return Update(posterior, evidence, Partial(dist.Categorical, point))


def dirichlet_multinomial(prior: dist.Dirichlet, y: Any) -> Update:
    """Each row of y ~ Multinomial(its sum, p). Call `predictive(total_count)`."""
    y = observations(prior, dist.Dirichlet, y, counts, event_ndim=1)
    posterior = update_dirichlet(prior, y.sum(axis=0))
    point = posterior.mean
    evidence = _log_evidence(prior, posterior, point, dist.Multinomial(y.sum(axis=-1), point), y)
    return Update(posterior, evidence, Partial(dist.DirichletMultinomial, posterior.concentration))


def normal_mean(prior: dist.Normal, y: Any, scale: Any) -> Update:
    """y ~ Normal(mean, scale). Call `predictive(scale)`."""
    y = observations(prior, dist.Normal, y, real)
    scale = per_observation("scale", scale, y, parameters.POSITIVE)
    weights = 1 / scale**2
    posterior = update_normal(prior, sum_over(weights, y), (weights * y).sum(axis=0))
    evidence = _log_evidence(prior, posterior, posterior.loc, dist.Normal(posterior.loc, scale), y)
    return Update(posterior, evidence, Partial(_next_normal, posterior.loc, posterior.scale**2))


def normal_precision(prior: dist.Gamma, y: Any, loc: Any) -> Update:
    """y ~ Normal(loc, precision^(-1/2)). Call `predictive(loc)`."""
    return _normal_spread(prior, dist.Gamma, y, loc)


def normal_variance(prior: dist.InverseGamma, y: Any, loc: Any) -> Update:
    """y ~ Normal(loc, sqrt(variance)). Call `predictive(loc)`."""
    return _normal_spread(prior, dist.InverseGamma, y, loc)


def linear_coefficients(
    prior: dist.Normal | dist.MultivariateNormal, design: Any, y: Any, scale: Any
) -> Update:
    """y ~ Normal(design @ coefficients, scale). Call `predictive(design, scale)`."""
    design, y = regression_data(design, read("y", y, real))
    prior = _as_multivariate(prior, design.shape[1])
    scale = per_observation("scale", scale, y, parameters.POSITIVE)
    scaled = design / ops.with_axes(scale)
    posterior = update_coefficients(prior, gram_matrix(scaled, design), (y / scale) @ scaled)
    fitted = dist.Normal(matrices.multiply(design, posterior.loc), scale)
    evidence = _log_evidence(prior, posterior, posterior.loc, fitted, y, axis=-1)
    return Update(posterior, evidence, Partial(_next_response, posterior))


def linear_regression(prior: NormalInverseGamma, design: Any, y: Any) -> Update:
    """y ~ Normal(design @ coefficients, sqrt(variance)). Call `predictive(design)`."""
    design, y = regression_data(design, y)
    before = regression_prior(require_family(prior, NormalInverseGamma), design.shape[1])
    with np.errstate(all="ignore"):
        after, evidence = regress(*before, design, y)
    posterior = NormalInverseGamma(*after)
    if not (ops.in_jax(evidence) or math.isfinite(evidence)):
        # Any bad entry shows in the evidence, which saves a pass to look for one.
        prior.given(1.0), read("y", y, real), read("design", design, real), posterior.given(1.0)
    return Update(posterior, evidence, Partial(_next_regression, posterior))


def _normal_spread(prior: Any, family: type, y: Any, loc: Any) -> Update:
    y = observations(prior, family, y, real)
    loc = per_observation("loc", loc, y, parameters.FINITE)
    posterior = update_gamma(prior, len(y) / 2, ((y - loc) ** 2).sum(axis=0) / 2)
    variance = posterior.rate / posterior.concentration
    point, scale = 1 / variance if family is dist.Gamma else variance, ops.sqrt(variance)
    evidence = _log_evidence(prior, posterior, point, dist.Normal(loc, scale), y)
    return Update(
        posterior, evidence, Partial(dist.StudentT, 2 * posterior.concentration, scale=scale)
    )


def _log_evidence(
    prior: Any, posterior: Any, point: Array, likelihood: Any, y: Array, axis: int = 0
) -> Array:
    """Bayes' rule holds at any one `point`, so evidence = prior * likelihood / posterior there."""
    fit = likelihood.log_prob(y).sum(axis=axis)
    return fit + prior.log_prob(point) - posterior.log_prob(point)


def _next_count(posterior: dist.Gamma, exposure: Any = 1.0) -> dist.NegativeBinomial:
    mean = posterior.mean * parameters.as_floats("exposure", exposure)
    return dist.NegativeBinomial(posterior.concentration, mean=mean)


def _next_normal(loc: Array, variance: Array, scale: Any) -> dist.Normal:
    return dist.Normal(loc, ops.sqrt(variance + dist.Normal(0, scale).variance))


def _next_response(posterior: dist.MultivariateNormal, design: Any, scale: Any) -> dist.Normal:
    design = read("design", design, real)
    if np.shape(design)[-1:] != posterior.event_shape:
        raise ModelError(
            f"design has shape {np.shape(design)}; it must have a column for each of the "
            f"{posterior.event_shape[0]} coefficients."
        )
    whitened = matrices.solve(matrices.cholesky(posterior.precision_matrix), design)
    return _next_normal((design * posterior.loc).sum(axis=-1), (whitened**2).sum(axis=-1), scale)


def _next_regression(posterior: NormalInverseGamma, design: Any) -> dist.StudentT:
    variance = posterior.rate / posterior.concentration
    normal = _next_response(posterior.given(variance), design, ops.sqrt(variance))
    return dist.StudentT(2 * posterior.concentration, normal.loc, normal.scale)


def _over_batch(posterior: Any, prior: dist.Distribution) -> Any:
    """Statistics that are shared leave the copies of an `.iid` prior in place."""
    batch = ops.joint_shape(prior.batch_shape, posterior.batch_shape)
    if batch == posterior.batch_shape:
        return posterior
    (name, value), *others = posterior.parameters.items()
    first = ops.broadcast(value, batch + posterior.event_shape)
    return type(posterior)(**{name: first}, **dict(others))


def _as_multivariate(prior: Any, size: int) -> dist.MultivariateNormal:
    require_family(prior, dist.Normal, dist.MultivariateNormal)
    if prior.shape[-1:] not in ((), (size,)):
        raise ModelError(f"prior has shape {prior.shape}, but there are {size} coefficients.")
    if isinstance(prior, dist.MultivariateNormal):
        return prior
    precision = np.eye(size, dtype=bool) / ops.with_axes(prior.scale**2)
    loc = ops.broadcast(prior.loc, (*prior.batch_shape[:-1], size))
    return dist.MultivariateNormal(loc, precision_matrix=precision)
