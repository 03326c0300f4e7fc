"""Bayesian sampling on JAX."""

from bayesjax.errors import ConvergenceWarning, ModelError

__all__ = ["ConvergenceWarning", "ModelError"]
