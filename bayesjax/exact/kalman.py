"""The Kalman filter and smoother, in forms that keep covariances positive semidefinite."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.numerics.calls import evaluate
from bayesjax.numerics.inputs import as_covariance, as_finite, as_floats, require, require_room
from bayesjax.numerics.small import solve_covariance, solve_definite, times


class LinearGaussian(NamedTuple):
    """A linear state-space model. No transition comes before the first observation.

        x[0]     ~ N(initial_mean, initial_covariance)
        x[t + 1] ~ N(transition @ x[t] + transition_offset, transition_covariance)
        y[t]     ~ N(observation @ x[t] + observation_offset, observation_covariance)

    A number or vector in place of a square matrix is its diagonal. All but the first two fields may
    have a leading time axis, as long as the observations, before their full shape.
    """

    initial_mean: Any
    initial_covariance: Any
    transition: Any
    transition_covariance: Any
    observation: Any
    observation_covariance: Any
    transition_offset: Any = 0.0
    observation_offset: Any = 0.0


class StateEstimates(NamedTuple):
    log_likelihood: Array
    means: Array
    """(time, state)"""
    covariances: Array
    """(time, state, state)"""


def kalman_log_likelihood(model: LinearGaussian, observations: Any) -> Array:
    """The log density of the observations, with the states integrated out. Differentiable.

    `observations` has shape (time,) or (time, series), with NaN where a value is missing.
    """
    total = evaluate(_log_likelihood, *_checked(model, observations))
    _require_defined(total)
    return total


def kalman_filter(model: LinearGaussian, observations: Any) -> StateEstimates:
    """The law of each state given the observations up to it. Append NaN rows to forecast."""
    return _estimates(_filter, model, observations)


def kalman_smoother(model: LinearGaussian, observations: Any) -> StateEstimates:
    """The law of each state given all the observations."""
    return _estimates(_smoother, model, observations)


def _estimates(method: Any, model: LinearGaussian, observations: Any) -> StateEstimates:
    model, observations = _checked(model, observations)
    entries = len(observations) * len(model.initial_mean) ** 2
    require_room("The covariances", entries, "kalman_log_likelihood keeps none")
    result = evaluate(method, model, observations)
    _require_defined(result.log_likelihood)
    return result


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


def _varying(model: LinearGaussian) -> dict[str, jax.Array]:
    """The fields that have a time axis."""
    fields = model._asdict().items()
    return {name: x for name, x in fields if x.ndim == (2 if name.endswith("offset") else 3)}


def _predict(now: LinearGaussian, mean: jax.Array, covariance: jax.Array) -> Any:
    spread = times(times(now.transition, covariance), now.transition.T) + now.transition_covariance
    return times(now.transition, mean) + now.transition_offset, _symmetric(spread)


class _Correction(NamedTuple):
    """What the smoother needs of one update. S is the covariance of the residual."""

    observation: jax.Array
    gain: jax.Array
    solved_observation: jax.Array  # S⁻¹ observation
    solved_residual: jax.Array


def _update(now: LinearGaussian, predicted: Any, y: jax.Array) -> Any:
    """Conditions on the entries of `y` that are there. The others become unrelated noise."""
    mean, covariance = predicted
    seen, identity = ~jnp.isnan(y), jnp.eye(len(y), dtype=y.dtype)
    observation = jnp.where(seen[:, None], now.observation, 0)
    noise = jnp.where(seen[:, None] & seen, now.observation_covariance, identity)
    residual = jnp.where(seen, y - now.observation_offset, 0) - times(observation, mean)
    shared = times(observation, covariance)
    sides = jnp.concatenate([shared, observation, residual[:, None]], 1)
    solved, pivots = solve_definite(times(shared, observation.T) + noise, sides)
    gain, distance = solved[:, : len(mean)].T, times(residual, solved[:, -1])
    terms = jnp.where(pivots > 0, jnp.log(pivots), jnp.inf) + seen * float(np.log(2 * np.pi))
    updated = mean + times(gain, residual), _joseph(covariance, gain, observation, noise)
    correction = _Correction(observation, gain, solved[:, len(mean) : -1], solved[:, -1])
    return updated, -0.5 * (terms.sum() + distance), correction


def _joseph(covariance: jax.Array, gain: jax.Array, link: jax.Array, noise: jax.Array) -> jax.Array:
    """(I - gain link) covariance (I - gain link)' + gain noise gain'.

    The usual shorter form, `rough`, cancels to rounding error under a wide prior.
    """
    rough = covariance - times(gain, times(link, covariance))
    return rough - times(times(rough, link.T) - times(gain, noise), gain.T)


def _symmetric(matrix: jax.Array) -> jax.Array:
    return (matrix + matrix.mT) / 2


def _forward(model: LinearGaussian, observations: jax.Array) -> tuple[StateEstimates, _Correction]:
    def step(predicted: Any, inputs: Any) -> Any:
        y, fields = inputs
        now = model._replace(**fields)
        updated, log_step, correction = _update(now, predicted, y)
        return _predict(now, *updated), (log_step, *updated, correction)

    start, inputs = (model.initial_mean, model.initial_covariance), (observations, _varying(model))
    _, (log_steps, means, covariances, corrections) = lax.scan(step, start, inputs)
    return StateEstimates(log_steps.sum(), means, covariances), corrections


def _log_likelihood(model: LinearGaussian, observations: jax.Array) -> jax.Array:
    return _forward(model, observations)[0].log_likelihood


def _filter(model: LinearGaussian, observations: jax.Array) -> StateEstimates:
    filtered, _ = _forward(model, observations)
    return filtered._replace(covariances=_symmetric(filtered.covariances))


def _smoother(model: LinearGaussian, observations: jax.Array) -> StateEstimates:
    """Bryson and Frazier's recursion, which inverts no covariance of the states.

    It subtracts, so a step at which a variance falls steeply, as under a wide prior, is redone by
    regression on the next state. That alone would fail on a moving average, where it is unstable.
    """
    (total, *filtered), corrections = _forward(model, observations)

    def step(carry: Any, inputs: Any) -> Any:
        score, information, following = carry
        (mean, covariance), correction, fields = inputs
        now = model._replace(**fields)
        score = times(score, now.transition)
        information = times(now.transition.T, times(information, now.transition))
        fall = times(times(covariance, information), covariance)
        variances = covariance.diagonal()
        slack = jnp.finfo(variances.dtype).eps * abs(variances).sum()
        smoothed = lax.cond(
            jnp.any(abs(fall.diagonal()) > 0.99 * abs(variances) + slack),
            lambda: _regress(now, mean, covariance, following),
            lambda: (mean + times(covariance, score), _symmetric(covariance - fall)),
        )
        return (*_absorb(correction, score, information), smoothed), smoothed

    blank = jnp.zeros_like(model.initial_mean), jnp.zeros_like(model.initial_covariance)
    inputs = filtered, corrections, _varying(model)
    return StateEstimates(total, *lax.scan(step, (*blank, blank), inputs, reverse=True)[1])


def _absorb(update: _Correction, score: jax.Array, information: jax.Array) -> Any:
    """Adds one observation to the slope and curvature of the later ones' log density."""
    score += times(update.solved_residual - times(score, update.gain), update.observation)
    half = information - times(times(information, update.gain), update.observation)
    change = update.solved_observation - times(update.gain.T, half)
    return score, _symmetric(half + times(update.observation.T, change))


def _regress(now: LinearGaussian, mean: jax.Array, covariance: jax.Array, following: Any) -> Any:
    """A step of Rauch, Tung and Striebel's smoother."""
    predicted, spread = _predict(now, mean, covariance)
    gain = solve_covariance(spread, times(now.transition, covariance))[0].T
    covariance = _joseph(covariance, gain, now.transition, now.transition_covariance + following[1])
    return mean + times(gain, following[0] - predicted), _symmetric(covariance)
