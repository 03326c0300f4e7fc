"""A refit traces the user's functions alone, and still sees every change in them."""

import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.gibbs import plan_sweep
from bayesjax.models.recording import map_points
from bayesjax.models.target import build_target

Y = np.array([0.3, 0.6, 0.8])


def density(model, **data):
    target = build_target(model, data=data, gradient=False)
    parts = (map_points(f, np.full((1, 1), 0.5)) for f in (target.log_prior, target.log_likelihood))
    return sum(parts)[0]


def test_a_refit_calls_each_function_once_and_reads_the_new_data():
    calls = []
    model = bj.Model(mu=dist.Normal(0, 1), y=lambda mu: calls.append(1) or dist.Normal(mu, 2))
    density(model, y=Y)
    calls.clear()
    expected = stats.norm.logpdf(0.5) + stats.norm.logpdf(Y + 1, 0.5, 2).sum()
    assert density(model, y=Y + 1) == pytest.approx(expected)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "change",
    [{"scale": 3.0}, {"shift": Y[::-1]}, {"link": jnp.sin}, {"family": dist.Cauchy}],
    ids=lambda change: next(iter(change)),
)
def test_a_change_in_what_the_model_closes_over_is_seen(change):
    now = {"scale": 2.0, "shift": Y.copy(), "link": jnp.cos, "family": dist.Normal}
    model = bj.Model(
        mu=dist.Normal(0, 1),
        y=lambda mu: now["family"](now["link"](mu) + now["shift"], now["scale"]),
    )
    density(model, y=Y)
    now.update(change)
    loc = getattr(np, now["link"].__name__)(0.5) + now["shift"]
    law = {dist.Normal: stats.norm, dist.Cauchy: stats.cauchy}[now["family"]]
    expected = stats.norm.logpdf(0.5) + law.logpdf(Y, loc, now["scale"]).sum()
    assert density(model, y=Y) == pytest.approx(expected)


def test_a_moved_support_is_checked_though_the_density_is_the_same():
    low = [0.0]
    model = bj.Model(mu=dist.Normal(0, 1), y=lambda: dist.Uniform(low[0], low[0] + 1))
    density(model, y=Y)
    low[0] = 0.5
    with pytest.raises(bj.ModelError, match="0.3"):
        density(model, y=Y)


def test_new_values_of_concrete_data_are_seen():
    model = bj.Model(mu=dist.Normal(0, 1), y=lambda mu, x: dist.Normal(mu, np.ptp(np.asarray(x))))
    for factor in (1, 1, 1, 2):
        expected = stats.norm.logpdf(0.5) + stats.norm.logpdf(Y, 0.5, factor / 2).sum()
        assert density(model, y=Y, x=factor * Y) == pytest.approx(expected)


def test_the_methods_of_a_subclass_are_traced_afresh():
    extra = [0.0]

    class Tilted(dist.Normal):
        def _log_density(self, value):
            return super()._log_density(value) + extra[0]

    model = bj.Model(mu=Tilted(0, 1), y=lambda mu: dist.Normal(mu, 1))
    before = density(model, y=Y)
    extra[0] = 1.0
    assert density(model, y=Y) == pytest.approx(before + 1)


def test_a_gibbs_conditional_follows_the_data_and_the_closure(x64):
    scale = [1.0]
    model = bj.Model(mu=dist.Normal(0, 1), y=lambda mu: dist.Normal(mu, scale[0]))
    for scale[0], y in ((1.0, Y), (1.0, Y + 1), (2.0, Y + 1)):
        (block,) = plan_sweep(build_target(model, data={"y": y}, gradient=False)).kernel.blocks
        assert block.posterior(np.zeros(1)).loc == pytest.approx(y.sum() / (3 + scale[0] ** 2))


def test_what_is_kept_holds_neither_the_functions_nor_the_data():
    model = bj.Model(mu=dist.Normal(0, 1), y=lambda mu: dist.Laplace(mu, 1.25))
    target = build_target(model, data={"y": Y})
    held = [weakref.ref(x) for x in (model.variables["y"], *target.numbers.arrays.values())]
    del model, target
    gc.collect()
    assert not any(reference() is not None for reference in held)
