"""Laws that hold for any parameters. They run in NumPy, which shares its formulas with JAX."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from bayesjax import constraints
from bayesjax import distributions as dist

few = settings(derandomize=True, database=None, deadline=None, max_examples=12)
sizes = st.floats(-1, 4).map(np.exp)
places = st.floats(-20, 20)
chances = st.floats(0.01, 0.99)
trials = st.integers(0, 60)

CONTINUOUS = {
    "normal": st.builds(dist.Normal, places, sizes),
    "student": st.builds(dist.StudentT, sizes, places, sizes),
    "half student": st.builds(dist.HalfStudentT, sizes, sizes),
    "gamma": st.builds(dist.Gamma, sizes, sizes),
    "inverse gamma": st.builds(dist.InverseGamma, sizes, sizes),
    "beta": st.builds(dist.Beta, sizes, sizes),
    "truncated": st.builds(
        lambda scale, low, width: dist.Truncated(dist.Normal(0, scale), low, low + width),
        sizes,
        places,
        sizes,
    ),
}
DISCRETE = {
    "binomial": st.builds(dist.Binomial, trials, logits=places),
    "poisson": st.builds(dist.Poisson, sizes),
    "negative binomial": st.builds(dist.NegativeBinomial, sizes, mean=sizes),
    "beta-binomial": st.builds(dist.BetaBinomial, sizes, sizes, trials),
    "truncated": st.builds(dist.Truncated, st.builds(dist.Poisson, sizes), trials),
}


@pytest.mark.parametrize("family", CONTINUOUS)
@few
@given(data=st.data(), prob=chances)
def test_the_density_is_the_slope_of_the_cdf_which_icdf_inverts(family, data, prob):
    law = data.draw(CONTINUOUS[family])
    probs = prob + np.array([-1e-5, 0, 1e-5])
    x = law.icdf(probs)
    assert_allclose(law.cdf(x), probs, rtol=1e-8)
    assert_allclose(np.exp(law.log_prob(x[1])), 2e-5 / (x[2] - x[0]), rtol=1e-4)


@pytest.mark.parametrize("family", DISCRETE)
@few
@given(data=st.data())
def test_masses_add_up_to_the_cdf_and_the_moments(family, data):
    law, grid = data.draw(DISCRETE[family]), np.arange(6000.0)
    masses = np.exp(law.log_prob(grid))
    assert_allclose(law.cdf(grid[:100]), masses.cumsum()[:100], rtol=1e-8, atol=1e-300)
    found = masses.sum(), masses @ grid, masses @ (grid - law.mean) ** 2
    assert_allclose(found, (1, law.mean, law.variance), rtol=1e-7, atol=1e-10)


@few
@given(places, trials, trials)
def test_logits_and_probabilities_agree(logits, successes, failures):
    for family in (dist.Binomial, dist.NegativeBinomial):
        total = successes + failures + 1
        direct = family(total, special.expit(logits)).log_prob(successes)
        assert_allclose(
            family(total, logits=logits).log_prob(successes), direct, rtol=1e-6, atol=1e-9
        )


@few
@given(st.lists(st.floats(-4, 4), min_size=6, max_size=6).map(np.array), places, sizes)
def test_every_map_lands_in_its_set_and_inverts(free, low, width):
    sets = [
        constraints.greater_than(low),
        constraints.less_than(low),
        constraints.interval(low, low + width),
        constraints.simplex,
        constraints.ordered,
        constraints.positive_ordered,
        constraints.corr_cholesky,
        constraints.cov_cholesky,
        dist.Ordered(dist.Truncated(dist.Normal(low), high=low).iid(6)).support,
    ]
    for constraint in sets:
        small = free / 4 if constraint is sets[-1] else free
        value = constraint.constrain(small)
        assert np.all(constraint.contains(value))
        assert_allclose(constraint.unconstrain(value), small, atol=1e-6)
