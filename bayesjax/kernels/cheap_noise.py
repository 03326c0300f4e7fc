"""Cheap noise for a Hamiltonian kernel whose steps are many and short."""

import jax

from bayesjax import streams
from bayesjax.arrays import PyTree
from bayesjax.kernels.base import Kernel, State, count_coordinates
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise


def cheap_noise(kernel: Kernel, state: State, key: jax.Array) -> PyTree:
    """`kernel.noise`, without the Threefry that would be most of its compile and its cost."""
    if not isinstance(kernel, Hamiltonian):
        return kernel.noise(state, key)
    dtype = state.log_density.dtype
    return Noise(
        streams.normal(key, 0, (count_coordinates(state.position),), dtype),
        streams.uniform(key, 1, (NUM_UNIFORMS,), dtype),
    )
