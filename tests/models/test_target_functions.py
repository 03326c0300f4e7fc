import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy

from bayesjax import ModelError
from bayesjax.distributions import constraints
from bayesjax.models.compiled import compile_once
from bayesjax.models.density import stack_densities
from bayesjax.models.target import build_target, build_targets

pytestmark = pytest.mark.usefixtures("x64")

OPTIONS = {"init": {"rate": 1.0}, "constraints": {"rate": constraints.positive}}
X = np.array([0.3])


def poisson(params, data):
    return jnp.sum(xlogy(data["y"], params["rate"]) - params["rate"])


def counts(*y, **options):
    return build_target(poisson, data={"y": np.array(y, float)}, **OPTIONS, **options)


def curvature(function, x):
    return jax.hessian(function)(x)


def test_a_function_supplies_density_jacobian_and_natural_values():
    target = counts(1, 4)
    rate = np.exp(0.3)
    assert target.log_density(X) == pytest.approx(5 * 0.3 - 2 * rate + 0.3)
    assert target.log_jacobian(X) == pytest.approx(0.3)
    assert target.natural(X) == {"rate": pytest.approx(rate)}
    assert jax.jit(curvature)(target.log_density, X) == pytest.approx(-2 * rate)
    assert target.log_prior is target.log_likelihood is target.pointwise is None
    assert target.draw_prior is None
    assert (target.sites, target.observed, target.discrete.tolist()) == ((), {}, [False])


def test_lifted_functions_share_a_program_and_see_new_data(compiles):
    def run(target):
        lifted = target.lift(lambda data, x: xlogy(data["y"], jnp.exp(x[0]) + 1).sum(), X)
        return compile_once(curvature, lifted, X)(lifted, X)

    first = run(counts(1, 4))
    compiles.clear()
    assert np.asarray(run(counts(2, 8))) == pytest.approx(2 * np.asarray(first))
    assert not compiles


def test_lifted_functions_keep_apart_rules_that_differ():
    def slope(factor):
        identity = jax.custom_jvp(lambda x: x + 0)
        identity.defjvps(lambda tangent, *_: tangent * factor)
        target = build_target(lambda x: identity(x).sum(), X)
        return target, jax.grad(target.lift(lambda data, x: identity(x).sum(), X))

    (_, first), (_, second) = slope(np.array([2.0])), slope(np.array([3.0]))
    assert (first(X)[0], second(X)[0]) == (2, 3)


def test_first_use_inside_a_trace_leaks_nothing():
    target = counts(1, 4)
    jax.jit(lambda x: target.natural(x))(X)
    assert target.natural(X)["rate"] == pytest.approx(np.exp(0.3))


def test_a_callback_needs_no_gradient():
    def logdensity(x):
        return jax.pure_callback(lambda x: -np.sum(x**2), jax.ShapeDtypeStruct((), x.dtype), x)

    with pytest.raises(ModelError, match="metropolis"):
        build_target(logdensity, X)
    target = build_target(logdensity, X, gradient=False)
    assert target.log_density(X) == pytest.approx(-0.09)
    assert len(target.fingerprint) == 64


def test_fingerprint_covers_program_and_data():
    other = build_target(lambda p, d: 2 * poisson(p, d), data={"y": [1.0, 4.0]}, **OPTIONS)
    assert counts(1, 4).fingerprint == counts(1, 4).fingerprint
    assert len({counts(1, 4).fingerprint, counts(1, 5).fingerprint, other.fingerprint}) == 3


@pytest.mark.slow
def test_fingerprint_is_the_same_in_another_process():
    code = f"import runpy; print(runpy.run_path({__file__!r})['counts'](1, 4).fingerprint)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout.strip() == counts(1, 4).fingerprint


def test_a_batch_is_traced_once_and_a_bad_set_fails_alone():
    calls = []

    def logdensity(params, data):
        calls.append(1)
        return poisson(params, data) - data["prior"][0] * params["rate"]

    y = np.arange(2000.0).reshape(1000, 2)
    y[7, 1] = np.nan
    targets = build_targets(logdensity, data={"y": y, "prior": np.ones((1000, 1))}, **OPTIONS)
    assert len(calls) == 1
    assert "data 'y' is NaN or missing at index [1]" in str(targets.pop(7))
    density, axes = stack_densities([target.density for target in targets])
    assert sorted(axes.constants, key=str) == [0, None]
    values = jax.jit(jax.vmap(lambda density: density(X), (axes,)))(density)
    expected = 0.3 * np.delete(y, 7, 0).sum(1) - 3 * np.exp(0.3) + 0.3
    np.testing.assert_allclose(values, expected)
    np.testing.assert_array_equal(targets[3].data["y"], y[3])


def test_sets_that_differ_in_a_size_get_their_own_programs():
    def logdensity(x, data):
        return x[0] * data["y"][: data["n"]].sum()

    data = {"y": np.arange(9.0).reshape(3, 3), "n": [1, 2, 1]}
    targets = build_targets(logdensity, X, data=data)
    assert [float(t.density(np.ones(1))) for t in targets] == [0, 7, 6]
    with pytest.raises(ModelError, match="one batch"):
        stack_densities([target.density for target in targets])
    with pytest.raises(ModelError, match="data 'y' has 3, data 'n' has 2"):
        build_targets(logdensity, X, data={**data, "n": [1, 2]})
