import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesjax import ModelError
from bayesjax.distributions import constraints
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target

FINE = 1e6 + 0.01  # float32 rounds this to 1e6
NOISE = np.random.default_rng(0).normal(size=100)


@pytest.fixture(autouse=True)
def float32_caller():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def cache_clears(monkeypatch):
    calls, clear = [], jax.clear_caches
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(clear()))
    gc.disable()  # a lucky collection would hide a trace that we keep alive
    yield calls
    gc.enable()


def value_at_start(target):
    with computing_in(target.dtype):
        return np.asarray(jax.jit(target.density)(target.points[0]))


def operator_model(y):
    return lambda x: jnp.sum(y - x)


def asarray_model(y):
    return lambda x: jnp.sum(jnp.asarray(y) - x)


def strict_model(y):
    return lambda x: jnp.sum(jax.lax.sub(y, x))


def jitted_helper_model(y):
    helper = jax.jit(operator_model(y))
    return lambda x: helper(x)


def scan_model(y):
    def step(total, x):
        return total + jnp.sum(y - x), None

    return lambda x: jax.lax.scan(step, 0.0, x)[0]


MODELS = [operator_model, asarray_model, strict_model, jitted_helper_model, scan_model]


@pytest.mark.parametrize("make_model", MODELS)
def test_a_live_float32_trace_does_not_round_ours(make_model):
    model = make_model(np.array([FINE]))
    callers = jax.jit(model)
    callers.trace(np.ones(1))
    target = build_target(model, [1e6])
    assert value_at_start(target) == pytest.approx(0.01)
    assert not target.notes


@pytest.mark.parametrize("make_model", MODELS)
def test_our_trace_does_not_break_later_float32_calls(make_model):
    model = make_model(np.array([FINE]))
    target = build_target(model, [1e6])
    assert value_at_start(target) == pytest.approx(0.01)
    later = jax.jit(model)(np.array([1e6]))
    assert later == 0 and later.dtype == np.float32


def test_a_failed_trace_does_not_break_later_float32_calls():
    y = np.array([FINE, FINE])
    with pytest.raises(ModelError) as kept:
        build_target(lambda x: y * x, [0.0, 0.0])
    assert jax.jit(strict_model(y))(np.full(2, 1e6)) == 0, kept


def test_an_array_pinned_by_the_callers_failed_trace_is_explained():
    y = np.array([FINE])
    with pytest.raises(jax.errors.TracerBoolConversionError):
        jax.jit(lambda x: bool(x * y))(np.ones(1))
    with pytest.raises(ModelError, match="Pass the array in `data`"):
        build_target(operator_model(y), [0.0])


def test_a_float32_fit_sees_mutation_and_spares_a_float64_caller():
    y = np.array([1.0])
    model = strict_model(y)
    callers = jax.jit(model)
    callers.trace(np.ones(1))
    y[0] = FINE
    with jax.enable_x64(True):
        assert value_at_start(build_target(model, [0.0], dtype=np.float32)) == 1e6
        assert float(jax.jit(model)(np.zeros(1))) == FINE


def test_ordinary_models_leave_the_callers_caches_alone(cache_clears):
    wide, narrow, data = np.ones(2), np.ones(2, np.float32), {"y": np.ones(2), "N": 2}

    def model(x, data):
        return jnp.sum(x * wide * narrow * data["y"] * jnp.ones(data["N"]))

    callers = jax.jit(lambda x: x * data["y"])
    callers.trace(1.0)
    for dtype in (np.float64, np.float32):
        build_target(jax.jit(model), 1.0, data=data, constraints=constraints.positive, dtype=dtype)
    assert not cache_clears


@pytest.mark.parametrize(
    "model",
    [
        lambda x: jax.lax.scan(lambda c, v: (c + v * x, None), jnp.float32(0), np.ones(3))[0],
        lambda x: jax.lax.cond(x > 0, lambda: 3 * x, lambda: jnp.float32(0)),
    ],
)
def test_float32_control_flow_runs_in_float32_with_a_note(model):
    target = build_target(model, 2.0)
    value = value_at_start(target)
    assert value == 6 and value.dtype == np.float64
    assert "computed in float32" in target.notes[0]


def test_narrow_data_are_widened():
    target = build_target(lambda x, n: x * jnp.log(n), 1.0, data=np.int32(3))
    assert value_at_start(target) == pytest.approx(np.log(3), rel=1e-14)


def test_a_float64_density_says_how_to_call_it():
    target = build_target(lambda x: -(x**2), 1.0)
    with pytest.raises(ModelError, match=r"jax.enable_x64\(True\)"):
        jax.jit(lambda density: density(jnp.ones(1)))(target.density)


def test_off_the_cpu_float32_matrix_products_are_traced_at_the_highest_precision(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    target = build_target(lambda x, a: x @ a @ x, [1, 1], data=np.eye(2), dtype=np.float32)
    products = [e for e in target.density.program.jaxpr.eqns if e.primitive.name == "dot_general"]
    assert {e.params["precision"] for e in products} == {(jax.lax.Precision.HIGHEST,) * 2}
    assert value_at_start(target).dtype == np.float32


def test_data_rounded_by_the_caller_are_reported():
    y = 1e6 + 0.1 * NOISE
    rounded = jnp.asarray(y)

    def problems(model, centre, **data):
        return build_target(model, centre, **data).precision_problems([centre], [0.01])

    def model(mu, data):
        return -jnp.sum((data["y"] - mu) ** 2)

    assert not problems(model, 1e6, data={"y": y, "unused": rounded})
    assert "data 'y' on a grid of 0.062" in problems(model, 1e6, data={"y": rounded})[0]
    assert "closed-over" in problems(lambda mu: model(mu + 1e6, {"y": rounded}), 0.0)[0]


def test_ordinary_float32_data_raise_no_alarm():
    data = np.array([5e4 + 1e4 * NOISE, 3 + NOISE, np.ones(100)], np.float32)
    target = build_target(lambda b, d: jnp.sum(b[0] * d[0] + b[1] - d[1]), [0, 0], data=data)
    assert not target.precision_problems([1e-5, 3.0], [1e-7, 0.01])


def test_float32_parameters_and_densities_that_are_too_fine_are_reported():
    target = build_target(
        lambda p: p["mu"] + p["far"],
        {"mu": 0.0, "far": 2e6},
        constraints={"far": constraints.greater_than(1e6)},
        dtype=np.float32,
    )
    assert not target.precision_problems([1.0, 5.0], [0.01, 1.0], -1e3)
    assert "too coarse for mu:" in target.precision_problems([1e6, 5.0], [0.01, 1.0])[0]
    assert "too coarse for far:" in target.precision_problems([1.0, -5.0], [0.01, 1.0])[0]
    assert "accept step" in target.precision_problems([1.0, 5.0], [0.01, 1.0], -2e6)[0]
