"""Drawing from and scoring a law: one distribution, or a pytree of independent ones.

Normal and uniform noise comes from hashed counters, because with JAX's own generators it would be
most of the cost of a particle filter or an integral.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import streams
from bayesjax.arrays import PyTree
from bayesjax.distributions import Distribution, MultivariateNormal, Normal, Uniform
from bayesjax.errors import ModelError


def is_distribution(node: Any) -> bool:
    return isinstance(node, Distribution)


def members(law: PyTree) -> list[Any]:
    return jax.tree.leaves(law, is_leaf=is_distribution)


def checked_law(name: str, law: Any) -> PyTree:
    if not members(law) or not all(map(is_distribution, members(law))):
        raise ModelError(
            f"{name} is {law!r:.60}; it must be a distribution from bj.distributions, or a dict "
            "of them."
        )
    return law


def example_of(law: PyTree) -> PyTree:
    """The shapes and types of one draw. A member that is no distribution stands for itself."""

    def describe(member: Any) -> jax.ShapeDtypeStruct:
        if is_distribution(member):
            shape, is_whole = member.shape, member.is_discrete
        else:
            shape, is_whole = jnp.shape(member), jnp.result_type(member).kind != "f"
        return jax.ShapeDtypeStruct(shape, np.int64 if is_whole else np.float64)

    return jax.tree.map(describe, law, is_leaf=is_distribution)


def count_numbers(example: PyTree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(example))


def draw_many(law: PyTree, key: jax.Array, count: int) -> PyTree:
    """`count` independent draws, along a leading axis."""
    dtype = jnp.result_type(float)

    def draw(member: Any, key: jax.Array) -> jax.Array:
        shape = (count, *member.shape)
        if type(member) is Uniform:
            spread = jnp.where(member.high > member.low, member.high - member.low, np.nan)
            return member.low + spread * streams.uniform(key, 0, shape, dtype)
        if _takes_noise(member):
            return _shaped(member, streams.normal(key, 0, shape, dtype))
        return member.sample(key, (count,))

    leaves, structure = jax.tree.flatten(law, is_leaf=is_distribution)
    draws = [draw(member, streams.fold(key, index)) for index, member in enumerate(leaves)]
    # Otherwise XLA makes the draws again for each of their uses.
    return jax.lax.optimization_barrier(jax.tree.unflatten(structure, draws))


def noise_for(example: PyTree, key: jax.Array, count: int) -> list[tuple[jax.Array, jax.Array]]:
    """What `count` calls of `draw_one` need under `vmap`. The unused half is never computed."""
    noise = []
    for index, leaf in enumerate(jax.tree.leaves(example)):
        normal = streams.normal(key, 2 * index, (count, *leaf.shape), jnp.result_type(float))
        noise.append((normal, many_keys(streams.fold(key, 2 * index + 1), count)))
    return noise


def many_keys(key: jax.Array, count: int) -> jax.Array:
    return jax.vmap(streams.fold, (None, 0))(key, jnp.arange(count, dtype=np.uint32))


def draw_one(name: str, law: PyTree, noise: list[Any], example: PyTree) -> PyTree:
    """One draw with the shapes and types of `example`. `name` is the law's, for errors."""
    found, wanted = (jax.tree.map(lambda x: x.shape, tree) for tree in (example_of(law), example))
    if found != wanted:
        raise ModelError(f"{name} gives states of shape {found}, where the first has {wanted}.")

    def draw(member: Any, noise: Any, like: Any) -> jax.Array:
        value = member
        if is_distribution(member):
            value = _shaped(member, noise[0]) if _takes_noise(member) else member.sample(noise[1])
        is_whole = np.dtype(like.dtype).kind != "f"
        if is_whole and jnp.result_type(value).kind == "f":
            raise ModelError(f"{name} gives floats, where the first state holds whole numbers.")
        return jnp.asarray(value, int if is_whole else float)

    leaves, structure = jax.tree.flatten(example)
    return jax.tree.unflatten(structure, list(map(draw, members(law), noise, leaves)))


def log_prob(law: PyTree, value: PyTree) -> jax.Array:
    """The joint log density of one value."""
    terms = jax.tree.map(lambda d, x: jnp.sum(d.log_prob(x)), law, value, is_leaf=is_distribution)
    return jnp.asarray(sum(jax.tree.leaves(terms)), float)


def _takes_noise(member: Distribution) -> bool:
    return type(member) in (Normal, MultivariateNormal)


def _shaped(member: Any, noise: jax.Array) -> jax.Array:
    """Standard normal `noise` as a draw of `member`; NaN if its parameters are invalid."""
    if type(member) is Normal:
        return member.loc + jnp.where(member.scale > 0, member.scale, np.nan) * noise
    return member.loc + jnp.einsum(
        "...ij,...j->...i", member.scale_tril, noise, precision="highest"
    )
