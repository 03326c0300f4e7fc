import numpy as np
import pytest
from simulated_chains import autoregressive, healthy_run

from bayesjax import ModelError
from bayesjax.diagnostics.verdict import Verdict, judge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x(rng):
    return rng.normal(size=(4, 1000, 3))


def spaced_flags(count):
    flags = np.zeros(4000, bool)
    flags[np.linspace(0, 3999, count).astype(int)] = True
    return flags.reshape(4, 1000)


def assert_reports(verdict, *phrases, converged=False):
    assert verdict.converged is converged
    assert all(phrase in verdict.problems[0] for phrase in phrases), verdict


@pytest.mark.parametrize(
    "settings",
    [
        {"efficiency": 0.15, "size": 300, "margin": "skewed"},
        {"efficiency": 1.5, "size": 10, "margin": "heavy"},
        {"efficiency": 0.5, "chains": 1, "draws": 4001},
        {"efficiency": 0.15, "chains": 256, "draws": 200},
    ],
)
def test_healthy_runs_are_silent(rng, settings):
    assert judge(*healthy_run(rng, **settings)) == Verdict(True, ())


def test_scale_and_discreteness_raise_no_alarm(x):
    draws = {"tiny": 1e-20 * x, "coin": x > 0, "count": np.exp(x).astype(int)}
    assert judge(draws, {}) == Verdict(True, ())


@pytest.mark.parametrize(("chains", "draws", "shift"), [(4, 1000, 0.6), (256, 100, 2)])
def test_one_shifted_chain_fails(rng, chains, draws, shift):
    run, stats = healthy_run(rng, 1, chains, draws, size=20)
    run["x"][2, :, 13] += shift
    assert_reports(judge(run, stats), "x[13]", "chain 2")


def test_one_narrow_chain_fails(x):
    x[1, :, 2] *= 0.4
    assert_reports(judge({"x": x}, {}), "x[2]", "chain 1")


def test_a_common_drift_fails(x):
    x[..., 0] += np.linspace(0, 1, 1000)
    assert_reports(judge({"x": x}, {}), "x[0]", "num_warmup")


@pytest.mark.parametrize("chains", [2, 256])
def test_separate_modes_fail(rng, chains):
    x = rng.normal(size=(chains, 400))
    x[::2] += 8
    assert_reports(judge({"{mu}": x}, {}), "{mu}", "separate modes")


def test_the_log_density_counts_only_when_it_splits_the_chains(rng, x):
    slow = autoregressive(rng, 0.95, (4, 1000))
    for log_density in (slow, np.zeros((4, 1000))):
        assert judge({"x": x}, {"log_density": log_density}) == Verdict(True, ())
    split = rng.normal(size=(4, 1000)) - 9 * np.eye(4, 1)
    assert_reports(judge({"x": x}, {"log_density": split}), "log density", "chain 0")


@pytest.mark.parametrize("chains", [4, 256])
def test_one_frozen_chain_fails(rng, chains):
    x = rng.normal(size=(chains, 200))
    x[3] = 0
    assert_reports(judge({"x": x}, {}), "Chain 3 is frozen")


def test_all_chains_frozen_fail():
    x = np.repeat(np.arange(256), 100).reshape(256, 100)
    assert_reports(judge({"x": 1.0 * x}, {}), "frozen")
    assert_reports(judge({"x": x}, {}), "stuck on different values")


def test_only_fixed_entries_may_be_constant(rng):
    factor = np.tril(rng.normal(size=(4, 500, 2, 2)))
    fixed = {"L": ~np.tri(2, dtype=bool)}
    assert judge({"L": factor}, {}, fixed) == Verdict(True, ())
    assert_reports(judge({"L": factor}, {}), "L[0,1]", "frozen")
    factor[..., 1, 0] = 1
    assert_reports(judge({"L": factor}, {}, fixed), "draw of L[1,0] is")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_draws_fail(x, value):
    x[1, 5, 1] = value
    assert_reports(judge({"x": x}, {}), "of x[1] are NaN or infinite")


@pytest.mark.parametrize("shape", [(4, 0), (1, 1), (4, 3), (1000, 4), (4, 40), (1, 150)])
def test_too_few_draws_fail(rng, shape):
    assert_reports(judge({"x": rng.normal(size=shape)}, {}), "few", "num_draws")


def test_slow_mixing_fails_and_names_a_few_parameters(rng):
    x = autoregressive(rng, 0.97, (4, 1000, 50))
    verdict = judge({"x": x}, {})
    assert not verdict.converged and "more" in str(verdict)
    assert all(problem.count("x[") <= 3 for problem in verdict.problems)


@pytest.mark.parametrize(
    ("name", "count", "converged", "phrase"),
    [
        ("diverging", 3, True, "divergence"),
        ("diverging", 40, False, "target_acceptance"),
        ("nan_gradient", 2, True, "jnp.where"),
        ("nan_gradient", 10, False, "biased"),
        ("hit_max_steps", 50, True, "tree depth"),
        ("hit_max_steps", 400, False, "tree depth"),
        ("out_of_support", 1000, True, "constraints="),
    ],
)
def test_flagged_transitions(x, name, count, converged, phrase):
    verdict = judge({"x": x}, {name: spaced_flags(count)})
    assert_reports(verdict, f"{count:,} of 4,000", phrase, converged=converged)
    assert judge({"x": x}, {name: spaced_flags(0)}) == Verdict(True, ())


def test_a_few_divergences_fail_when_they_gather(x):
    in_neck = x[..., 1] <= np.sort(x[..., 1], axis=None)[11]
    assert_reports(judge({"x": x}, {"diverging": in_neck}), "x[1] is small")
    assert judge({"x": x}, {"diverging": spaced_flags(12)}).converged


@pytest.mark.parametrize(("length", "converged", "count"), [(40, 1, 0), (70, 1, 1), (150, 0, 1)])
def test_a_run_of_rejections_fails_only_when_long(x, length, converged, count):
    moved = np.ones((4, 1000), bool)
    moved[2, -length:] = False
    verdict = judge({"x": x}, {"moved": moved})
    assert (verdict.converged, len(verdict.problems)) == (converged, count)
    assert all(f"Chain 2 was stuck for {length} " in problem for problem in verdict.problems)


def test_slow_energy_fails_and_comes_before_blemishes(rng, x):
    stats = {"diverging": spaced_flags(1), "energy": autoregressive(rng, 0.95, (4, 1000))}
    verdict = judge({"x": x}, stats)
    assert_reports(verdict, "E-BFMI")
    assert len(verdict.problems) == 2


@pytest.mark.parametrize(
    ("stats", "fixed", "message"),
    [
        ({"moved": np.ones((1000, 4))}, {}, r"'moved'.*\(1000, 4\)"),
        ({}, {"y": True}, "'y'"),
        ({}, {"x": np.ones(2, bool)}, r"\(2,\).*\(3,\)"),
    ],
)
def test_bad_input_is_named(x, stats, fixed, message):
    with pytest.raises(ModelError, match=message):
        judge({"x": x}, stats, fixed)
