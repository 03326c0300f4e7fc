"""Checks of the tuning values that kernel constructors share."""

import math
from typing import Any

import jax
import numpy as np

from bayesjax.errors import ModelError
from bayesjax.kernels.base import LogDensity, as_pytree
from bayesjax.kernels.metrics import Diagonal, Metric


def in_range(name: str, value: Any, low: float, high: float, wanted: str) -> Any:
    """Returns `value` if it is a number in [low, high]. A traced value cannot be checked."""
    if isinstance(value, jax.core.Tracer):
        return value
    is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu"
    if not (is_number and low <= value <= high):
        raise ModelError(f"{name} is {value!r}; it must be {wanted}.")
    return float(value)


def hamiltonian_fields(
    logdensity: LogDensity, step_size: Any, metric: Metric | None, split: bool, short_steps: Any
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
        "short_steps": in_range("short_steps", short_steps, 0, 1, "a share between 0 and 1"),
    }
