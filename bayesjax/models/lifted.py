"""Any traced function of a model's data, as a pytree that compiled programs take as an argument."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arguments import as_key
from bayesjax.arrays import is_floating
from bayesjax.errors import ModelError
from bayesjax.models.precision import computing_in, require_width
from bayesjax.models.program import Program


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Lifted:
    """A function whose leaves are its data and whose tree structure is its program."""

    constants: tuple[jax.Array, ...]
    program: Program = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})
    width: np.dtype = field(metadata={"static": True})  # float32 if the model allows no more
    inputs: Any = field(metadata={"static": True})
    outputs: Any = field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        require_width(self.dtype)
        expected = [variable.aval for variable in self.program.jaxpr.invars[len(self.constants) :]]
        leaves = self.inputs.flatten_up_to(args)
        with computing_in(self.width):
            operands = [_conform(*pair) for pair in zip(leaves, expected, strict=True)]
            results = self.program(self.constants, *operands)
        results = [jnp.asarray(r, self.dtype if is_floating(r) else None) for r in results]
        return jax.tree.unflatten(self.outputs, results)


def _conform(value: Any, expected: Any) -> jax.Array:
    if jnp.issubdtype(expected.dtype, jax.dtypes.prng_key):
        value = value if expected.shape else as_key(value)
    else:
        value = jax.lax.convert_element_type(jnp.asarray(value), expected.dtype)
    if value.shape != expected.shape:
        raise ModelError(
            f"This function of the model takes an argument of shape {expected.shape}, and got "
            f"shape {value.shape}. Use jax.vmap for several."
        )
    return value
