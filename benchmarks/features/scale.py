"""Batches of data sets, growth at ten times the size, and the cost of a checkpoint."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from benchmarks import batches
from benchmarks.features.row import Row, seconds_later, seconds_once

# A ratio of 1 is exactly tenfold, or no cost at all.
_ABOUT_TENFOLD, _A_TENTH_MORE = 0.8, 0.91
_SIZES: dict[str, dict[str, int]] = {
    "chains": {"chains": 200, "draws": 100},
    "draws": {"draws": 5000},
    "dimension": {"dimension": 100},
    "rows": {"rows": 2000},
}


def _logdensity(x: jax.Array, y: jax.Array) -> jax.Array:
    """Skewed in every coordinate, and the first is the centre of logistic data."""
    return jnp.sum(5 * x - jnp.exp(x)) - 2 * jnp.sum(jnp.logaddexp(y - x[0], x[0] - y))


def _fit(
    chains: int = 4, draws: int = 500, dimension: int = 5, rows: int = 10, **options: Any
) -> None:
    y = np.random.default_rng(0).logistic(1, 0.25, rows)
    start = np.zeros(dimension)
    bj.sample(
        _logdensity, start, data=y, num_chains=chains, num_draws=draws, progress=False, **options
    )


def _growth() -> Iterator[Row]:
    for name, sizes in _SIZES.items():
        small = seconds_later(partial(_fit, **sizes))
        large = seconds_later(partial(_fit, **sizes | {name: 10 * sizes[name]}))
        size, peer = f"{10 * sizes[name]:,} {name}", f"ten runs of {sizes[name]:,}"
        yield Row(f"sample, ten times the {name}", size, peer, large, 10 * small, _ABOUT_TENFOLD)


def _checkpoint() -> Row:
    fit = partial(_fit, draws=30_000, dimension=20, rows=2000)
    fit(draws=1000)
    with tempfile.TemporaryDirectory() as folder:
        stored, plain = seconds_once(partial(fit, checkpoint=folder)), seconds_once(fit)
    return Row("checkpoint", "120,000 draws", "the run in memory", stored, plain, _A_TENTH_MORE)


def rows() -> Iterator[Row]:
    if find_spec("numpyro"):
        yield from batches.rows(num_sets=1000, num_chains=1)
    yield from _growth()
    yield _checkpoint()
