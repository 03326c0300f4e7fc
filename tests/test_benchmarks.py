"""The benchmarks' models, scoring and bookkeeping. Nothing here is timed or needs a peer."""

import json
import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from benchmarks import contest, posteriors, scoring, tables
from benchmarks.contestants import OURS
from benchmarks.contestants.interface import Setup
from benchmarks.figures import FIRST_ANSWER, GRADIENT_EFFICIENCY
from benchmarks.markdown import number
from benchmarks.posteriors import Reference, simulated
from benchmarks.results import Results, Run
from benchmarks.worker import draw_starts, start_workers

DIMENSIONS = (10, 5, 7, 4, 5, 4, 6, 5, 90, 13, 144, 26)
STANDARD_NORMAL = Reference(("a", "b", "c"), np.zeros(3), np.ones(3), np.zeros(3))


@pytest.mark.parametrize(
    ("name", "dimension"), list(zip(posteriors.NAMES, DIMENSIONS, strict=True))
)
def test_posterior_has_its_shapes_and_a_finite_gradient(name, dimension):
    if name not in posteriors.available():
        pytest.skip("needs the posteriordb data: set POSTERIORDB")
    posterior = posteriors.load(name)
    starts = draw_starts(0, 4, dimension)
    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(posterior.logdensity))(
            starts[0], posterior.data
        )
    assert posterior.dimension == dimension
    assert np.isfinite(np.append(gradient, value)).all()
    assert posterior.report(starts[None]).shape == (1, 4, len(posterior.reference.names))


def test_only_eight_schools_loads_without_posteriordb(monkeypatch, tmp_path):
    monkeypatch.setenv("POSTERIORDB", str(tmp_path))
    assert posteriors.available() == ("eight_schools",)
    assert posteriors.load("eight_schools").dimension == 10
    with pytest.raises(FileNotFoundError, match="POSTERIORDB"):
        posteriors.load("kidiq")
    with pytest.raises(ValueError, match="eight_schools"):
        posteriors.load("nine_schools")


@pytest.mark.parametrize(
    ("posterior", "limits"),
    [
        (simulated.regression(num_rows=30, num_predictors=1), [(-6, 6), (-3, 3)]),
        (simulated.hierarchies(1, units_per_group=1), [(-60, 60), (-10, 4.5), (-6, 6)]),
    ],
    ids=["regression", "hierarchies"],
)
def test_exact_answers_match_the_integrated_density(posterior, limits):
    axes = [np.linspace(low, high, 160) for low, high in limits]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, posterior.dimension)
    with jax.enable_x64(True):
        logdensity = jax.jit(jax.vmap(posterior.logdensity, (0, None)))(grid, posterior.data)
    weights = np.exp(np.asarray(logdensity) - np.max(np.asarray(logdensity)))
    reported = posterior.report(grid)
    mean = np.average(reported, axis=0, weights=weights)
    sd = np.sqrt(np.average((reported - mean) ** 2, axis=0, weights=weights))
    np.testing.assert_allclose((mean - posterior.reference.mean) / sd, 0, atol=0.01)
    np.testing.assert_allclose(sd, posterior.reference.sd, rtol=0.01)


def normal_chains(seed=0, correlation=0.0):
    noise = np.random.default_rng(seed).normal(size=(4, 1100, 3))
    return lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 100:]


def test_correct_draws_count():
    # Each run fails with probability FALSE_ALARM_RATE, so three failures in 100 has 2e-4.
    scores = [scoring.score(normal_chains(seed, 0.5), STANDARD_NORMAL) for seed in range(100)]
    assert sum(not score.counts for score in scores) < 3


@pytest.mark.parametrize(("shift", "scale"), [(0.15, 1.0), (0.0, 1.1), (0.0, 0.9)])
def test_a_wrong_mean_or_spread_disagrees(shift, scale):
    score = scoring.score(shift + scale * normal_chains(), STANDARD_NORMAL)
    assert score.converged
    assert not score.agrees


def test_the_references_own_error_widens_the_limits():
    rough = replace(STANDARD_NORMAL, mcse_mean=np.full(3, 0.1))
    assert scoring.score(0.15 + 1.1 * normal_chains(), rough).agrees


@pytest.mark.parametrize("fault", [np.arange(4.0)[:, None, None], np.nan], ids=["apart", "nan"])
def test_broken_chains_do_not_count(fault):
    assert not scoring.score(normal_chains() + fault, STANDARD_NORMAL).converged


