"""Worked acceptance probabilities, the cost of a step, and the noise behind it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean, assert_moments, standard_normal
from scipy import stats

import bayesjax as bj
from bayesjax import streams
from bayesjax.kernels import loops
from bayesjax.kernels.metropolis import Trial

pytestmark = pytest.mark.usefixtures("x64")

COUNTS = np.array([5, 8, 6, 9, 7])


def poisson_gamma(rate):
    return (COUNTS.sum() + 1) * jnp.log(rate) - (COUNTS.size + 0.5) * rate


def test_worked_acceptance_probabilities():
    walk = bj.kernels.random_walk(poisson_gamma)

    def log_normal(new, old):
        return -jnp.log(new) - 0.5 * jnp.log(new / old) ** 2

    skewed = bj.kernels.metropolis_hastings(poisson_gamma, lambda key, x: 8.5, log_normal)

    @jax.jit
    def acceptances():
        up = walk.step(walk.init(7.5), Trial(np.ones(1), 0.5, None))
        down = walk.step(walk.init(8.5), Trial(-np.ones(1), 0.5, None))
        return [state.info.acceptance for state in (up, down, skewed(skewed.init(7.5), 0))]

    np.testing.assert_allclose(acceptances(), [0.370046408, 1, 0.419385929], atol=1e-9)


def test_a_walk_on_a_normal_mean_accepts_as_theory_says():
    def acceptance(scale):
        kernel = bj.kernels.random_walk(
            lambda m: -((m - 53) ** 2) / 2e4 - (43 - m) ** 2 / 200, scale
        )
        trace = bj.run(kernel, jax.vmap(kernel.init)(jnp.array([-100.0, 0, 100])), 0, 40_000)[1]
        return trace.info.moved[:, 5000:], trace.position[:, 5000:]

    moved, draws = jax.jit(jax.vmap(acceptance, out_axes=-1))(np.array([1.0, 10, 24, 40]))
    assert_mean(moved, [0.968037136, 0.70356396, 0.440727145, 0.293902212])
    assert_moments(draws[..., 1:], 43.0990099, 9.9503719)


def test_mala_accepts_by_the_hastings_ratio_of_its_gaussian_proposal():
    kernel = bj.kernels.mala(poisson_gamma, 1.5)
    state = kernel.init(7.5)
    noise = kernel.noise(state, jax.random.key(0))._replace(
        momentum=np.ones(1), uniforms=np.zeros(2)
    )
    after = jax.jit(kernel.step)(state, noise)

    def centre(x):
        return x + 1.5**2 / 2 * (36 / x - 5.5)

    new = centre(7.5) + 1.5
    ratio = stats.gamma.pdf(new, 37, scale=1 / 5.5) / stats.gamma.pdf(7.5, 37, scale=1 / 5.5)
    ratio *= stats.norm.pdf(7.5, centre(new), 1.5) / stats.norm.pdf(new, centre(7.5), 1.5)
    assert ratio < 1
    assert (after.position, after.info.acceptance) == pytest.approx((new, ratio))


def test_a_distribution_serves_as_an_independent_proposal():
    kernel = bj.kernels.independence(poisson_gamma, bj.distributions.Normal(7.0, 2.0))
    trace = jax.jit(lambda x: bj.run(kernel, kernel.init(x), 0, 8000)[1])(7.0)
    assert_moments(trace.position[None], 6.72727273, 1.2231405**0.5)


def test_only_proposals_are_evaluated():
    calls = []

    def counted(x):
        jax.debug.callback(lambda: calls.append(1))
        return standard_normal(x)

    kernel = bj.kernels.random_walk(counted, by="coordinate")
    jax.block_until_ready(jax.jit(lambda x: bj.run(kernel, kernel.init(x), 0, 10))(np.zeros(3)))
    jax.effects_barrier()
    assert len(calls) == 1 + 10 * 3


def test_a_longer_run_begins_with_a_shorter_one_whatever_the_blocks(monkeypatch):
    kernel = bj.kernels.random_walk(standard_normal)

    def draws(count):
        run = jax.jit(lambda x: bj.run(kernel, jax.vmap(kernel.init)(x), 0, count)[1].position)
        return run(np.zeros((3, 2)))

    long = draws(150)
    monkeypatch.setattr(loops, "_MAX_BLOCK", 16)
    np.testing.assert_array_equal(draws(70), long[:, :70])


def test_streams_are_normal_and_independent_across_keys_steps_and_coordinates():
    def noise(seed, step):
        key = streams.fold(jax.random.key(seed), step)
        uniform = streams.uniform(key, 1, (2,), np.float32)
        narrow, wide = streams.normal(key, 0, (2,), np.float32), streams.normal(key, 2, (2,), float)
        return jnp.concat([narrow, wide, jax.scipy.special.ndtri(uniform)])

    grid = jax.jit(jax.vmap(jax.vmap(noise, (None, 0)), (0, None)))(np.arange(500), np.arange(500))
    grid = np.asarray(grid)
    columns = np.concat([grid[1:, 1:], grid[:-1, 1:], grid[1:, :-1]], axis=-1).reshape(-1, 18)
    for values in (columns, columns**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(18)).max() < 5 / len(values) ** 0.5
    assert min(stats.kstest(column, "norm").pvalue for column in columns.T[:6]) > 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normals_are_the_true_quantiles_and_exactly_symmetric(dtype, monkeypatch, x64):
    size = 31 if dtype == np.float32 else 62
    cells = np.r_[:2000, np.geomspace(2000, 2**size, 9000)[:-1], np.arange(999) / 999 * 2**size]
    whole, part = (x.astype(np.uint32) for x in np.divmod(cells.astype(int), 2 ** (size - 31)))
    words = np.stack([2 * whole, 2 * whole + 1]), 2 * part
    monkeypatch.setattr(streams, "_bits", lambda *_: jax.tree.map(jnp.asarray, words))
    positive, negative = jax.jit(lambda: streams.normal(0, 0, (), dtype))()
    np.testing.assert_array_equal(positive, -negative)
    expected, error = stats.norm.isf((np.floor(cells) + 0.5) / 2 ** (size + 1)), np.finfo(dtype).eps
    np.testing.assert_allclose(positive, expected, 8 * error, 2 * error)
    assert positive.dtype == dtype
    assert positive.max() > (6.3 if dtype == np.float32 else 9)


def noisy_walk():
    return bj.kernels.random_walk(lambda x, key: standard_normal(x), takes_key=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.kernels.random_walk(standard_normal, -1), "scale is -1"),
        (lambda: bj.kernels.random_walk(standard_normal, "wide"), "scale is 'wide'"),
        (lambda: bj.kernels.random_walk(3), "logdensity is 3"),
        (lambda: bj.kernels.random_walk(standard_normal, by="block"), "gibbs"),
        (lambda: bj.kernels.random_walk(standard_normal, [1, 2]).init(np.ones(3)), "2 coordinates"),
        (lambda: bj.kernels.random_walk(jnp.sin).init(np.ones(3)), r"shape \(3,\).*Sum"),
        (lambda: bj.kernels.slice(standard_normal, max_steps=0), "max_steps is 0"),
        (lambda: bj.kernels.elliptical_slice(standard_normal, 0, -1), "covariance is -1"),
        (lambda: bj.kernels.independence(standard_normal, jnp.sin), "log_proposal is None"),
        (lambda: noisy_walk().retarget(standard_normal, None), "stored estimate"),
        (lambda: bj.kernels.tempering(noisy_walk()), "stored estimate"),
        (lambda: bj.kernels.tempering(bj.kernels.integer_walk(standard_normal)), "discrete"),
        (
            lambda: bj.kernels.tempering(bj.kernels.mala(standard_normal), 1),
            "num_temperatures is 1",
        ),
        (
            lambda: (k := bj.kernels.metropolis_hastings(standard_normal, lambda key, x: x[0]))(
                k.init(np.ones(2)), 0
            ),
            "propose returned the shapes",
        ),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
