import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesjax import ModelError, diagnostics
from bayesjax.diagnostics.summary import summarize


def normal_draws(*shape):
    return np.random.default_rng(0).normal(size=shape)


def printed(summary, row):
    cells = next(line.split() for line in str(summary).splitlines() if line.startswith(row + " "))
    return dict(zip(summary.columns, cells[1:], strict=True))


@pytest.mark.parametrize("draws", [200, 201])
def test_columns_agree_with_the_functions(draws):
    x = normal_draws(4, draws, 3)
    summary = summarize({"x": x})
    expected = {
        "mean": x.mean(axis=(0, 1)),
        "sd": x.std(axis=(0, 1), ddof=1),
        "2.5%": np.quantile(x, 0.025, axis=(0, 1)),
        "mcse": diagnostics.mcse_mean(x),
        "ess_bulk": diagnostics.ess_bulk(x),
        "ess_tail": diagnostics.ess_tail(x),
        "rhat": diagnostics.rhat(x),
    }
    for name, values in expected.items():
        assert_allclose(summary.column(name), values, err_msg=name)


def test_rows_stay_paired_with_their_values():
    factor = normal_draws(2, 10, 2, 2)
    summary = summarize({"z": np.full((2, 10), 7), "L": factor, "none": factor[:, :, :0]})
    assert list(summary) == ["z", "L[0,0]", "L[0,1]", "L[1,0]", "L[1,1]"]
    assert summary["z"]["mean"] == 7
    assert_allclose(summary["L[1,0]", "mean"], factor[..., 1, 0].mean())
    with pytest.raises(KeyError, match="No row 'L'"):
        summary["L"]
    with pytest.raises(KeyError, match="ess_bulk"):
        summary["z", "ess"]


@pytest.mark.parametrize(
    ("centre", "scale"), [(1e6, 0.01), (0, 1e-6), (1, 1e-9), (0, 1), (3e7, 1e6), (-5e30, 1e28)]
)
def test_printed_values_resolve_the_spread_and_no_more(centre, scale):
    summary = summarize({"x": centre + scale * normal_draws(4, 200)})
    cells = printed(summary, "x")
    for column in ("mean", "sd", "2.5%", "50%", "97.5%", "mcse"):
        assert abs(float(cells[column]) - summary["x", column]) < 0.01 * scale
        assert len(cells[column]) <= 13


def test_a_heavy_tail_does_not_hide_the_median():
    summary = summarize({"x": np.exp(5 * normal_draws(4, 1000))})
    assert_allclose(float(printed(summary, "x")["50%"]), summary["x", "50%"], rtol=0.01)


def test_names_are_literal_text():
    names = ["<b>a&b</b>", "[red]x[/red]", "$a$", "σ²", "平均"]
    summary = summarize(dict.fromkeys(names, normal_draws(2, 10)))
    assert all(name in repr(summary) for name in names)
    page = summary._repr_html_()
    assert "&lt;b&gt;a&amp;b&lt;/b&gt;" in page and "<b>" not in page
    assert all(name in page for name in names[1:]) and "mathjax_ignore" in page


def test_a_long_table_keeps_every_variable_and_the_worst_row():
    theta = normal_draws(4, 100, 500)
    theta[0, :, 321] += 3
    summary = summarize({"theta": theta, "tau": theta[..., 0]})
    for text in (str(summary), summary._repr_html_()):
        assert all(part in text for part in ("theta[0]", "theta[321]", "tau", "of 501 rows"))
        assert text.count("theta[") < 40
    assert summary.to_text(None).count("theta[") == 500


@pytest.mark.parametrize(
    ("shape", "undefined"), [((1, 100), 0), ((4, 1), 4), ((4, 3), 4), ((1, 1), 5)]
)
def test_short_runs_give_nan_only_where_undefined(shape, undefined):
    summary = summarize({"x": normal_draws(*shape)})
    assert list(printed(summary, "x").values()).count("nan") == undefined


def test_non_finite_and_constant_draws_print():
    x = normal_draws(2, 10, 3)
    x[0, 3, 0], x[1, 2, 1], x[..., 2] = np.nan, np.inf, 0.1
    summary = summarize({"x": x})
    assert [printed(summary, row)["mean"] for row in summary] == ["nan", "inf", "0.1"]


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({}, "empty"),
        (np.zeros((2, 5)), "ndarray"),
        ({"a": np.zeros((2, 5)), "b": np.zeros((5, 2))}, r"'b' has .* \(5, 2\)"),
    ],
)
def test_bad_input_is_named(draws, message):
    with pytest.raises(ModelError, match=message):
        summarize(draws)
