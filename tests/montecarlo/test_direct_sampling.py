"""Inverse CDFs, ancestral draws and resampling, against worked values and exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from jax.scipy.special import ndtr
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc
from bayesjax import streams
from bayesjax.montecarlo.resampling import SCHEMES, Resampler

FALSE_ALARM = 1e-5
PROBS = [0.25, 0.5, 0.9]


def assert_average(values, expected):
    error = values.std(axis=0) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(axis=0) - expected) <= Z_LIMIT * error + 1e-12)


def exponential_cdf(x):
    return -jnp.expm1(-2 * x)


def test_root_finding_inverts_a_cdf_to_the_last_digits():
    quantile = mc.quantile_from_cdf(exponential_cdf)
    np.testing.assert_allclose(quantile(PROBS), [0.143841036, 0.34657359, 1.15129255], rtol=1e-8)
    np.testing.assert_allclose(quantile([1e-200, 0.5, 0.5])[0], 0.5e-200, rtol=1e-12)
    np.testing.assert_allclose(jax.jit(quantile)(jnp.array(PROBS)), quantile(PROBS), rtol=1e-5)


def test_root_finding_lands_on_the_jumps_of_a_discrete_cdf():
    die = mc.quantile_from_cdf(lambda x: jnp.clip(jnp.floor(x) + 1, 0, 6) / 6)
    assert die([0.1, 0.2, 0.99]).tolist() == [0, 1, 5]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_far_tail_does_not_saturate(sign):
    low, high = sorted([8 * sign, np.inf * sign])
    quantile = mc.quantile_from_cdf(ndtr, low, high, survival=lambda x: ndtr(-x))
    draws = sign * mc.inverse_cdf(quantile, num_draws=5000)
    assert draws.min() > 8 and np.isfinite(draws).all() and len(set(draws)) == 5000
    assert_average(draws, stats.truncnorm(8, np.inf).mean())


def test_a_tail_that_the_cdf_cannot_resolve_is_refused():
    with pytest.raises(bj.ModelError, match="survival"):
        mc.inverse_cdf(mc.quantile_from_cdf(ndtr, low=8), num_draws=10)


def test_a_grid_takes_the_first_cell_past_the_draw():
    quantile = mc.quantile_from_grid(lambda x: -2 * x, np.linspace(0, 5, 101), midpoints=True)
    np.testing.assert_allclose(quantile(PROBS), [0.125, 0.325, 1.175])


def test_an_uneven_grid_weighs_cells_by_their_width():
    quantile = mc.quantile_from_grid([-900, -900, -np.inf], [0, 1, 4, 5])
    np.testing.assert_allclose(quantile([0, 0.1, 0.5, 1]), [0, 0.4, 2, 4])


def test_a_table_never_picks_a_zero():
    assert mc.quantile_from_table([0.6, 0.1, 0.3])([0.3, 0.65, 0.95]).tolist() == [0, 1, 2]
    logits = [-np.inf, 1000, -np.inf, 1000, -np.inf]
    assert mc.quantile_from_table(logits=logits)([0, 0.5, 1]).tolist() == [1, 3, 3]


def test_a_large_table_is_drawn_in_proportion():
    probs = np.random.default_rng(0).uniform(0.5, 1, 10_001)
    counts = np.bincount(
        mc.inverse_cdf(mc.quantile_from_table(probs), num_draws=500_000), minlength=10_001
    )
    assert stats.chisquare(counts, 500_000 * probs / probs.sum()).pvalue > FALSE_ALARM


@pytest.mark.parametrize("quantile", [lambda u: -jnp.log1p(-u) / 2, dist.Exponential(2.0)])
def test_a_quantile_function_gives_its_law(quantile):
    draws = mc.inverse_cdf(quantile, num_draws=50_000, key=1)
    assert draws.dtype == np.float64
    assert stats.kstest(draws, stats.expon(scale=0.5).cdf).pvalue > FALSE_ALARM


def test_twelve_uniforms_have_thinner_tails_than_a_normal():
    draws = mc.sum_of_uniforms(num_draws=1_000_000)
    for values, expected in ((draws, 0), (draws**2, 1), (draws**4, 2.9), (draws > 3, 0.0010070008)):
        assert_average(values, expected)


def test_the_fast_normal_noise_is_normal_and_independent(x64):
    draw = jax.jit(lambda key: streams.normal(key, 0, (500_000,), np.float64))
    first, second = (np.asarray(draw(jax.random.key(seed))) for seed in range(2))
    assert stats.kstest(first, "norm").pvalue > FALSE_ALARM
    assert_average(first**4, 3)
    assert_average(np.abs(first) > 3.5, 2 * stats.norm.sf(3.5))
    for other in (second, np.roll(first, 1), np.roll(second, 1)):
        assert_average(first * other, 0)
        assert_average((first * other) ** 2, 1)


def test_ancestral_draws_have_the_compound_laws():
    model = bj.Model(
        rate=dist.Gamma(3, 2),
        x=lambda rate, centre: dist.Normal(centre, rate**-0.5),
        count=lambda rate: dist.Poisson(rate),
    )
    draws = mc.ancestral(model, num_draws=20_001, data={"centre": 1.0})
    assert draws["x"].shape == (20_001,)
    assert stats.kstest(draws["x"], stats.t(6, 1, np.sqrt(2 / 3)).cdf).pvalue > FALSE_ALARM
    assert_average(draws["count"] == 2, 16 / 81)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_resampling_is_unbiased_and_as_even_as_its_scheme_promises(scheme):
    weights = np.array([0, 0.05, 0.42, 0, 0.2, 0.33, 0])
    resampler, rng = Resampler(scheme, 10), np.random.default_rng(0)
    uniforms = rng.random((3000, resampler.num_uniforms))
    chosen = np.array([resampler.choose(3 * weights, row) for row in uniforms])
    counts = (chosen[..., None] == np.arange(7)).sum(axis=1)
    assert_average(counts, 10 * weights)
    if scheme == "multinomial":
        assert_average((counts - 10 * weights) ** 2, 10 * weights * (1 - weights))
    elif scheme == "residual":
        assert np.all(counts >= np.floor(10 * weights - 1e-9))
    else:
        assert np.abs(counts - 10 * weights).max() < (1.001 if scheme == "systematic" else 2)
    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(resampler.choose, (None, 0)))(3 * weights, uniforms)
    np.testing.assert_array_equal(traced, chosen)


@pytest.mark.parametrize("scheme", [*SCHEMES, "table"])
def test_a_million_float32_weights_give_no_zero_and_no_overrun(scheme):
    log_weights = 3 * np.random.default_rng(0).standard_normal(1_000_000, np.float32)
    log_weights[::3] = -np.inf  # the first and the last among them

    def choose(logits):
        if scheme == "table":
            return mc.inverse_cdf(mc.quantile_from_table(logits=logits), num_draws=len(logits))
        return mc.resample(logits, resampling=scheme)

    chosen = np.asarray(jax.jit(choose)(log_weights))
    assert chosen.min() > 0 and chosen.max() < 999_999 and np.all(chosen % 3)
    weights = np.exp(log_weights.astype(float))
    assert_average(log_weights[chosen] > 9, weights[log_weights > 9].sum() / weights.sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc.resample([0, np.nan]), r"log_weights\[1\] is nan"),
        (lambda: mc.resample([-np.inf]), "weight of zero"),
        (lambda: mc.resample([0.0], resampling="sys"), "systematic"),
        (lambda: mc.quantile_from_table([0.5, -0.1]), r"probs\[1\] is -0.1"),
        (lambda: mc.quantile_from_table([1.0])(1.5), "from 0 to 1"),
        (lambda: mc.quantile_from_grid([0, 0], [0, 2, 1]), "below the next edge"),
        (lambda: mc.quantile_from_grid([0, 0], [0, 1]), "one value for each cell"),
        (lambda: mc.quantile_from_cdf(ndtr, 1, 0), "low must be the smaller"),
        (lambda: mc.inverse_cdf(ndtr, num_draws=10**12), "the limit is"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
