"""A traced log density, as a pytree that compiled programs take as an argument."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
        return _value(self, x) if self.has_gradient else self._replay(x)[0]

    @property
    def has_gradient(self) -> bool:
        return len(self.program.jaxpr.outvars) == 2

    def value_and_grad(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Replay the traced program, with no further autodiff if it holds the gradient."""
        if not self.has_gradient:
            return jax.value_and_grad(self)(x)
        value, gradient = self._replay(x)
        return value, gradient

    def _replay(self, x: jax.Array) -> list[jax.Array]:
        require_width(self.dtype)
        expected = self.program.input
        if jnp.shape(x) != expected.shape:
            raise ModelError(
                f"The density takes an unconstrained vector of shape {expected.shape}, and got "
                f"shape {jnp.shape(x)}. Use jax.vmap for several."
            )
        x = jnp.asarray(x)
        with computing_in(expected.dtype):
            outputs = self.program(self.constants, _cast(x, expected.dtype))
        return [_cast(output, jnp.result_type(x, float)) for output in outputs]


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


def stack_densities(densities: Sequence[Density]) -> tuple[Density, Any]:
    """One density for data sets that share a program, and its `in_axes` for `jax.vmap`.

    Constants that differ between the data sets gain a leading axis. They are NumPy arrays.
    """
    first = densities[0]
    if any(density.program is not first.program for density in densities):
        raise ModelError(
            "These data sets cannot run as one batch: they differ in a shape, or in a value that "
            "the model uses as a size. Fit them one by one."
        )
    constants, axes = [], []
    for column in zip(*(density.constants for density in densities), strict=True):
        stacked: Any = None if all(c is column[0] for c in column) else np.stack(column)
        differs = stacked is not None and not (stacked == stacked[0]).all()
        constants.append(stacked if differs else column[0])
        axes.append(0 if differs else None)
    return replace(first, constants=tuple(constants)), replace(first, constants=tuple(axes))  # type: ignore[arg-type]
