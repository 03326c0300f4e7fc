"""What code that runs in both NumPy and JAX needs."""

from typing import Any

import jax.numpy as jnp
import numpy as np

Array = Any  # a NumPy or JAX array
PyTree = Any


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else jnp
