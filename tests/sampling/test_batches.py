"""One model on a batch of data sets."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_moments
from scipy import stats

import bayesjax as bj
from bayesjax.diagnostics.verdict import Evidence, judge, judge_together
from bayesjax.sampling import many


def logdensity(mu, data):
    return -0.5 * jnp.sum(((data["y"] - mu) / data["scale"]) ** 2)


def batch():
    scale = 10.0 ** np.arange(-3, 3)
    return {"y": scale[:, None] * np.random.default_rng(0).normal(5, 1, (6, 9)), "scale": scale}


def test_each_data_set_gets_its_own_tuning_from_one_compile(compiles):
    data = batch()
    fits = bj.sample_many(logdensity, 0.0, data=data)
    assert len(compiles) == 1 and len(fits) == 6
    for fit, y, scale in zip(fits, data["y"], data["scale"], strict=True):
        assert_moments(fit.draws, y.mean(), scale / 3)
    assert abs(np.corrcoef(fits[0].draws.ravel(), fits[1].draws.ravel())[0, 1]) < 0.08


def test_a_bad_data_set_fails_alone():
    data = batch()
    healthy = bj.sample_many(logdensity, 0.0, data=data)
    data["y"][2, 4], data["scale"][3] = np.nan, np.inf
    with pytest.warns(bj.ConvergenceWarning, match="2 of 6 fits"):
        fits = bj.sample_many(logdensity, 0.0, data=data)
    assert [fit.converged for fit in fits] == [True, True, False, False, True, True]
    assert "[4]" in fits[2].problems[0] and "NaN" in fits[2].problems[0]
    with pytest.raises(bj.ModelError, match="NaN"):
        _ = fits[2].draws
    np.testing.assert_array_equal(fits[5].draws, healthy[5].draws)


def test_a_batch_takes_the_options_of_sample(tmp_path):
    options = {"num_chains": 2, "thin": 2, "checkpoint": tmp_path}
    fits = bj.sample_many(logdensity, 0.0, data=batch(), **options)
    np.testing.assert_array_equal(bj.load(tmp_path / "4").draws, fits[4].draws)
    assert fits[4].draws.shape == (2, 1000)


def test_leaves_of_unequal_length_are_refused():
    with pytest.raises(bj.ModelError, match="scale"):
        bj.sample_many(logdensity, 0.0, data={"y": np.zeros((6, 9)), "scale": np.ones(5)})


def student(x, data):
    """A correlated pair with Student margins, and a wall below `floor`."""
    z = jnp.array([x[0], (x[1] - x[0]) / 0.1]) / data["scale"] - 3
    value = -(data["dof"] + 1) / 2 * jnp.sum(jnp.log1p(z**2 / data["dof"]))
    return jnp.where(x[0] > data["floor"], value, -jnp.inf)


def students(count=70):
    ones = np.ones(count)
    return {
        "scale": np.geomspace(1e-2, 1e2, count),
        "dof": 30 + 1 / ones.cumsum(),
        "floor": -1e9 - ones.cumsum(),
    }


def assert_students_right(fits, data):
    for fit, scale, dof in zip(fits, data["scale"], data["dof"], strict=True):
        x = fit.draws
        z = np.stack([x[..., 0], (x[..., 1] - x[..., 0]) / 0.1], axis=-1) / scale
        assert_moments(z, 3, np.sqrt(dof / (dof - 2)))


@pytest.fixture
def one_by_one(monkeypatch):
    """The data sets that were left to the warm-up of `sample`."""
    indices, make_record = [], many.make_record

    def noting(target, settings, *rest):
        indices.append(settings.seed[-1])
        return make_record(target, settings, *rest)

    monkeypatch.setattr(many, "make_record", noting)
    return indices


@pytest.fixture(scope="module")
def in_lockstep():
    return bj.sample_many(student, np.zeros(2), data=students(), check=False)


def test_a_large_batch_is_right_and_a_repeat_compiles_nothing(in_lockstep, one_by_one, compiles):
    assert_students_right(in_lockstep, students())
    again = bj.sample_many(student, np.zeros(2), data=students())
    assert not compiles and len(one_by_one) < 7
    for fit, other in zip(again, in_lockstep, strict=True):
        np.testing.assert_array_equal(fit.draws, other.draws)
        assert fit.verdict == other.verdict
        assert fit.num_gradients >= fit.stats["num_steps"].sum() + 4 * fit.num_warmup
    last = np.array([fit.draws[:, -200:, 0].ravel() for fit in again])
    assert np.abs(np.corrcoef(last) - np.eye(70)).max() < 0.25


def test_hard_data_sets_leave_the_lockstep_and_are_charged_for_it(in_lockstep, one_by_one):
    data = students()
    data["scale"][:4] = 1, 1, np.nan, 1
    data["floor"][0], data["dof"][1], data["dof"][3] = 1.5, 1.0, -1
    fits = bj.sample_many(student, np.zeros(2), data=data, check=False)
    assert {0, 1, 3} <= set(one_by_one)
    assert [isinstance(fit, many.FailedFit) for fit in fits[:4]] == [False, False, True, True]
    few = {name: x[:2] for name, x in data.items()}
    for fit, alone in zip(
        fits, bj.sample_many(student, np.zeros(2), data=few, check=False), strict=False
    ):
        np.testing.assert_array_equal(fit.draws, alone.draws)
        assert fit.extend(1, check=False).num_gradients > fit.num_gradients > alone.num_gradients
    for fit, healthy in zip(fits[4:], in_lockstep[4:], strict=True):
        np.testing.assert_array_equal(fit.draws, healthy.draws)


def test_a_fit_from_the_lockstep_saves_and_extends(in_lockstep, tmp_path):
    data = {name: x[5:6] for name, x in students().items()}
    in_lockstep[5].save(tmp_path / "fit")
    own = {name: x[0] for name, x in data.items()}
    longer = bj.load(tmp_path / "fit", student, np.zeros(2), data=own).extend(2000)
    np.testing.assert_array_equal(longer.draws[:, :1000], in_lockstep[5].draws)
    assert_students_right([longer], data)


def test_the_lockstep_thins_keeps_and_warms_up_as_asked(in_lockstep, one_by_one):
    options = {"data": students(), "check": False}
    thinned = bj.sample_many(student, np.zeros(2), num_draws=500, thin=2, **options)
    np.testing.assert_array_equal(thinned[9].draws, in_lockstep[9].draws[:, 1::2])
    moments = bj.sample_many(student, np.zeros(2), keep=[], **options)[9]
    np.testing.assert_allclose(*moments.mean.values(), in_lockstep[9].draws.mean(axis=(0, 1)))
    one_by_one.clear()
    fits = bj.sample_many(student, np.zeros(2), num_warmup=100, num_draws=10, **options)
    assert {fit.num_warmup for fit in fits} == {100} and len(one_by_one) < 7


def test_ctrl_c_in_the_lockstep_returns_the_complete_fits(in_lockstep, monkeypatch):
    def interrupt(_, done, *__):
        if done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(many.Progress, "sampling", interrupt)
    fits = bj.sample_many(student, np.zeros(2), data=students(), check=False)
    np.testing.assert_array_equal(fits[2].draws, in_lockstep[2].draws)
    assert len(fits) == 70 and "interrupted" in fits[3].problems[0]


def test_a_model_in_the_lockstep_gives_fits_that_can_be_scored(one_by_one):
    dist, y = bj.distributions, np.random.default_rng(0).poisson(4, (64, 12))
    model = bj.Model(rate=dist.Gamma(2, 1), y=lambda rate: dist.Poisson(rate).iid(12))
    fits = bj.sample_many(model, data={"y": y})
    shape = 2 + y.sum(axis=1)
    draws = np.stack([fit.draws["rate"] for fit in fits], axis=-1)
    assert_moments(draws, shape / 13, shape**0.5 / 13)
    assert len(one_by_one) < 7
    exact = stats.nbinom.logpmf(y[7], shape[7] - y[7], 12 / 13).sum()
    assert bj.loo(fits[7]).elpd == pytest.approx(exact, abs=0.2)


def test_verdicts_reached_together_are_those_reached_apart():
    generator = np.random.default_rng(0)
    runs = [generator.normal(size=(4, n, 2)) for n in (500, 500, 5, 500, 40, 500)]
    runs[1][0, :, 1] += 3
    runs[3][..., 0] = 1
    together = judge_together([Evidence({"x": x}, {}, {}, None) for x in runs])
    assert together == [judge({"x": x}, {}) for x in runs]
    assert [verdict.converged for verdict in together] == [True, False, False, False, False, True]


@pytest.mark.parametrize("method", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_batch_side_by_side_on_a_device_counts_its_idle_lanes(one_by_one, method):
    data = students(9)
    options = {"num_devices": 1, "dtype": np.float32, "method": method, "check": False}
    fits = bj.sample_many(student, np.zeros(2), data=data, **options)
    assert_students_right(fits, data)
    assert len(one_by_one) < 3 and fits[0].draws.dtype == np.float32
    assert min(fit.num_gradients for fit in fits) > max(f.stats["num_steps"].sum() for f in fits)
