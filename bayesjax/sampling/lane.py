"""A lane: the chains that one call of the compiled program advances, and their noise."""

import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import Noise

_NORMALS_PER_BLOCK = 2**15
_MIN_BLOCK, _MAX_BLOCK = 8, 1024
# A compiled call cannot be interrupted, so a slow model gets fewer transitions in each.
_SECONDS_PER_CALL = 0.2


def block_length(dimension: int) -> int:
    """Long enough to hide the cost of a call, and short enough to stay in the cache."""
    return min(max(_NORMALS_PER_BLOCK // dimension, _MIN_BLOCK), _MAX_BLOCK)


class Lane:
    """One chain if `chains` is an index, or several side by side if it is a slice.

    Noise depends only on the key, the lane and the number of the transition, so neither threads
    nor the way a run is cut into calls can change a draw.
    """

    def __init__(
        self, chains: int | slice, seed: list[int], shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.chains = chains
        self._seed = seed
        *self._batch, self._dimension = shape
        self._dtype = dtype
        self._length = block_length(self._dimension)
        self._affordable = _MAX_BLOCK
        self._block: tuple[int, Noise] | None = None

    def noise(self, block: int) -> Noise:
        if self._block is None or self._block[0] != block:
            generator = np.random.Generator(np.random.SFC64([*self._seed, block]))
            shape = (*self._batch, self._length)
            momentum = generator.standard_normal((*shape, self._dimension), self._dtype)
            seed = generator.integers(2**32, size=shape, dtype=np.uint32)
            self._block = block, Noise(momentum, seed)  # type: ignore[arg-type]
        return self._block[1]

    def transitions(
        self,
        program: Callable[..., jax.Array],
        kernel: Hamiltonian,
        reflex: Reflex,
        row: np.ndarray,
        numbers: range,
    ) -> Iterator[np.ndarray]:
        """The rows of the transitions `numbers`, which follow `row`, a block at a time."""
        done = numbers.start
        while done < numbers.stop:
            block, start = divmod(done, self._length)
            stop = min(self._length, start + min(numbers.stop - done, self._affordable))
            began = time.perf_counter()
            controls = np.array([start, stop, *reflex], self._dtype)
            rows = np.asarray(program(kernel, row, self.noise(block), controls))[..., start:stop, :]
            pace = (time.perf_counter() - began) / (stop - start)
            self._affordable = 1 + int(_SECONDS_PER_CALL / max(pace, 1e-9))
            yield rows
            row, done = rows[..., -1, :], done + stop - start
