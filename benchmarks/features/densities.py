"""EM beside scikit-learn, and kernel density estimates beside SciPy."""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from scipy.stats import gaussian_kde

from bayesjax import approximate
from benchmarks.features.row import Row, best_seconds, seconds_later

_STEPS = 10


def rows() -> Iterator[Row]:
    for count, dimension in ((200, 1), (10_000, 1), (5_000, 4)):
        yield _kde_row(count, dimension)
    if find_spec("sklearn"):
        yield from _em_rows(500, 2, 3, "full")
        yield from _em_rows(50_000, 10, 8, "full")
        yield from _em_rows(50_000, 10, 8, "diagonal")


def _kde_row(count: int, dimension: int) -> Row:
    points, queries = np.random.default_rng(0).normal(size=(2, count, dimension))
    found = approximate.kde(points)(queries)
    np.testing.assert_allclose(found[:50], gaussian_kde(points.T)(queries[:50].T))
    return Row(
        "Gaussian KDE",
        f"{count:,} points and queries, {dimension}-d",
        "SciPy",
        seconds_later(lambda: approximate.kde(points)(queries)),
        best_seconds(lambda: gaussian_kde(points.T)(queries.T)),
        2,
    )


def _em_rows(count: int, dimension: int, components: int, form: str) -> Iterator[Row]:
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(components, dimension))
    x = centres[rng.integers(components, size=count)] + rng.normal(size=(count, dimension))
    size = f"{count:,} rows, {dimension}-d, {components} {form}"
    weights, means = np.full(components, 1 / components), x[:components]
    spreads = np.stack([np.eye(dimension) if form == "full" else np.ones(dimension)] * components)
    start = approximate.GaussianMixture(weights, means, spreads)
    shared = {"n_components": components, "covariance_type": form[:4], "random_state": 0}
    from_start = {"weights_init": weights, "means_init": means, "precisions_init": spreads}
    stepper = GaussianMixture(
        **shared, **from_start, init_params="random_from_data", tol=0, max_iter=_STEPS, reg_covar=0
    )
    # One start at our tolerance, where our call tries eight.
    fitter = GaussianMixture(**shared, tol=1e-6, max_iter=2000)
    jobs = {
        f"EM, {_STEPS} steps from one start": (
            lambda: approximate.gaussian_mixture(x, start, tolerance=0, max_steps=_STEPS),
            stepper,
        ),
        "EM, whole fit": (
            lambda: approximate.gaussian_mixture(x, components, covariance=form),
            fitter,
        ),
    }
    for feature, (ours, peer) in jobs.items():
        with warnings.catch_warnings(action="ignore"):
            seconds = seconds_later(ours), best_seconds(lambda peer=peer: peer.fit(x))
            if ours().log_likelihood / count < peer.score(x) - 1e-4:
                raise AssertionError(f"{feature}, {size}: scikit-learn found a better fit.")
        yield Row(feature, size, "scikit-learn", *seconds, 2)
