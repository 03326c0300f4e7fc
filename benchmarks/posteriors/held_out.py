"""Five posteriors on simulated data, of kinds that played no part in tuning the sampler."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from benchmarks.posteriors.posterior import Data, Model
from benchmarks.posteriors.terms import half_normal_on_log, normal

_STEPS_PER_READING, _NUM_LEVELS, _NUM_CLASSES = 4, 5, 4


def _design(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))


def _simulate_ordinal(_: Data) -> Data:
    rng = np.random.default_rng(5)
    design = _design(rng, 600, 8)
    latent = design @ rng.normal(0, 0.5, 8) + rng.logistic(size=600)
    return {"design": design, "y": np.searchsorted([-2, -0.5, 0.3, 2.2], latent)}


def _ordinal(x: jax.Array, data: Data) -> jax.Array:
    """Ordered logit. The cut points are the first, and the logs of the gaps."""
    first, log_gaps, beta = jnp.split(x, [1, _NUM_LEVELS - 1])
    cuts = jnp.cumsum(jnp.concatenate([first, jnp.exp(log_gaps)]))
    edges, mean = jnp.pad(cuts, 1, constant_values=((-50.0, 50.0),)), data["design"] @ beta
    below, above = (jax.nn.sigmoid(edges[data["y"] + k] - mean) for k in (0, 1))
    return normal(cuts, 0, 5) + log_gaps.sum() + normal(beta, 0, 2) + jnp.log(above - below).sum()


def _simulate_survival(_: Data) -> Data:
    rng = np.random.default_rng(6)
    design = np.column_stack([np.ones(400), rng.normal(60, 10, 400), _design(rng, 400, 3)])
    time = np.exp(design @ [4, -0.03, 0.4, -0.3, 0]) * rng.weibull(1.5, 400)
    end = rng.uniform(1, 20, 400)
    return {"design": design, "log_time": np.log(np.minimum(time, end)), "died": 1.0 * (time < end)}


def _survival(x: jax.Array, data: Data) -> jax.Array:
    """Weibull times with right censoring."""
    log_shape, beta = x[0], x[1:]
    log_hazard = jnp.exp(log_shape) * (data["log_time"] - data["design"] @ beta)
    fit = jnp.sum(data["died"] * (log_shape + log_hazard) - jnp.exp(log_hazard))
    return normal(log_shape) + normal(beta, 0, 10) + fit


def _simulate_zero_inflated(_: Data) -> Data:
    rng = np.random.default_rng(7)
    design = np.column_stack([np.ones(500), _design(rng, 500, 3)])
    counts = rng.poisson(np.exp(design @ [1.2, 0.4, -0.3, 0.1]) * rng.gamma(3, 1 / 3, 500))
    return {"design": design, "y": 1.0 * counts * (rng.logistic(size=500) > design[:, 1] - 1)}


def _zero_inflated(x: jax.Array, data: Data) -> jax.Array:
    """Negative binomial counts, with a second regression for the extra zeros."""
    y, size, (beta, gamma) = data["y"], jnp.exp(x[0]), jnp.split(x[1:], 2)
    odds, of_zero = data["design"] @ beta - x[0], data["design"] @ gamma
    count = gammaln(y + size) - gammaln(size) + y * odds - (y + size) * jax.nn.softplus(odds)
    fit = jnp.where(y == 0, jnp.logaddexp(of_zero, count), count) - jax.nn.softplus(of_zero)
    return normal(x, 0, 2) + fit.sum()


def _simulate_multinomial(_: Data) -> Data:
    rng = np.random.default_rng(8)
    design = _design(rng, 500, 10)
    utility = design @ rng.normal(0, 0.6, (10, _NUM_CLASSES)) + rng.gumbel(size=(500, _NUM_CLASSES))
    return {"design": design, "y": np.eye(_NUM_CLASSES)[utility.argmax(axis=1)]}


def _multinomial(x: jax.Array, data: Data) -> jax.Array:
    """A softmax with no reference class, so that only the prior fixes each row's level."""
    logits = data["design"] @ x.reshape(-1, _NUM_CLASSES)
    return normal(x, 0, 2) + jnp.sum(data["y"] * jax.nn.log_softmax(logits))


def _concentrations(x, xp, scan):
    """An oral dose with saturable elimination, by the midpoint rule, read every hour for 15."""
    absorption, top_rate, half = xp.exp(x[:3])

    def slope(state):
        absorbed = absorption * state[0]
        return xp.stack([-absorbed, absorbed - top_rate * state[1] / (half + xp.abs(state[1]))])

    def step(state, _):
        state = state + slope(state + slope(state) / (2 * _STEPS_PER_READING)) / _STEPS_PER_READING
        return state, state[1]

    levels = scan(step, xp.asarray([10.0, 0.0]), None, 15 * _STEPS_PER_READING)[1]
    return levels[_STEPS_PER_READING - 1 :: _STEPS_PER_READING]


def _scan_in_numpy(step, state, _, length):
    outputs = []
    for _ in range(length):
        state, output = step(state, None)
        outputs.append(output)
    return state, np.array(outputs)


def _simulate_ode(_: Data) -> Data:
    levels = _concentrations(np.log([0.8, 1.2, 4.0]), np, _scan_in_numpy)
    return {"y": np.random.default_rng(9).normal(levels, 0.2)}


def _ode(x: jax.Array, data: Data) -> jax.Array:
    prior = normal(x[:3], jnp.log(jnp.array([1.0, 1.0, 3.0])), 0.5) + half_normal_on_log(x[3], 1)
    return prior + normal(data["y"], _concentrations(x, jnp, jax.lax.scan), jnp.exp(x[3]))


def _model(simulate, dimension, logdensity) -> Model:
    return Model(simulate, lambda _: dimension, logdensity, lambda draws, _: draws)


MODELS = {
    "ordinal": _model(_simulate_ordinal, _NUM_LEVELS - 1 + 8, _ordinal),
    "survival": _model(_simulate_survival, 6, _survival),
    "zero_inflated": _model(_simulate_zero_inflated, 9, _zero_inflated),
    "multinomial": _model(_simulate_multinomial, 10 * _NUM_CLASSES, _multinomial),
    "ode": _model(_simulate_ode, 4, _ode),
}
