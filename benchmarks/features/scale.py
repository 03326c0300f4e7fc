"""Batches of data sets, growth at ten times the size, and the cost of a checkpoint.

`python -m benchmarks.features.scale` times the checkpoint alone, on a run of a minute.
"""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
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


def _peak_megabytes(job: Callable[[], Any]) -> float:
    """Of what Python and NumPy allocate in a call, which the size of JAX itself would hide."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _growth() -> Iterator[Row]:
    for name, sizes in _SIZES.items():
        jobs = partial(_fit, **sizes), partial(_fit, **sizes | {name: 10 * sizes[name]})
        size, peer = f"{10 * sizes[name]:,} {name}", f"ten runs of {sizes[name]:,}"
        small, large = map(seconds_later, jobs)
        yield Row(f"sample, ten times the {name}", size, peer, large, 10 * small, _ABOUT_TENFOLD)
        # The table multiplies by 1000, to make milliseconds of seconds.
        small, large = (_peak_megabytes(job) / 1000 for job in jobs)
        feature = f"peak memory in MB, ten times the {name}"
        yield Row(feature, size, peer, large, 10 * small, _ABOUT_TENFOLD)


def _checkpoint(seconds: float) -> Row:
    """The number of draws is chosen so that the run in memory takes about so long."""
    fit = partial(_fit, dimension=20, rows=2000)
    draws = int(round(seconds / seconds_later(partial(fit, draws=4000)) * 4000, -3))
    fit(draws=draws)  # a longer run may compile more
    with tempfile.TemporaryDirectory() as folder:
        stored = seconds_once(partial(fit, draws=draws, checkpoint=folder))
    plain = seconds_once(partial(fit, draws=draws))
    size = f"{4 * draws:,} draws"
    return Row("checkpoint", size, "the run in memory", stored, plain, _A_TENTH_MORE)


def rows() -> Iterator[Row]:
    if find_spec("numpyro"):
        yield from batches.rows(num_sets=1000, num_chains=1)
    yield from _growth()
    yield _checkpoint(seconds=3)


if __name__ == "__main__":
    row = _checkpoint(seconds=60)
    print(
        f"{row.size}: {row.ours:.1f} s with a checkpoint, {row.theirs:.1f} s in memory "
        f"({row.ours / row.theirs - 1:+.1%})"
    )
