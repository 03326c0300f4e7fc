"""Draws beside jax.random, densities beside hand-written ones, and updates beside NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from scipy import linalg, special

from bayesjax import distributions as dist
from bayesjax.exact import conjugate
from benchmarks.features.row import Row, seconds_later, seconds_once

_SMALL, _LARGE = 10, 1_000_000
_SWEEPS = 2000

# Each takes a key and an array of parameters. The number is the goal on a large array.
_DRAWS = {
    "Gamma draws": (lambda key, a: dist.Gamma(a).sample(key), random.gamma, (0.2, 5), 5),
    "Beta draws": (
        lambda key, a: dist.Beta(a, 2).sample(key),
        lambda key, a: random.beta(key, a, 2),
        (0.2, 5),
        5,
    ),
    "Dirichlet draws": (
        lambda key, a: dist.Dirichlet(a.reshape(-1, 10)).sample(key).ravel(),
        lambda key, a: random.dirichlet(key, a.reshape(-1, 10)).ravel(),
        (0.2, 5),
        5,
    ),
    "Poisson draws": (lambda key, rate: dist.Poisson(rate).sample(key), random.poisson, (1, 50), 2),
    "Binomial draws": (
        lambda key, probs: dist.Binomial(100, probs).sample(key),
        lambda key, probs: random.binomial(key, 100, probs),
        (0.01, 0.99),
        2,
    ),
}


def _normal(x: Any, loc: Any, scale: Any) -> Any:
    return -0.5 * ((x - loc) / scale) ** 2 - jnp.log(scale)


# Each takes two parameters, a covariate and an outcome of 0 or 1.
_DENSITIES = {
    "Normal density": (
        lambda p, x, y: dist.Normal(p[0] * x, p[1]).unchecked_log_prob(y),
        lambda p, x, y: _normal(y, p[0] * x, p[1]),
    ),
    "Bernoulli density": (
        lambda p, x, y: dist.Bernoulli(logits=p[0] * x + p[1]).unchecked_log_prob(y),
        lambda p, x, y: y * (p[0] * x + p[1]) - jax.nn.softplus(p[0] * x + p[1]),
    ),
    "Mixture density": (
        lambda p, x, y: dist.Mixture([0.3, 0.7], dist.Normal(p, p[1])).unchecked_log_prob(x),
        lambda p, x, y: jnp.logaddexp(
            np.log(0.3) + _normal(x, p[0], p[1]), np.log(0.7) + _normal(x, p[1], p[1])
        ),
    ),
}


def _in_a_loop(step: Callable, count: int, *fixed: Any) -> Callable[[], Any]:
    """A job that repeats `step(key, nudge, *fixed)`, each result feeding the next as in a chain."""

    @jax.jit
    def loop(*fixed: Any) -> Any:
        def body(nudge: Any, key: Any) -> tuple:
            return 1e-12 * step(key, nudge, *fixed).sum(), None

        return jax.lax.scan(body, 0.0, random.split(random.key(0), count))[0]

    return partial(loop, *map(jnp.asarray, fixed))


def _draw_step(draw: Callable, key: Any, nudge: Any, parameters: Any) -> Any:
    return draw(key, parameters + nudge)


def _gradient_step(density: Callable, _: Any, nudge: Any, x: Any, y: Any) -> Any:
    total = jax.value_and_grad(lambda p: density(p, x, y).sum())
    value, gradient = total(np.array([0.5, 1.5]) + nudge)
    return value + gradient


def _draw_rows() -> Iterator[Row]:
    for feature, (*draws, span, goal) in _DRAWS.items():
        values = np.linspace(*span, _SMALL)
        jobs = [_in_a_loop(partial(_draw_step, draw), _SWEEPS, values) for draw in draws]
        size = f"{_SMALL} values, {_SWEEPS} sweeps"
        yield Row(feature, f"{size}, first call", "jax.random", *map(seconds_once, jobs), 1)
        yield Row(feature, size, "jax.random", *map(seconds_later, jobs), 1)
        key, values = random.key(0), jnp.linspace(*span, _LARGE)
        programs = [jax.jit(draw).lower(key, values).compile() for draw in draws]
        ours, theirs = (partial(program, key, values) for program in programs)
        # One run of the peer lasts long enough to time.
        times = seconds_later(ours), seconds_once(theirs)
        yield Row(feature, "1,000,000 values", "jax.random", *times, goal)


def _density_rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for feature, densities in _DENSITIES.items():
        for size, count, goal in ((_SMALL, _SWEEPS, 1), (10_000, 50, 2)):
            data = rng.normal(size=size), rng.integers(2, size=size).astype(float)
            jobs = [_in_a_loop(partial(_gradient_step, part), count, *data) for part in densities]
            label = f"{size:,} values, {count} gradients"
            yield Row(feature, label, "hand-written JAX", *map(seconds_later, jobs), goal)


def _regress_in_numpy(design: np.ndarray, y: np.ndarray) -> tuple:
    """The textbook posterior and evidence for the prior of `_update_rows`, with no checks."""
    factor = linalg.cho_factor(np.eye(design.shape[1]) + design.T @ design)
    loc = linalg.cho_solve(factor, y @ design)
    shape, rate = 1 + len(y) / 2, 1 + (((y - design @ loc) ** 2).sum() + loc @ loc) / 2
    volume = np.log(np.diag(factor[0])).sum() + len(y) * np.log(2 * np.pi) / 2
    return loc, rate, special.gammaln(shape) - shape * np.log(rate) - volume


def _update_rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for length, width, goal in ((100, 3, 1), (200_000, 30, 2)):
        design, y = rng.normal(size=(length, width)), rng.normal(size=length)
        prior = conjugate.NormalInverseGamma(np.zeros(width), np.eye(width), 1.0, 1.0)
        jobs = partial(conjugate.linear_regression, prior), _regress_in_numpy
        times = (seconds_later(partial(job, design, y)) for job in jobs)
        yield Row("Conjugate regression", f"{length:,} x {width}", "NumPy", *times, goal)


def rows() -> Iterator[Row]:
    with jax.enable_x64(True):
        yield from _draw_rows()
        yield from _density_rows()
    yield from _update_rows()
