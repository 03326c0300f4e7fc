"""Models written for NumPyro or PyMC, as something that every method takes."""

from bayesjax.adapters.adapter import from_numpyro, from_pymc

__all__ = ["from_numpyro", "from_pymc"]
