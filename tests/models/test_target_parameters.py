import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from bayesjax import ModelError
from bayesjax.distributions import constraints as c
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target


class Pair(NamedTuple):
    loc: float
    scale: float


def normal(params):
    return -0.5 * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params))


def test_names_values_and_order_stay_as_written():
    init = {"z": 1000, "layer": {"w": [[1, 2], [3, 4]]}, "a<$é[": Pair(0.001, 2), "t": (5.0, [6])}
    target = build_target(normal, init)
    np.testing.assert_array_equal(target.points, [[1000, 1, 2, 3, 4, 0.001, 2, 5, 6]])
    tree = target.constrain(target.points[0])
    assert list(tree) == list(init) and isinstance(tree["a<$é["], Pair)
    named = target.named(jax.tree.map(np.copy, tree))
    assert list(named) == ["z", "layer.w", "a<$é[.loc", "a<$é[.scale", "t[0]", "t[1]"]
    assert named["z"] == 1000 and named["a<$é[.loc"] == 0.001
    assert [target.coordinate_name(i) for i in (0, 3, 8)] == ["z", "layer.w[1, 0]", "t[1][0]"]


def test_constraints_may_cover_a_subtree_or_leave_parts_out():
    init = {"mu": 2.0, "scales": {"a": 1.0, "b": [1.0, 1.0]}, "pair": Pair(3.0, 1.0)}
    target = build_target(
        normal, init, constraints={"scales": c.positive, "pair": {"scale": c.positive}, "mu": None}
    )
    np.testing.assert_array_equal(target.points, [[2, 0, 0, 0, 3, 0]])


def test_the_density_includes_the_jacobian_under_every_transformation():
    target = build_target(lambda p: -p["tau"], {"tau": 1}, constraints=c.positive)
    x = np.array([[0.5], [-1.0]])

    @jax.jit
    def evaluate(density, x):
        return jax.vmap(density.value_and_grad)(x), jax.vmap(jax.value_and_grad(density))(x)

    with computing_in(np.float64):
        for value, gradient in evaluate(target.density, x):
            np.testing.assert_allclose(value, (x - np.exp(x))[:, 0], rtol=1e-14)
            np.testing.assert_allclose(gradient, 1 - np.exp(x), rtol=1e-14)


def test_grad_of_the_density_keeps_a_custom_derivative():
    opaque = jax.custom_jvp(jax.lax.stop_gradient)
    opaque.defjvps(lambda tangent, *_: 3 * tangent)
    target = build_target(opaque, 1.0)
    with computing_in(np.float64):
        assert jax.jit(jax.grad(target.density))(np.ones(1)) == 3


def test_a_flat_vector_is_neither_sliced_nor_copied():
    target = build_target(lambda x: -jnp.sum(x**2), np.zeros(5))
    names = {equation.primitive.name for equation in target.density.program.jaxpr.eqns}
    assert not names & {"slice", "split", "reshape", "concatenate", "pad", "add"}
    draws = np.zeros((2, 3, 5))
    assert np.shares_memory(target.named(target.constrain(draws))["x"], draws)


def test_draws_map_back_with_their_leading_axes():
    init = {"w": np.zeros((2, 2)), "L": np.eye(2), "p": [[0.5, 0.5]] * 3, "one": [1.0]}
    constraints = {"L": c.corr_cholesky, "p": c.simplex, "one": c.simplex}
    target = build_target(normal, init, constraints=constraints)
    x = np.ones((4, 7, target.dimension))
    draws = target.constrain(x)
    assert [v.shape[2:] for v in draws.values()] == [(2, 2), (2, 2), (3, 2), (1,)]
    assert np.shares_memory(draws["w"], x)
    assert list(target.fixed) == ["L", "one"]
    assert [target.coordinate_name(i) for i in (4, 7)] == ["L", "p[2]"]


