"""The weighted ESS and Pareto smoothing, against hand values and ArviZ."""

import jax
import numpy as np
import pytest
from scipy import special

import bayesjax as bj
from bayesjax.diagnostics import pareto_smooth, weighted_ess
from bayesjax.diagnostics.weights import pareto_k_hat


def arviz_smooth(log_weights, efficiency):
    arviz = pytest.importorskip("arviz")
    if arviz.__version__.startswith("0."):
        return arviz.psislw(log_weights.T.copy(), efficiency)
    from arviz_stats.base import array_stats

    return array_stats.psislw(-log_weights.T, efficiency)


def test_the_ess_of_hand_made_weights():
    log_weights = np.log([[1.0, 1.0], [1.0, 2.0], [1.0, 3.0]]) - 5000
    np.testing.assert_allclose(weighted_ess(log_weights), [3, 36 / 14])
    assert weighted_ess([0, -np.inf]) == 1 and weighted_ess([-np.inf, -np.inf]) == 0
    np.testing.assert_allclose(jax.jit(weighted_ess)(log_weights + 5000), [3, 36 / 14], rtol=1e-5)


# Both generations of ArviZ round these tail lengths alike.
@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (3600, 1.0), (900, 0.25)])
@pytest.mark.parametrize("scales", [[0.1, 1, 2, 5], [1, 60]])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:arviz")
def test_smoothing_agrees_with_arviz(draws, efficiency, scales, compiles):
    log_weights = np.random.default_rng(0).normal(size=(draws, len(scales))) * scales
    given = log_weights.copy()
    smoothed, k_hat = pareto_smooth(log_weights, efficiency)
    expected, expected_k = arviz_smooth(log_weights, efficiency)
    np.testing.assert_allclose(k_hat, expected_k, rtol=1e-8)
    np.testing.assert_allclose(smoothed, expected.T, rtol=1e-8)
    np.testing.assert_allclose(
        [pareto_k_hat(column) for column in given.T], pareto_smooth(given)[1]
    )
    assert np.array_equal(given, log_weights) and not compiles


def test_jit_gives_what_numpy_gives(x64):
    log_weights = np.random.default_rng(1).normal(size=(500, 2, 3))
    for traced, plain in zip(
        jax.jit(pareto_smooth)(log_weights), pareto_smooth(log_weights), strict=True
    ):
        np.testing.assert_allclose(traced, plain, rtol=1e-8)


def test_degenerate_weights_are_told_apart():
    rng = np.random.default_rng(2)
    columns = np.tile(rng.normal(size=(1000, 1)), 6)
    columns[:, 0] *= 1e-15
    columns[3:, 1] = -np.inf
    columns[7, 2] = np.nan
    columns[:, 3] = -np.inf
    columns[:, 4] = np.arange(1000) < 30
    smoothed, k_hat = pareto_smooth(columns)
    np.testing.assert_array_equal(k_hat[:4], [-np.inf, np.inf, np.nan, np.nan])
    assert k_hat[4] < 0 < k_hat[5] < 0.7
    untouched = columns[:, [0, 1, 4]]
    np.testing.assert_allclose(smoothed[:, [0, 1, 4]], special.log_softmax(untouched, axis=0))
    assert pareto_smooth(np.zeros(10)).k_hat == np.inf


@pytest.mark.parametrize("log_weights", [1.0, [], ["a"]])
def test_what_is_no_list_of_weights_is_refused(log_weights):
    with pytest.raises(bj.ModelError, match="log_weights"):
        pareto_smooth(log_weights)
