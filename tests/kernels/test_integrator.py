import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import standard_normal

import bayesjax as bj
from bayesjax.kernels.integrator import Point, integrate, stride
from bayesjax.kernels.noise import Noise
from bayesjax.streams import uniform_stream

pytestmark = pytest.mark.usefixtures("x64")
IDENTITY = bj.metrics.Diagonal(1.0)


def skewed(x):
    return jnp.sum(2 * x - jnp.exp(x)) - 0.5 * (x[0] - x[1]) ** 2


def follow(logdensity, position, momentum, step_size, num_steps, split=False, metric=IDENTITY):
    value_and_grad = jax.jit(jax.value_and_grad(logdensity))
    position = jnp.array(position)
    value, gradient = value_and_grad(position)
    start = point = Point(position, value, gradient, jnp.array(momentum), metric.force(gradient))
    for _ in range(num_steps):
        point = integrate(point, stride(step_size, split), metric, value_and_grad)
    return point, float(point.energy - start.energy)


@pytest.mark.parametrize(
    ("step_size", "num_steps", "position", "momentum", "error"),
    [
        (0.1, 1, 0.5975, 0.945125, 0.1**2 / 8 * (0.5975**2 - 0.25)),
        (0.1, 10, 1.11272601, 0.119629495, 0.00123519898),
        (0.5, 3, 1.05859375, -0.428710938, 0.0272068977),
    ],
)
def test_leapfrog_matches_worked_values(step_size, num_steps, position, momentum, error):
    end, found = follow(standard_normal, [0.5], [1.0], step_size, num_steps)
    np.testing.assert_allclose(
        [*end.position, *end.momentum, found], [position, momentum, error], 1e-6
    )


@pytest.mark.parametrize(("uniform", "position"), [(0.9731, 1.05859375), (0.9732, 0.5)])
def test_hmc_accepts_with_the_worked_probability(uniform, position):
    kernel = bj.kernels.hmc(standard_normal, step_size=0.5, num_steps=3)
    state = kernel.step(
        kernel.init(jnp.array([0.5])), Noise(jnp.ones(1), jnp.array([0.5, uniform]))
    )
    np.testing.assert_allclose(state.info.acceptance, 0.973159876, 1e-6)
    np.testing.assert_allclose(state.position, position)
    assert state.info.num_steps == 3


def test_leapfrog_is_unstable_past_a_step_of_two():
    assert abs(follow(standard_normal, [0.5], [1.0], 1.99, 50)[1]) < 100
    assert follow(standard_normal, [0.5], [1.0], 2.01, 50)[1] > 1e6


@pytest.mark.parametrize("split", [False, True])
def test_paths_are_reversible(split):
    metric = bj.metrics.dense([[1.0, 0.3], [0.3, 0.5]])
    end, _ = follow(skewed, [0.3, -0.2], [1.0, -0.7], 0.4, 7, split, metric)
    back, _ = follow(skewed, end.position, -end.momentum, 0.4, 7, split, metric)
    np.testing.assert_allclose([back.position, -back.momentum], [[0.3, -0.2], [1.0, -0.7]], 1e-10)


@pytest.mark.parametrize("split", [False, True])
def test_the_error_is_of_second_order(split):
    coarse, fine = (follow(skewed, [0.3, -0.2], [1.0, -0.7], 1 / n, n, split)[1] for n in (40, 80))
    assert coarse / fine == pytest.approx(4, rel=0.02)


def test_split_steps_rotate_a_gaussian_exactly_wherever_its_centre():
    end, error = follow(lambda x: standard_normal(x - 7), [7.5], [1.0], 1.2, 2, split=True)
    np.testing.assert_allclose(end.position, 7 + 0.5 * np.cos(2.4) + np.sin(2.4))
    assert abs(error) < 1e-12


def inverse_mass(metric, dimension):
    return jax.vmap(lambda row: metric.velocity(metric.force(row)))(jnp.eye(dimension))


def test_metrics_have_the_inverse_mass_they_were_given():
    variances = np.linspace(0.5, 9, 12)
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 9)))[0].T
    eigenvalues = np.geomspace(0.1, 30, 9)
    shape = np.eye(12) + directions.T * (eigenvalues - 1) @ directions
    covariance = shape * np.sqrt(np.outer(variances, variances))
    for metric, expected in [
        (bj.metrics.diagonal({"a": variances[:2], "b": variances[2:]}), np.diag(variances)),
        (bj.metrics.dense(covariance), covariance),
        (bj.metrics.low_rank(variances, directions, eigenvalues), covariance),
    ]:
        np.testing.assert_allclose(inverse_mass(metric, 12), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_trees_uniform_stream_is_uniform_and_uncorrelated(dtype):
    count = 100_000
    seeds = np.random.default_rng(0).integers(2**32, size=(count, 1), dtype=np.uint32)
    uniforms = np.asarray(uniform_stream(jnp.array(seeds), jnp.arange(12), dtype), float)
    assert uniforms.min() > 0 and uniforms.max() < 1
    assert np.abs(uniforms.mean(axis=0) - 0.5).max() < 4.5 / np.sqrt(12 * count)
    assert np.abs(np.corrcoef(uniforms.T) - np.eye(12)).max() < 4.5 / np.sqrt(count)
