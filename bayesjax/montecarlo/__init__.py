"""Direct sampling, integration, importance sampling, SMC and particle filters."""

from bayesjax.montecarlo.direct import ancestral, inverse_cdf, sum_of_uniforms
from bayesjax.montecarlo.evidence import bayes_factor
from bayesjax.montecarlo.filtering import particle_filter
from bayesjax.montecarlo.importance_sampling import importance
from bayesjax.montecarlo.integration import integrate
from bayesjax.montecarlo.particle_chains import particle_mcmc
from bayesjax.montecarlo.quantiles import quantile_from_cdf, quantile_from_grid, quantile_from_table
from bayesjax.montecarlo.rejection_sampling import rejection, rejection_from_prior
from bayesjax.montecarlo.resampling import resample
from bayesjax.montecarlo.sequential import smc
from bayesjax.montecarlo.smoothing import particle_smoother
from bayesjax.montecarlo.state_space import StateSpaceModel

__all__ = [
    "StateSpaceModel",
    "ancestral",
    "bayes_factor",
    "importance",
    "integrate",
    "inverse_cdf",
    "particle_filter",
    "particle_mcmc",
    "particle_smoother",
    "quantile_from_cdf",
    "quantile_from_grid",
    "quantile_from_table",
    "rejection",
    "rejection_from_prior",
    "resample",
    "smc",
    "sum_of_uniforms",
]
