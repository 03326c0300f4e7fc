import jax
import numpy as np
import pytest
from scipy import linalg, stats

import bayesjax as bj
from bayesjax import exact
from bayesjax.exact import LinearGaussian
from bayesjax.numerics import small

SCALAR = LinearGaussian(0, 1, 0.9, 0.5, 1, 1)
Y = [0.5, 1.2, 0.3, -0.4, 0.9]


def by_conditioning(model, y):
    """All the states and observations as one Gaussian vector."""
    steps, size = len(y), len(model.initial_mean)
    moves, noises, links, errors = (np.broadcast_to(m, (steps, *m.shape[-2:])) for m in model[2:6])
    drifts = np.broadcast_to(model.transition_offset, (steps, size))
    system = np.eye(steps * size)
    system[size:, :-size] -= linalg.block_diag(*moves[:-1])
    spread = np.linalg.inv(system)
    mean = spread @ np.concatenate([model.initial_mean, *drifts[:-1]])
    prior = spread @ linalg.block_diag(model.initial_covariance, *noises[:-1]) @ spread.T
    seen = ~np.isnan(y.ravel())
    link = linalg.block_diag(*links)[seen]
    total = link @ prior @ link.T + linalg.block_diag(*errors)[seen][:, seen]
    residual = (y - model.observation_offset).ravel()[seen] - link @ mean
    gain = np.linalg.solve(total, link @ prior).T
    blocks = (prior - gain @ link @ prior).reshape(steps, size, steps, size)
    means = (mean + gain @ residual).reshape(steps, size)
    return (
        stats.multivariate_normal.logpdf(residual, cov=total),
        means,
        np.einsum("titj->tij", blocks),
    )


def random_case(states, series, time=()):
    rng = np.random.default_rng(0)

    def covariance(*shape):
        root = rng.normal(size=(*shape, shape[-1] + 1))
        return root @ root.mT

    y = rng.normal(size=(8, series))
    y[[0, 4]] = y[2, 0] = y[7, -1] = np.nan
    return LinearGaussian(
        rng.normal(size=states),
        covariance(states),
        rng.normal(size=(*time, states, states)) / states**0.5,
        covariance(*time, states),
        rng.normal(size=(*time, series, states)),
        covariance(*time, series),
        rng.normal(size=(*time, states)),
        rng.normal(size=(*time, series)),
    ), y


def noiseless_case(moves, shock):
    """An ARMA process: no observation noise, and singular covariances."""
    noise, y = np.outer(shock, shock), np.random.default_rng(0).normal(size=(40, 1))
    y[35] = np.nan
    start = linalg.solve_discrete_lyapunov(np.array(moves), noise)
    return LinearGaussian(
        np.zeros(2), start, np.array(moves), noise, np.eye(1, 2), np.zeros((1, 1))
    ), y


CASES = {
    "correlated": random_case(3, 2),
    "varying": random_case(2, 3, (8,)),
    "large": random_case(18, 26),
    "autoregression": noiseless_case([[0.5, 0.3], [1, 0]], [1, 0]),
    "moving average": noiseless_case([[0.6, 1], [0, 0]], [1, 0.5]),
}


def test_worked_values():
    result = exact.kalman_filter(SCALAR, Y)
    np.testing.assert_allclose(
        [result.log_likelihood, exact.kalman_log_likelihood(SCALAR, Y)], -6.9301888
    )
    np.testing.assert_allclose(result.means[-1], 0.439006485)
    np.testing.assert_allclose(result.covariances[-1], 0.467860224)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_smoother_matches_conditioning_the_joint_gaussian(case):
    for found, expected in zip(exact.kalman_smoother(*case), by_conditioning(*case), strict=True):
        np.testing.assert_allclose(found, expected, 1e-7, 1e-7)


def test_a_steady_state_changes_no_answer():
    model, _ = random_case(8, 3)
    y = np.random.default_rng(1).normal(size=(300, 3))
    y[100:180, 1] = y[250] = np.nan
    by_time = model._replace(transition=np.broadcast_to(model.transition, (300, 8, 8)))
    pairs = zip(exact.kalman_smoother(model, y), exact.kalman_smoother(by_time, y), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_in_blocks_is_a_scan(reverse, x64):
    def step(total, x):
        return 0.9 * total + x.sum(), total * x

    inputs = np.random.default_rng(0).normal(size=(20_011, 2))
    found, expected = (f(step, 1.0, inputs, reverse=reverse) for f in (small.scan, jax.lax.scan))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-12)


def test_missing_rows_at_the_end_forecast():
    result = exact.kalman_filter(SCALAR, [*Y[:4], None])
    np.testing.assert_allclose(result.means[4], 0.9 * result.means[3])
    np.testing.assert_allclose(result.covariances[4], 0.81 * result.covariances[3] + 0.5)


def test_a_huge_prior_variance_does_not_swamp_a_precise_sensor():
    result = exact.kalman_filter(LinearGaussian(0, 1e12, 1, 0, 1, 1e-6), Y)
    np.testing.assert_allclose(result.covariances.ravel(), 1e-6 / np.arange(1, 6))
    np.testing.assert_allclose(result.means[-1], np.mean(Y))


def test_a_diffuse_trend_is_least_squares():
    y = np.random.default_rng(0).normal(size=40) + np.arange(40)
    result = exact.kalman_smoother(LinearGaussian(0, 1e8, [[1, 1], [0, 1]], 0, [1, 0], 1), y)
    line, covariance = np.polyfit(np.arange(40), y, 1, cov="unscaled")
    np.testing.assert_allclose(result.means[0], line[::-1], atol=1e-6)
    np.testing.assert_allclose(result.covariances[0], covariance[::-1, ::-1], 1e-5)


def test_gradients_pass_through_missing_values(x64):
    model, y = CASES["correlated"]

    def total(scale):
        return exact.kalman_log_likelihood(LinearGaussian(*(scale * part for part in model)), y)

    slope = (total(1 + 1e-6) - total(1 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.grad(total))(1.0), slope, 1e-6)


def test_a_batch_of_series_in_float32():
    found = jax.jit(jax.vmap(lambda y: exact.kalman_smoother(SCALAR, y)))(np.array([Y, Y]))
    assert found.means.dtype == np.float32
    np.testing.assert_allclose(found.log_likelihood, -6.9301888, 1e-6)


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"observation_covariance": -1}, Y, "observation_covariance is -1"),
        ({"initial_covariance": [[1, 2], [2, 1]], "observation": [1, 0]}, Y, "eigenvalue -1"),
        ({"initial_covariance": [[1, 0.5], [0, 1]], "observation": [1, 0]}, Y, "symmetric"),
        ({"observation": np.ones((2, 3))}, Y, r"observation has shape \(2, 3\)"),
        ({"transition": np.nan}, Y, "transition is nan"),
        ({}, [1, np.inf], r"observations\[1\] is inf"),
        ({}, [], "observations has shape"),
        ({"transition_covariance": 0, "observation_covariance": 0}, Y, "no variance"),
    ],
)
def test_bad_input_is_named(changes, y, message):
    with pytest.raises(bj.ModelError, match=message):
        exact.kalman_filter(SCALAR._replace(**changes), y)
