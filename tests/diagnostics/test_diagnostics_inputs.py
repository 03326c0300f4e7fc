"""Shapes, backends, degenerate draws and bad input."""

import subprocess
import sys
import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated_chains import autoregressive

from bayesjax import ModelError, diagnostics
from bayesjax.diagnostics import blocks

SIZES = [diagnostics.ess_bulk, diagnostics.ess_tail, diagnostics.ess_mean]
SCALE_FREE = [diagnostics.rhat, partial(diagnostics.rhat, method="split"), *SIZES]
OPTIONS = {"nested_rhat": {"num_superchains": 2}, "running_rhat": {"ends": [20, 41]}}
OF_DRAWS = [name for name in diagnostics.__all__ if name not in ("pareto_smooth", "weighted_ess")]


def normal_draws(*shape):
    return np.random.default_rng(0).normal(size=shape)


def every_diagnostic(x):
    return {name: getattr(diagnostics, name)(x, **OPTIONS.get(name, {})) for name in OF_DRAWS}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-9)])
def test_jit_agrees_with_numpy(dtype, tolerance):
    # Rounding to sixteenths makes ties, and keeps them alike in both widths.
    x = (autoregressive(np.random.default_rng(0), 0.7, (4, 41, 2, 3)) * 16).round() / 16
    x[..., 0, 0], x[1, 7, 0, 1] = 2.0, np.nan
    with jax.enable_x64(dtype == np.float64):
        traced = jax.jit(every_diagnostic)(x.astype(dtype))
    for name, expected in every_diagnostic(x).items():
        assert isinstance(expected, np.ndarray) and expected.shape[-2:] == (2, 3)
        assert traced[name].dtype == dtype or name == "divergences"
        assert_allclose(traced[name], expected, tolerance, tolerance / 100, err_msg=name)


def test_tiny_float32_draws_work_in_blocks_under_jit(monkeypatch):
    monkeypatch.setattr(blocks, "VALUES_AT_ONCE", 400)
    x = normal_draws(4, 50, 5)
    traced = jax.jit(diagnostics.ess_mean)(np.float32(1e-25 * x))
    assert_allclose(traced, diagnostics.ess_mean(x), rtol=1e-3)


def test_jax_input_gives_jax_output():
    x = normal_draws(4, 50, 3) > 0
    result = diagnostics.ess_bulk(jnp.asarray(x))
    assert isinstance(result, jax.Array)
    assert_allclose(result, diagnostics.ess_bulk(x), rtol=1e-6)


def test_numpy_input_loads_no_scipy_and_starts_no_backend():
    script = """
import sys, numpy as np
from bayesjax.diagnostics import rhat, summary, verdict
x = np.random.default_rng(0).normal(size=(4, 100))
rhat(x), str(summary.summarize({"x": x})), verdict.judge({"x": x}, {"energy": x})
assert not {"scipy.special", "scipy.stats", "scipy.fft", "rich"} & set(sys.modules)
import jax
jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
"""
    root = diagnostics.__path__[0] + "/../.."
    subprocess.run([sys.executable, "-c", script], check=True, cwd=root)


def test_pytrees_keep_their_structure():
    x = normal_draws(4, 50, 3)
    result = diagnostics.rhat({"a": x[..., 0], "b": [x, x[..., :0]], "c": list(x[..., 1])})
    assert result["a"].shape == () and result["b"][1].shape == (0,)
    assert_allclose([result["a"], result["c"]], result["b"][0][:2])


def test_blocks_and_threads_keep_parameters_in_order(monkeypatch):
    x = normal_draws(2, 20, 5, 7)
    whole = diagnostics.rhat(x)
    monkeypatch.setattr(blocks, "HOST_BLOCK_VALUES", 120)
    assert_allclose(diagnostics.rhat(x), whole)
    assert_allclose(whole[3, 2], diagnostics.rhat(x[:, :, 3, 2]))


def test_working_memory_does_not_grow_with_the_parameters(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_THREADS", 1)
    x = normal_draws(4, 1000, 800)
    tracemalloc.start()
    diagnostics.rhat(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("function", SCALE_FREE)
@pytest.mark.parametrize("scale", [1e-20, 1e-200, 1e200])
def test_scale_does_not_matter(function, scale):
    x = normal_draws(4, 200)
    assert_allclose(function(scale * x), function(x), rtol=1e-4)


@pytest.mark.parametrize("function", SIZES)
@pytest.mark.parametrize("values", [[0.1] * 4, [0.1, 0.2, 0.3, 0.7]])
def test_frozen_chains_have_no_ess(function, values):
    assert np.isnan(function(np.repeat(values, 100).reshape(4, 100)))


def test_rhat_sees_a_chain_stuck_at_the_centre():
    x = normal_draws(4, 1000)
    x[0] = 0
    assert diagnostics.rhat(x, "split") < 1.01 < 1.1 < diagnostics.rhat(x)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_coin_flips_look_healthy(dtype):
    flips = (normal_draws(4, 1000) > 0).astype(dtype)
    assert abs(diagnostics.rhat(flips) - 1) < 0.01
    assert all(2500 < function(flips) < 5500 for function in SIZES)


def test_a_nan_affects_only_its_own_parameter():
    x = normal_draws(4, 50, 2)
    clean = every_diagnostic(x)
    x[2, 30, 0] = np.nan
    for name, result in every_diagnostic(x).items():
        assert_allclose(result[..., 1], clean[name][..., 1], err_msg=name)
        assert np.isnan(result[..., 0]).any() or name == "divergences"


@pytest.mark.parametrize("function", [diagnostics.ess_bulk, diagnostics.ess_mean])
@pytest.mark.parametrize("draws", [4, 5, 10, 1000])
def test_ess_of_alternating_chains_is_positive_and_capped(function, draws):
    x = (-1.0) ** np.arange(draws) + 1e-3 * normal_draws(2, draws)
    assert 0 < function(x) <= x.size * np.log10(x.size) * (1 + 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: diagnostics.ess_bulk(x[:, :3]), r"\(4, 3\).*at least 4.*num_draws"),
        (lambda x: diagnostics.rhat({"mu": x[0]}), r"x\['mu'\] has shape \(20,\).*x\[None\]"),
        (lambda x: diagnostics.rhat(x[:1], "classic"), "at least 2.*num_chains"),
        (lambda x: diagnostics.rhat(x, "ranked"), "'ranked'.*rank, split, classic"),
        (lambda x: diagnostics.rhat(x * 1j), "complex128"),
        (lambda x: diagnostics.rhat(None), "NoneType"),
        (lambda x: diagnostics.rhat([x[0], x[1, 1:]]), "ragged"),
        (lambda x: diagnostics.hdi(x, 95), "is 95.*0.95"),
        (lambda x: diagnostics.quantiles(x, [0.5, np.nan]), "nan"),
        (lambda x: diagnostics.nested_rhat(x, 3), "4 chains.*3 equal"),
        (lambda x: diagnostics.nested_rhat(x, 1), "is 1.*at least 2"),
        (lambda x: diagnostics.running_rhat(x, [10, 30]), "at least 30"),
        (lambda x: diagnostics.running_rhat(x, 10), "ends is 10"),
        (lambda x: diagnostics.autocorrelation(x, -1), "max_lag is -1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ModelError, match=message):
        call(normal_draws(4, 20))
