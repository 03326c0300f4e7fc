import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesjax import ModelError
from bayesjax.distributions import constraints as c

CASES = [
    (c.real, (2,)),
    (c.positive, (2,)),
    (c.unit_interval, (2,)),
    (c.greater_than([1.0, -2.0]), (2,)),
    (c.less_than(3), (2,)),
    (c.interval([-1, 0], 5), (2,)),
    (c.simplex, (4,)),
    (c.ordered, (3,)),
    (c.positive_ordered, (3,)),
    (c.corr_cholesky, (4, 4)),
    (c.cov_cholesky, (3, 3)),
]
each_constraint = pytest.mark.parametrize(("constraint", "shape"), CASES, ids=str)


def free_entries(constraint, value):
    """The entries with respect to which the docs say that a density is taken."""
    if constraint is c.simplex:
        return value[..., :-1].ravel()
    if constraint is c.corr_cholesky:
        return value[np.tril(np.ones(value.shape, bool), -1)]
    return value[~constraint.fixed(value.shape)]


def random_free(constraint, shape):
    return np.random.default_rng(0).normal(size=constraint.free_shape(shape))


@each_constraint
def test_jax_agrees_with_numpy_and_the_jacobian_with_autodiff(constraint, shape):
    free = random_free(constraint, (2, *shape))
    free.flat[0] = 0  # where the branches of a stable form meet

    def outputs(free):
        jacobian = jax.jacfwd(lambda f: free_entries(constraint, constraint.constrain(f)))(free)
        return constraint.constrain(free), constraint.log_jacobian(free), jacobian

    with jax.enable_x64(True):
        value, log_jacobian, jacobian = jax.device_get(jax.jit(outputs)(free))
    np.testing.assert_allclose(value, constraint.constrain(free), atol=1e-12)
    expected = np.linalg.slogdet(jacobian.reshape(free.size, free.size)).logabsdet
    np.testing.assert_allclose(log_jacobian, expected, atol=1e-10)


@each_constraint
def test_the_map_lands_in_the_set_and_inverts(constraint, shape):
    free = random_free(constraint, (5, 2, *shape))
    value = constraint.constrain(free)
    assert constraint.contains(value).all()
    np.testing.assert_allclose(constraint.unconstrain(value), free, atol=1e-10)
    np.testing.assert_array_equal(np.ptp(value, axis=0) == 0, constraint.fixed((2, *shape)))
    assert constraint.constrain(free.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("constraint", "free"),
    [
        (c.interval(-1, 2), [-800.0, 800.0]),
        (c.simplex, [-800.0, 900.0]),
        (c.corr_cholesky, [-800.0, 800.0, 900.0]),
        (c.cov_cholesky, [0.0, 1e6, 0.0]),
    ],
    ids=str,
)
def test_extreme_values_keep_a_finite_gradient(constraint, free):
    def total(free):
        return constraint.constrain(free).sum() + constraint.log_jacobian(free)

    value, gradient = jax.jit(jax.value_and_grad(total))(jnp.array(free))
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_an_interval_is_precise_at_both_ends():
    assert c.interval(-1, 0).constrain(np.array(100.0)) == pytest.approx(-np.exp(-100), abs=0)
    assert c.unit_interval.constrain(np.array(-100.0)) == pytest.approx(np.exp(-100), abs=0)


def test_the_simplex_map_is_an_isometry_of_log_ratios():
    logits = np.log(c.simplex.constrain(np.eye(5)))
    logits -= logits.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(logits @ logits.T, np.eye(5), atol=1e-12)


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [(1, 0, "is empty"), (0, np.inf, "greater_than"), ([0, 0], [1, 1, 1], "do not broadcast")],
)
def test_bad_bounds_are_refused(low, high, message):
    with pytest.raises(ModelError, match=message):
        c.interval(low, high)
