"""A change point: its exact answer, its verdict, and the driver's ways of running it."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_mean
from scipy import special

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.diagnostics.verdict import judge

MODEL = bj.Model(
    rates=dist.Gamma(2, 0.5).iid(2),
    change=dist.DiscreteUniform(1, 19),
    y=lambda rates, change: dist.Poisson(jnp.where(np.arange(20) < change, rates[0], rates[1])),
)
VAGUE = np.random.default_rng(0).poisson(np.repeat([3, 6], 10))
SHARP = np.random.default_rng(0).poisson(np.repeat([1, 100], 10))


def exact_probabilities(y):
    before, length = np.cumsum(y)[:-1], np.arange(1, 20)
    sides = ((before, length), (y.sum() - before, 20 - length))
    return special.softmax(
        sum(special.gammaln(2 + s) - (2 + s) * np.log(0.5 + n) for s, n in sides)
    )


@pytest.fixture(scope="module")
def fit():
    return bj.sample(MODEL, data={"y": VAGUE})


def test_change_point_agrees_with_enumeration(fit):
    probs = exact_probabilities(VAGUE)
    likely = np.flatnonzero(probs > 0.02)
    assert_mean(fit.draws["change"][..., None] == likely + 1, probs[likely])
    assert fit.updates == {"rates": "conjugate gamma", "change": "enumeration"}


def test_a_certain_value_converges_and_new_data_compile_nothing(fit, compiles):
    sharp = bj.sample(MODEL, data={"y": SHARP})
    assert np.all(sharp.draws["change"] == 10) and sharp.converged
    assert not compiles


@pytest.mark.parametrize("options", [{"keep": ["rates"]}, {"until_ess": 500}])
def test_a_certain_value_does_not_hold_up_other_ways_of_judging(options):
    sharp = bj.sample(MODEL, data={"y": SHARP}, **options)
    assert sharp.converged and sharp.draws["rates"].shape[1] == 1000


def test_rare_labels_pass_and_stuck_ones_fail():
    rare = np.random.default_rng(0).random((4, 1000, 100)) < np.geomspace(1e-5, 0.02, 100)
    assert judge({"z": rare.astype(int)}, {}).converged
    assert not judge({"x": np.ones((4, 1000))}, {}).converged
    locked = bj.Model(
        z=dist.Bernoulli(0.5).iid(2), lock=lambda z: bj.Factor(-1000.0 * (z[0] != z[1]))
    )
    with pytest.warns(bj.ConvergenceWarning, match=r"z\[0\]"):
        bj.sample(locked, starts={"z": [[0, 0], [1, 1], [0, 0], [1, 1]]}, num_warmup=20)


def test_thinning_extending_and_resuming_repeat_the_draws(tmp_path):
    def run(**options):
        return bj.sample(MODEL, data={"y": VAGUE}, num_warmup=100, check=False, **options)

    whole = run(num_draws=100).draws["rates"]
    np.testing.assert_array_equal(run(num_draws=50, thin=2).draws["rates"], whole[:, 1::2])
    np.testing.assert_array_equal(run(num_draws=60).extend(40, check=False).draws["rates"], whole)
    run(num_draws=60, checkpoint=tmp_path / "run")
    resumed = run(num_draws=100, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed.draws["rates"], whole)


def test_a_batch_gives_each_data_set_its_own_answer():
    vague, sharp = bj.sample_many(MODEL, data={"y": np.stack([VAGUE, SHARP])})
    assert_mean(vague.draws["change"], exact_probabilities(VAGUE) @ np.arange(1, 20))
    assert np.all(sharp.draws["change"] == 10)


def test_default_starts_reveal_a_hard_constraint_that_no_update_can_cross():
    model = bj.Model(
        z=dist.Bernoulli(0.5).iid(4), half=lambda z: bj.Factor(jnp.log(1.0 * (z.sum() == 2)))
    )
    with pytest.warns(bj.ConvergenceWarning, match="stuck on different values"):
        bj.sample(model, num_warmup=20)
