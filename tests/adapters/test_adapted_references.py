"""Reference posteriors through each adapter, and what importing one does to the process."""

import subprocess
import sys

import pytest
from checks import Z_LIMIT

import bayesjax as bj
from benchmarks import posteriors, scoring
from benchmarks.posteriors import adapted

NAMES = ["eight_schools", *(pytest.param(n, marks=pytest.mark.slow) for n in ("ark", "radon"))]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("library", ["numpyro", "pymc"])
def test_means_and_spreads_agree_with_the_reference(library, name):
    pytest.importorskip(library)
    if name not in posteriors.available():
        pytest.skip("needs posteriordb's data: set POSTERIORDB")
    posterior, define = posteriors.load(name), adapted.definition(library, name)
    data = posterior.data
    model = bj.from_pymc(define(**data)) if library == "pymc" else bj.from_numpyro(define, **data)
    fit = bj.sample(model)
    score = scoring.score(adapted.report(name, fit.draws), posterior.reference)
    assert fit.converged and max(score.z_mean, score.z_spread) < Z_LIMIT


FLAGS = """
import os, sys, jax, bayesjax as bj
from bayesjax import adapters
assert not {{"pymc", "numpyro", "pytensor"}} & set(sys.modules)
jax.config.update("jax_enable_x64", {outside})
import pymc as pm
before = dict(jax.config.values), os.environ.get("XLA_FLAGS")
with pm.Model(), jax.enable_x64(not {outside}):
    pm.Normal("x")
    bj.from_pymc().to_target()
assert (dict(jax.config.values), os.environ.get("XLA_FLAGS")) == before
"""


@pytest.mark.parametrize("outside", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_first_use_of_pymc_leaves_the_flags_alone(outside):
    pytest.importorskip("pymc")
    subprocess.run([sys.executable, "-c", FLAGS.format(outside=outside)], check=True)
