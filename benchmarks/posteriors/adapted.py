"""The reference posteriors of `in_numpyro` and `in_pymc`, through the adapters."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

REPORTED = {
    "eight_schools": ("theta", "mu", "tau"),
    "ark": ("beta", "sigma"),
    "radon": ("alpha", "beta", "mu_alpha", "sigma_alpha", "sigma_y"),
}


def definition(library: str, name: str) -> Any:
    """The function that is the model, for "numpyro", or that builds it, for "pymc"."""
    return getattr(importlib.import_module(f"benchmarks.posteriors.in_{library}"), name)


def report(name: str, draws: Mapping[str, Any]) -> np.ndarray:
    """Named draws as (chain, draw, reported), in the order of the reference."""
    return np.concatenate([np.atleast_3d(draws[variable]) for variable in REPORTED[name]], axis=-1)
