"""False alarms and misses of the verdict on simulated runs; `-s` prints the counts."""

from itertools import cycle, islice

import numpy as np
import pytest
from scipy.stats import binom
from simulated_chains import MARGINS, healthy_run

from bayesjax.diagnostics.verdict import judge

pytestmark = pytest.mark.slow


def simulate(runs, *settings):
    rng = np.random.default_rng(0)
    return (healthy_run(rng, *settings, margin) for margin in islice(cycle(MARGINS), runs))


@pytest.mark.parametrize(
    ("efficiency", "chains", "draws", "size", "runs"),
    [
        (0.15, 4, 1000, 1, 500),
        (0.15, 4, 1000, 10, 500),
        (0.15, 4, 1000, 150, 100),
        (0.15, 4, 1000, 10_000, 2),
        (0.5, 4, 1000, 10, 200),
        (1.5, 4, 1000, 10, 200),
        (0.15, 1, 4000, 10, 100),
        (0.15, 32, 250, 10, 200),
        (0.15, 256, 200, 5, 100),
        (1.5, 256, 50, 5, 200),
    ],
)
def test_healthy_runs_rarely_list_a_problem(efficiency, chains, draws, size, runs):
    simulated = simulate(runs, efficiency, chains, draws, size)
    alarms = sum(bool(judge(*run).problems) for run in simulated)
    print(f"{alarms} false alarms in {runs} runs")
    # A rate of 1% fails this once in a thousand times.
    assert alarms <= binom.ppf(0.999, runs, 0.01)


@pytest.mark.parametrize(
    ("efficiency", "chains", "draws", "size", "shift"),
    [
        (1, 4, 1000, 10, 0.5),
        (0.15, 4, 1000, 10, 1),
        (1, 256, 200, 1, 1),
        (0.15, 256, 200, 1, 3),
        (0.05, 4, 1000, 10, 0),
        (1.5, 4, 50, 10, 0),
    ],
)
def test_shifted_or_short_runs_never_pass(efficiency, chains, draws, size, shift):
    rng = np.random.default_rng(0)
    for _ in range(50):
        run, stats = healthy_run(rng, efficiency, chains, draws, size)
        run["x"][0, :, -1] += shift
        assert not judge(run, stats).converged
