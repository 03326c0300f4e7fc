"""A lane: the chains that one call of the compiled program advances, with their buffers."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise
from bayesjax.sampling.block import Row

# A block is long enough to hide the cost of a call, and short enough to stay in the cache.
_NORMALS_PER_BLOCK = 2**15
_MIN_BLOCK, _MAX_BLOCK = 8, 2048
# The blocks of hundreds of chains share this much, down to the shortest block.
_NORMALS_IN_ALL = 2**22
# A compiled call cannot be interrupted, so a slow model gets fewer transitions in each.
_SECONDS_PER_CALL = 0.2


def block_length(num_chains: int, dimension: int) -> int:
    normals = min(_NORMALS_PER_BLOCK, _NORMALS_IN_ALL // num_chains)
    return min(max(normals // (dimension + NUM_UNIFORMS), _MIN_BLOCK), _MAX_BLOCK)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """XLA reads an array in place if it starts on a 64-byte boundary, and otherwise copies it."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Lane:
    """One chain if `chains` is an index, or several side by side if it is a slice.

    Noise depends only on the key, the lane and the number of the transition, so neither threads
    nor the way a run is cut into calls can change a draw. The buffers are reused, since mapping
    fresh pages for each call can cost more than a small model's gradients.
    """

    def __init__(self, chains: int | slice, seed: list[int], row: np.ndarray, length: int) -> None:
        self.chains = chains
        self._seed, self._length = seed, length
        shape = (*row.shape[:-1], length)
        widths = Row.of(row).position.shape[-1], NUM_UNIFORMS
        self.noise = Noise(*(_aligned((*shape, width), row.dtype) for width in widths))
        self.rows: Any = np.zeros((*shape, row.shape[-1]), row.dtype)
        self._block = -1
        self.pace = _SECONDS_PER_CALL / length
        """Seconds a transition, as last measured."""

    def fill(
        self,
        program: Callable[..., jax.Array],
        kernel: Hamiltonian,
        reflex: Reflex,
        row: np.ndarray,
        first: int,
        into: Row,
    ) -> int:
        """Writes transitions `first` and on to the front of `into`, and the last of them to `row`.

        Makes one call, and returns how many transitions that covered.
        """
        block, start = divmod(first, self._length)
        affordable = 1 + int(_SECONDS_PER_CALL / self.pace)
        count = min(self._length - start, into.scalars.shape[-2], affordable)
        self._draw_noise(block)
        began = time.perf_counter()
        controls = np.array([start, start + count, *reflex], row.dtype)
        self.rows = program(self.rows, kernel, row, self.noise, controls)
        rows = np.asarray(self.rows)[..., start : start + count, :]
        self.pace = max(time.perf_counter() - began, 1e-6) / count
        for destination, part in zip(into, Row.of(rows), strict=True):
            destination[..., :count, :] = part[..., : destination.shape[-1]]
        row[...] = rows[..., -1, :]
        return count

    def _draw_noise(self, block: int) -> None:
        if block != self._block:
            generator = np.random.Generator(np.random.SFC64([*self._seed, block]))
            momentum, uniforms = self.noise
            generator.standard_normal(dtype=momentum.dtype, out=momentum)
            generator.random(dtype=uniforms.dtype, out=uniforms)
            self._block = block
