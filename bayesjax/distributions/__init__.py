"""Distributions with densities, draws, moments and quantiles, and the sets that they live on."""

from bayesjax.distributions.base import Distribution
from bayesjax.distributions.bounded import (
    Beta,
    Exponential,
    Flat,
    Gamma,
    InverseGamma,
    Lomax,
    Uniform,
)
from bayesjax.distributions.choices import Bernoulli, Categorical, DiscreteUniform
from bayesjax.distributions.correlated import LKJCholesky, MultivariateNormal, MultivariateStudentT
from bayesjax.distributions.counts import (
    BetaBinomial,
    Binomial,
    GammaPoisson,
    NegativeBinomial,
    Poisson,
)
from bayesjax.distributions.location_scale import (
    Cauchy,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    StudentT,
)
from bayesjax.distributions.mixture import Mixture
from bayesjax.distributions.proportions import Dirichlet, DirichletMultinomial, Multinomial
from bayesjax.distributions.restricted import Ordered, Truncated
from bayesjax.distributions.transformed import Transformed

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "GammaPoisson",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Lomax",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "Poisson",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
]
