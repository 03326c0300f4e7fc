"""The Kalman recursions, in forms that keep covariances positive semidefinite."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arrays import Array
from bayesjax.numerics.small import scan, solve_covariance, solve_definite, times

# A covariance is steady once a step changes it by no more than this share, which is rounding.
_SETTLED = 1e-14
_LEAST_PIVOT = 1e-5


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


def varying(model: LinearGaussian) -> dict[str, jax.Array]:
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


def _residual(now: LinearGaussian, observation: Any, mean: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(y), 0, y - now.observation_offset) - times(observation, mean)


def _update(now: LinearGaussian, predicted: Any, y: jax.Array, smooths: bool, inverts: bool) -> Any:
    """Conditions on the entries of `y` that are there. The others become unrelated noise.

    The last result is S⁻¹ if it `inverts`, log |2πS|, and whether that inverse keeps its digits.
    """
    mean, covariance = predicted
    seen, identity = ~jnp.isnan(y), jnp.eye(len(y), dtype=y.dtype)
    observation = jnp.where(seen[:, None], now.observation, 0)
    noise = jnp.where(seen[:, None] & seen, now.observation_covariance, identity)
    residual, shared = _residual(now, observation, mean, y), times(observation, covariance)
    spread = times(shared, observation.T) + noise
    sides = [shared, residual[:, None], observation[:, : len(mean) * smooths]]
    sides.append(identity[:, : len(y) * inverts])
    solved, pivots = solve_definite(spread, jnp.concatenate(sides, 1))
    gain, pull, link, inverse = jnp.split(solved, np.cumsum([x.shape[1] for x in sides[:-1]]), 1)
    terms = jnp.where(pivots > 0, jnp.log(pivots), jnp.inf) + seen * float(np.log(2 * np.pi))
    updated = mean + times(gain.T, residual), _joseph(covariance, gain.T, observation, noise)
    log_step = -0.5 * (terms.sum() + times(residual, pull[:, 0]))
    facts = inverse, terms.sum(), jnp.all(pivots > _LEAST_PIVOT * spread.diagonal())
    return updated, log_step, _Correction(observation, gain.T, link, pull[:, 0]), facts


def _joseph(covariance: jax.Array, gain: jax.Array, link: jax.Array, noise: jax.Array) -> jax.Array:
    """(I - gain link) covariance (I - gain link)' + gain noise gain'.

    The usual shorter form, `rough`, cancels to rounding error under a wide prior.
    """
    rough = covariance - times(gain, times(link, covariance))
    return rough - times(times(rough, link.T) - times(gain, noise), gain.T)


def _symmetric(matrix: jax.Array) -> jax.Array:
    return (matrix + matrix.mT) / 2


class _Memory(NamedTuple):
    """A step's results that follow from the predicted covariance and from which series it saw."""

    is_steady: jax.Array
    seen: jax.Array
    covariance: jax.Array
    correction: _Correction
    precision: jax.Array  # S⁻¹
    log_volume: jax.Array


def _step(now: LinearGaussian, predicted: Any, y: jax.Array, smooths: bool) -> Any:
    updated, log_step, correction, _ = _update(now, predicted, y, smooths, inverts=False)
    return _predict(now, *updated), (log_step, *updated, correction)


def _settling_step(now: LinearGaussian, carry: Any, y: jax.Array, smooths: bool) -> Any:
    """`_step`, which moves the mean alone for as long as the covariance would not change."""
    (mean, covariance), memory = carry

    def in_full() -> Any:
        updated, log_step, correction, inverse = _update(now, carry[0], y, smooths, inverts=True)
        predicted, (precision, log_volume, is_sound) = _predict(now, *updated), inverse
        spreads = jnp.sqrt(covariance.diagonal())
        is_still = abs(predicted[1] - covariance) <= _SETTLED * spreads[:, None] * spreads
        facts = ~jnp.isnan(y), updated[1], correction, precision, log_volume
        return predicted, _Memory(is_still.all() & is_sound, *facts), log_step, updated[0]

    def from_memory() -> Any:
        residual = _residual(now, memory.correction.observation, mean, y)
        solved, moved = times(memory.precision, residual), times(memory.correction.gain, residual)
        following = times(now.transition, mean + moved) + now.transition_offset
        kept = memory._replace(correction=memory.correction._replace(solved_residual=solved))
        log_step = -0.5 * (memory.log_volume + times(residual, solved))
        return (following, covariance), kept, log_step, mean + moved

    if memory is None:
        return in_full()[1]
    is_known = memory.is_steady & jnp.all(memory.seen != jnp.isnan(y))
    predicted, memory, log_step, updated = lax.cond(is_known, from_memory, in_full)
    return (predicted, memory), (log_step, updated, memory.covariance, memory.correction)


def _forward(
    may_settle: bool, model: LinearGaussian, observations: jax.Array, smooths: bool = False
) -> tuple[StateEstimates, _Correction]:
    def step(carry: Any, inputs: Any) -> Any:
        now = model._replace(**inputs[1])
        return (_settling_step if may_settle else _step)(now, carry, inputs[0], smooths)

    start, inputs = (model.initial_mean, model.initial_covariance), (observations, varying(model))
    if may_settle:
        shapes = jax.eval_shape(step, (start, None), jax.tree.map(lambda x: x[0], inputs))
        start = start, jax.tree.map(jnp.zeros_like, shapes)
    _, (log_steps, means, covariances, corrections) = scan(step, start, inputs)
    return StateEstimates(log_steps.sum(), means, covariances), corrections


def log_likelihood(may_settle: bool, model: LinearGaussian, observations: jax.Array) -> jax.Array:
    return _forward(may_settle, model, observations)[0].log_likelihood


def filter_states(
    may_settle: bool, model: LinearGaussian, observations: jax.Array
) -> StateEstimates:
    filtered, _ = _forward(may_settle, model, observations)
    return filtered._replace(covariances=_symmetric(filtered.covariances))


def smooth_states(
    may_settle: bool, model: LinearGaussian, observations: jax.Array
) -> StateEstimates:
    """Bryson and Frazier's recursion, which inverts no covariance of the states.

    It subtracts, so a step at which a variance falls steeply, as under a wide prior, is redone by
    regression on the next state. That alone would fail on a moving average, where it is unstable.
    """
    (total, *filtered), corrections = _forward(may_settle, model, observations, smooths=True)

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
    inputs = filtered, corrections, varying(model)
    return StateEstimates(total, *scan(step, (*blank, blank), inputs, reverse=True)[1])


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
