"""Point estimates and approximate posteriors."""

from bayesjax.approximate.em import MixtureFit, bernoulli_mixture, gaussian_mixture
from bayesjax.approximate.estimators import estimator_error
from bayesjax.approximate.gaussian import Approximation
from bayesjax.approximate.grid import GridPosterior, grid_posterior
from bayesjax.approximate.histograms import histogram
from bayesjax.approximate.information import fisher_information, jeffreys_prior
from bayesjax.approximate.kernel_density import kde
from bayesjax.approximate.laplace import laplace
from bayesjax.approximate.mixtures import BernoulliMixture, GaussianMixture
from bayesjax.approximate.moments import method_of_moments
from bayesjax.approximate.point import PointEstimate, map_estimate, mle
from bayesjax.approximate.stochastic_em import monte_carlo_em
from bayesjax.approximate.variational import variational

__all__ = [
    "Approximation",
    "BernoulliMixture",
    "GaussianMixture",
    "GridPosterior",
    "MixtureFit",
    "PointEstimate",
    "bernoulli_mixture",
    "estimator_error",
    "fisher_information",
    "gaussian_mixture",
    "grid_posterior",
    "histogram",
    "jeffreys_prior",
    "kde",
    "laplace",
    "map_estimate",
    "method_of_moments",
    "mle",
    "monte_carlo_em",
    "variational",
]
