"""Thinning, keeping less, running moments, and running until an ESS."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax.diagnostics.moments import RunningMoments, moment_problems
from bayesjax.diagnostics.tally import energy_fraction, tallied
from bayesjax.sampling import judging, keeping


def logdensity(params):
    return 3 * jnp.log(params["rate"]) - params["rate"] - 0.5 * jnp.sum((params["z"] - 1e6) ** 2)


def run(**options):
    init, constraints = {"rate": 1.0, "z": np.full(2, 1e6)}, {"rate": bj.constraints.positive}
    return bj.sample(logdensity, init, constraints=constraints, **options)


@pytest.fixture(scope="module")
def whole():
    return run(num_draws=3000)


def test_thinning_keeps_every_nth_transition(whole):
    fit = run(num_draws=1000, thin=3)
    np.testing.assert_array_equal(fit.draws["z"], whole.draws["z"][:, 2::3])
    np.testing.assert_array_equal(fit.stats["energy"], whole.stats["energy"][:, 2::3])
    assert fit.num_gradients == whole.num_gradients


def test_chosen_names_and_functions_are_kept(whole):
    named = run(num_draws=3000, keep=["rate"])
    assert list(named.draws) == ["rate"] and named.converged
    np.testing.assert_allclose(named.draws["rate"], whole.draws["rate"], rtol=1e-15)
    derived = run(
        num_draws=3000, keep=lambda p: {"gap": p["z"][0] - p["z"][1], "no": p["rate"] < 0}
    )
    np.testing.assert_array_equal(derived.draws["gap"], -np.diff(whole.draws["z"])[..., 0])
    assert derived.converged and list(derived.summary()) == ["gap", "no"]
    with pytest.raises(bj.ModelError, match="keep="):
        _ = named.unconstrained


def test_moments_alone_match_the_draws(whole):
    fit = run(num_draws=3000, keep=[])
    assert fit.draws == {} and fit.converged
    for name, draws in whole.draws.items():
        np.testing.assert_allclose(fit.mean[name], draws.mean(axis=(0, 1)), rtol=1e-12)
        np.testing.assert_allclose(fit.sd[name], draws.std(axis=(0, 1)), rtol=1e-8)


def test_moments_alone_keep_a_bounded_part_of_the_statistics(whole, monkeypatch, tmp_path):
    monkeypatch.setattr(keeping, "_STATS_KEPT", 4 * 150)
    run(num_draws=2000, keep=[], checkpoint=tmp_path)
    longer = run(num_draws=2000, keep=[]).extend(1000)
    for fit in (longer, run(num_draws=3000, keep=[], checkpoint=tmp_path), bj.load(tmp_path)):
        np.testing.assert_array_equal(fit.stats["energy"], whole.stats["energy"][:, :150])
        np.testing.assert_allclose(fit.mean["rate"], whole.mean["rate"], rtol=1e-12)
        assert "4 chains of 3,000 draws" in repr(fit)


@pytest.mark.parametrize("nothing", [(), set()])
def test_any_empty_keep_resumes(nothing, tmp_path):
    run(keep=nothing, checkpoint=tmp_path)
    assert "1,100 draws" in repr(run(keep=nothing, checkpoint=tmp_path, num_draws=1100))


def test_trouble_is_counted_over_the_whole_run_whatever_is_kept(monkeypatch):
    def walled(x):
        return jnp.where(x > -2.5, -0.5 * x**2, -jnp.inf)

    whole = bj.sample(walled, 0.0, num_draws=4000)
    expected = f"{whole.stats['out_of_support'].sum():,} of 16,000 draws"
    monkeypatch.setattr(keeping, "_STATS_KEPT", 4 * 500)
    monkeypatch.setattr(judging, "_MAX_ENTRIES", 1000)
    for keep in (None, []):
        assert expected in bj.sample(walled, 0.0, num_draws=4000, keep=keep).problems[-1]


def test_a_tally_in_pieces_is_that_of_the_whole():
    energy, moved, tally = 1e9 + autoregression(0.9, (3, 100)), np.ones((3, 100), bool), {}
    moved[1, 15:62] = moved[2, 95:] = False
    for piece in np.array_split(np.arange(100), 7):
        tally = tallied({"energy": energy[:, piece], "moved": moved[:, piece]}, tally)
    assert tally["longest_stay"].tolist() == [0, 47, 5]
    np.testing.assert_allclose(energy_fraction(tally), bj.diagnostics.ebfmi(energy))


def test_a_fault_in_a_variable_that_is_not_kept_is_found():
    def split(params):
        return -0.5 * params["a"] ** 2 - 200 * (jnp.abs(params["b"]) - 1) ** 2

    starts = {"a": np.zeros(4), "b": np.array([-1.0, 1, 1, 1])}
    with pytest.warns(bj.ConvergenceWarning, match="disagree about b"):
        bj.sample(split, starts=starts, keep=["a"])


def running(draws, pieces=7):
    moments = RunningMoments.empty(draws)
    for piece in np.array_split(draws, pieces, axis=1):
        moments = moments.add(piece)
    return {"x": moments}


def autoregression(correlation, shape):
    noise = np.random.default_rng(0).normal(size=shape)
    for t in range(1, shape[1]):
        noise[:, t] = correlation * noise[:, t - 1] + np.sqrt(1 - correlation**2) * noise[:, t]
    return noise


@pytest.mark.parametrize("shape", [(4, 1000, 2000), (1, 3000, 100), (256, 50, 100)])
def test_batch_means_pass_healthy_chains_and_fail_slow_or_offset_ones(shape):
    healthy = autoregression(0.6, shape)
    assert not moment_problems(running(healthy), {})
    assert moment_problems(running(autoregression(0.99, (*shape[:2], 3))), {})
    healthy[: 1 + shape[0] // 4, : shape[1] // 2, 5] += 1.5
    assert "x[5]" in moment_problems(running(healthy), {})[0]


def test_moments_of_short_chains_are_judged_by_their_superchains_or_not_passed():
    generator = np.random.default_rng(0)
    fresh = generator.normal(size=(1024, 1, 20))
    memory = np.repeat(generator.normal(size=(16, 1, 20)), 64, axis=0)
    assert not moment_problems(running(fresh, 1), {}, 16)
    assert "disagree" in moment_problems(running(fresh + 0.4 * memory, 1), {}, 16)[0]
    assert "too few draws" in moment_problems(running(fresh, 1), {})[0]


def traced_peak(**options):
    tracemalloc.start()
    try:
        run(**options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({"num_draws": 3000}, {"num_draws": 30_000}),
        ({"num_draws": 100, "num_chains": 64}, {"num_draws": 100, "num_chains": 640}),
    ],
)
def test_memory_grows_no_faster_than_the_draws(whole, small, large):
    assert traced_peak(**large) < 11 * traced_peak(**small)


PEAKS_SCRIPT = """
import re, sys
import numpy as np
import bayesjax as bj

