"""Bayesian computation on JAX: `sample` in one call, or `kernels`, `warmup` and `run` as parts."""

import importlib
from typing import TYPE_CHECKING, Any

from bayesjax import diagnostics, distributions, kernels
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

if TYPE_CHECKING:
    from bayesjax import approximate, evaluation, exact, montecarlo, plots
    from bayesjax.adapters import from_numpyro, from_pymc
    from bayesjax.approximate import laplace
    from bayesjax.evaluation import loo, waic
    from bayesjax.montecarlo import smc

__all__ = [
    "ConvergenceWarning",
    "Factor",
    "Fit",
    "Model",
    "ModelError",
    "approximate",
    "constraints",
    "diagnostics",
    "distributions",
    "evaluation",
    "exact",
    "from_numpyro",
    "from_pymc",
    "kernels",
    "laplace",
    "load",
    "loo",
    "metrics",
    "montecarlo",
    "plots",
    "run",
    "sample",
    "sample_many",
    "smc",
    "waic",
    "warmup",
]

# These packages load on first use, which nearly halves the time of `import bayesjax`.
_LAZY_NAMES = {
    "adapters": ("from_numpyro", "from_pymc"),
    "approximate": ("laplace",),
    "evaluation": ("loo", "waic"),
    "exact": (),
    "montecarlo": ("smc",),
    "plots": (),
}


def __getattr__(name: str) -> Any:
    for package, names in _LAZY_NAMES.items():
        if name == package or name in names:
            module = importlib.import_module(f"{__name__}.{package}")
            return module if name == package else getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
