"""A traced log density, as a pytree that compiled programs take as an argument."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from bayesjax.errors import ModelError
from bayesjax.models.precision import computing_in, require_width
from bayesjax.models.program import Program


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Density:
    """The log density of a flat unconstrained vector, Jacobian included.

    The leaves are the data and the arrays that the user's function closed over. Two densities
    have the same tree structure exactly when they run the same program on those.
    """

    constants: tuple[jax.Array, ...]
    program: Program = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        return _value(self, x)

    def value_and_grad(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Replay the traced program, with no further autodiff."""
        require_width(self.dtype)
        expected = self.program.input
        if jnp.shape(x) != expected.shape:
            raise ModelError(
                f"The density takes an unconstrained vector of shape {expected.shape}, and got "
                f"shape {jnp.shape(x)}. Use jax.vmap for several."
            )
        x = jnp.asarray(x)
        with computing_in(expected.dtype):
            value, gradient = self.program(self.constants, _cast(x, expected.dtype))
        dtype = jnp.result_type(x, float)
        return _cast(value, dtype), _cast(gradient, dtype)


def _cast(array: Any, dtype: np.dtype) -> jax.Array:
    return jax.lax.convert_element_type(array, dtype)


@jax.custom_jvp
def _value(density: Density, x: jax.Array) -> jax.Array:
    return density.value_and_grad(x)[0]


# Differentiating the replay would lose the user's own derivative rules.
@functools.partial(_value.defjvp, symbolic_zeros=True)
def _value_jvp(primals: tuple[Density, jax.Array], tangents: tuple) -> tuple[jax.Array, jax.Array]:
    density, x = primals
    data_tangent, x_tangent = tangents
    if not all(isinstance(tangent, SymbolicZero) for tangent in data_tangent.constants):
        raise ModelError("A traced density has derivatives in its parameters, not in its data.")
    value, gradient = density.value_and_grad(x)
    return value, jnp.sum(gradient * x_tangent)
