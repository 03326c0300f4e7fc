"""What every kernel promises: any pytree, either float width, and the caller's own transforms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import standard_normal

import bayesjax as bj

KERNELS = {
    "hmc": lambda f, step=0.3: bj.kernels.hmc(f, step, 4, jitter=0.3, max_halvings=1),
    "split_hmc": lambda f, step=0.3: bj.kernels.split_hmc(
        f, step, 2, metric=bj.metrics.dense(np.eye(4))
    ),
    "nuts": lambda f, step=0.3: bj.kernels.nuts(
        f, step, metric=bj.metrics.low_rank(np.ones(4), np.eye(4)[:1], [2.0]), max_depth=5
    ),
}
every_kernel = pytest.mark.parametrize("build", KERNELS.values(), ids=KERNELS)


def logdensity(params):
    return standard_normal(params["w"][0] - 1) + standard_normal(params["b"])


def position(dtype=np.float32):
    return {"w": (jnp.zeros((1, 3), dtype),), "b": jnp.ones((), dtype)}


@every_kernel
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("x64")
def test_a_step_keeps_structure_and_width_and_refreshes_its_caches(build, dtype):
    kernel = build(logdensity)
    state = kernel.init(position(dtype))
    after, _ = jax.lax.scan(
        lambda state, key: (kernel(state, key), None), state, jax.random.split(jax.random.key(0), 5)
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)
    assert after.log_density.dtype == after.position["b"].dtype == dtype
    assert after.position["b"] != 1
    fresh = kernel.init(after.position)
    chex.assert_trees_all_close(after[1:3], fresh[1:3], atol=1e-5)


@every_kernel
def test_vmap_agrees_with_single_steps_and_tuning_compiles_nothing_new(build):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def step(kernel, state, key):
        return kernel(state, key)

    kernel = build(logdensity)
    state, keys = kernel.init(position()), jax.random.split(jax.random.key(0), 3)
    together = jax.jit(jax.vmap(kernel, (None, 0)))(state, keys)
    for index, key in enumerate(keys):
        one = jax.tree.map(lambda leaf: leaf[index], together)  # noqa: B023
        chex.assert_trees_all_close(step(kernel, state, key).position, one.position, atol=1e-5)
    smaller = step(kernel.replace(step_size=0.01), state, keys[0])
    assert smaller.position["b"] != together.position["b"][0]


@every_kernel
def test_a_kernel_can_be_built_from_traced_values(build):
    def acceptance(step_size):
        kernel = build(logdensity, step_size)
        return kernel(kernel.init(position()), jax.random.key(0)).info.acceptance

    assert jax.vmap(acceptance)(jnp.array([1e-3, 1.5]))[0] > 0.999


@every_kernel
def test_retargeting_refreshes_the_caches(build):
    kernel = build(logdensity)
    kernel, state = kernel.retarget(lambda p: 3 * logdensity(p), kernel.init(position()))
    assert (state.log_density, state.gradient["b"]) == (-6, -3)


@pytest.mark.parametrize("build", [bj.kernels.hmc, bj.kernels.split_hmc, bj.kernels.nuts])
def test_nan_proposals_are_rejected_and_counted(build):
    kernel = build(lambda x: jnp.log(x) - x, step_size=1.0)
    _, trace = bj.run(kernel, kernel.init(0.5), 0, 300)
    assert np.all(trace.position > 0) and np.all(np.isfinite(trace.info.acceptance))
    assert trace.info.out_of_support.sum() > 10 and trace.info.moved.sum() > 10


def test_nan_gradients_are_counted_apart_from_divergences():
    kernel = bj.kernels.hmc(lambda x: -0.5 * x**2 - jnp.where(x > 0, jnp.sqrt(x), 0), 0.3, 5)
    info = bj.run(kernel, kernel.init(1.0), 0, 200)[1].info
    assert info.nan_gradient.any() and not info.diverging.any() and not info.out_of_support.any()


def test_a_divergent_path_stops_early_unless_halving_rescues_it():
    kernel = bj.kernels.hmc(standard_normal, step_size=5.0, num_steps=50)
    state = kernel(kernel.init(1.0), jax.random.key(0))
    assert state.info.diverging and state.position == 1 and state.info.num_steps < 10
    _, trace = bj.run(kernel.replace(max_halvings=4), state, 0, 20)
    assert trace.info.moved.mean() > 0.5 and not trace.info.diverging.any()


def test_nuts_sees_turns_that_fall_between_subtrees():
    def longest_tree(step_size):
        kernel = bj.kernels.nuts(standard_normal, step_size)
        state = kernel.init(jax.random.normal(jax.random.key(0), (200,)))
        return bj.run(kernel, state, 1, 30)[1].info.num_steps.max()

    step_sizes = jnp.linspace(0.05, 0.5, 91)
    # A path turns after half a period, so no tree should outlast two whole ones.
    assert np.all(
        jax.jit(lambda s: jax.lax.map(longest_tree, s))(step_sizes) * step_sizes < 4 * np.pi
    )


def test_nuts_reports_its_depth_cap():
    kernel = bj.kernels.nuts(standard_normal, step_size=1e-3, max_depth=3)
    info = kernel(kernel.init(jnp.ones(5)), jax.random.key(0)).info
    assert info.hit_max_steps and info.num_steps == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bj.kernels.hmc(standard_normal, step_size=-1), "step_size is -1"),
        (lambda: bj.kernels.nuts(standard_normal, step_size=np.nan), "step_size is nan"),
        (lambda: bj.kernels.split_hmc(standard_normal, step_size=4), "angle"),
        (lambda: bj.kernels.hmc(standard_normal, num_steps=0), "num_steps is 0"),
        (lambda: bj.kernels.nuts(standard_normal, max_depth=0), "max_depth is 0"),
        (lambda: bj.kernels.hmc(standard_normal, metric=np.eye(2)), "bj.metrics"),
        (lambda: bj.kernels.hmc(lambda x: -(x**2)).init(jnp.ones(3)), r"shape \(3,\).*Sum"),
        (lambda: KERNELS["split_hmc"](standard_normal).init(jnp.ones(3)), "4 coordinates"),
        (lambda: (k := bj.kernels.hmc(standard_normal))(jax.vmap(k.init)(jnp.ones(3)), 0), "vmap"),
        (lambda: bj.metrics.dense([[1.0, 2.0], [2.0, 1.0]]), "positive definite"),
        (lambda: bj.metrics.diagonal(np.array([1.0, -2.0])), "positive"),
        (lambda: bj.metrics.low_rank(np.ones(2), [[1.0, 1.0]], [2.0]), "orthonormal"),
    ],
)
def test_bad_tuning_is_refused_by_name(call, message):
    with pytest.raises(bj.ModelError, match=message):
        call()
