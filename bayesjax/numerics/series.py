"""Logarithms and sines by multiplications, for the inside of a draw.

In float64 on a CPU, XLA often calls a scalar library for its own, and then vectorises none of the
arithmetic around them.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.streams import polynomial, series_log

# Taylor's series of sin(πx/2) / x in x²: within 1e-13 on [-1, 1].
_SINE = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(9)]
_WORTH_A_LOOP = 16


def log(x: jax.Array) -> jax.Array:
    """Of positive, finite numbers that are not subnormal. It has no derivative."""
    return series_log(x) if x.dtype == np.float64 else jnp.log(x)


def log1p(x: jax.Array) -> jax.Array:
    """`log(1 + x)`, on the same terms."""
    return series_log(1 + x, x) if x.dtype == np.float64 else jnp.log1p(x)


def box_muller(radii: jax.Array, turns: jax.Array) -> jax.Array:
    """A normal number from two uniform ones. A quarter turn more gives an independent one."""
    quarters = 1 - abs(4 * (turns - jnp.floor(turns)) - 2)
    return apart(jnp.sqrt(-2 * log(radii))) * apart(_sine(quarters))


def on_circle(turns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cosine and sine of an angle in whole turns, within 1e-12. They are exact at zero."""
    half = 2 * (turns - jnp.round(turns))
    sine, cosine = _sine(half), _sine(1 - abs(half))
    return 1 - 2 * sine * sine, 2 * sine * cosine


def apart(x: jax.Array) -> jax.Array:
    """`x`, from a loop of its own. A processor overlaps the entries of short loops only."""
    return lax.optimization_barrier(x) if x.size >= _WORTH_A_LOOP else x


def _sine(quarters: jax.Array) -> jax.Array:
    return quarters * polynomial(_SINE[::-1], quarters * quarters)
