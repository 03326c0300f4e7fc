"""`bj.sample` with method="metropolis" and method="tempering"."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments

import bayesjax as bj
from bayesjax.sampling.sweeps import lanes

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
HARD = {
    "whiten": (ROTATION * [1, 5, 20, 100]).T / [1e-6, 1e-2, 1e2, 1e6],
    "mean": np.array([0.0, 1e4, -50.0, 3.0]),
}


def gaussian(x, data):
    return -0.5 * jnp.sum((data["whiten"] @ (x - data["mean"])) ** 2)


def walk(data=HARD, **options):
    return bj.sample(gaussian, np.zeros(4), data=data, method="metropolis", **options)


@pytest.fixture(scope="module")
def fit():
    return walk()


def test_a_badly_scaled_and_correlated_posterior_needs_no_tuning(fit):
    assert fit.converged and fit.num_gradients == 0
    assert_moments((fit.draws - HARD["mean"]) @ HARD["whiten"].T, 0, 1)
    assert fit.stats["acceptance"].mean() == pytest.approx(0.44, abs=0.05)
    np.testing.assert_allclose(
        fit.stats["log_density"][0, -1],
        -0.5 * np.sum((HARD["whiten"] @ (fit.draws[0, -1] - HARD["mean"])) ** 2),
        atol=1e-6,
    )
    assert abs(np.corrcoef(fit.draws[0, :, 0], fit.draws[1, :, 0])[0, 1]) < 0.25


def test_new_data_compile_nothing(fit, compiles):
    refit = walk({"whiten": np.eye(4), "mean": np.full(4, 7.0)})
    assert not compiles
    assert_moments(refit.draws, 7, 1)


def test_no_draw_depends_on_how_the_run_is_cut_or_resumed(fit, monkeypatch, tmp_path):
    longer = fit.extend(50)
    monkeypatch.setattr(lanes, "_SECONDS_PER_CALL", 1e-5)
    np.testing.assert_array_equal(walk(num_draws=1050).draws, longer.draws)
    monkeypatch.undo()
    walk(checkpoint=tmp_path)
    np.testing.assert_array_equal(walk(num_draws=1050, checkpoint=tmp_path).draws, longer.draws)


def test_the_frozen_kernel_goes_on_under_run(fit):
    trace = bj.run(fit.kernel, fit.states, 0, 2000)[1]
    assert_moments((np.asarray(trace.position) - HARD["mean"]) @ HARD["whiten"].T, 0, 1)


@pytest.mark.parametrize("num_warmup", [0, 1, 19, 149, 1100])
def test_a_given_warmup_is_kept_to(fit, num_warmup):
    short = walk(num_warmup=num_warmup, num_draws=1, check=False)
    assert short.num_warmup == num_warmup and short.draws.shape == (4, 1, 4)
    assert not short.converged


def test_a_flat_direction_is_named(fit):
    with pytest.raises(bj.ModelError, match=r"x\[2\].*improper"):
        walk({"whiten": np.diag([1.0, 1, 0, 1]), "mean": np.zeros(4)})


def test_a_density_behind_a_callback_samples_in_float64():
    def on_host(x):
        x = np.asarray(x)
        return -0.5 * ((x - 1e6) / 1e-3) ** 2

    def logdensity(x):
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct((), x.dtype), x)

    fit = bj.sample(logdensity, 1e6, method="metropolis", num_chains=2, check=False)
    assert_moments(fit.draws, 1e6, 1e-3)


def test_a_curved_posterior_gets_more_transitions_for_each_draw():
    def banana(x):
        return -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2

    fit = bj.sample(banana, np.zeros(2), method="metropolis")
    assert fit.converged and fit.stats["num_steps"].min() > 2 * 10
    # A walk visits the arms too seldom to estimate its own error, which over keys is 0.03 and 0.06.
    assert np.all(np.abs(fit.draws.mean(axis=(0, 1)) - [0, 1]) < 4.5 * np.array([0.03, 0.06]))
    assert_mean(np.square(fit.draws[..., 1] - fit.draws[..., 0] ** 2), 0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"num_chains": 48}, {"num_devices": 1}, {"dtype": np.float32}, {"num_chains": 1}]
)
def test_other_placements_and_widths(options):
    fit = walk({"whiten": ROTATION * [1, 2, 3, 4], "mean": np.ones(4)}, check=False, **options)
    assert_moments((fit.draws - 1) @ (ROTATION * [1, 2, 3, 4]).T, 0, 1)


def test_valid_starts_are_found_or_explained():
    def gamma(x):
        return 2 * jnp.log(x) - x

    assert_moments(bj.sample(gamma, -1.0, method="metropolis").draws, 3, 3**0.5)
    with pytest.raises(bj.ModelError, match="chain 2.*NaN"):
        bj.sample(gamma, starts=np.array([1.0, 1, -1, 1]), method="metropolis")


def test_discrete_and_continuous_variables_walk_together():
    dist = bj.distributions
    model = bj.Model(rate=dist.Gamma(4.0, 0.5), count=lambda rate: dist.Poisson(rate))
    fit = bj.sample(model, method="metropolis")
    assert_moments(fit.draws["rate"], 8, 4)
    assert_moments(fit.draws["count"], 8, 24**0.5)
    assert fit.updates["count"] == "integer random walk" and "discrete.acceptance" in fit.stats
    with pytest.raises(bj.ModelError, match="count is discrete"):
        bj.sample(model, method="tempering")


def two_modes(x, direction):
    near, far = (-0.5 * jnp.sum((x - centre * direction) ** 2) for centre in (0, 30))
    return jnp.logaddexp(np.log(0.3) + near, np.log(0.7) + far)


@pytest.mark.parametrize(
    "key", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 6))]
)
def test_tempering_finds_and_weighs_a_mode_30_sd_away_in_10_dimensions(key):
    direction = np.eye(10)[0] if key % 2 else np.full(10, 0.1**0.5)
    fit = bj.sample(two_modes, np.zeros(10), data=direction, method="tempering", key=key)
    is_far = fit.draws @ direction > 15
    assert fit.converged and fit.stats["round_trips"].sum() > 400
    assert_mean(is_far, 0.7)
    assert_moments(fit.draws - 30 * is_far[..., None] * direction, 0, 1)


def test_tempering_with_few_round_trips_is_not_trusted():
    options = {"method": "tempering", "num_warmup": 0, "num_draws": 10}
    with pytest.warns(bj.ConvergenceWarning, match="round trips"):
        bj.sample(two_modes, np.zeros(10), data=np.eye(10)[0], **options)
