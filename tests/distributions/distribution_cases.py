"""Each family beside an independent statement of the same law."""

import numpy as np
from scipy import special, stats

from bayesjax import distributions as dist

PROBS = np.array([0.2, 0.0, 0.5, 0.3])
COVARIANCE = np.array([[4.0, 1.2, -0.5], [1.2, 1.0, 0.1], [-0.5, 0.1, 2.0]])
FACTOR, PRECISION = np.linalg.cholesky(COVARIANCE), np.linalg.inv(COVARIANCE)
LOC = np.array([1.0, -1.0, 0.5])


def table(masses, start=0):
    masses = np.asarray(masses) / np.sum(masses)
    return stats.rv_discrete(values=(start + np.arange(len(masses)), masses))


class HalfT(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * stats.t(7).pdf(x)

    def _cdf(self, x):
        return special.betainc(0.5, 3.5, x**2 / (7 + x**2))

    def _sf(self, x):
        return 2 * stats.t(7).sf(x)

    def _ppf(self, prob):
        return stats.t(7).ppf((1 + prob) / 2)


CONTINUOUS = [
    (dist.Normal(1, 2), stats.norm(1, 2)),
    (dist.Cauchy(1, 2), stats.cauchy(1, 2)),
    (dist.Laplace(1, 2), stats.laplace(1, 2)),
    (dist.Logistic(1, 2), stats.logistic(1, 2)),
    (dist.StudentT(5.5, 1, 2), stats.t(5.5, 1, 2)),
    (dist.HalfNormal(2), stats.halfnorm(scale=2)),
    (dist.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (dist.HalfStudentT(7, 2), HalfT(a=0)(scale=2)),
    (dist.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (dist.Exponential(2), stats.expon(scale=0.5)),
    (dist.Lomax(3.5, 2), stats.lomax(3.5, scale=2)),
    (dist.Gamma(0.7, 2), stats.gamma(0.7, scale=0.5)),
    (dist.InverseGamma(3.5, 2), stats.invgamma(3.5, scale=2)),
    (dist.Beta(2.5, 0.8), stats.beta(2.5, 0.8)),
    (dist.Uniform(-1, 3), stats.uniform(-1, 4)),
    (dist.Truncated(dist.Normal(1, 2), 0, 5), stats.truncnorm(-0.5, 2, 1, 2)),
    (dist.Truncated(dist.Exponential(2), high=1.5), stats.truncexpon(3, scale=0.5)),
]

DISCRETE = [
    (dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    (dist.Bernoulli(logits=0.5), stats.bernoulli(special.expit(0.5))),
    (dist.Binomial(12, 0.3), stats.binom(12, 0.3)),
    (dist.Binomial(70, logits=0.5), stats.binom(70, special.expit(0.5))),
    (dist.Poisson(3.5), stats.poisson(3.5)),
    (dist.Poisson(log_rate=2.5), stats.poisson(np.exp(2.5))),
    (dist.NegativeBinomial(2.5, 0.6), stats.nbinom(2.5, 0.4)),
    (dist.NegativeBinomial(2.5, logits=0.5), stats.nbinom(2.5, special.expit(-0.5))),
    (dist.NegativeBinomial(2.5, mean=7.5), stats.nbinom(2.5, 0.25)),
    (dist.NegativeBinomial(2.5, log_mean=np.log(7.5)), stats.nbinom(2.5, 0.25)),
    (dist.GammaPoisson(2.5, 0.5), stats.nbinom(2.5, 1 / 3)),
    (dist.BetaBinomial(2.5, 0.8, 12), stats.betabinom(12, 2.5, 0.8)),
    (dist.Categorical(PROBS), table(PROBS)),
    (dist.Categorical(logits=np.sin(np.arange(40))), table(np.exp(np.sin(np.arange(40))))),
    (dist.DiscreteUniform(10, 14), stats.randint(10, 15)),
    (dist.Truncated(dist.Poisson(3.5), 1, 6), table(stats.poisson(3.5).pmf(range(1, 7)), 1)),
    (
        dist.Mixture([0.3, 0.7], [dist.DiscreteUniform(0, 0), dist.Binomial(9, 0.5)]),
        table(0.3 * np.eye(10)[0] + 0.7 * stats.binom(9, 0.5).pmf(range(10))),
    ),
]

_NORMAL = stats.multivariate_normal(LOC, COVARIANCE)
_STUDENT = stats.multivariate_t(LOC, COVARIANCE, 9)
_WEIGHTS = [2.0, 0.5, 3.0]

# Each with the log density, and the mean and variance of its entries.
VECTORS = [
    (dist.MultivariateNormal(LOC, COVARIANCE), _NORMAL.logpdf, LOC, np.diag(COVARIANCE)),
    (dist.MultivariateNormal(LOC, None, PRECISION), _NORMAL.logpdf, LOC, np.diag(COVARIANCE)),
    (dist.MultivariateNormal(LOC, scale_tril=FACTOR), _NORMAL.logpdf, LOC, np.diag(COVARIANCE)),
    (dist.MultivariateStudentT(9, LOC, FACTOR), _STUDENT.logpdf, LOC, np.diag(COVARIANCE) * 9 / 7),
    (
        dist.Dirichlet(_WEIGHTS),
        lambda x: stats.dirichlet(_WEIGHTS).logpdf(x.T),
        stats.dirichlet(_WEIGHTS).mean(),
        stats.dirichlet(_WEIGHTS).var(),
    ),
    (
        dist.Multinomial(60, PROBS),
        stats.multinomial(60, PROBS).logpmf,
        60 * PROBS,
        60 * PROBS * (1 - PROBS),
    ),
    (
        dist.DirichletMultinomial(_WEIGHTS, 9),
        stats.dirichlet_multinomial(_WEIGHTS, 9).logpmf,
        stats.dirichlet_multinomial(_WEIGHTS, 9).mean(),
        stats.dirichlet_multinomial(_WEIGHTS, 9).var(),
    ),
]

# The tests of draws make about 200 comparisons, so they raise a false alarm once in 500 seeds.
FALSE_ALARM = 1e-5


def label(value):
    return type(value).__name__ if isinstance(value, dist.Distribution) else ""


def log_density(reference, x):
    with np.errstate(divide="ignore"):  # older SciPy warns of a mass of zero
        return reference.logpmf(x) if is_count(reference) else reference.logpdf(x)


def is_count(reference):
    return isinstance(getattr(reference, "dist", reference), stats.rv_discrete)


def fit_to_law(draws, reference):
    """The p-value of a chi-squared test on bins that reach into both tails."""
    draws = np.asarray(draws, float).ravel()
    edges = np.unique(reference.ppf([0.001, 0.01, *np.linspace(0.04, 0.96, 24), 0.99, 0.999]))
    masses = np.diff([0, *reference.cdf(edges), 1])
    found = np.bincount(np.searchsorted(edges, draws), minlength=len(masses))
    possible = masses > 1e-12
    if not np.isfinite(draws).all() or found[~possible].any():
        return 0.0
    return stats.chisquare(found[possible], masses[possible] * draws.size).pvalue
