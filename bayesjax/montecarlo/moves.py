"""The compiled programs of SMC. Each takes a batch of particles, and steps them side by side."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import kernels, streams
from bayesjax.arrays import Array
from bayesjax.kernels.base import State, pytree_dataclass, static
from bayesjax.kernels.metrics import Metric
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise
from bayesjax.models.staging import Sizes
from bayesjax.montecarlo import laws
from bayesjax.montecarlo.bridge import Bridge, Terms, usable_force
from bayesjax.montecarlo.inputs import unwrap_key
from bayesjax.numerics import series

# Steps vary from particle to particle, so that none is stuck in a region narrower than the rest.
_JITTER, _SHARE_OF_SMALL_STEPS, _SMALLEST = 0.15, 0.05, 0.03
_BLOCK = 16


@jax.tree_util.register_static
@dataclass(frozen=True)
class Recipe:
    """A sweep of `integer_walk` over any discrete coordinates, then a move of the others."""

    is_discrete: tuple[bool, ...]
    uses_gradient: bool

    @property
    def mask(self) -> np.ndarray:
        return np.array(self.is_discrete)


class Tuning(NamedTuple):
    metric: Metric
    """Its scale is zero in the discrete coordinates, which the other moves so leave alone."""
    integer_scale: Array
    step_size: Array
    num_steps: Array


class Moving(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array


class Moved(NamedTuple):
    particles: Moving
    acceptance: Array
    """Of the move of the continuous coordinates; NaN for a path that ended outside the support."""
    prior: tuple[Array, Array] | None
    """Its log density and gradient, where it is all of the bridge's base."""


def draw_prior(draw: Any, sizes: Sizes, words: jax.Array) -> jax.Array:
    return jax.vmap(draw)(laws.many_keys(unwrap_key(words), sizes[0]))


def evaluate_terms(bridge: Bridge, recipe: Recipe, positions: jax.Array) -> Terms:
    def evaluate(x: jax.Array) -> Terms:
        if not recipe.uses_gradient:
            return Terms(bridge.base(x), bridge.likelihood(x), None, None)
        base, new = (jax.value_and_grad(part)(x) for part in (bridge.base, bridge.likelihood))
        return Terms(base[0], new[0], base[1], new[1])

    return jax.vmap(evaluate)(positions)


def move(
    bridge: Bridge, recipe: Recipe, tuning: Tuning, words: jax.Array, particles: Moving
) -> Moved:
    """One transition of each particle."""
    (count, dimension), dtype = particles.position.shape, particles.position.dtype
    key, pairs = unwrap_key(words), (dimension + 1) // 2
    keys = laws.many_keys(streams.fold(key, 0), count)
    spread, uniforms, radii, turns = (
        _even_uniforms(streams.fold(key, stream), count, columns, dtype)
        for stream, columns in enumerate((1, NUM_UNIFORMS, pairs, pairs), start=1)
    )
    spread = spread[:, 0] / _SHARE_OF_SMALL_STEPS
    usual = 1 + _JITTER * (2 * (spread - 1) / (1 / _SHARE_OF_SMALL_STEPS - 1) - 1)
    factors = jnp.where(spread < 1, jnp.exp(spread * np.log(_SMALLEST)), usual)
    # Momenta come in pairs, so that the kinetic energy is a sum over the evenly spread radii.
    momenta = series.box_muller(radii[:, None], turns[:, None] + np.array([[0], [0.25]]))
    momenta = momenta.reshape(count, -1)[:, :dimension]

    def one(now: Moving, key: jax.Array, factor: jax.Array, noise: Noise) -> tuple[Moving, Any]:
        if any(recipe.is_discrete):
            now = _sweep(bridge, recipe.mask, now, factor * tuning.integer_scale, key)
        if all(recipe.is_discrete):
            return now, jnp.ones((), dtype)
        tuned = tuning._replace(step_size=factor * tuning.step_size)
        if not recipe.uses_gradient:
            return _walk(bridge, tuned, now, streams.fold(key, 3))
        density = _Forced(bridge, recipe)
        if any(recipe.is_discrete):
            now = Moving(now.position, *density.value_and_grad(now.position))
        return _glide(density, tuned, now, noise)

    moved, acceptance = jax.vmap(one)(particles, keys, factors, Noise(momenta, uniforms))
    if bridge.earlier or not recipe.uses_gradient:
        return Moved(moved, acceptance, None)
    return Moved(moved, acceptance, jax.vmap(jax.value_and_grad(bridge.log_prior))(moved.position))


def _even_uniforms(key: jax.Array, count: int, columns: int, dtype: Any) -> jax.Array:
    """Each row is exactly independent uniform numbers, but a block of rows covers (0, 1) evenly.

    This is a lattice with a random shift. A move is then as exact as ever, while much of its noise
    cancels between neighbours, and so leaves the evidence.
    """
    shape = (-(-count // _BLOCK), 1, columns)
    shifts = streams.uniform(key, 0, shape, dtype)
    strides = 2 * (streams.uniform(key, 1, shape, np.float32) * _BLOCK).astype(np.int32) + 1
    cells = (np.arange(_BLOCK, dtype=np.int32)[:, None] * strides) & (_BLOCK - 1)
    points = shifts - cells.astype(dtype) / _BLOCK
    return jnp.where(points < 0, points + 1, points).reshape(-1, columns)[:count]


@pytree_dataclass
class _Forced:
    bridge: Bridge
    recipe: Recipe = static()

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.bridge(x)

    def value_and_grad(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = jax.value_and_grad(self.bridge)(x)
        return value, usable_force(gradient, self.recipe.mask)


def _glide(density: _Forced, tuning: Tuning, now: Moving, noise: Noise) -> tuple[Moving, Any]:
    """Split HMC. All particles take the same number of steps, so none waits for another."""
    kernel = kernels.split_hmc(density, tuning.step_size, metric=tuning.metric)
    state = State(*now, None)
    path = kernel.open_leg(kernel.begin(state, noise))
    path = lax.fori_loop(0, tuning.num_steps, lambda _, path: kernel.advance(state, path), path)
    state = kernel.finish(state, kernel.close_leg(path))
    return Moving(*state[:3]), jnp.where(state.info.out_of_support, np.nan, state.info.acceptance)


def _walk(bridge: Bridge, tuning: Tuning, now: Moving, key: jax.Array) -> tuple[Moving, Any]:
    kernel = kernels.random_walk(bridge, metric=tuning.metric).replace(scale=tuning.step_size)

    def step(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state = kernel(carry[0], streams.fold(key, index))
        return state, carry[1] + state.info.acceptance

    start = kernel.resume(now.position, now.log_density), jnp.zeros_like(now.log_density)
    state, total = lax.fori_loop(0, tuning.num_steps, step, start)
    return Moving(state.position, state.log_density, None), total / tuning.num_steps


def _sweep(bridge: Bridge, mask: np.ndarray, now: Moving, scale: Array, key: jax.Array) -> Moving:
    places = np.flatnonzero(mask)

    def placed(values: jax.Array) -> jax.Array:
        return now.position.at[places].set(values)

    kernel = kernels.integer_walk(lambda values: bridge(placed(values))).replace(scale=scale)
    state = kernel(kernel.resume(now.position[places], now.log_density), key)
    return now._replace(position=placed(state.position), log_density=state.log_density)
