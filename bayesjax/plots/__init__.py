"""Plots of a fit, one call each. They need matplotlib, and return its Figure."""

from bayesjax.plots.chains import autocorrelation, rank, running_quantiles, running_rhat, trace
from bayesjax.plots.checks import calibration, comparison, predictive_check
from bayesjax.plots.posteriors import forest, pairs

__all__ = [
    "autocorrelation",
    "calibration",
    "comparison",
    "forest",
    "pairs",
    "predictive_check",
    "rank",
    "running_quantiles",
    "running_rhat",
    "trace",
]
