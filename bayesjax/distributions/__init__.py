"""Distributions with densities, draws, moments and quantiles, and the sets that they live on."""

from bayesjax.distributions.base import Distribution
from bayesjax.distributions.bounded import Beta, Exponential, Flat, Gamma, InverseGamma, Uniform
from bayesjax.distributions.choices import Bernoulli, Categorical, DiscreteUniform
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

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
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
    "Laplace",
    "LogNormal",
    "Logistic",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
]
