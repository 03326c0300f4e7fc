import numpy as np
import pytest

from bayesjax.adaptation.fisher import fit_scale, fit_spectrum
from bayesjax.adaptation.forms import Form, choose_form
from bayesjax.adaptation.path import widest_spread
from bayesjax.adaptation.pooled import fit_pooled


def inverse_mass(spectrum):
    scale, directions, stretch = spectrum
    shape = np.eye(scale.size) + directions.T * (stretch**2 - 1) @ directions
    return shape * np.outer(scale, scale)


def gaussian_rows(covariance, count):
    positions = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(covariance)), covariance, count
    )
    return positions, -np.linalg.solve(covariance, positions.T).T


def rank(spectrum):
    return np.count_nonzero(spectrum.stretch != 1)


def test_the_fit_is_exact_for_a_gaussian_from_few_points_that_are_not_draws():
    generator = np.random.default_rng(0)
    scales = np.geomspace(1e-6, 1e6, 6)
    correlation = 0.99 ** np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    standard = generator.uniform(-5, 5, (8, 6))
    positions, gradients = standard * scales, -np.linalg.solve(correlation, standard.T).T / scales
    scale = fit_scale(positions, gradients, scales, np.inf, np.ones(6))
    found = inverse_mass(fit_spectrum(positions, gradients, scale, 6))
    np.testing.assert_allclose(found / np.outer(scales, scales), correlation, rtol=1e-6)


def test_a_constant_gradient_falls_back_to_the_spread_and_no_motion_to_the_old_scale():
    positions = np.array([[1.0, 0.0], [-1.0, 0.0]])
    with np.errstate(all="ignore"):
        scale = fit_scale(
            positions, np.zeros((2, 2)), np.array([1.0, 0.0]), 3, np.array([9.0, 7.0])
        )
    np.testing.assert_array_equal(scale, [1, 7])


def test_noise_is_not_mistaken_for_correlation():
    positions = np.log(np.random.default_rng(0).gamma(2, size=(150, 300)))
    gradients = -np.exp(positions)
    rows = positions - positions.mean(axis=0), gradients - gradients.mean(axis=0)
    assert rank(fit_pooled(*rows, np.ones(300), choose_form("auto", 300))) <= 2


def test_a_strong_direction_is_found_from_fewer_draws_than_dimensions():
    direction = np.ones(500) / np.sqrt(500)
    covariance = np.eye(500) + 99 * np.outer(direction, direction)
    spectrum = fit_pooled(*gaussian_rows(covariance, 200), np.ones(500), choose_form("auto", 500))
    assert 1 <= rank(spectrum) <= 10
    assert abs(spectrum.directions[0] @ direction) > 0.95 and spectrum.stretch[0] > 5


def test_dearer_directions_mean_a_lower_rank():
    rows = gaussian_rows(0.5 ** np.abs(np.subtract.outer(np.arange(80), np.arange(80))), 400)
    cheap, dear = (
        rank(fit_pooled(*rows, np.ones(80), Form(80, False, cost))) for cost in (1e-3, 1)
    )
    assert cheap > 60 and dear < 5


def test_no_square_matrix_is_kept_in_high_dimensions():
    assert choose_form("auto", 10_000, gradient_work=1e9).capacity < 100


def test_the_widest_direction_is_found_off_the_axes():
    covariance = np.eye(16) + 8 * np.full((16, 16), 1 / 16)
    assert widest_spread(*gaussian_rows(covariance, 4000)) == pytest.approx(3, rel=0.1)
    assert widest_spread(*gaussian_rows(np.eye(16), 20)) == 1
