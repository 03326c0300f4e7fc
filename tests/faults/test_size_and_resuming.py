"""Runs too large to hold, and checkpoints of another call, for every front end and method."""

import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.sampling.methods import METHODS

Y = np.array([0.5, 1.5, 1.0])


def function(y, scale):
    def logdensity(mu, y):
        return -0.5 * jnp.sum((y - mu) ** 2) - 0.5 * (mu / scale) ** 2

    return {"model": logdensity, "init": 0.0, "data": y}


def model(y, scale):
    made = bj.Model(mu=dist.Normal(0, scale), y=lambda mu: dist.Normal(mu, 1).iid(3))
    return {"model": made, "data": {"y": y}}


def of_numpyro(y, scale):
    import numpyro

    def made(y):
        mu = numpyro.sample("mu", numpyro.distributions.Normal(0, scale))
        numpyro.sample("y", numpyro.distributions.Normal(mu, 1), obs=y)

    return {"model": bj.from_numpyro(made, y)}


def of_pymc(y, scale):
    pm = pytest.importorskip("pymc")
    with pm.Model() as made:
        pm.Normal("y", pm.Normal("mu", 0, scale), 1, observed=y)
    return {"model": bj.from_pymc(made)}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


CALLS = [
    (bj.sample, model, "auto"),
    (bj.sample_many, function, "auto"),
    slow(bj.sample_many, model, "auto"),
    slow(bj.sample, function, "metropolis"),
    slow(bj.sample, of_numpyro, "auto"),
    slow(bj.sample, of_pymc, "auto"),
    *(slow(bj.sample, model, method) for method in METHODS if method != "auto"),
]


def call(fit, front_end, method, y=Y, scale=2.0, **options):
    y = np.stack([Y, y]) if fit is bj.sample_many else y
    return fit(**front_end(y, scale), method=method, check=False, **{"num_draws": 50, **options})


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(("fit", "front_end", "method"), CALLS)
def test_draws_that_cannot_fit_are_refused(fit, front_end, method, tmp_path):
    with pytest.raises(bj.ModelError, match="GB.*thin, keep only some variables.*checkpoint"):
        call(fit, front_end, method, num_draws=10**12)
    with pytest.raises(bj.ModelError, match="GB.*disk"):
        call(fit, front_end, method, num_draws=10**15, checkpoint=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("fit", "front_end", "method"), CALLS)
def test_another_call_or_a_cut_file_is_refused(fit, front_end, method, tmp_path):
    def assert_refused(message, **change):
        before = contents(tmp_path)
        with pytest.raises(bj.ModelError, match=message):
            call(fit, front_end, method, checkpoint=tmp_path, **change)
        assert contents(tmp_path) == before

    call(fit, front_end, method, checkpoint=tmp_path)
    call(fit, front_end, method, checkpoint=tmp_path)
    assert_refused("other data", y=Y + 1e-9)
    assert_refused("another model", scale=2.5)
    assert_refused("key", key=1)
    assert_refused("thin", thin=2)
    assert_refused("has 50 draws", num_draws=40)
    column = max(tmp_path.rglob("column-0.npy"))
    column.write_bytes(column.read_bytes()[:-8])
    assert_refused("cut off")


def test_a_batch_and_a_single_run_do_not_share_a_folder(tmp_path):
    for first, second in ((bj.sample, bj.sample_many), (bj.sample_many, bj.sample)):
        folder = tmp_path / first.__name__
        call(first, function, "auto", checkpoint=folder)
        before = contents(folder)
        with pytest.raises(bj.ModelError, match="holds no"):
            call(second, function, "auto", checkpoint=folder)
        assert contents(folder) == before
