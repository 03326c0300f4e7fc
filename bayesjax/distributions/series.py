"""Logarithms and sines by multiplications, for the inside of a draw.

In float64 on a CPU, XLA often calls a scalar library for its own, and then vectorises none of the
arithmetic around them.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Taylor's series of sin(πx/2) / x in x²: within 1e-13 on [-1, 1].
_SINE = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(9)]
# That of 2 atanh(s) / s in s²: exact to rounding where (1 + s) / (1 - s) is within √2 of 1.
_ATANH = [2 / (2 * k + 1) for k in range(10)]
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
_WORTH_A_LOOP = 16


def log(x: jax.Array) -> jax.Array:
    """Of positive, finite numbers that are not subnormal. It has no derivative."""
    return _log(x, None) if x.dtype == np.float64 else jnp.log(x)


def log1p(x: jax.Array) -> jax.Array:
    """`log(1 + x)`, on the same terms."""
    return _log(1 + x, x) if x.dtype == np.float64 else jnp.log1p(x)


def box_muller(radii: jax.Array, turns: jax.Array) -> jax.Array:
    """A normal number from two uniform ones. A quarter turn more gives an independent one."""
    quarters = 1 - abs(4 * (turns - jnp.floor(turns)) - 2)
    return apart(jnp.sqrt(-2 * log(radii))) * apart(quarters * _series(_SINE, quarters * quarters))


def apart(x: jax.Array) -> jax.Array:
    """`x`, from a loop of its own. A processor overlaps the entries of short loops only."""
    return lax.optimization_barrier(x) if x.size >= _WORTH_A_LOOP else x


def _log(x: jax.Array, excess: jax.Array | None) -> jax.Array:
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    above = mantissa - 1 if excess is None else jnp.where(exponent == 0, excess, mantissa - 1)
    s = above / (mantissa + 1)
    return exponent.astype(np.int32).astype(x.dtype) * math.log(2) + s * _series(_ATANH, s * s)


def _series(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    highest, *others = reversed(coefficients)
    return functools.reduce(lambda total, term: total * x + term, others, jnp.full_like(x, highest))
