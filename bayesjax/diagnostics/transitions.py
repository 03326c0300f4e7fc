"""Diagnostics of the sampler's transitions, one value per chain."""

from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.arrays import rescale
from bayesjax.diagnostics.inputs import map_draws


def acceptance_rate(accepted: PyTree) -> PyTree:
    """Each chain's mean of (chain, draw) acceptance flags or probabilities."""
    return map_draws(lambda rows: rows.mean(axis=-1), accepted, "acceptance_rate", 1)


def divergences(diverging: PyTree) -> PyTree:
    """Each chain's number of divergent transitions, from (chain, draw) flags."""
    return map_draws(lambda rows: (rows != 0).sum(axis=-1), diverging, "divergences", 1)


def ebfmi(energy: PyTree) -> PyTree:
    """Each chain's energy Bayesian fraction of missing information (Betancourt, 2016).

    Under 0.3, fresh momenta change the energy too little to explore the posterior's tails.
    """
    return map_draws(_ebfmi, energy, "ebfmi", 2)


def _ebfmi(rows: Array) -> Array:
    scaled, _ = rescale(rows)
    jumps = namespace(rows).diff(scaled, axis=-1)
    return (jumps**2).mean(axis=-1) / scaled.var(axis=-1, ddof=1)
