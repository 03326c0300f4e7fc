"""Diagnostics of draws with shape (chain, draw, ...), or of pytrees of such arrays.

NumPy input runs in NumPy and compiles nothing; JAX input also works under `jit`.
"""

from bayesjax.diagnostics.agreement import nested_rhat, rhat, running_rhat
from bayesjax.diagnostics.correlation import autocorrelation
from bayesjax.diagnostics.intervals import central_interval, hdi, mode, quantiles
from bayesjax.diagnostics.precision import ess_bulk, ess_mean, ess_tail, mcse_mean, naive_se
from bayesjax.diagnostics.transitions import acceptance_rate, divergences, ebfmi
from bayesjax.diagnostics.weights import pareto_smooth, weighted_ess

__all__ = [
    "acceptance_rate",
    "autocorrelation",
    "central_interval",
    "divergences",
    "ebfmi",
    "ess_bulk",
    "ess_mean",
    "ess_tail",
    "hdi",
    "mcse_mean",
    "mode",
    "naive_se",
    "nested_rhat",
    "pareto_smooth",
    "quantiles",
    "rhat",
    "running_rhat",
    "weighted_ess",
]
