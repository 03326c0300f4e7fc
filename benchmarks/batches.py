"""A batch of small regressions, by `sample_many` and by jit(vmap(...)) of NumPyro's NUTS."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from benchmarks import scoring
from benchmarks.features.row import Row, in_fresh_process

_ROWS, _DIMENSION = 30, 3
_DRAWS, _PEER_WARMUP = 500, 300
_SETS_SCORED = 50


def _logdensity(x: jax.Array, data: dict[str, Any]) -> jax.Array:
    errors = (data["y"] - x[0] - x[1] * data["x"]) * jnp.exp(-x[2])
    prior = x[2] - (x[0] ** 2 + x[1] ** 2) / 50 - jnp.exp(2 * x[2]) / 8
    return prior - 0.5 * jnp.sum(errors**2) - _ROWS * x[2]


def _simulate(num_sets: int, dtype: str) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    intercept, slope, log_sigma = generator.normal(0, [[[2]], [[2]], [[0.5]]], (3, num_sets, 1))
    x = generator.normal(1, 1, (num_sets, _ROWS))
    y = generator.normal(intercept + slope * x, np.exp(log_sigma))
    return {"x": x.astype(dtype), "y": y.astype(dtype)}


def _mean_ess(draws: Any) -> float:
    return float(np.mean([scoring.smallest_ess(np.asarray(x, float)) for x in draws]))


def time_ours(num_sets: int, num_chains: int, dtype: str, on_device: bool) -> list[float]:
    """The seconds of a first and a later call, verdicts included, and a data set's ESS."""
    data, seconds = _simulate(num_sets, dtype), []
    for key in range(2):
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=bj.ConvergenceWarning):
            fits: Any = bj.sample_many(
                _logdensity,
                np.zeros(_DIMENSION),
                data=data,
                key=key,
                num_chains=num_chains,
                num_draws=_DRAWS,
                num_devices=1 if on_device else None,
                dtype=dtype,
                progress=False,
            )
        seconds.append(time.perf_counter() - began)
    return [*seconds, _mean_ess(fit.draws for fit in fits[:_SETS_SCORED])]


def time_numpyro(num_sets: int, num_chains: int, dtype: str) -> list[float]:
    """As `time_ours`. One run serves both figures, with and without its compile."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    from numpyro.infer.hmc import hmc

    def run_chain(data: dict[str, Any], start: jax.Array, seed: jax.Array) -> jax.Array:
        init, kernel = hmc(lambda x: -_logdensity(x, data), algo="NUTS")
        state = init(start, _PEER_WARMUP, trajectory_length=None, rng_key=jax.random.key(seed))

        def draw(state: Any, _: None) -> tuple[Any, jax.Array]:
            state = kernel(state)
            return state, state.z

        return jax.lax.scan(draw, state, length=_PEER_WARMUP + _DRAWS)[1][_PEER_WARMUP:]

    starts = np.random.default_rng(1).uniform(-1, 1, (num_sets, num_chains, _DIMENSION))
    seeds = np.arange(num_sets * num_chains).reshape(num_sets, num_chains)
    arguments, began = (
        (_simulate(num_sets, dtype), starts.astype(dtype), seeds),
        time.perf_counter(),
    )
    program = jax.jit(jax.vmap(jax.vmap(run_chain, (None, 0, 0)))).lower(*arguments).compile()
    compiled = time.perf_counter()
    draws = np.asarray(program(*arguments))
    ended = time.perf_counter()
    return [ended - began, ended - compiled, _mean_ess(draws[:_SETS_SCORED])]


def rows(
    num_sets: int, num_chains: int, dtype: str = "float64", on_device: bool = False
) -> Iterator[Row]:
    """The peer's running time is scaled to our ESS."""
    first, later, ess = in_fresh_process(time_ours, num_sets, num_chains, dtype, on_device)
    their_first, their_later, their_ess = in_fresh_process(
        time_numpyro, num_sets, num_chains, dtype
    )
    scaled = their_later * (_PEER_WARMUP + _DRAWS * ess / their_ess) / (_PEER_WARMUP + _DRAWS)
    size = f"{num_sets:,} data sets, {num_chains} chain{'s' * (num_chains > 1)}, {dtype}"
    peer, compiling = "NumPyro under jit(vmap)", their_first - their_later
    yield Row("sample_many, first call", size, peer, first, compiling + scaled, goal=3)
    yield Row("sample_many, later call", size, peer, later, scaled, goal=3)
