"""Bayesian sampling on JAX: `sample` in one call, or `kernels`, `warmup` and `run` as parts."""

from bayesjax import diagnostics, kernels
from bayesjax.adaptation.warmup import warmup
from bayesjax.distributions import constraints
from bayesjax.errors import ConvergenceWarning, ModelError
from bayesjax.kernels import metrics
from bayesjax.models import Factor, Model
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.loading import load
from bayesjax.sampling.many import sample_many
from bayesjax.sampling.run import run
from bayesjax.sampling.sample import sample

__all__ = [
    "ConvergenceWarning",
    "Factor",
    "Fit",
    "Model",
    "ModelError",
    "constraints",
    "diagnostics",
    "kernels",
    "load",
    "metrics",
    "run",
    "sample",
    "sample_many",
    "warmup",
]


def __getattr__(name):  # type: ignore
    import importlib

    if name in ("distributions", "montecarlo", "approximate", "exact", "evaluation", "plots"):
        return importlib.import_module(f"bayesjax.{name}")
    homes = {
        "Model": "models.model",
        "from_numpyro": "adapters",
        "from_pymc": "adapters",
        "smc": "montecarlo",
        "laplace": "approximate",
        "loo": "evaluation",
        "waic": "evaluation",
    }
    if name in homes:
        return getattr(importlib.import_module(f"bayesjax.{homes[name]}"), name)
    raise AttributeError(name)
