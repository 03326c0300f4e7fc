"""One model on a batch of data sets."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_moments

import bayesjax as bj


def logdensity(mu, data):
    return -0.5 * jnp.sum(((data["y"] - mu) / data["scale"]) ** 2)


def batch():
    scale = 10.0 ** np.arange(-3, 3)
    return {"y": scale[:, None] * np.random.default_rng(0).normal(5, 1, (6, 9)), "scale": scale}


def test_each_data_set_gets_its_own_tuning_from_one_compile(compiles):
    data = batch()
    fits = bj.sample_many(logdensity, 0.0, data=data)
    assert len(compiles) == 1 and len(fits) == 6
    for fit, y, scale in zip(fits, data["y"], data["scale"], strict=True):
        assert_moments(fit.draws, y.mean(), scale / 3)
    assert abs(np.corrcoef(fits[0].draws.ravel(), fits[1].draws.ravel())[0, 1]) < 0.08


def test_a_bad_data_set_fails_alone():
    data = batch()
    healthy = bj.sample_many(logdensity, 0.0, data=data)
    data["y"][2, 4], data["scale"][3] = np.nan, np.inf
    with pytest.warns(bj.ConvergenceWarning, match="2 of 6 fits"):
        fits = bj.sample_many(logdensity, 0.0, data=data)
    assert [fit.converged for fit in fits] == [True, True, False, False, True, True]
    assert "[4]" in fits[2].problems[0] and "NaN" in fits[2].problems[0]
    with pytest.raises(bj.ModelError, match="NaN"):
        _ = fits[2].draws
    np.testing.assert_array_equal(fits[5].draws, healthy[5].draws)


def test_a_batch_takes_the_options_of_sample(tmp_path):
    options = {"num_chains": 2, "thin": 2, "checkpoint": tmp_path}
    fits = bj.sample_many(logdensity, 0.0, data=batch(), **options)
    np.testing.assert_array_equal(bj.load(tmp_path / "4").draws, fits[4].draws)
    assert fits[4].draws.shape == (2, 1000)


def test_leaves_of_unequal_length_are_refused():
    with pytest.raises(bj.ModelError, match="scale"):
        bj.sample_many(logdensity, 0.0, data={"y": np.zeros((6, 9)), "scale": np.ones(5)})
