"""Twelve posteriors of posteriordb, in plain `jax.numpy`, with their reference summaries.

Data are read from the folder that the `POSTERIORDB` environment variable names, such as a clone of
https://github.com/stan-dev/posteriordb. `eight_schools` works without one.
"""

from benchmarks.posteriors.catalogue import FURTHER_NAMES, NAMES, available, load
from benchmarks.posteriors.posterior import Posterior, Reference

__all__ = ["FURTHER_NAMES", "NAMES", "Posterior", "Reference", "available", "load"]
