"""A lane: the buffers with which one thread calls the compiled program."""

import time
from collections.abc import Callable

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import NUM_UNIFORMS, Noise
from bayesjax.sampling.hamiltonian.rows import SCALARS, Row

# A block is long enough to hide the cost of a call, and short enough to stay in the cache.
_NORMALS_PER_BLOCK = 2**15
_MIN_BLOCK, _MAX_BLOCK = 8, 2048
_MAX_GROUP = 32
# A compiled call cannot be interrupted, so a slow model gets fewer transitions in each.
SECONDS_PER_CALL = 0.2


def block_length(dimension: int) -> int:
    return min(max(_NORMALS_PER_BLOCK // (dimension + NUM_UNIFORMS), _MIN_BLOCK), _MAX_BLOCK)


def largest_group(dimension: int) -> int:
    """How many chains can share a block."""
    return min(block_length(dimension) // _MIN_BLOCK, _MAX_GROUP)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """XLA reads an array in place if it starts on a 64-byte boundary, and otherwise copies it."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Lane:
    """Advances groups of chains, one group a call.

    Noise depends only on the group's seed and the number of the transition, so neither threads
    nor the way a run is cut into calls can change a draw. The buffers are reused, since mapping
    fresh pages for each call can cost more than a small model's gradients.
    """

    def __init__(self, dimension: int, dtype: np.dtype) -> None:
        length, width = block_length(dimension), 2 * dimension + len(SCALARS)
        self.noise = Noise(*(_aligned((length, n), dtype) for n in (dimension, NUM_UNIFORMS)))
        self.rows: jax.Array | np.ndarray = np.zeros((length, width), dtype)
        self.starts = _aligned((largest_group(dimension), width), dtype)
        self._noise_seed: list[int] = []
        self._num_drawn = 0
        self.pace = SECONDS_PER_CALL / length
        """Seconds a transition of one chain, as last measured."""

    def fill(
        self,
        program: Callable[..., jax.Array],
        kernel: Hamiltonian,
        reflex: Reflex,
        seed: list[int],
        latest: np.ndarray,
        first: int,
        into: Row,
    ) -> int:
        """Writes transitions `first` and on to the front of `into`, and their last to `latest`.

        Makes one call, and returns how many transitions that covered.
        """
        chains = len(latest)
        length = len(self.rows) // chains
        block, start = divmod(first, length)
        affordable = 1 + int(SECONDS_PER_CALL / self.pace / chains)
        count = min(length - start, into.scalars.shape[1], affordable)
        stop = start + count
        self._draw_noise([*seed, block], stop * chains)
        began = time.perf_counter()
        self.starts[:chains] = latest
        controls = np.array([start, stop, chains, *reflex], latest.dtype)
        self.rows = program(self.rows, kernel, self.starts, self.noise, controls)
        rows = np.asarray(self.rows)[start * chains : stop * chains].reshape(count, chains, -1)
        self.pace = max(time.perf_counter() - began, 1e-6) / (count * chains)
        for destination, part in zip(into, Row.of(rows.swapaxes(0, 1)), strict=True):
            destination[:, :count] = part[..., : destination.shape[-1]]
        latest[...] = rows[-1]
        return count

    def _draw_noise(self, seed: list[int], until: int) -> None:
        """Normals are the costly part, so they are drawn only as far as they are used."""
        momentum, uniforms = self.noise
        if seed != self._noise_seed:
            self._generator = np.random.Generator(np.random.SFC64(seed))
            self._generator.random(dtype=uniforms.dtype, out=uniforms)
            self._noise_seed, self._num_drawn = seed, 0
        if until > self._num_drawn:
            fresh = momentum[self._num_drawn : until]
            self._generator.standard_normal(dtype=momentum.dtype, out=fresh)
            self._num_drawn = until
