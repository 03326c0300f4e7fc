import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from bayesjax.models import recording
from bayesjax.models.host import tape_of
from bayesjax.models.host_rules import RULES
from bayesjax.models.target import build_target

pytestmark = pytest.mark.usefixtures("x64")

POINTS = np.random.default_rng(0).uniform(0.05, 0.95, (5, 12))
DATA = {"matrix": np.arange(24.0).reshape(2, 12) / 7, "index": np.array([[2, 0], [1, -1]])}
UNARY = "abs ceil cos cosh exp exp2 expm1 floor log log1p sin sinh sqrt square tan tanh acos asin"
UNARY += " atan asinh atanh cbrt rsqrt logistic lgamma digamma erf erfc erf_inv sign is_finite"
BINARY = "add sub mul div rem pow max min atan2 nextafter igamma igammac eq ne lt le gt ge"


def entries(data, x):
    whole, low = (10 * x - 5).astype(int), x < 0.5
    return [
        [getattr(lax, name)(x) for name in UNARY.split()],
        [getattr(lax, name)(x, x[::-1]) for name in BINARY.split()],
        [jnp.acosh(1 + x), -(x**3), x**-2, lax.clamp(0.3, x, 0.6), lax.stop_gradient(x), x.copy()],
        [lax.div(whole, 3), whole // 3, whole % 3, jnp.round(whole / 2), lax.round(whole / 2)],
        [~low, low & low[::-1], low | low[::-1], low ^ low[::-1], jnp.where(low, x, 7)],
        [lax.select_n(abs(whole) % 3, x, 2 * x, 3 * x), special.logsumexp(x), jax.nn.softplus(x)],
        jax.grad(lambda x: (x * jnp.sin(x)).sum())(x),
    ]


def shapes(data, x):
    grid, cube = x.reshape(3, 4), x.reshape(2, 3, 2)
    return [
        [
            grid.sum(0),
            grid.prod(1),
            grid.max(1),
            grid.min(),
            (grid > 0.2).all(1),
            (grid > 0.8).any(0),
        ],
        [grid.argmax(1), grid.argmin(0), grid.cumsum(1), lax.cumprod(grid, 0, reverse=True)],
        [cube.transpose(2, 0, 1), grid.reshape(2, 6, order="F"), grid[1:, ::2], grid[:1].squeeze()],
        [jnp.split(x, [2, 7]), jnp.concat([x, data["matrix"][0]]), jnp.stack([x, 2 * x], 1), *grid],
        [jnp.broadcast_to(grid[:, None], (2, 3, 5, 4)), jnp.eye(3) * x[0], jnp.tril(grid)],
        [
            data["matrix"] @ x,
            x @ data["matrix"].T,
            grid @ grid.T,
            data["matrix"] @ x.reshape(12, 1),
        ],
        [jnp.einsum("abc,cbd->bda", cube, cube), jnp.linalg.cholesky(grid @ grid.T)],
    ]


def indices(data, x):
    grid, index, own = x.reshape(3, 4), data["index"], (3 * x[:3]).astype(int)
    return [
        [x[index], grid[index], grid[:, index], grid[index, index.T], grid[own, 1:3], x[9 * index]],
        [data["matrix"][:, own], grid[own[0]], grid[own[0], own[1]], jnp.take(grid, own, axis=1)],
        [jnp.take_along_axis(grid, own[:, None], 1), lax.dynamic_slice(x, [6 * own[0]], [4])],
        jax.vmap(lambda row, at: lax.dynamic_slice(row, [at], [2]))(grid, own),
    ]


def lifted(function):
    target = build_target(lambda x, data: x.sum(), POINTS[0], data=DATA, gradient=False)
    return target.lift(function, POINTS[0])


@pytest.mark.parametrize("function", [entries, shapes, indices])
def test_numpy_agrees_with_xla(function, compiles):
    program = lifted(function)
    ours = recording.map_points(program, POINTS)
    assert not compiles
    theirs = jax.jit(jax.vmap(program))(POINTS)
    for own, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(own, other, rtol=1e-11, atol=1e-13)


def test_the_cases_cover_the_rules():
    used = {s.name for f in (entries, shapes, indices) for s in tape_of(lifted(f).program).steps}
    assert RULES.keys() - used <= {"stack", "unstack", "copy"}  # These vary with JAX's version.


def test_chunks_join_up_and_a_failure_of_numpy_falls_back(monkeypatch, compiles):
    monkeypatch.setattr(recording, "_ENTRIES_PER_CHUNK", 20)
    points = POINTS.copy()
    points[3, 0] = -1
    roots = recording.map_points(lifted(lambda _, x: jnp.linalg.cholesky(x[:1, None])), points)
    np.testing.assert_allclose(
        roots.ravel(), np.where(points[:, 0] > 0, np.sqrt(abs(points[:, 0])), np.nan)
    )
    assert len(compiles) == 1
