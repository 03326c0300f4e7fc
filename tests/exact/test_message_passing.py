import jax
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import exact

SIZES = dict(zip("abcdefg", [2, 3, 4, 2, 3, 2, 3], strict=True))
SCOPES = ["cab", "b", "db", "ec", "gf", "c"]


def forest(seed):
    rng = np.random.default_rng(seed)
    factors = [(tuple(scope), rng.random([SIZES[name] for name in scope])) for scope in SCOPES]
    factors[2][1][:, 0] = factors[0][1][1, 0] = 0
    return factors


@pytest.mark.parametrize("evidence", [{}, {"e": 2, "a": 1}])
def test_a_forest_with_zeros_matches_the_full_table(evidence):
    factors = forest(0)
    joint = np.einsum(",".join(SCOPES) + "->abcdefg", *(array for _, array in factors))
    for name, value in evidence.items():
        joint = np.einsum(f"abcdefg,{name}->abcdefg", joint, np.eye(SIZES[name])[value])
    beliefs, law = exact.sum_product(factors, evidence), joint / joint.sum()
    np.testing.assert_allclose(beliefs.log_evidence, np.log(joint.sum()))
    found = [*beliefs.marginals.items(), *zip(SCOPES, beliefs.factor_marginals, strict=True)]
    for scope, marginal in found:
        np.testing.assert_allclose(marginal, np.einsum(f"abcdefg->{scope}", law))
    best = exact.max_product(factors, evidence)
    assert joint[tuple(best.values[name] for name in SIZES)] == joint.max()
    np.testing.assert_allclose(best.log_weight, np.log(joint.max()))


def test_ties_still_give_a_consistent_assignment():
    best = exact.max_product([(("a", "b"), [[0, 1], [1, 0]])])
    assert best.values["a"] != best.values["b"]


def test_a_long_chain_neither_underflows_nor_overflows_the_stack():
    factors = [((i, i + 1), np.full((2, 2), -500.0)) for i in range(2000)]
    total = exact.sum_product(factors, log=True).log_evidence
    np.testing.assert_allclose(total, -1e6 + 2001 * np.log(2), 1e-12)


def test_tables_are_factors_and_keep_their_labels():
    rain = exact.Table({"sky": ["dry", "rain"]}, [0.8, 0.2])
    grass = exact.Table(
        {**rain.variables, "wet": [False, True]}, [[0.9, 0.1], [0.1, 0.9]], given="sky"
    )
    beliefs = exact.sum_product([rain, grass], {"wet": True})
    np.testing.assert_allclose(beliefs.marginals["sky"], [8 / 26, 18 / 26])
    assert exact.max_product([rain, grass], {"wet": True}).values == {"sky": "rain", "wet": True}


def test_the_gradient_of_the_evidence_is_the_marginals_even_with_zeros():
    factors = forest(1)

    def total(arrays, seen):
        pairs = list(zip(map(tuple, SCOPES), arrays, strict=True))
        return exact.sum_product(pairs, {"e": seen}).log_evidence

    slopes = jax.jit(jax.grad(total))([array for _, array in factors], 1)
    expected = exact.sum_product(factors, {"e": 1}).factor_marginals
    for slope, (_, array), marginal in zip(slopes, factors, expected, strict=True):
        np.testing.assert_allclose(slope * array, marginal, atol=1e-6)


@pytest.mark.parametrize(
    ("scopes", "loop"), [(["xa", "ab", "bc", "ca"], "b - a - c - b"), (["ab", "ba"], "a - b - a")]
)
def test_a_loop_is_refused_by_name(scopes, loop):
    with pytest.raises(bj.ModelError, match=f"loop: {loop}\\."):
        exact.sum_product([(tuple(scope), np.ones((2, 2))) for scope in scopes])


@pytest.mark.parametrize(
    ("factors", "evidence", "message"),
    [
        ([("rain", [1, 1])], {"rian": 0}, "Did you mean 'rain'"),
        ([("a", [1, 0])], {"a": 1}, "has weight 0"),
        ([("a", [1, 1])], {"a": -1}, "no value -1"),
        ([("a", [1, -1])], None, r"factors\[0\]\[1\] is -1"),
        ([("a", [1, 1]), ("a", [1, 1, 1])], None, "'a' has 3 values"),
        ([("a", np.eye(2))], None, "own name"),
    ],
)
def test_bad_input_is_named(factors, evidence, message):
    with pytest.raises(bj.ModelError, match=message):
        exact.sum_product(factors, evidence)
