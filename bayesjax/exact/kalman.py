"""The Kalman filter and smoother: their arguments and checks."""

from typing import Any

import numpy as np

from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.exact import kalman_steps
from bayesjax.exact.kalman_steps import LinearGaussian, StateEstimates
from bayesjax.numerics.calls import evaluate, with_sizes
from bayesjax.numerics.inputs import as_covariance, as_finite, as_floats, require, require_room

# Below these, watching for a steady state would cost more than it saves.
_LEAST_STEPS_TO_SETTLE, _LEAST_STATES_TO_SETTLE = 200, 8


def kalman_log_likelihood(model: LinearGaussian, observations: Any) -> Array:
    """The log density of the observations, with the states integrated out. Differentiable.

    `observations` has shape (time,) or (time, series), with NaN where a value is missing.
    """
    total = _run(kalman_steps.log_likelihood, *_checked(model, observations))
    _require_defined(total)
    return total


def kalman_filter(model: LinearGaussian, observations: Any) -> StateEstimates:
    """The law of each state given the observations up to it. Append NaN rows to forecast."""
    return _estimates(kalman_steps.filter_states, model, observations)


def kalman_smoother(model: LinearGaussian, observations: Any) -> StateEstimates:
    """The law of each state given all the observations."""
    return _estimates(kalman_steps.smooth_states, model, observations)


def _estimates(method: Any, model: LinearGaussian, observations: Any) -> StateEstimates:
    model, observations = _checked(model, observations)
    entries = len(observations) * len(model.initial_mean) ** 2
    require_room("The covariances", entries, "kalman_log_likelihood keeps none")
    result = _run(method, model, observations)
    _require_defined(result.log_likelihood)
    return result


def _run(method: Any, model: LinearGaussian, observations: Array) -> Any:
    # A covariance can settle before its derivative does, so under a trace every step is taken.
    may_settle = (
        len(observations) >= _LEAST_STEPS_TO_SETTLE
        and len(model.initial_mean) >= _LEAST_STATES_TO_SETTLE
        and kalman_steps.varying(model).keys() <= {"transition_offset", "observation_offset"}
        and not is_traced((model, observations))
    )
    return evaluate(with_sizes(method, may_settle), model, observations)


def _require_defined(total: Array) -> None:
    if not is_traced(total) and not np.isfinite(total):
        raise ModelError(
            f"The log likelihood is {total}: an observation has no variance given the earlier "
            "ones, or the states overflow. Raise observation_covariance, shrink a huge "
            "initial_covariance, or check transition."
        )


def _checked(model: LinearGaussian, observations: Any) -> tuple[LinearGaussian, Array]:
    if not isinstance(model, LinearGaussian):
        raise ModelError(f"model is a {type(model).__name__}; pass a bj.exact.LinearGaussian.")
    y = as_floats("observations", observations)
    if y.ndim not in (1, 2) or not y.size:
        raise ModelError(f"observations has shape {y.shape}; it must be (time,) or (time, series).")
    if isinstance(y, np.ndarray):
        require("observations", y, ~np.isinf(y), "use NaN for a value that is missing")
    y = y.reshape(len(y), -1)
    fields = [as_finite(name, value) for name, value in zip(model._fields, model, strict=True)]
    states = max(fields[0].size, *(fields[i].shape[-1] if fields[i].ndim else 1 for i in (1, 2)))
    steps, series = y.shape
    square = (states, states)
    shapes = (states,), square, square, square, (series, states), (series, series)
    named = zip(model._fields, fields, (*shapes, (states,), (series,)), strict=True)
    return LinearGaussian(*(_in_full(*field, steps) for field in named)), y


def _in_full(name: str, value: Array, shape: tuple[int, ...], steps: int) -> Array:
    """A field in its full shape, after a time axis if it has one."""
    xp = namespace(value)
    allowed = [shape] if name.startswith("initial") else [shape, (steps, *shape)]
    if value.shape in allowed:
        full = value
    elif len(shape) == 1 and value.ndim == 0:
        full = xp.full(shape, value)
    elif len(shape) == 2 and shape[0] == shape[1] and value.shape in ((), shape[:1]):
        if name.endswith("covariance") and xp is np:
            require(name, value, value >= 0, "a variance is at least 0")
        return value * xp.eye(shape[0], dtype=value.dtype)
    elif shape[0] == 1 and value.shape == shape[1:]:
        full = value.reshape(shape)
    elif (
        shape[0] == 1
        and len(allowed) == 2
        and value.shape in ((steps, *shape[1:]), (steps,))
        and (value.size == steps * shape[-1])
    ):
        full = value.reshape(allowed[1])
    else:
        raise ModelError(
            f"{name} has shape {value.shape}; for these states and observations it must have "
            f"{' or '.join(map(str, allowed))}."
        )
    return as_covariance(name, full) if name.endswith("covariance") else full
