import jax
import numpy as np
import pytest
from checks import assert_mean

import bayesjax as bj
from bayesjax import exact
from bayesjax.exact import Table

DIE = Table({"one": range(1, 7)})
DICE = (DIE * Table({"two": range(1, 7)})).derive(total=lambda one, two: one + two)
HEALTH = Table({"health": ["well", "ill"]}, [0.99, 0.01])
TEST = Table(
    {"health": ["well", "ill"], "test": ["-", "+"]}, [[0.95, 0.05], [0.1, 0.9]], given="health"
)


def test_two_dice():
    nine = DICE.given(total=9)
    found = [
        DICE.probability(total=7),
        DICE.expectation("total"),
        DICE.variance("total"),
        DICE.covariance("one", "total"),
        nine.probability(one=3),
        nine.expectation("one"),
        DICE.marginal("total").entropy(),
        DICE.probability(lambda one, two: one > two, total=7),
    ]
    np.testing.assert_allclose(found, [1 / 6, 7, 35 / 6, 35 / 12, 1 / 4, 4.5, 2.26964246, 1 / 12])
    assert DICE.are_independent("one", "two")
    assert not DICE.are_independent("one", "total")
    assert not DICE.are_independent("one", "two", given="total")
    np.testing.assert_allclose(DICE.mutual_information("one", "total"), 2.26964246 - np.log(6))


def test_a_sum_of_dice_is_triangular_and_many_need_no_joint_table():
    np.testing.assert_allclose(exact.sum_of(DIE, DIE).probs, (6 - abs(np.arange(-5, 6))) / 36)
    np.testing.assert_allclose(exact.sum_of(*[DIE] * 100).variance("total"), 3500 / 12)


def test_a_sum_of_ranges_and_other_values_matches_the_joint_table():
    terms = {"a": [-1, 0, 1], "b": [True, False], "c": [0, 5], "d": [2.0, 3.0]}
    tables = [
        Table({name: x}, np.arange(1, len(x) + 1) / sum(range(len(x) + 1)))
        for name, x in terms.items()
    ]
    joint = tables[0] * tables[1] * tables[2] * tables[3]
    expected = joint.derive(total=lambda a, b, c, d: a + b + c + d).marginal("total")
    for order in (tables, tables[::-1]):
        assert exact.sum_of(*order).variables == expected.variables
        np.testing.assert_allclose(exact.sum_of(*order).probs, expected.probs)


def test_sums_that_differ_by_rounding_are_one_value():
    total = exact.sum_of(Table({"a": [0.1, 0.3]}), Table({"b": [0.0, 0.2]}))
    assert total.variables == {"total": (0.1, 0.3, 0.5)}
    assert total.probability(total=0.1 + 0.2) == 0.5


def test_bayes_rule_and_the_chain_rule():
    joint = TEST * HEALTH
    np.testing.assert_allclose(joint.given(test="+").probability(health="ill"), 2 / 13)
    rebuilt = joint.marginal("test") * joint.conditional("test")
    np.testing.assert_allclose(rebuilt.marginal("health", "test").probs, joint.probs)
    np.testing.assert_allclose(TEST.given(health="ill").probs, [0.1, 0.9])


def test_zero_covariance_is_not_independence():
    table = Table({"x": [-1, 0, 1]}).derive(square=lambda x: x**2)
    assert abs(table.covariance("x", "square")) < 1e-15
    assert not table.are_independent("x", "square")


def test_dependence_is_found_among_rare_events():
    assert not Table({"a": 2, "b": 2}, [[1 - 1e-12, 0], [0, 1e-12]]).are_independent("a", "b")


def test_tables_are_differentiable():
    def posterior(rate, test):
        prior = Table(HEALTH.variables, [1 - rate, rate])
        return (prior * test).given(test="+").probability(health="ill")

    slope = jax.jit(jax.grad(posterior))(0.01, TEST)
    np.testing.assert_allclose(slope, 0.9 * 0.05 / 0.0585**2, 1e-5)


def test_draws_keep_the_variables_together():
    draws = DICE.sample(0, 10_000)
    assert np.array_equal(draws["one"] + draws["two"], draws["total"])
    assert_mean(draws["total"][None] == 7, 1 / 6)


def test_names_print_as_typed():
    assert repr(Table({"<b>$é": ["[x]"]})).split() == ["<b>$é", "p", "[x]", "1"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DICE.marginal("totl"), "Did you mean 'total'"),
        (lambda: DICE.given(one=7), "'one' has no value 7"),
        (lambda: DICE.given(one=1, total=12), "has probability 0"),
        (lambda: Table({"a": 2}, [0.5, 0.6]), "sum of probs is 1.1"),
        (lambda: Table({"a": 3}, [0.5, 0.5]), r"probs has shape \(2,\)"),
        (lambda: Table({"a": [1, 1]}), "distinct values"),
        (lambda: Table(dict.fromkeys("abcdefghijkl", 10)), "the limit is"),
        (lambda: DIE * DIE, "Both tables give the law of"),
        (lambda: TEST * Table({"health": ["ill", "well"]}), "same order"),
        (lambda: TEST.probability(test="+"), "conditional on health"),
        (lambda: HEALTH.expectation("health"), "needs numbers"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
