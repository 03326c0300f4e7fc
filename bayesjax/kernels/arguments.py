"""Checks of the tuning values that kernel constructors share."""

import math
from typing import Any

from bayesjax.arguments import in_range
from bayesjax.errors import ModelError
from bayesjax.kernels.base import LogDensity, as_pytree
from bayesjax.kernels.metrics import Diagonal, Metric


def hamiltonian_fields(
    logdensity: LogDensity, step_size: Any, metric: Metric | None, split: bool
) -> dict[str, Any]:
    """The checked fields of a `Hamiltonian`."""
    if not callable(logdensity):
        raise ModelError(f"logdensity is {logdensity!r}; it must be a function of the position.")
    if not isinstance(metric, Metric | None):
        raise ModelError(
            f"metric is of type {type(metric).__name__}; build one with bj.metrics.diagonal, "
            "bj.metrics.low_rank or bj.metrics.dense."
        )
    largest, wanted = (3.0, "an angle in (0, 3]") if split else (1e300, "positive and finite")
    return {
        "logdensity": as_pytree(logdensity),
        "step_size": in_range("step_size", step_size, math.ulp(0), largest, wanted),
        "metric": metric or Diagonal(1.0),  # type: ignore[arg-type]
        "split": split,
    }
