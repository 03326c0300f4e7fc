"""What code that runs in both NumPy and JAX needs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a NumPy or JAX array
PyTree = Any


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else jnp


def is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf belongs to a JAX trace, so that its value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def even_length(total: int, longest: int) -> int:
    """The length of the fewest equal pieces that cover `total`."""
    return max(-(-total // max(-(-total // longest), 1)), 1)
