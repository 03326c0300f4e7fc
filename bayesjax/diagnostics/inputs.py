"""Check what users pass to a diagnostic, and map it over their pytrees."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, PyTree
from bayesjax.diagnostics.blocks import Statistic, map_parameters
from bayesjax.errors import ModelError

# Each half of a split chain needs two draws to have a variance.
MIN_DRAWS = 4


def map_draws(
    statistic: Statistic, x: PyTree, caller: str, min_draws: int = MIN_DRAWS, min_chains: int = 1
) -> PyTree:
    """Check each leaf of `x` and evaluate `statistic` on its parameters."""

    def on_leaf(path: tuple[Any, ...], leaf: Any) -> Array:
        label = f"{caller}: x{jax.tree_util.keystr(path)}"
        return map_parameters(statistic, as_draws(leaf, label, min_draws, min_chains))

    return jax.tree.map_with_path(on_leaf, x, is_leaf=_is_one_array)


def as_draws(x: Any, label: str, min_draws: int = 1, min_chains: int = 1) -> Array:
    """`x` as a real array of shape (chain, draw, ...), or an error that starts with `label`."""
    array = as_real_array(x, label)
    if array.ndim < 2:
        raise ModelError(
            f"{label} has shape {array.shape}, but draws must have shape (chain, draw, ...). "
            "For a single chain, add an axis with x[None]."
        )
    for axis, noun, least in ((0, "chain", min_chains), (1, "draw", min_draws)):
        if array.shape[axis] < least:
            raise ModelError(
                f"{label} has shape {array.shape}, read as (chain, draw, ...), but needs at least "
                f"{least} along the {noun} axis. Raise num_{noun}s, or check the order of the axes."
            )
    return array


def as_named_draws(draws: Any, caller: str, min_draws: int = 1) -> dict[str, np.ndarray]:
    """Named host arrays that all have the same numbers of chains and draws."""
    if not isinstance(draws, Mapping) or not draws:
        found = "an empty mapping" if isinstance(draws, Mapping) else type(draws).__name__
        raise ModelError(
            f"{caller}: got {found}. Pass names with arrays of shape (chain, draw, ...), "
            "as in {'mu': x}."
        )
    arrays = {
        str(name): np.asarray(as_draws(x, f"{caller}: '{name}'", min_draws))
        for name, x in draws.items()
    }
    first, expected = next((name, x.shape[:2]) for name, x in arrays.items())
    for name, x in arrays.items():
        if x.shape[:2] != expected:
            raise ModelError(
                f"{caller}: '{name}' has (chain, draw) shape {x.shape[:2]}, but '{first}' has "
                f"{expected}. Pass draws from one run."
            )
    return arrays


def holds_whole_numbers(x: np.ndarray) -> bool:
    """Whether its type is that of a discrete variable."""
    return x.dtype.kind in "biu"


def as_probabilities(value: Any, label: str, max_ndim: int = 0) -> np.ndarray:
    array = np.asarray(as_real_array(value, label), float)
    if array.ndim > max_ndim or not array.size or not np.all((array >= 0) & (array <= 1)):
        wanted = "a number or a list of numbers" if max_ndim else "one number"
        raise ModelError(f"{label} is {value!r}. Pass {wanted} from 0 to 1, such as 0.95 for 95%.")
    return array


def as_real_array(x: Any, label: str) -> Array:
    try:
        array = x if isinstance(x, jax.Array) else np.asarray(x)
    except ValueError as error:
        raise ModelError(f"{label} is ragged. Cut its chains to the same length.") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ModelError(
            f"{label} is a {type(x).__name__} of dtype {array.dtype}. "
            "Pass real, integer or boolean values."
        )
    return array


def _is_one_array(node: Any) -> bool:
    """A list of chains, or of lists of numbers, is one array rather than a pytree of them."""
    if node is None:
        return True
    if type(node) not in (list, tuple) or not node:
        return False
    return all(_is_part_of_array(item) for item in node)


def _is_part_of_array(item: Any) -> bool:
    is_flat = isinstance(item, int | float) or getattr(item, "ndim", None) in (0, 1)
    return is_flat or _is_one_array(item)