for count in (10_000, 100_000):
    options = {"checkpoint": f"{sys.argv[1]}/{count}"} if sys.argv[1] else {"keep": []}
    fit = bj.sample(lambda x: -x @ x, np.zeros(200), num_draws=count, **options)
    assert fit.converged and fit.sd and (not sys.argv[1] or len(fit.summary()) == 200)
    # getrusage would start from the peak of the parent process.
    print(1024 * int(re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("streams", [True, False])
def test_ten_times_the_draws_streamed_or_not_kept_take_no_more_memory(tmp_path, streams):
    command = [sys.executable, "-c", PEAKS_SCRIPT, str(tmp_path) * streams]
    output = subprocess.check_output(command, cwd=Path(bj.__file__).parents[1])
    small, large = map(int, output.split())
    assert large - small < 0.2 * (4 * 90_000 * 200 * 8)


def test_until_ess_judges_a_derived_quantity_that_is_kept_alone():
    model = bj.Model(x=bj.distributions.Normal(0, 1), square=lambda x: x**2)
    fit = bj.sample(model, keep=["square"], until_ess=6000)
    assert bj.diagnostics.ess_bulk(fit.draws["square"]) >= 6000


def test_until_ess_goes_on_until_it_is_met(whole):
    fit = run(until_ess=9000)
    summary = fit.summary()
    least = min(summary.column("ess_bulk").min(), summary.column("ess_tail").min())
    assert 9000 <= least < 2 * 9000 and summary.column("rhat").max() < 1.01
    np.testing.assert_array_equal(fit.draws["z"][:, :2000], whole.draws["z"][:, :2000])
    assert run(until_ess=100).draws["rate"].shape == (4, 1000)


def test_until_ess_says_when_the_cap_stops_it():
    with pytest.warns(bj.ConvergenceWarning, match="cap of 1,500 draws"):
        fit = run(until_ess=1e6, max_draws=1500)
    assert fit.draws["rate"].shape == (4, 1500)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thin": 0}, "thin is 0"),
        ({"keep": ["rat"]}, "Did you mean 'rate'"),
        ({"keep": 3}, "keep is 3"),
        ({"keep": lambda p: np.log(p["rate"])}, "jax.numpy"),
        ({"keep": [], "until_ess": 100}, "needs draws"),
        ({"until_ess": -1}, "until_ess is -1"),
        ({"max_draws": 100}, "until_ess"),
        ({"num_devices": 99}, "num_devices is 99"),
        ({"num_chains": 16384, "num_draws": 10**7}, "GB.*thin.*checkpoint"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bj.ModelError, match=message):
        run(**options)
