"""What `bj.sample` and `Fit` promise, whatever the posterior."""

import io
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from checks import assert_moments, standard_normal

import bayesjax as bj
from bayesjax.sampling import drawing, progress
from bayesjax.sampling.hamiltonian import lane, trial
from bayesjax.sampling.hamiltonian.chains import Chains


def mean_model(params, data):
    return standard_normal(data["y"] - params["mu"])


def fit_mean(y=(1.0, 2.0, 6.0, 3.0), **options):
    return bj.sample(mean_model, {"mu": 0}, data={"y": np.array(y)}, **options)


def test_a_fit_holds_numpy_float64_draws_and_stats_with_the_global_flag_off():
    fit = fit_mean(num_chains=3, num_draws=500)
    assert not jax.config.jax_enable_x64
    assert type(fit.draws["mu"]) is np.ndarray and fit.draws["mu"].dtype == np.float64
    assert {x.shape for x in (fit.draws["mu"], *fit.stats.values())} == {(3, 500)}
    expected = -0.5 * ((fit.draws["mu"][..., None] - [1, 2, 6, 3]) ** 2).sum(axis=-1)
    np.testing.assert_allclose(fit.stats["log_density"], expected)
    assert fit.summary()["mu", "mean"] == pytest.approx(fit.draws["mu"].mean())


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series])
def test_columns_give_the_same_draws_as_arrays(column):
    fit = bj.sample(mean_model, {"mu": 0}, data={"y": column([1.0, 2.0, 6.0, 3.0])})
    np.testing.assert_array_equal(fit.draws["mu"], fit_mean().draws["mu"])


def test_a_run_compiles_once_and_a_refit_not_at_all(compiles):
    fit_mean(np.arange(11.0)).summary()
    assert len(compiles) == 1
    refit = fit_mean(np.arange(11.0) + 100, num_draws=2000, num_chains=2, key=5)
    assert len(compiles) == 1
    assert_moments(refit.draws["mu"], 105, 11**-0.5)


def test_changed_closed_over_data_are_used():
    centre = np.zeros(2)

    def logdensity(x):
        return standard_normal(x - centre)

    bj.sample(logdensity, np.zeros(2))
    centre += 50
    assert_moments(bj.sample(logdensity, np.zeros(2)).draws, 50, 1)


def test_a_float32_scan_carry_samples_and_says_so():
    def logdensity(x):
        start = jnp.zeros((), jnp.float32)
        return jax.lax.scan(lambda total, value: (total - value**2 / 2, None), start, x)[0]

    fit = bj.sample(logdensity, np.zeros(2))
    assert_moments(fit.draws, 0, 1)
    assert "float32" in fit.problems[0]


def test_data_rounded_by_the_caller_are_flagged():
    y = jnp.asarray(1e6 + np.random.default_rng(0).normal(0, 0.01, 50))
    with pytest.warns(bj.ConvergenceWarning, match="Rounding to float32"):
        bj.sample(lambda mu, y: standard_normal((y - mu) / 0.01), 1e6, data=y)


def test_the_key_alone_decides_the_draws(monkeypatch):
    draws = fit_mean(key=7).draws["mu"]
    assert not np.any(fit_mean(key=8).draws["mu"] == draws)
    np.testing.assert_array_equal(fit_mean(key=7, num_draws=3000).draws["mu"][:, :1000], draws)
    monkeypatch.setattr(lane, "SECONDS_PER_CALL", 1e-3)
    monkeypatch.setattr(drawing, "_SECONDS_PER_ROUND", 1e-3)
    monkeypatch.setattr("bayesjax.sampling.hamiltonian.gradient_sampler.usable_cores", lambda: 1)
    for key in (jax.random.key(7), jax.random.PRNGKey(7)):
        np.testing.assert_array_equal(fit_mean(key=key).draws["mu"], draws)


def test_chains_from_one_start_are_uncorrelated():
    draws = bj.sample(standard_normal, starts=np.ones(4), num_draws=4000).draws
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 4.5 / np.sqrt(4000)


def test_every_gradient_is_counted():
    calls = []

    def logdensity(x):
        jax.debug.callback(lambda _: calls.append(None), x)
        return 2 * x - jnp.exp(x)

    fit = bj.sample(logdensity, 0.0, num_chains=2, num_draws=50, check=False)
    assert len(calls) == fit.num_gradients > fit.stats["num_steps"].sum()


