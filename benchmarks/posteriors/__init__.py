"""Twelve posteriors of posteriordb, in plain `jax.numpy`, with their reference summaries.

Data are read from the folder that the `POSTERIORDB` environment variable names, such as a clone of
https://github.com/stan-dev/posteriordb. `eight_schools` works without one.
"""

from benchmarks.posteriors.catalogue import NAMES, available, load
from benchmarks.posteriors.posterior import Posterior, Reference

__all__ = ["NAMES", "Posterior", "Reference", "available", "load"]
