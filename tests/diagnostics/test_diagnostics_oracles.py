"""Agreement with hand-computed values, ArviZ and posteriordb."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated_chains import autoregressive, healthy_run

from bayesjax import diagnostics

TWO_CHAINS = [[1, 2, 3, 4], [2, 4, 6, 8]]
POSTERIORDB = Path(os.environ.get("POSTERIORDB", Path(__file__).parents[3] / "shared/posteriors"))
EIGHT_SCHOOLS = (
    POSTERIORDB
    / "posterior_database/reference_posteriors/draws/draws"
    / "eight_schools-eight_schools_noncentered.json.zip"
)


def test_classic_and_split_rhat_by_hand():
    assert_allclose(diagnostics.rhat(TWO_CHAINS, "classic"), 1.22474487)
    assert_allclose(diagnostics.rhat(TWO_CHAINS, "split"), 2.19848433)
    assert_allclose(diagnostics.rhat(TWO_CHAINS, "pooled"), 1.36930639)


def test_the_mode_of_counts_and_of_skewed_draws():
    assert diagnostics.mode([[1, 2, 3, 4], [9, 9, 3, 9]]) == 9
    # The shortest three of the five are 4.5, 5 and 5.25, and of those the last two are closer.
    assert diagnostics.mode([[0.5, 4.5, 5, 5.25, 9]]) == 5.125
    # Gamma(3) has its mode at 2, and its median at 2.67.
    modes = diagnostics.mode(np.random.default_rng(0).gamma(3, size=(4, 1000, 50)))
    assert abs(modes.mean() - 2) < 4.5 * modes.std() / 50**0.5 < 0.25


def test_one_chain_by_hand():
    chain = TWO_CHAINS[:1]
    assert_allclose(diagnostics.autocorrelation(chain), [[1, 0.25, -0.3, -0.45]])
    assert_allclose(diagnostics.naive_se(chain), 0.645497224)
    assert_allclose(diagnostics.quantiles(chain, [0.25, 0.5, 0.75]), [1.75, 2.5, 3.25])
    assert_allclose(diagnostics.central_interval(chain, 0.5), [1.75, 3.25])


def test_nested_rhat_by_hand():
    # Superchain means 2 and 7; in each, chain means vary by 2 and draws within a chain by 2.
    chains = [[0, 2], [2, 4], [5, 7], [7, 9]]
    assert_allclose(diagnostics.nested_rhat(chains, 2), np.sqrt(1 + 12.5 / 4))
    assert_allclose(diagnostics.nested_rhat([[1], [3], [6], [8]], 2), np.sqrt(1 + 12.5 / 2))


def test_running_rhat_uses_the_later_half_of_each_prefix():
    x = np.array([[9, 9, 9, 9, 1, 2, 3, 4, 0, 0], [0, 0, 0, 0, 2, 4, 6, 8, 0, 0]])
    expected = [1.22474487, diagnostics.rhat(x[:, 5:], "classic")]
    assert_allclose(diagnostics.running_rhat(x, [8, 10]), expected)


def test_transition_diagnostics_by_hand():
    flags = np.array([[True, False, True, True], [False, False, True, False]])
    assert_allclose(diagnostics.acceptance_rate(flags), [0.75, 0.25])
    assert diagnostics.divergences(flags).tolist() == [3, 1]
    assert_allclose(diagnostics.ebfmi([[1, 2, 3, 4], [0, 1, 0, 1]]), [0.6, 3])


def test_standard_errors_of_a_published_chain():
    x = np.random.default_rng(0).normal(size=(3, 9000))
    x *= 9.28108 / x.std(ddof=1)
    assert_allclose(diagnostics.naive_se(x), 0.0564828542)
    assert_allclose(diagnostics.ess_mean(x), (9.28108 / diagnostics.mcse_mean(x)) ** 2)


def test_autoregressive_chain_matches_theory():
    x = autoregressive(np.random.default_rng(1), 0.9, (4, 5000, 40))
    # Averaged over 40 parameters, the ESS has a standard error of 1.5% and a bias under 2%.
    assert_allclose(diagnostics.ess_mean(x).mean(), 20_000 / 19, rtol=0.08)
    ratio = diagnostics.mcse_mean(x) / diagnostics.naive_se(x)
    assert_allclose(ratio.mean(), 4.35889894, rtol=0.04)
    correlation = diagnostics.autocorrelation(x, 30).mean(axis=(0, 2))
    assert_allclose(correlation, 0.9 ** np.arange(31), atol=0.02)
    assert_allclose(diagnostics.autocorrelation(x, 5), diagnostics.autocorrelation(x)[:, :6])


def test_hdi_of_an_exponential_starts_at_zero():
    x = -np.log1p(-(np.arange(10_000) + 0.5) / 10_000).reshape(4, -1)
    assert_allclose(diagnostics.hdi(x, 0.9), [0, np.log(10)], atol=1e-3)
    assert_allclose(diagnostics.hdi(x, 1), [x.min(), x.max()])


def awkward_draws(chains, draws):
    rng = np.random.default_rng(2)
    shape = (chains, draws)
    columns = [
        rng.standard_cauchy(shape),
        rng.poisson(5, shape),
        autoregressive(rng, 0.99, shape),
        autoregressive(rng, -0.8, shape),
        rng.normal(size=shape) + np.arange(chains)[:, None],
        rng.normal(size=shape) * np.arange(1, chains + 1)[:, None],
        healthy_run(rng, 0.3, chains, draws)[0]["x"][..., 0],
    ]
    return np.stack(columns, axis=-1)


@pytest.mark.parametrize("shape", [(4, 1000), (3, 101), (2, 50), (16, 24), (8, 12)])
@pytest.mark.parametrize(
    ("name", "oracle", "options"),
    [
        ("rhat", "rhat", {}),
        ("ess_bulk", "ess", {"method": "bulk"}),
        ("ess_tail", "ess", {"method": "tail", "prob": (0.05, 0.95)}),
        ("ess_mean", "ess", {"method": "mean"}),
        ("mcse_mean", "mcse", {"method": "mean"}),
    ],
)
def test_matches_arviz(shape, name, oracle, options):
    arviz = pytest.importorskip("arviz")
    x = awkward_draws(*shape)
    expected = [getattr(arviz, oracle)(column, **options) for column in x.transpose(2, 0, 1)]
    assert_allclose(getattr(diagnostics, name)(x), np.ravel(expected), rtol=1e-9)


@pytest.mark.skipif(not EIGHT_SCHOOLS.exists(), reason="POSTERIORDB names no copy of posteriordb")
def test_matches_posteriordb():
    with zipfile.ZipFile(EIGHT_SCHOOLS) as archive:
        chains = json.loads(archive.read(archive.namelist()[0]))
    x = np.stack([[chain[name] for chain in chains] for name in ("mu", "tau")], axis=-1)
    assert_allclose(diagnostics.rhat(x), [0.999761, 0.999845], atol=1e-6)
    assert_allclose(diagnostics.ess_bulk(x), [10041.090, 9989.272], atol=1e-3)
    assert_allclose(diagnostics.ess_tail(x), [9973.477, 9992.181], atol=1e-3)
