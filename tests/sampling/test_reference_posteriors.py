"""Default settings on twelve real posteriors: one seed here, and ten under `make test-slow`."""

import numpy as np
import pytest
from checks import Z_LIMIT

import bayesjax as bj
from benchmarks import posteriors, scoring

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", posteriors.NAMES)
def test_means_and_spreads_agree_with_the_reference(name, seed):
    if name not in posteriors.available():
        pytest.skip("needs posteriordb's data: set POSTERIORDB")
    posterior = posteriors.load(name)
    starts = np.random.default_rng(seed).uniform(-2, 2, (4, posterior.dimension))
    fit = bj.sample(posterior.logdensity, starts=starts, data=posterior.data, key=seed)
    score = scoring.score(posterior.report(fit.draws), posterior.reference)
    assert fit.converged and score.rhat < 1.03
    assert max(score.z_mean, score.z_spread) < Z_LIMIT
