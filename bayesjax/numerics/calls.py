"""One entry for two kinds of caller: a user with numbers, and a JAX trace."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, PyTree, is_floating, is_traced


def evaluate(function: Callable[..., Any], *args: PyTree) -> Any:
    """`function(*args)`, compiled once, in float64 and as NumPy.

    Under the caller's `jit`, `vmap` or `grad` it joins their trace, at the width of their arrays.
    """
    leaves, structure = jax.tree.flatten(args)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return function(*at_traced_width(args))
    kinds = tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
    with jax.enable_x64(True):
        program = _program(function, structure, kinds, jax.config.jax_default_device)
        results, layout = jax.tree.flatten(program(*args))
    return jax.tree.unflatten(layout, [np.asarray(result)[()] for result in results])


@lru_cache(maxsize=64)
def _program(function: Callable[..., Any], structure: Any, kinds: Any, device: Any) -> Any:
    """No model enters these programs, so shapes are key enough, and quicker than `compile_once`."""
    args = structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    return jax.jit(function).lower(*args).compile()


@lru_cache(maxsize=64)
def with_sizes(function: Callable[..., Any], sizes: Hashable) -> Callable[..., Any]:
    """`function` with its first argument fixed, as one object that `evaluate` can recognise."""
    return partial(function, sizes)


def at_traced_width(tree: PyTree) -> PyTree:
    """`tree` in JAX arrays, with its floats as wide as the traced ones among them."""
    traced = [x for x in jax.tree.leaves(tree) if is_traced(x) and is_floating(x)]
    width = jnp.result_type(float, *traced)

    def cast(leaf: Any) -> jax.Array:
        # JAX would pin the caller's own NumPy array at this width.
        leaf = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
        return jnp.asarray(leaf, width if is_floating(leaf) else None)

    return jax.tree.map(cast, tree)


def alike(*arrays: Array) -> tuple[Array, ...]:
    """The arrays, all in JAX if one is traced."""
    return at_traced_width(arrays) if is_traced(arrays) else arrays
