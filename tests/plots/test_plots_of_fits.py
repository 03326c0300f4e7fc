"""What the plots draw, and that they render at any size and with any names."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import evaluation, plots
from bayesjax.plots.densities import density, grid_over, limits_of

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OF_DRAWS = [
    plots.trace,
    plots.rank,
    plots.autocorrelation,
    plots.running_rhat,
    plots.running_quantiles,
    plots.pairs,
    plots.forest,
]
ODD_NAMES = ["$\\bad{$", "_<σ²>&é"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    model = bj.Model(
        rate=dist.Gamma(2, 0.5), other=dist.Normal(), y=lambda rate: dist.Poisson(rate)
    )
    return bj.sample(model, data={"y": [5, 9, 0, 7, 14, 6, 4, 30]})


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def texts(figure):
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize("plot", OF_DRAWS)
def test_names_are_drawn_as_typed_beside_constant_and_discrete_draws(plot):
    figure = plot({ODD_NAMES[0]: noise(3, 40) > 0, ODD_NAMES[1]: np.full((3, 40), 0.1)})
    render(figure)
    assert set(ODD_NAMES) <= set(texts(figure))


@pytest.mark.parametrize("plot", OF_DRAWS[:-1])
def test_the_one_bad_parameter_of_a_thousand_is_shown(plot):
    draws = noise(4, 100, 1000)
    draws[2, :, 777] += 3
    figure = plot({"theta": draws})
    assert "theta[777]" in texts(figure) and "of 1,000 scalars" in figure.get_suptitle()
    assert len(figure.axes) <= 16


def test_the_one_stray_chain_of_4096_is_shown():
    draws = noise(4096, 20)
    draws[1234] += 9
    lines = plots.trace({"x": draws}).axes[1].lines
    assert len(lines) == 8 and any(np.array_equal(x.get_ydata(), draws[1234]) for x in lines)
    cells = plots.rank({"x": draws}).axes[0].collections[0].get_array()
    assert cells.shape == (100, 20) and cells[-1, -1] == 20
    # The others are healthy, and show no slant. These 2000 chains give a standard error of 0.007.
    assert cells[1:50, :10].mean() == pytest.approx(1, abs=0.035)


def test_a_long_trace_keeps_its_spikes():
    draws = noise(1, 100_000)
    draws[0, 54_321] = 50
    shown = plots.trace({"x": draws}).axes[1].lines[0].get_ydata()
    assert len(shown) <= 2000 and shown.max() == 50


def test_a_forest_shows_every_scalar():
    draws = {"mu": noise(2, 50), "theta": noise(2, 50, 1000)}
    small, large = plots.forest(draws, prob=0.9).axes
    ends = np.array(large.collections[0].get_segments())[:, :, 1].T
    np.testing.assert_allclose(ends, np.quantile(draws["theta"], [0.05, 0.95], axis=(0, 1)))
    assert small.lines[0].get_xdata() == pytest.approx([np.median(draws["mu"])])


def test_running_plots_end_at_the_diagnostics_of_the_whole_run(fit):
    rate = fit.draws["rate"]
    last = plots.running_rhat(fit, "rate").axes[0].lines[0].get_ydata()[-1]
    assert last == pytest.approx(bj.diagnostics.rhat(rate[:, 500:], "split"))
    line = plots.running_quantiles(fit, "rate", probs=0.9).axes[0].lines[-1]
    assert line.get_ydata()[-1] == pytest.approx(np.quantile(rate, 0.9))


def test_pairs_mark_the_divergent_draws(fit, monkeypatch):
    diverging = np.zeros((4, 1000), bool)
    diverging[[0, 3], [5, 900]] = True
    monkeypatch.setitem(fit.stats, "diverging", diverging)
    marks = plots.pairs(fit).axes[1].lines[1].get_xydata()
    np.testing.assert_array_equal(marks.T, [x[diverging] for x in fit.draws.values()])
    assert "2 divergences" in plots.trace(fit).get_suptitle()


def test_a_predictive_check_exposes_an_outlier(fit):
    assert "observed; 0% reach it" in texts(plots.predictive_check(fit, statistic=np.max))
    for prior in (False, True):
        figure = plots.predictive_check(fit, prior=prior, num_draws=7)
        render(figure)
        *sets, observed = figure.axes[0].lines
        assert len(sets) == 7 and observed.get_ydata().max() > 0


def test_a_comparison_puts_the_best_model_first():
    terms = -1 + 0.1 * noise(1000, 30)
    figure = plots.comparison(dict(zip(ODD_NAMES, [terms - 1, terms], strict=True)))
    render(figure)
    assert [x.get_text() for x in figure.axes[0].get_yticklabels()] == ODD_NAMES[::-1]
    assert "weight 1.00" in texts(figure)


def test_calibration_draws_the_rank_histograms():
    ranks = np.arange(200).reshape(2, 100).T // [1, 10]
    result = evaluation.Calibration(
        tuple(ODD_NAMES),
        ranks,
        np.array([1, 0]),
        0.01,
        0,
        bj.diagnostics.verdict.Verdict(False, ()),
    )
    figure = plots.calibration(result)
    render(figure)
    np.testing.assert_array_equal(figure.axes[0].patches[-1].get_data().values, np.full(20, 5))


def test_a_density_is_right_up_to_a_bound():
    values = stats.halfnorm.ppf((np.arange(10_000) + 0.5) / 10_000)
    grid = grid_over(values, *limits_of(values))
    np.testing.assert_allclose(density(values, grid), stats.halfnorm.pdf(grid.centres), atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: plots.trace(fit, "rat"), "Did you mean 'rate'"),
        (lambda fit: plots.trace(fit, []), "nothing to show"),
        (lambda fit: plots.pairs(fit, "rate"), "two scalars"),
        (lambda fit: plots.forest(fit.draws["rate"]), "a fit or named draws"),
        (lambda fit: plots.predictive_check(fit, statistic="max"), "must be a function"),
    ],
)
def test_bad_arguments_are_named_before_a_figure_opens(fit, call, message):
    with pytest.raises(bj.ModelError, match=message):
        call(fit)
    assert not pyplot.get_fignums()
