"""Bad input and refits, through every method that takes a model or a log density."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.approximate import grid_posterior, map_estimate, mle, variational

pytestmark = pytest.mark.parametrize(
    "method", [mle, map_estimate, bj.laplace, variational, grid_posterior]
)


def centre_of(fit):
    summary = fit.summary()
    return summary.column(summary.columns[0])[0]


def location(mu, data):
    return -jnp.sum((data["y"] - mu) ** 2) * 1e4


def test_an_invalid_start_is_replaced_by_one_nearby(method):
    fit = method(lambda x: 400 * jnp.log(x) - 200 * x, -0.5)
    assert centre_of(fit) == pytest.approx(2, abs=0.02)


def test_a_nan_gradient_at_the_start_alone_does_no_harm(method):
    fit = method(lambda x: -1e4 * (jnp.sqrt(x**2) + x - 4) ** 2 - 1e4 * (x - 2) ** 2, 0.0)
    assert centre_of(fit) == pytest.approx(2, abs=0.01)


def test_no_valid_start(method):
    with pytest.raises(bj.ModelError, match="No valid start.*NaN at s = "):
        method(lambda p: jnp.log(-1 - p["s"] ** 2), {"s": 1.0})
    with pytest.raises(bj.ModelError, match="gradient with respect to s is NaN.*jnp.where"):
        method(
            lambda p: jnp.where(p["s"] > 1e3, jnp.sqrt(p["s"] - 1e3), -(p["s"] ** 2)), {"s": 1.0}
        )


def test_a_vector_of_terms(method):
    with pytest.raises(bj.ModelError, match=r"shape \(2,\).*sum"):
        method(lambda x: -(x**2), np.zeros(2))


@pytest.mark.parametrize("slope", [0, 1])
def test_an_improper_posterior_names_its_parameter(method, slope):
    with pytest.raises(bj.ModelError, match="loose"):
        method(lambda p: -(p["firm"] ** 2) + slope * p["loose"], {"firm": 0.0, "loose": 0.0})


def test_bad_data_are_named(method):
    with pytest.raises(bj.ModelError, match=r"data 'y' is NaN or missing at index \[1\]"):
        method(location, 0.0, data={"y": [1.0, np.nan, 2.0]})
    model = bj.Model(rate=dist.Gamma(2, 1), y=lambda rate: dist.Poisson(rate).iid(3))
    with pytest.raises(bj.ModelError, match=r"y.*\[2\]"):
        method(model, data={"y": [1, 2, -3]})


def test_discrete_parameters_are_refused_by_name(method):
    model = bj.Model(
        mu=dist.Normal(0, 1), z=dist.Bernoulli(0.5), y=lambda mu, z: dist.Normal(mu + z)
    )
    with pytest.raises(bj.ModelError, match="'z' is discrete"):
        method(model, data={"y": 0.3})


def test_a_refit_sees_new_data_and_compiles_nothing(method, compiles):
    held = np.array([1.0, 2.0, 3.0])

    def density(mu, data):
        return location(mu, {"y": held + data["shift"]})

    assert centre_of(method(density, 0, data={"shift": [0, 0, 0]})) == pytest.approx(2, abs=0.01)
    compiles.clear()
    held += 10
    fit = method(density, 0, data=pd.DataFrame({"shift": [100, 100, 100]}))
    assert centre_of(fit) == pytest.approx(112, abs=0.01)
    assert not compiles
