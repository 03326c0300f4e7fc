"""The one compiled program of a run: some transitions of a chain, from a block of noise.

Every warm-up window and all of sampling call it, since the tuning and the range of transitions
are run-time arguments. Each argument and result costs microseconds a call, and each random
number generator a tenth of a second of compiling, so values are packed and noise is passed in.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.adaptation.step_size import Reflex, adaptive_step
from bayesjax.arrays import Array
from bayesjax.kernels.base import Info, State
from bayesjax.kernels.hamiltonian import Hamiltonian, blank_info
from bayesjax.kernels.noise import Noise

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


def run_block(
    rows: jax.Array, kernel: Hamiltonian, row: jax.Array, noise: Noise, controls: jax.Array
) -> jax.Array:
    """Fills `rows[start:stop]` with those after `row`. `controls` is start, stop, `Reflex`."""
    start, stop = controls[:2].astype(np.uint32)
    reflex = Reflex(*controls[2:])

    def transition(index: jax.Array, carry: Any) -> Any:
        position, gradient, log_density, step_size, rows = carry
        state = State(position, log_density, gradient, blank_info(row.dtype))
        this_noise = jax.tree.map(
            lambda block: lax.dynamic_index_in_dim(block, index, 0, False), noise
        )
        state, next_step_size = adaptive_step(kernel, reflex, state, step_size, this_noise)
        scalars = (state.log_density, next_step_size, step_size, *state.info)
        packed = jnp.stack([scalar.astype(row.dtype) for scalar in scalars])
        # Joining the three parts first would make the copy a scalar loop.
        for part, values in enumerate((state.position, state.gradient, packed)):
            rows = lax.dynamic_update_slice(
                rows, values[None], (index, np.uint32(part * position.size))
            )
        return state.position, state.gradient, state.log_density, next_step_size, rows

    first = Row.of(row)
    carry = (*first[:2], first.column("log_density"), first.column("next_step_size"), rows)
    return lax.fori_loop(start, stop, transition, carry)[-1]


def run_blocks(
    rows: jax.Array, kernel: Hamiltonian, row: jax.Array, noise: Noise, controls: jax.Array
) -> jax.Array:
    """`run_block` for chains side by side, each with its own metric."""
    axes = jax.tree.map(lambda _: None, kernel).replace(metric=0)
    return jax.vmap(run_block, (0, axes, 0, 0, None))(rows, kernel, row, noise, controls)
