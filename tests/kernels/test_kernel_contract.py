"""What every kernel promises: any pytree, either float width, and the caller's own transforms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import standard_normal
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from marking import quick

import bayesjax as bj
from bayesjax import streams

KERNELS = {
    "hmc": lambda f, step=0.3: bj.kernels.hmc(f, step, 4, jitter=0.3, max_halvings=1),
    "split_hmc": lambda f, step=0.3: bj.kernels.split_hmc(
        f, step, 2, metric=bj.metrics.dense(np.eye(4))
    ),
    "nuts": lambda f, step=0.3: bj.kernels.nuts(
        f, step, metric=bj.metrics.low_rank(np.ones(4), np.eye(4)[:1], [2.0]), max_depth=5
    ),
    "mala": lambda f, step=0.3: bj.kernels.mala(f, step),
    "random_walk": lambda f, step=0.3: bj.kernels.random_walk(f, step),
    "axis_walk": lambda f, step=0.3: bj.kernels.random_walk(
        f, step, metric=bj.metrics.dense(np.eye(4)), by="coordinate"
    ),
    "integer_walk": lambda f, step=0.3: bj.kernels.integer_walk(f, 10 * step),
    "hastings": lambda f, step=0.3: bj.kernels.metropolis_hastings(f, shift, scale=step),
    "independence": lambda f, step=0.3: bj.kernels.independence(
        f, Partial(draw_near, step), Partial(log_near, step)
    ),
    "slice": lambda f, step=0.3: bj.kernels.slice(f, step),
    "elliptical": lambda f, step=0.3: bj.kernels.elliptical_slice(f, 0.0, step).replace(
        logdensity=Partial(f)
    ),
    "gibbs": lambda f, step=0.3: bj.kernels.gibbs(
        f,
        [
            bj.kernels.block("w", bj.kernels.mala, step_size=step),
            bj.kernels.block("b", bj.kernels.random_walk, scale=step),
        ],
    ),
    "tempering": lambda f, step=0.3: bj.kernels.tempering(bj.kernels.random_walk(f, step), 3),
}


def every_kernel(*names):
    """The default run has the Hamiltonian kernels and those named."""
    chosen = [KERNELS[name] for name in ("hmc", "split_hmc", "nuts", *names)]
    return pytest.mark.parametrize("build", quick(KERNELS.values(), *chosen), ids=KERNELS)


def shift(key, params, scale):
    flat, unravel = ravel_pytree(params)
    return unravel(flat + scale * (2 * streams.uniform(key, 0, (4,), flat.dtype) - 1))


def draw_near(scale, key):
    return shift(key, position(), 3 * scale + 1)


def log_near(scale, params):
    return 0.0


def logdensity(params):
    return standard_normal(params["w"][0] - 1) + standard_normal(params["b"])


def position(dtype=np.float32):
    return {"w": (jnp.zeros((1, 3), dtype),), "b": jnp.ones((), dtype)}


@every_kernel("axis_walk", "hastings", "slice", "elliptical", "gibbs", "tempering")
@pytest.mark.parametrize("dtype", quick([np.float32, np.float64], np.float32))
@pytest.mark.usefixtures("x64")
def test_a_step_keeps_structure_and_width_and_refreshes_its_caches(build, dtype):
    kernel = build(logdensity)

    @jax.jit
    def steps(position, keys):
        state = kernel.init(position)
        after, _ = jax.lax.scan(lambda state, key: (kernel(state, key), None), state, keys)
        return state, after, kernel.init(after.position)

    state, after, fresh = steps(position(dtype), jax.random.split(jax.random.key(0), 40))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)
    assert after.log_density.dtype == after.position["b"].dtype == dtype
    assert np.any(after.position["w"][0] != 0)
    chex.assert_trees_all_close(after[1:3], fresh[1:3], atol=1e-5)


@every_kernel("random_walk")
def test_vmap_agrees_with_single_steps_and_tuning_compiles_nothing_new(build):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def step(kernel, state, key):
        return kernel(state, key)

    kernel = build(logdensity)
    state, keys = jax.jit(kernel.init)(position()), jax.random.split(jax.random.key(0), 8)
    together = jax.device_get(jax.jit(jax.vmap(kernel, (None, 0)))(state, keys).position)
    for index, key in enumerate(keys):
        one = jax.tree.map(lambda leaf: leaf[index], together)  # noqa: B023
        chex.assert_trees_all_close(step(kernel, state, key).position, one, atol=1e-5)
    smaller = [step(build(logdensity, 0.01), state, key).position["w"][0] for key in keys]
    assert not np.allclose(smaller, together["w"][0])


@every_kernel(*KERNELS)
def test_a_kernel_can_be_built_from_traced_values(build):
    def acceptance(step_size):
        kernel = build(logdensity, step_size)
        return kernel(kernel.init(position()), jax.random.key(0)).info.acceptance

    assert jax.eval_shape(jax.vmap(acceptance), np.ones(2, np.float32)).shape == (2,)


@every_kernel("random_walk", "gibbs", "tempering")
def test_retargeting_refreshes_the_caches(build):
    kernel = build(logdensity)
    state = jax.jit(lambda x: kernel.retarget(lambda p: 3 * logdensity(p), kernel.init(x))[1])(
        position()
    )
    assert state.log_density == -6
    assert state.gradient is None or state.gradient["b"] == -3


@pytest.mark.parametrize(
    "build",
    [
        bj.kernels.hmc,
        bj.kernels.split_hmc,
        bj.kernels.nuts,
        bj.kernels.mala,
        bj.kernels.random_walk,
        bj.kernels.slice,
    ],
)
def test_nan_proposals_are_rejected_and_counted(build):
    kernel = build(lambda x: jnp.log(x) - x, 1.0)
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
