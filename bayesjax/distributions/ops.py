"""Functions that run in NumPy on concrete values and in JAX on JAX arrays.

A term of a density that holds no JAX array is thus computed while tracing, in float64, and adds
nothing to the compiled program. Python floats stay Python floats, which take the width of
whatever array they meet.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array

Shape = tuple[int, ...]

# Stirling's series, cut after its first correction, is exact to 3e-12 from here.
_STIRLING_FROM = 1e3
_WEAK_TYPES = {bool, int, float}
_CONCRETE_TYPES = {*_WEAK_TYPES, np.ndarray, np.float64, np.bool_}


def in_jax(*values: Any) -> bool:
    for value in values:
        # Asking about `jax.Array` is the slower test, and tracing asks thousands of times.
        if type(value) not in _CONCRETE_TYPES and isinstance(value, jax.Array):
            return True
    return False


def namespace_of(*values: Any) -> Any:
    return jnp if in_jax(*values) else np


@functools.cache
def _imported(module: str, name: str) -> Callable:
    return getattr(importlib.import_module(module), name)


def dispatched(name: str, numpy_home: str = "numpy", jax_home: str = "jax.numpy") -> Callable:
    """The function `name` of one of two modules, imported on first use."""

    def function(*args: Any) -> Array:
        if in_jax(*args):
            return _imported(jax_home, name)(*args)
        with np.errstate(all="ignore"):
            result = _imported(numpy_home, name)(*args)
        return result.item() if _WEAK_TYPES.issuperset(map(type, args)) else result

    return function


special = functools.partial(dispatched, numpy_home="scipy.special", jax_home="jax.scipy.special")

exp, expm1, log, log1p = map(dispatched, ("exp", "expm1", "log", "log1p"))
sqrt, floor, tan, arctan2 = map(dispatched, ("sqrt", "floor", "tan", "arctan2"))
where, minimum, maximum = map(dispatched, ("where", "minimum", "maximum"))
divide, logaddexp, isfinite = map(dispatched, ("divide", "logaddexp", "isfinite"))
sigmoid, _gammaln = map(special, ("expit", "gammaln"))


def gammaln(x: Array) -> Array:
    # Most priors have scalar parameters, and need not wait for SciPy's import.
    return math.lgamma(x) if type(x) is float and x > 0 else _gammaln(x)


def is_constant(value: Array, constant: float) -> bool:
    return type(value) is float and value == constant


def plus(*terms: Array) -> Array:
    """The sum, smallest terms first, so that constants fold and scalars broadcast once."""
    kept = [term for term in terms if not is_constant(term, 0)] or [0.0]
    kept.sort(key=lambda term: (np.size(term), in_jax(term)))
    return sum(kept[1:], kept[0])


def times(weight: Array, value: Array) -> Array:
    """The product, with no operation for a weight that is known to be 0 or 1."""
    if is_constant(weight, 0):
        return 0.0
    return value if is_constant(weight, 1) else weight * value


def standardise(value: Array, loc: Array, scale: Array) -> Array:
    centred = value if is_constant(loc, 0) else value - loc
    if in_jax(scale):
        return centred / scale
    return times(1 / scale, centred)


def safe_log(x: Array) -> Array:
    """The log, with a zero gradient where it is -inf."""
    is_zero = x == 0
    return where(is_zero, -math.inf, log(where(is_zero, 1.0, x)))


def count_times_log(count: Array, x: Array, *, plus_one: bool = False) -> Array:
    """count * log(x), or of 1 + x. A zero count gives zero, and a finite gradient, whatever x."""
    logarithm, root = (log1p, -1.0) if plus_one else (log, 0.0)
    if np.size(x) >= np.size(count):
        return count * logarithm(where(count == 0, 1.0, x))
    logs = where(x == root, -math.inf, logarithm(where(x == root, 1.0, x)))
    return count_times(count, logs)


def count_times(count: Array, logs: Array) -> Array:
    """count * logs, where zero times -inf is zero."""
    return count * where(count == 0, 0.0, logs)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)). Both selections take the same side at 0, so the slope there is right."""
    is_negative = x < 0
    return where(is_negative, 0.0, x) + log1p(exp(where(is_negative, x, -x)))


def log_complement(log_p: Array) -> Array:
    """log(1 - p), precise at both ends."""
    is_small = log_p < -math.log(2)
    small = log1p(-exp(where(is_small, log_p, -1.0)))
    return where(is_small, small, safe_log(-expm1(log_p)))


def log_sum_of(terms: list[Array]) -> Array:
    """log Σ exp over a few separate arrays, entry by entry."""
    top = functools.reduce(maximum, map(held_fixed, terms))
    top = where(isfinite(top), top, 0.0)
    return safe_log(plus(*(exp(term - top) for term in terms))) + top


def held_fixed(value: Any) -> Any:
    """`value`, with no derivative."""
    return jax.lax.stop_gradient(value) if in_jax(value) else value


def void_unless(is_valid: Array, values: Array) -> Array:
    """NaN where not valid; in integers, which have no NaN, -1."""
    is_integer = np.dtype(getattr(values, "dtype", float)).kind == "i"
    return where(is_valid, values, -1 if is_integer else math.nan)


def log_rising(start: Array, steps: Array) -> Array:
    """log Γ(start + steps) - log Γ(start), without the cancellation that a huge start brings."""
    is_large = start > _STIRLING_FROM
    direct = gammaln(start + steps) - gammaln(start)
    if not in_jax(start) and not np.any(is_large):
        return direct
    large = where(is_large, start, _STIRLING_FROM)
    end = large + steps
    series = (end - 0.5) * log1p(steps / large) + steps * (log(large) - 1 - 1 / (12 * large) / end)
    return where(is_large, series, direct)


def log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_choose(total: Array, count: Array) -> Array:
    return gammaln(total + 1) - gammaln(count + 1) - gammaln(total - count + 1)


@functools.lru_cache(1024)
def joint_shape(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


def broadcast(value: Array, shape: Shape) -> Array:
    """`value` at the shape that it and `shape` broadcast to."""
    shape = joint_shape(np.shape(value), tuple(shape))
    if np.shape(value) == shape:
        return value
    return jnp.broadcast_to(value, shape) if in_jax(value) else np.full(shape, value)


def with_axes(value: Array, count: int = 1) -> Array:
    """`value` with `count` more axes at the end, so that it broadcasts over an event."""
    return value[(..., *[None] * count)] if np.ndim(value) and count else value


def pick(table: Array, index: Array) -> Array:
    """table[..., index], where the index broadcasts with the other axes of the table."""
    xp = namespace_of(table, index)
    index = xp.asarray(index).astype(np.int32)
    if table.ndim == 1:
        return xp.take(table, index, mode="clip")
    shape = np.broadcast_shapes(table.shape[:-1], index.shape)
    table, index = broadcast(table, (*shape, 1)), broadcast(index, shape)
    return xp.take_along_axis(table, index[..., None], axis=-1)[..., 0]
