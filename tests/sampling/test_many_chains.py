"""Hundreds of chains, on threads and side by side."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_quantiles
from scipy import stats

import bayesjax as bj
from bayesjax.adaptation.step_size import Reflex, adaptive_step
from bayesjax.diagnostics.verdict import judge
from bayesjax.kernels.noise import Noise
from bayesjax.sampling import drawing
from bayesjax.sampling.hamiltonian import crowd, scout
from bayesjax.sampling.hamiltonian.flat_loop import run_side_by_side
from bayesjax.sampling.hamiltonian.rows import Row


def log_gamma(x):
    return jnp.sum(3 * x - jnp.exp(x))


def two_modes(x):
    return jnp.logaddexp(-0.5 * ((x - 0.9) / 0.05) ** 2, -0.5 * ((x + 0.9) / 0.05) ** 2)


@pytest.mark.parametrize("num_devices", [None, 1])
def test_many_chains_are_right_and_warm_up_for_less_each(num_devices):
    def gradients_of_warmup(fit):
        return (fit.num_gradients - fit.stats["num_steps"].sum()) / len(fit.draws)

    few = bj.sample(log_gamma, np.zeros(3), num_chains=64, num_draws=40, check=False)
    many = bj.sample(log_gamma, np.zeros(3), num_chains=1024, num_draws=40, num_devices=num_devices)
    assert many.converged and many.num_superchains == 16 and many.draws.shape == (1024, 40, 3)
    assert_quantiles(many.draws, stats.loggamma(3))
    # On a device, idle lanes count too.
    assert num_devices or gradients_of_warmup(many) < gradients_of_warmup(few)
    assert len(np.unique(many.draws[:, -1, 0])) == 1024


def test_one_draw_of_thousands_of_chains_is_judged_and_right():
    fit = bj.sample(log_gamma, np.zeros(3), num_chains=4096, num_draws=1)
    assert fit.converged
    assert stats.kstest(fit.draws[:, 0, 0], stats.loggamma(3).cdf).pvalue > 1e-4


def test_a_count_that_no_superchains_divide_is_judged_by_split_rhat():
    fit = bj.sample(log_gamma, np.zeros(3), num_chains=131, num_draws=100)
    assert fit.num_superchains is None and fit.converged


@pytest.mark.parametrize(
    "start", [{"init": 0.0, "num_chains": 256}, {"starts": np.resize([-0.9, 0.9], 256)}]
)
def test_many_chains_in_two_modes_are_not_passed(start):
    with pytest.warns(bj.ConvergenceWarning, match="different places"):
        fit = bj.sample(two_modes, num_draws=100, **start)
    assert (fit.num_superchains is None) == ("starts" in start)


def test_exact_starts_warm_up_in_groups_of_bounded_size(monkeypatch):
    monkeypatch.setattr(crowd, "_ENTRIES_PER_GROUP", 0)
    window, sizes = scout.Scout.window, set()
    monkeypatch.setattr(
        scout.Scout,
        "window",
        lambda self, *rest: sizes.add(self.chains.count) or window(self, *rest),
    )
    starts = np.random.default_rng(0).uniform(-100, 30, (301, 3))
    fit = bj.sample(log_gamma, starts=starts, num_draws=40)
    assert sizes == {101} and fit.converged and len(np.unique(fit.draws[:, 0, 0])) == 301
    assert stats.kstest(fit.draws[:, 0].ravel(), stats.loggamma(3).cdf).pvalue > 1e-4
    unwarmed = bj.sample(log_gamma, starts=starts / 50, num_warmup=0, num_draws=1, check=False)
    assert np.corrcoef(unwarmed.draws[:, 0, 0], starts[:, 0])[0, 1] > 0.3
    starts[200] = 1e4
    with pytest.raises(bj.ModelError, match="start of chain 200"):
        bj.sample(log_gamma, starts=starts)


def test_many_exact_starts_do_not_wait_to_be_calm_all_at_once():
    starts = 3 * np.random.default_rng(0).normal(size=(2000, 3))
    options = {"starts": starts, "num_draws": 1, "check": False}
    fit = bj.sample(lambda x: -3 * jnp.log1p(x**2 / 5).sum(), **options)
    assert fit.num_warmup < 500
    assert stats.kstest(fit.draws[:, 0].ravel(), stats.t(5).cdf).pvalue > 1e-4


def test_superchains_that_remember_their_starts_are_not_passed():
    generator = np.random.default_rng(0)
    memory = np.repeat(generator.normal(size=(16, 1, 20)), 64, axis=0)
    fresh = generator.normal(size=(1024, 2, 20))
    assert judge({"x": fresh}, {}, num_superchains=16).converged
    assert not judge({"x": fresh + 0.3 * memory}, {}, num_superchains=16).converged
    assert not judge({"x": fresh * np.exp(0.3 * memory)}, {}, num_superchains=16).converged


@pytest.mark.parametrize("num_devices", [None, 1])
def test_rounds_change_no_draw(monkeypatch, num_devices):
    options = {"num_chains": 1024, "num_draws": 12, "num_devices": num_devices}
    whole = bj.sample(log_gamma, np.zeros(3), **options)
    monkeypatch.setattr(drawing, "_FIRST_ROUND", 5)
    np.testing.assert_array_equal(bj.sample(log_gamma, np.zeros(3), **options).draws, whole.draws)


@pytest.mark.parametrize(
    "kernel",
    [
        bj.kernels.hmc(log_gamma, 0.9, 4, jitter=0.5, max_halvings=3),
        bj.kernels.nuts(log_gamma, 0.3, max_depth=6),
    ],
    ids=["hmc", "nuts"],
)
def test_the_flat_loop_makes_the_kernels_own_transitions_with_less_waiting(kernel, x64):
    chains, length = 16, 30
    reflex = Reflex.guarding(kernel.step_size)

    @jax.jit
    def both(positions, noise):
        states = jax.vmap(kernel.init)(positions)
        step_size = jnp.asarray(kernel.step_size, float)

        def transition(carry, noise):
            carry = adaptive_step(kernel, reflex, *carry, noise)
            return carry, carry[0]

        expected = jax.vmap(lambda s, n: jax.lax.scan(transition, (s, step_size), n)[1])
        starts = jax.vmap(lambda s: jnp.concat(Row.pack(s, step_size, step_size)))(states)
        return expected(states, noise), run_side_by_side(kernel, reflex, starts, noise, length)

    generator = np.random.default_rng(0)
    noise = Noise(generator.normal(size=(chains, length, 3)), generator.random((chains, length, 2)))
    expected, (rows, trips) = both(generator.normal(size=(chains, 3)), noise)
    np.testing.assert_allclose(rows.position[:, :length], expected.position, rtol=1e-7)
    steps = np.asarray(expected.info.num_steps)
    assert trips == steps.sum(axis=1).max() < steps.max(axis=0).sum()