@pytest.mark.parametrize("num_warmup", [0, 1, 5, 19, 149])
def test_any_length_of_warmup_is_honoured_and_leaves_a_usable_step(num_warmup):
    fit = fit_mean(num_warmup=num_warmup, check=False)
    assert fit.num_warmup == num_warmup and fit.draws["mu"].shape == (4, 1000)
    assert fit.stats["moved"].mean() > 0.5
    assert_moments(fit.draws["mu"][:, 100:], 3, 0.5)


def test_one_chain_works_and_one_draw_is_not_passed():
    assert_moments(fit_mean(num_chains=1).draws["mu"], 3, 0.5)
    with pytest.warns(bj.ConvergenceWarning, match="Too few draws"):
        fit = fit_mean(num_chains=1, num_draws=1)
    assert fit.draws["mu"].shape == (1, 1) and not fit.converged and "mu" in str(fit.summary())


def test_an_unchecked_fit_is_silent_but_still_honest():
    assert not fit_mean(num_draws=5, check=False).converged


def test_the_tuned_kernel_and_states_continue_the_run():
    fit = bj.sample(lambda s: 2 * jnp.log(s) - s, 1.0, constraints=bj.constraints.positive)
    np.testing.assert_array_equal(fit.constrain(fit.states.position), fit.draws[:, -1])
    with pytest.raises(bj.ModelError, match="enable_x64"):
        jax.jit(lambda key: bj.run(fit.kernel, jax.vmap(fit.kernel.init)(np.ones((2, 1))), key, 5))(
            0
        )
    _, trace = bj.run(fit.kernel, fit.states, 1, 1000)
    assert trace.position.dtype == np.float64
    assert_moments(fit.constrain(trace.position), 3, 3**0.5)


def test_draws_that_fail_their_trial_are_replaced_and_still_counted(monkeypatch):
    first = fit_mean()
    once = iter([trial.Trouble.SLOW_MIXING])
    monkeypatch.setattr(trial, "mixing_troubles", lambda *_: once)
    second = fit_mean()
    assert second.num_warmup > first.num_warmup + 1000
    assert second.num_gradients > first.num_gradients + second.stats["num_steps"].sum()
    assert second.kernel.step_size < first.kernel.step_size
    assert_moments(second.draws["mu"], 3, 0.5)


def interrupt_at(monkeypatch, transition):
    advance = Chains.advance

    def interrupted(chains, *args, **kwargs):
        if chains.num_transitions >= transition:
            raise KeyboardInterrupt
        advance(chains, *args, **kwargs)

    monkeypatch.setattr(Chains, "advance", interrupted)


def test_ctrl_c_returns_the_draws_so_far(monkeypatch):
    whole = fit_mean(num_draws=2000)
    interrupt_at(monkeypatch, whole.num_warmup + 1000)
    part = fit_mean(num_draws=2000)
    np.testing.assert_array_equal(part.draws["mu"], whole.draws["mu"][:, :1000])
    assert "interrupted after 1,000 of 2,000" in part.problems[0]


def test_ctrl_c_in_warmup_has_nothing_to_return(monkeypatch):
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        fit_mean()


@pytest.mark.parametrize(
    ("is_terminal", "wanted", "shown"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_progress_goes_only_to_a_terminal(monkeypatch, is_terminal, wanted, shown):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    fit_mean(progress=wanted)
    assert ("1,000/1,000 draws" in stream.getvalue()) == bool(stream.getvalue()) == shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_draws": 0}, "num_draws is 0"),
        ({"num_warmup": -1}, "num_warmup is -1"),
        ({"num_chains": 2.0}, "num_chains is 2.0"),
        ({"method": "NUTS"}, "method is 'NUTS'"),
        ({"metric": "full"}, "metric is 'full'"),
        ({"target_acceptance": 80}, "target_acceptance is 80"),
        ({"key": 0.5}, "key is 0.5"),
        ({"starts": {"mu": np.zeros(3)}, "num_chains": 4}, "starts holds 3"),
        ({"num_draws": 10**13}, "GB"),
        ({"constraints": {"nu": bj.constraints.positive}}, "mu"),
        ({"y": [1.0, np.nan]}, r"NaN.*\[1\]|\[1\].*NaN"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, message):
    with pytest.raises(bj.ModelError, match=message):
        fit_mean(**options)


def test_a_vector_density_is_refused_with_its_shape():
    with pytest.raises(bj.ModelError, match=r"(?i)\(3,\).*sum"):
        bj.sample(lambda x: -(x**2), np.zeros(3))


def test_importing_changes_nothing_and_loads_nothing_slow():
    script = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import bayesjax
assert before == (dict(os.environ), dict(jax.config.values))
assert not {"scipy.stats", "rich", "matplotlib", "pandas"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
"""
    root = os.path.dirname(os.path.dirname(bj.__file__))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=root)