@pytest.mark.parametrize("init", [None, {"b": 0, "a": 0}])
@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_starts_give_one_row_for_each_chain(init, container):
    target = build_target(normal, init, starts=container({"a": [1, 2, 3], "b": [4, 5, 6]}))
    np.testing.assert_array_equal(target.constrain(target.points)["a"], [1, 2, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give `init`"),
        ({"init": {}}, "nothing to sample"),
        ({"init": np.zeros(0)}, "nothing to sample"),
        ({"init": {"a": "one"}}, "'a' in `init` is 'one'"),
        ({"init": {"a": [0, np.nan]}}, r"a\[1\] is nan in `init`"),
        ({"init": {"a.b": 0, "a": {"b": 0}}}, "both shown as 'a.b'"),
        ({"init": {"sigma": 1}, "constraints": {"sgima": c.positive}}, "Did you mean 'sigma'"),
        ({"init": {"a": 1}, "constraints": {"a": "positive"}}, "Use one from"),
        ({"init": {"a": 0}, "constraints": {"a": c.positive}}, "strictly greater than 0"),
        ({"init": [0.5, 0.6], "constraints": c.simplex}, "sum of 1"),
        ({"init": [0.0, 0.0], "constraints": c.ordered}, "strictly increasing"),
        ({"init": np.ones((2, 2)), "constraints": c.cov_cholesky}, "lower triangular"),
        ({"init": 2 * np.eye(2), "constraints": c.corr_cholesky}, "rows of length 1"),
        ({"init": 1.0, "constraints": c.simplex}, "needs a vector"),
        ({"init": [1.0], "constraints": c.greater_than([0, 0])}, "do not broadcast"),
        ({"init": [0.0, 1.0], "constraints": [c.real, c.positive]}, "'x' is one array"),
        ({"starts": [[1], [-1]], "constraints": c.positive}, r"x\[0\] is -1. in chain 1"),
        ({"starts": {"a": [0, 0], "b": 0}}, "leading axis"),
        ({"init": {"a": [0, 0]}, "starts": {"a": [0, 0]}}, r"'a' of shape \(2,\), and one chain"),
        ({"init": 0.0, "dtype": int}, "Use np.float64 or np.float32"),
    ],
)
def test_bad_parameters_are_explained(arguments, message):
    with pytest.raises(ModelError, match=message):
        build_target(normal, **arguments)


@pytest.mark.parametrize(
    ("logdensity", "message"),
    [
        (lambda p: p["beta"] ** 2, r"shape \(3,\).*jnp.sum"),
        (lambda p: None, "Is `return` missing"),
        (lambda p: (p["mu"], 1), "not tuple"),
        (lambda p: np.exp(p["mu"]), "jax.numpy"),
        (lambda p: math.exp(p["mu"]), "math module"),
        (lambda p: 0.0 if p["mu"] > 0 else 1.0, "jnp.where"),
        (lambda p: p["beta"][p["beta"] > 0].sum(), "mask that depends"),
        (lambda p: p["betta"].sum(), "Did you mean 'beta'"),
        (lambda p, data: 0.0, "no `data` is given"),
        (lambda p: jax.lax.while_loop(lambda v: v < 1, jnp.exp, p["mu"]), "cannot differentiate"),
        (lambda p: jax.pure_callback(np.sin, p["mu"], p["mu"]), "cannot differentiate"),
        (3.0, "must be a function"),
    ],
)
def test_bad_densities_are_explained(logdensity, message):
    with pytest.raises(ModelError, match=message):
        build_target(logdensity, {"mu": 0.0, "beta": np.zeros(3)})


@pytest.mark.parametrize(
    ("logdensity", "message"),
    [
        (lambda p: jnp.log(p["b"][1]), "log density is NaN at a = 1.*negative number"),
        (lambda p: jnp.where(p["a"] > 2, 0, -jnp.inf), "is -inf.*outside the support"),
        (
            lambda p: jnp.where(p["b"] > 0, jnp.sqrt(p["b"]), 0).sum(),
            r"with respect to b\[1\] is NaN.*jnp.where around sqrt",
        ),
    ],
)
def test_a_bad_start_is_explained(logdensity, message):
    target = build_target(logdensity, {"a": 1.0, "b": [1.0, -1.0]})
    with pytest.raises(ModelError, match=message):
        raise ModelError(target.explain_bad_start(target.points[0]))
