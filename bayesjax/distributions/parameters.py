"""Reading the parameters of a distribution, and the values that each may take."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, is_traced, is_tracer
from bayesjax.distributions import ops, scalar_sets
from bayesjax.distributions.shaped_sets import sums_to_one
from bayesjax.errors import ModelError


class Domain(NamedTuple):
    """What a parameter must be. Its last `ndim` axes belong to one distribution of a batch."""

    wanted: str
    holds: Callable[[Array], Array]
    ndim: int = 0


def _is_positive(value: Array) -> Array:
    return (value > 0) & (value < math.inf)


FINITE = Domain("finite", ops.isfinite)
NUMBER = Domain("a number", lambda value: value == value)
POSITIVE = Domain("positive and finite", _is_positive)
NONNEGATIVE = Domain("finite and not negative", lambda value: (value >= 0) & (value < math.inf))
LOG = Domain("finite or -inf", lambda value: value < math.inf)
PROBABILITY = Domain("from 0 to 1", lambda value: (value >= 0) & (value <= 1))
WHOLE = Domain("a whole number", scalar_sets.is_whole)
COUNT = Domain("a whole number of at least 0", scalar_sets.counts.contains)
FINITE_VECTOR = Domain("finite", lambda value: ops.isfinite(value).all(axis=-1), 1)
POSITIVE_VECTOR = Domain("positive and finite", lambda value: _is_positive(value).all(axis=-1), 1)
PROBABILITIES = Domain(
    "not negative, with a sum of 1 along the last axis",
    lambda value: (value >= 0).all(axis=-1) & sums_to_one(value),
    1,
)
LOGITS = Domain(
    "finite or -inf, with a finite entry along the last axis",
    lambda value: ops.isfinite(value.max(axis=-1)),
    1,
)


def as_floats(name: str, value: Any) -> Array:
    """A traced array, a NumPy array or a Python float. No concrete value is rounded."""
    if type(value) in (int, float):
        return float(value)
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if is_tracer(value):
        return value if jnp.issubdtype(value.dtype, np.floating) else value.astype(float)
    try:
        array = np.asarray(value)
        if value is None or array.dtype.kind not in "fiubO":
            raise TypeError
        if array.dtype.kind != "f":
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ModelError(
            f"{name} is {value!r:.60}; it must be a number or an array of numbers."
        ) from None
    return array if array.ndim else float(array)


def unseen_by_jax(value: Any) -> Any:
    """A new view of a NumPy array. JAX reuses its conversion of an array that a live trace has
    seen, even at another float width, and a distribution can outlive many traces."""
    return value.view() if type(value) is np.ndarray else value


def one_of(owner: str, **alternatives: Any) -> dict[str, Any]:
    """The one alternative that was given."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) != 1:
        raise ModelError(
            f"{owner} takes exactly one of {', '.join(alternatives)}, and was given "
            f"{' and '.join(given) or 'none'}."
        )
    return given


def require(name: str, value: Array, holds: Array, wanted: str, ndim: int = 0) -> None:
    """Raise at the first entry of `value` where `holds` is false. Traced values pass."""
    if holds is True or is_tracer(holds) or np.all(holds):
        return
    holds = np.asarray(holds)
    index = tuple(np.argwhere(~holds)[0])
    event = np.shape(value)[np.ndim(value) - ndim :]
    found = scalar_sets.show(np.broadcast_to(value, holds.shape + event)[index])
    place = f" at index {', '.join(map(str, index))}" if index else ""
    raise ModelError(f"{name} is {found}{place}; it must be {wanted}.")
