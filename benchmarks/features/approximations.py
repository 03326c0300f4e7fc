"""First answers of MAP, Laplace and variational fits, beside NumPyro's, each in a fresh process.

The model is a logistic regression with standardised predictors, which suits NumPyro's optimisers.
Each contestant must bring every mean and spread within a tolerance of the exact answer. NumPyro
runs under one `jit`, which saves it many small compiles, with no stopping rule and the first step
count that is enough. Our times include standard errors, stopping rules and importance checks.
"""

import functools
import importlib.util
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import map_estimate, variational
from benchmarks.features.row import Row, in_fresh_process

Answer = tuple[Any, Any]  # means, and standard deviations or None

_SIZES = ((200, 5), (10_000, 50))
_PRIOR_SD = 2.5
# In posterior standard deviations.
_TOLERANCES = {"MAP": 0.01, "Laplace": 0.01, "mean-field VI": 0.1, "full-rank VI": 0.1}
_STEPS = (250, 500, 1000, 2000, 4000, 8000, 16_000)
_GOAL = 2.0


def _data(count: int, dimension: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x = 0.5 * rng.normal(size=(count, 1)) + 0.75**0.5 * rng.normal(size=(count, dimension))
    odds = x @ rng.normal(size=dimension) / dimension**0.5
    return {"x": x, "y": (rng.random(count) < special.expit(odds)).astype(float)}


def _exact(feature: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The optimum, by Newton's method with Gauss-Hermite quadrature over each predictor."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(12 if feature.endswith("VI") else 1)
    weights, identity = weights / weights.sum(), np.eye(x.shape[1])
    mean, covariance = np.zeros(x.shape[1]), 0 * identity
    for _ in range(15):
        spread = np.sqrt(np.sum(x @ covariance * x, axis=1))
        probs = special.expit((x @ mean)[:, None] + spread[:, None] * nodes)
        precision = x.T * (probs * (1 - probs) @ weights) @ x + identity / _PRIOR_SD**2
        mean += np.linalg.solve(precision, x.T @ (y - probs @ weights) - mean / _PRIOR_SD**2)
        covariance = np.linalg.inv(precision * (identity if feature == "mean-field VI" else 1))
    return mean, np.sqrt(np.diag(covariance))


def _ours(feature: str, data: dict[str, np.ndarray]) -> Answer:
    model = bj.Model(
        beta=lambda x: dist.Normal(0, _PRIOR_SD).iid(x.shape[1]),
        y=lambda beta, x: dist.Bernoulli(logits=x @ beta),
    )
    if feature == "MAP":
        mode = map_estimate(model, data=data)
        return mode.estimate["beta"], mode.standard_error["beta"]
    if feature == "Laplace":
        fit = bj.laplace(model, data=data, check=False)
    else:
        family = feature.split()[0].replace("-", "_")
        fit = variational(model, data=data, family=family, check=False)
    _ = fit.converged
    return fit.mean, fit.sd


def _numpyro(feature: str, data: dict[str, np.ndarray], steps: int) -> Answer:
    """Adam with a decaying rate, which answers sooner than NumPyro's BFGS does."""
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model(x: Any, y: Any) -> None:
        prior = numpyro.distributions.Normal(0, _PRIOR_SD).expand([x.shape[1]]).to_event(1)
        beta = numpyro.sample("beta", prior)
        numpyro.sample("y", numpyro.distributions.Bernoulli(logits=x @ beta), obs=y)

    guide = {
        "MAP": autoguide.AutoDelta,
        "Laplace": autoguide.AutoLaplaceApproximation,
        "mean-field VI": autoguide.AutoDiagonalNormal,
        "full-rank VI": autoguide.AutoMultivariateNormal,
    }[feature](model, init_loc_fn=numpyro.infer.init_to_feasible)
    optimizer = numpyro.optim.Adam(lambda step: 0.05 * 0.01 ** (step / steps))
    svi = SVI(model, guide, optimizer, Trace_ELBO(num_particles=8 if "VI" in feature else 1))

    @jax.jit
    def fit(data: dict[str, jax.Array]) -> Answer:
        params = svi.run(jax.random.key(0), steps, progress_bar=False, **data).params
        if feature == "MAP":
            return params["beta_auto_loc"], None
        posterior = guide.get_posterior(params)
        return posterior.mean, posterior.variance**0.5

    return fit(data)


def first_answer(feature: str, count: int, dimension: int, steps: int | None) -> list[float]:
    """Seconds and error of our fit or, given `steps`, of NumPyro's."""
    data, job = _data(count, dimension), _ours
    if steps is not None:
        importlib.import_module("numpyro.infer.autoguide")
        jax.config.update("jax_enable_x64", True)
        job = functools.partial(_numpyro, steps=steps)
    jax.devices()
    start = time.perf_counter()
    mean, sd = jax.device_get(job(feature, data))
    seconds = time.perf_counter() - start
    exact_mean, exact_sd = _exact(feature, **data)
    errors = np.abs([mean - exact_mean, 0 * mean if sd is None else sd - exact_sd]) / exact_sd
    return [seconds, float(errors.max())]


def _seconds(feature: str, size: tuple[int, int], tries: Sequence[int | None]) -> float:
    """Of the first try that is accurate enough."""
    for steps in tries:
        seconds, error = in_fresh_process(first_answer, feature, *size, steps)
        if error < _TOLERANCES[feature]:
            return seconds
    raise RuntimeError(f"{feature} at {size} is {error:.3g} sd out with steps={steps}.")


def rows() -> Iterator[Row]:
    if importlib.util.find_spec("numpyro") is None:
        return
    for feature, size in itertools.product(_TOLERANCES, _SIZES):
        steps = _STEPS[2:] if "VI" in feature else _STEPS
        ours, theirs = _seconds(feature, size, [None]), _seconds(feature, size, steps)
        label = f"{size[0]:,} rows, {size[1]} parameters"
        yield Row(f"{feature}, first answer", label, "NumPyro", ours, theirs, _GOAL)
