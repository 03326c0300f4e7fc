"""A chain's state after one transition, packed in one float type."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesjax.arrays import Array
from bayesjax.kernels.base import Info, State
from bayesjax.kernels.hamiltonian import blank_info

# A row is the position, the gradient, and these.
SCALARS = ("log_density", "next_step_size", "step_size", *Info._fields)


class Row(NamedTuple):
    """Views of packed rows."""

    position: Array
    gradient: Array
    scalars: Array

    @classmethod
    def of(cls, rows: Array) -> "Row":
        dimension = (rows.shape[-1] - len(SCALARS)) // 2
        return cls(
            rows[..., :dimension], rows[..., dimension : 2 * dimension], rows[..., 2 * dimension :]
        )

    @classmethod
    def pack(cls, state: State, next_step_size: jax.Array, step_size: jax.Array) -> "Row":
        scalars = (state.log_density, next_step_size, step_size, *state.info)
        packed = jnp.stack([scalar.astype(state.position.dtype) for scalar in scalars])
        return cls(state.position, state.gradient, packed)

    def resume(self) -> tuple[State, Array]:
        """The state and the step size that the next transition starts from."""
        blank = blank_info(self.scalars.dtype)
        state = State(self.position, self.column("log_density"), self.gradient, blank)
        return state, self.column("next_step_size")

    def column(self, name: str) -> Array:
        return self.scalars[..., SCALARS.index(name)]

    def info(self) -> Info:
        blank = blank_info(self.scalars.dtype)
        return Info(
            *(
                self.column(name).astype(like.dtype, copy=False)
                for name, like in zip(Info._fields, blank, strict=True)
            )
        )
