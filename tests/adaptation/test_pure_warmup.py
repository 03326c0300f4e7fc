import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_moments, standard_normal

import bayesjax as bj

SCALES = np.array([1e-2, 1.0, 1e2], np.float32)


def correlated(params, centre=3.0):
    a, b, c = (jnp.append(params["z"], params["a"]) - centre) / SCALES
    return -0.5 * (a**2 + (b - 0.95 * a) ** 2 / (1 - 0.95**2) + c**2)


def starts(dtype, chains=4):
    values = np.random.default_rng(0).uniform(-2, 2, (chains, 3)).astype(dtype)
    return {"z": values[:, :2], "a": values[:, 2]}


def flat(position):
    return np.concatenate([position["z"], position["a"][..., None]], axis=-1)


@pytest.mark.parametrize(
    ("build", "metric", "dtype"),
    [
        pytest.param(bj.kernels.hmc, "diagonal", np.float64, marks=pytest.mark.slow),
        (bj.kernels.split_hmc, "auto", np.float32),
        (bj.kernels.nuts, "low_rank", np.float64),
    ],
)
@pytest.mark.usefixtures("x64")
def test_warmup_and_run_give_the_target_under_jit(build, metric, dtype):
    @jax.jit
    def fit(positions, key):
        kernel = build(correlated)
        kernel, states = bj.warmup(
            kernel, jax.vmap(kernel.init)(positions), key, 300, metric=metric
        )
        return bj.run(kernel, states, jax.random.fold_in(key, 1), 1000)[1]

    trace = fit(starts(dtype), jax.random.key(0))
    assert trace.position["z"].shape == (4, 1000, 2) and trace.position["a"].dtype == dtype
    assert_moments(flat(trace.position), 3, SCALES)
    assert trace.info.acceptance.mean() > 0.7
    # Over keys, a diagonal metric takes 7 ± 1 steps, and none at all would take thousands.
    assert trace.info.num_steps.mean() < {"auto": 1.5, "diagonal": 12, "low_rank": 8}[metric]


def test_warmup_maps_over_data_sets_and_tunes_each_apart():
    def fit(scale):
        kernel = bj.kernels.split_hmc(lambda x: standard_normal(x / scale))
        kernel, state = bj.warmup(kernel, kernel.init(jnp.ones(2)), 0, 200, metric="diagonal")
        return kernel.metric.scale, bj.run(kernel, state, 1, 2000)[1].position

    scales = np.array([1e-3, 1e3], np.float32)
    tuned, draws = jax.vmap(fit)(scales)
    np.testing.assert_allclose(tuned, np.c_[scales, scales], rtol=0.01)
    assert_moments(draws / scales[:, None, None], 0, 1)


@pytest.mark.parametrize("num_steps", [0, 5, 19])
def test_a_short_warmup_leaves_a_usable_step(num_steps):
    kernel = bj.kernels.hmc(standard_normal, max_halvings=2)
    states = jax.vmap(kernel.init)(flat(starts(np.float32)))
    kernel, states = bj.warmup(kernel, states, 0, num_steps, metric="diagonal")
    assert bj.run(kernel, states, 1, 50)[1].info.acceptance.mean() > 0.5
    assert kernel.max_halvings == 2


def test_run_gives_each_chain_its_own_stream_and_extends_a_shorter_run():
    def walk(state, key):
        return state + jax.random.normal(key)

    last, long = bj.run(walk, jnp.zeros(3), 0, 20)
    np.testing.assert_array_equal(bj.run(walk, jnp.zeros(3), jax.random.key(0), 5)[1], long[:, :5])
    np.testing.assert_array_equal(last, long[:, -1])
    assert len(np.unique(long)) == 60
    assert bj.run(walk, jnp.zeros(3), 0, 7, keep=lambda x: {"sign": x > 0})[1]["sign"].shape == (
        3,
        7,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, s: bj.run(k, s, 0, 2.5), "num_steps is 2.5"),
        (lambda k, s: bj.run(k, s, "seed", 5), "key is 'seed'"),
        (lambda k, s: bj.run(max, (jnp.ones(2), jnp.ones(3)), 0, 5), "chain axis"),
        (lambda k, s: bj.run(k, jnp.ones((4, 2)), 0, 5), "kernel.init"),
        (lambda k, s: bj.warmup(k, s.position, 0), "kernel.init"),
        (lambda k, s: bj.warmup(k, s, 0, metric="full"), "metric is 'full'"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    kernel = bj.kernels.hmc(standard_normal)
    with pytest.raises(bj.ModelError, match=message):
        call(kernel, kernel.init(jnp.ones(2)))


def test_an_invalid_start_is_refused_or_under_jit_spoils_only_its_own_chain():
    kernel = bj.kernels.hmc(lambda x: 20 * jnp.log(x) - x)
    states = jax.vmap(kernel.init)(jnp.array([10.0, -1.0, 20.0, 30.0]))
    with pytest.raises(bj.ModelError, match="not finite"):
        bj.warmup(kernel, states, 0)
    tuned, states = jax.jit(lambda s: bj.warmup(kernel, s, 0, metric="diagonal"))(states)
    assert tuned.num_steps <= 3 and tuned.metric.scale == pytest.approx(4.5, rel=0.2)
    assert states.position[1] == -1 and np.isnan(states.log_density[1])
