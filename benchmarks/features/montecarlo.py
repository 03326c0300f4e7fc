"""Direct sampling, integration and importance sampling, beside NumPy, SciPy and ArviZ."""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import special
from scipy.optimize import elementwise

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc
from benchmarks.features.row import Row, seconds_later

SMALL, LARGE = 10_000, 2_000_000
WIDE = dist.Normal(1.0, 3.0)
rng = np.random.default_rng(0)

Jobs = tuple[str, Callable[[], Any], Callable[[], Any]]


def rows() -> Iterator[Row]:
    for feature, jobs, sizes in (
        ("inverse CDF by root finding", root_finding, (1000, 200_000)),
        ("inverse CDF on a grid", grid, (SMALL, LARGE)),
        ("draws from a table", table, (SMALL, LARGE)),
        ("systematic resampling", resampling, (SMALL, LARGE)),
        ("rejection sampling", rejection, (SMALL, LARGE)),
        ("Monte Carlo integration", integration, (100_000, 10_000_000)),
        ("importance sampling with k-hat", importance, (SMALL, LARGE)),
    ):
        for size, goal in zip(sizes, (1, 2), strict=True):
            peer, *both = jobs(size)
            yield Row(feature, f"{size:,} draws", peer, *map(seconds_later, both), goal)
    if importlib.util.find_spec("arviz"):
        for columns, goal in ((10, 1), (2000, 2)):
            times = map(seconds_later, smoothing(columns))
            yield Row("Pareto smoothing", f"4,000 draws by {columns:,}", "ArviZ", *times, goal)


def mixture(x, xp=jnp):
    first, second = -0.5 * (x + 1) ** 2, -0.5 * ((x - 2) / 1.2) ** 2
    return xp.log(0.3 * xp.exp(first) + 0.7 / 1.2 * xp.exp(second)) - 0.5 * np.log(2 * np.pi)


def numpy_proposals(count: int) -> tuple[np.ndarray, np.ndarray]:
    z = rng.normal(size=count)
    draws = 1 + 3 * z
    return draws, mixture(draws, np) + 0.5 * z**2 + np.log(3 * np.sqrt(2 * np.pi))


def root_finding(count: int) -> Jobs:
    def cdf(x, xp=jnp):
        return 0.3 / (1 + xp.exp(-1 - x)) + 0.7 / (1 + xp.exp((2 - x) / 1.2))

    def with_scipy():
        probs = rng.random(count)
        return elementwise.find_root(lambda x, p: cdf(x, np) - p, (-50.0, 50.0), args=(probs,)).x

    return "SciPy", lambda: mc.inverse_cdf(mc.quantile_from_cdf(cdf), num_draws=count), with_scipy


def grid(count: int) -> Jobs:
    edges = np.linspace(-8, 10, 4097)
    heights = mixture((edges[1:] + edges[:-1]) / 2, np)

    def with_numpy():
        totals = np.cumsum(np.append(0, np.exp(heights) * np.diff(edges)))
        return np.interp(rng.random(count) * totals[-1], totals, edges)

    return (
        "NumPy",
        lambda: mc.inverse_cdf(mc.quantile_from_grid(heights, edges), num_draws=count),
        with_numpy,
    )


def table(count: int) -> Jobs:
    """Of half as many entries as draws."""
    probs = rng.dirichlet(np.ones(count // 2))
    return (
        "NumPy",
        lambda: mc.inverse_cdf(mc.quantile_from_table(probs), num_draws=count),
        lambda: rng.choice(len(probs), count, p=probs),
    )


def resampling(count: int) -> Jobs:
    log_weights = rng.normal(size=count)

    def with_numpy():
        totals = np.cumsum(np.exp(log_weights - log_weights.max()))
        return np.searchsorted(totals, (np.arange(count) + rng.random()) * (totals[-1] / count))

    return "NumPy", lambda: mc.resample(log_weights), with_numpy


def rejection(count: int) -> Jobs:
    def with_numpy():
        kept, missing = [], count
        while missing > 0:
            draws, log_ratios = numpy_proposals(min(2 * missing + 100, 2**16))
            kept.append(draws[rng.random(len(draws)) < np.exp(log_ratios) / 2])
            missing -= len(kept[-1])
        return np.concatenate(kept)[:count]

    return (
        "NumPy",
        lambda: mc.rejection(mixture, WIDE, np.log(2), num_draws=count).draws,
        with_numpy,
    )


def integration(count: int) -> Jobs:
    def payoff(x, xp=jnp):
        return xp.maximum(xp.exp(0.2 * x) - 1, 0)

    def with_numpy():
        values = payoff(rng.normal(1, 3, count), np)
        return values.mean(), values.std(ddof=1) / np.sqrt(count)

    return "NumPy", lambda: mc.integrate(payoff, WIDE, num_draws=count).value, with_numpy


def importance(count: int) -> Jobs:
    def with_numpy():
        log_weights = numpy_proposals(count)[1]
        return special.logsumexp(log_weights), arviz_smoothing(log_weights[None])

    peer = "NumPy and ArviZ" if importlib.util.find_spec("arviz") else "NumPy, without k-hat"
    return peer, lambda: mc.importance(mixture, WIDE, num_draws=count).log_evidence, with_numpy


def arviz_smoothing(rows: np.ndarray) -> Any:
    if importlib.util.find_spec("arviz_stats"):
        from arviz_stats.base import array_stats

        return array_stats.psislw(-rows)
    if importlib.util.find_spec("arviz"):
        import arviz

        return arviz.psislw(rows)
    return None


def smoothing(columns: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    log_weights = rng.normal(size=(4000, columns))
    return lambda: bj.diagnostics.pareto_smooth(log_weights), lambda: arviz_smoothing(log_weights.T)