def test_frozen_chains_do_not_count():
    assert not scoring.score(np.zeros((4, 1000, 3)), STANDARD_NORMAL).counts


def test_antithetic_draws_earn_only_what_their_squares_do():
    assert scoring.smallest_ess(normal_chains(correlation=-0.9)) < 1000


def test_z_limit_spends_the_false_alarm_rate():
    assert 20 * 2 * stats.norm.sf(scoring.z_limit(20)) == pytest.approx(scoring.FALSE_ALARM_RATE)


def make_run(contestant, ess=100.0, seconds=1.0, seed=0, model="a", status="ok"):
    measures = {"ess": ess, "seconds": seconds, "gradients": 1000}
    return Run(model, contestant, "first", seed, 1000, status, **measures)


RUNS = [
    *(make_run(OURS, ess, seed=seed) for seed, ess in enumerate([100, 800, 900])),
    make_run("numpyro_default", 10, seconds=3),
    make_run("numpyro_dense", 5000, seconds=2, status="disagrees"),
    make_run("blackjax_low_rank", 60, seconds=4),
    make_run("nutpie_diagonal", 100, seconds=0.1),
    make_run(OURS, 200, model="b"),
    make_run("numpyro_default", 100, model="b"),
    Run("b", "numpyro_dense", "first", 0, 1000, "cut off"),
    make_run(OURS, model="c", status="not converged"),
    make_run("numpyro_default", model="c"),
]
ONE_MODEL = [run for run in RUNS if run.model == "a"]


def test_ratios_are_medians_against_the_best_peer_that_counts():
    assert GRADIENT_EFFICIENCY.ratios(RUNS) == {"a": 8, "b": 2}
    assert GRADIENT_EFFICIENCY.mean_ratio(RUNS) == pytest.approx(4)


def test_times_leave_out_the_peer_whose_times_are_unfair():
    assert FIRST_ANSWER.ratio(ONE_MODEL) == 3


def test_only_peers_near_the_best_get_more_runs():
    close = contest.contenders(GRADIENT_EFFICIENCY, ONE_MODEL)
    assert close == ["nutpie_diagonal", "blackjax_low_rank"]


def test_a_peer_that_failed_one_seed_can_lead_the_first_answer():
    assert contest.first_answer_leader(ONE_MODEL) == "numpyro_default"
    second_try = replace(make_run("numpyro_dense", seed=1), kind="later")
    assert contest.first_answer_leader([*ONE_MODEL, second_try]) == "numpyro_dense"


def test_no_peer_is_hopeless_until_another_has_the_answer():
    assert contest.patience("numpyro_default", [make_run(OURS)]) == math.inf
    assert contest.patience("blackjax_diagonal", ONE_MODEL) == 4 * contest.TIMED_PATIENCE


def test_the_page_is_remade_from_json_and_shows_failures(tmp_path):
    results = Results(tmp_path / "results.json")
    for run in RUNS:
        results.add(run)
    page = "\n".join(tables.page(Results.load(results.path)))
    assert page == "\n".join(tables.page(results))
    assert "| Gradient efficiency | 4.00x | 2.00x (b) | 2 of 3 |" in page
    assert all(status in page for status in ("disagrees", "cut off", "not converged"))
    assert "jax" in json.loads(results.path.read_text())["environment"]["versions"]


def test_the_plot_is_written(tmp_path):
    pytest.importorskip("matplotlib", reason="the plot needs matplotlib")
    from benchmarks import plot

    plot.save(Results(tmp_path / "results.json", runs=RUNS), tmp_path / "results.png")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "text"), [(None, "-"), (0.24, "0.240"), (99.96, "100"), (204_321, "204,000")]
)
def test_numbers_have_three_digits(value, text):
    assert number(value) == text


def test_a_worker_scores_a_run_and_then_cuts_one_off():
    load = partial(posteriors.load, "eight_schools")
    with start_workers([OURS], "eight_schools", load, Setup(max_draws=1000)) as (worker,):
        run = worker.run("first", 0, 1000, time_limit=600)
        assert run.counts
        assert run.gradients > 4000
        assert worker.run("steady", 0, 100_000, time_limit=0).status == "cut off"
        assert not worker.alive


def test_a_worker_that_crashes_is_recorded():
    load = partial(posteriors.load, "nine_schools")
    with start_workers([OURS], "nine_schools", load, Setup(max_draws=10)) as (worker,):
        assert worker.run("first", 0, 10, time_limit=600).status == "crashed"
