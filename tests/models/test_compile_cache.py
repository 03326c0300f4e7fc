import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesjax.distributions import constraints
from bayesjax.models import compiled
from bayesjax.models.compiled import compile_once
from bayesjax.models.density import Density
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target


def executable_for(target):
    with computing_in(target.dtype):
        return compile_once(Density.value_and_grad, target.density, target.points[0])


def slope(logdensity, **arguments):
    target = build_target(logdensity, 1.0, **arguments)
    with computing_in(target.dtype):
        return np.asarray(executable_for(target)(target.density, target.points[0])[1])[0]


def test_a_fit_compiles_once_and_a_refit_never(compiles):
    def logdensity(params, data):
        def step(total, y):
            return total + jax.nn.softplus(y * params["p"][0]), None

        total = jax.lax.scan(step, 0.0, data["y"][data["keep"]])[0] + params["L"].sum()
        return total * data["weight"] + jnp.full(data["N"], data["count"]).sum()

    for seed in range(3):
        keep = np.arange(3) != seed
        data = {"y": np.arange(3.0) + seed, "keep": keep, "N": 2, "count": seed, "weight": seed / 2}
        target = build_target(
            logdensity,
            {"p": [0.5, 0.5], "L": np.eye(2)},
            data=data,
            constraints={"p": constraints.simplex, "L": constraints.corr_cholesky},
        )
        executable_for(target)
        target.constrain(target.points)
        target.precision_problems(target.points[0], np.ones(2))
        assert len(compiles) == 1


def test_a_refit_traces_once():
    traces = []

    def logdensity(x, size):
        traces.append(size)
        return x * jnp.ones(size).sum()

    assert slope(logdensity, data=2) == 2
    traces.clear()
    assert slope(logdensity, data=3) == 3
    assert traces == [3]


def test_a_refit_does_not_differentiate_again(monkeypatch):
    def logdensity(x, y):
        return jnp.sum(x * y + jax.nn.softplus(y))

    assert slope(logdensity, data=[1.0, 2.0]) == 3
    gc.collect()
    monkeypatch.delattr(jax, "value_and_grad")
    assert slope(logdensity, data=[2.0, 3.0]) == 5


def test_a_custom_rule_may_close_over_the_data():
    for middle in (1.0, 2.0):
        assert slope(lambda x, y: custom_rule(y)(x), data=[middle]) == middle


def test_changed_closures_are_seen():
    scalar, array = 1.0, np.ones(2)

    def logdensity(x):
        return jnp.sum(x * scalar * array)

    assert slope(logdensity) == 2
    scalar = 1 + 1e-12
    assert slope(logdensity) == 2 + 2e-12
    scalar, array[0] = 1.0, 5
    assert slope(logdensity) == 6


def test_a_target_keeps_the_data_it_was_built_on():
    closed_over, given = np.ones(64), np.ones(64)
    target = build_target(lambda x, y: jnp.sum(x * y * closed_over), 1.0, data=given)
    closed_over[:], given[:] = 0, 0
    with computing_in(np.float64):
        assert float(executable_for(target)(target.density, target.points[0])[0]) == 64


def jitted(array):
    return jax.jit(lambda x: jnp.sum(x * array))


def jitted_helper(array):
    helper = jitted(array)
    return lambda x: jax.lax.cond(x > 0, helper, jnp.negative, x)


def custom_rule(array):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda tangent, *_: jnp.sum(tangent * array))
    return identity


def custom_reverse_rule(array):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (jnp.sum(cotangent * array),))
    return identity


def callback(array):
    def logdensity(x):
        return x * jax.pure_callback(lambda: array.sum(), jax.ShapeDtypeStruct((), np.float32))

    array = array.astype(np.float32)
    return logdensity


@pytest.mark.parametrize(
    "make_model", [jitted, jitted_helper, custom_rule, custom_reverse_rule, callback]
)
def test_models_that_differ_only_in_what_they_close_over_stay_apart(make_model):
    array = np.zeros(2000)
    for middle in (1.0, 2.0):
        array[1000] = middle
        assert slope(make_model(array.copy())) == middle


def test_a_program_with_a_callback_is_reused_by_its_own_target_only():
    model = callback(np.ones(2))
    first, second = build_target(model, 1.0), build_target(model, 1.0)
    assert executable_for(first) is executable_for(first)
    assert jax.tree.structure(first.density) != jax.tree.structure(second.density)


@pytest.mark.parametrize("make_model", [jitted, jitted_helper, callback])
def test_the_cache_keeps_no_data_alive(make_model):
    array = np.ones(7)
    model = make_model(array)
    target = build_target(lambda x, y: model(x) + y.sum(), 1.0, data=array)
    executable_for(target)
    references = [weakref.ref(held) for held in (array, *jax.tree.leaves(target.density))]
    del array, target
    model = None
    gc.collect()
    assert all(reference() is None for reference in references)


def test_the_least_recently_used_executable_goes_first(monkeypatch):
    monkeypatch.setattr(compiled, "CAPACITY", 2)
    monkeypatch.setattr(compiled, "_executables", {})
    one, two, _, _ = (compile_once(jnp.negative, np.ones(size)) for size in (1, 2, 1, 3))
    assert compile_once(jnp.negative, jax.device_put(np.ones(1))) is one
    assert compile_once(jnp.negative, np.ones(2)) is not two
