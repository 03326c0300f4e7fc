"""Bayesian sampling on JAX: `sample` in one call, or `kernels`, `warmup` and `run` as parts."""

from bayesjax import diagnostics, kernels
from bayesjax.adaptation.warmup import warmup
from bayesjax.distributions import constraints
from bayesjax.errors import ConvergenceWarning, ModelError
from bayesjax.kernels import metrics
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.run import run
from bayesjax.sampling.sample import sample

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "ModelError",
    "constraints",
    "diagnostics",
    "kernels",
    "metrics",
    "run",
    "sample",
    "warmup",
]
