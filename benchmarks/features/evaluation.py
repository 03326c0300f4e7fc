"""LOO, WAIC, prediction and cross-validation."""

import importlib.util
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import special, stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import evaluation
from benchmarks.features.row import (
    Row,
    _peak_megabytes,
    in_fresh_process,
    seconds_later,
    seconds_once,
)

LINE = bj.Model(
    beta=lambda x: dist.Normal(0, 2).iid(x.shape[1]),
    sigma=dist.HalfNormal(2),
    y=lambda beta, sigma, x: dist.Normal(x @ beta, sigma),
)


def rows() -> Iterator[Row]:
    # A child's peak memory starts at its parent's, so this one runs while that is small.
    seconds, megabytes = in_fresh_process(_loo_of_a_large_fit, 100_000)
    for count, loo_goal, goal in ((100, 1, 1), (10_000, 3, 2)):
        terms, size = _terms(count), f"4000 draws x {count:,}"
        yield Row("WAIC", size, "SciPy", *(_time(f, terms) for f in (bj.waic, _waic)), goal)
        if importlib.util.find_spec("arviz"):
            theirs = _time(_arviz_loo(terms), terms)
            yield Row("LOO", size, "ArviZ", _time(bj.loo, terms), theirs, loo_goal)
    if importlib.util.find_spec("arviz"):
        peer = "10 x ArviZ on 10,000 stored terms"
        yield Row("LOO of a fit", "4000 draws x 100,000", peer, seconds, 10 * theirs, 3, megabytes)
    if importlib.util.find_spec("numpyro"):
        yield from _predictions()
    for count in (100, 2000):
        folds, single = (in_fresh_process(_first_call, count, job) for job in ("kfold", "sample"))
        yield Row(
            "Ten folds, first call", f"{count:,} rows", "3 first answers", folds, 3 * single, 1
        )


def _data(count: int, width: int = 5) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.normal(size=(count, width))
    return {"x": x, "y": x.sum(axis=1) + random.normal(size=count)}


def _terms(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return stats.norm.logpdf(random.normal(size=count), 0.1 * random.normal(size=(4, 1000, 1)))


def _time(function: Any, terms: np.ndarray) -> float:
    timer = seconds_later if terms.size < 1e7 else seconds_once
    return timer(lambda: function(terms))


def _waic(terms: np.ndarray) -> float:
    return np.sum(special.logsumexp(terms, axis=(0, 1)) - np.log(4000) - terms.var(axis=(0, 1)))


def _arviz_loo(terms: np.ndarray) -> Any:
    import arviz

    groups = {"posterior": {"mu": terms[..., 0]}, "log_likelihood": {"y": terms}}
    with warnings.catch_warnings(action="ignore"):
        is_old = arviz.__version__.startswith("0.")
        tree = arviz.from_dict(**groups) if is_old else arviz.from_dict(groups)
    return lambda _: arviz.loo(tree, pointwise=True, reff=1.0)


def _loo_of_a_large_fit(count: int) -> tuple[float, float]:
    fit = bj.sample(LINE, data=_data(count, 1))
    return seconds_once(lambda: bj.loo(fit)), _peak_megabytes()


def _first_call(count: int, job: str) -> float:
    function, data = {"kfold": evaluation.kfold, "sample": bj.sample}[job], _data(count)
    return seconds_once(lambda: function(LINE, data=data))


def _predictions() -> Iterator[Row]:
    import numpyro
    from numpyro.infer import Predictive, log_likelihood

    def line(x: Any, y: Any = None) -> None:
        beta = numpyro.sample("beta", numpyro.distributions.Normal(0, 2).expand([x.shape[1]]))
        sigma = numpyro.sample("sigma", numpyro.distributions.HalfNormal(2))
        numpyro.sample("y", numpyro.distributions.Normal(x @ beta, sigma), obs=y)

    fit = bj.sample(LINE, data=_data(100))
    theirs = jax.jit(Predictive(line, fit.draws, batch_ndims=2))
    scored = jax.jit(partial(log_likelihood, line, fit.draws, batch_ndims=2))
    for count, goal in ((100, 1), (5000, 2)):
        x, size = _data(count)["x"], f"4000 draws x {count:,}"
        jobs = [
            lambda x=x: evaluation.predict(fit, data={"x": x}),
            lambda x=x: theirs(jax.random.key(0), x),
        ]
        yield from _first_and_later("Predict", size, jobs, goal)
        data = _data(count)
        jobs = [partial(evaluation.log_likelihood, fit, data=data), partial(scored, **data)]
        yield from _first_and_later("Pointwise log likelihood", size, jobs, goal)


def _first_and_later(feature: str, size: str, jobs: list[Any], goal: int) -> list[Row]:
    with jax.enable_x64(True):
        first, later = ([*map(timer, jobs)] for timer in (seconds_once, seconds_later))
    return [
        Row(f"{feature}, first call", size, "NumPyro, jitted", first[0], first[1], goal),
        Row(feature, size, "NumPyro, jitted", later[0], later[1], goal),
    ]
