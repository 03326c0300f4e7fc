"""Apply a statistic to many parameters, a cache-sized block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import Array, namespace
from bayesjax.cores import usable_cores

# Maps float rows of shape (parameter, chain, draw) to (parameter, ...).
Statistic = Callable[[Array], Array]

HOST_BLOCK_VALUES = 100_000
# Bounds working memory, on a device and over all threads.
VALUES_AT_ONCE = 2_000_000
BLOCKS_PER_THREAD = 2
MAX_THREADS = 8


def map_parameters(statistic: Statistic, x: Array) -> Array:
    """Evaluate `statistic` on (chain, draw, ...) draws; the axes it adds come first."""
    if isinstance(x, np.ndarray):
        values: Array = map_on_host(statistic, [x])
    elif _is_in_host_memory(x):  # NumPy sorts faster than XLA, and compiles nothing
        values = map_on_host(statistic, [np.asarray(x)])
        values = values.astype(_float_type(x)) if values.dtype.kind == "f" else values
        return jax.device_put(_arrange(values, x.shape[2:]))
    else:
        values = _map_on_device(statistic, x)
    return _arrange(values, x.shape[2:])


def map_on_host(statistic: Statistic, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Evaluate `statistic` in float64 on every scalar of `arrays`, in order."""
    chains, draws = arrays[0].shape[:2]

    def evaluate(pieces: list[np.ndarray]) -> np.ndarray:
        rows = np.empty((sum(len(piece) for piece in pieces), chains, draws))
        with np.errstate(all="ignore"):  # what is undefined comes out as NaN
            return statistic(np.concatenate(pieces, out=rows, casting="unsafe"))

    blocks = list(_blocks(arrays, max(1, HOST_BLOCK_VALUES // (chains * draws))))
    if not blocks:
        return evaluate([np.zeros((1, chains, draws))])[:0]
    affordable = min(MAX_THREADS, VALUES_AT_ONCE // (chains * draws))
    threads = min(usable_cores(), affordable, len(blocks) // BLOCKS_PER_THREAD)
    if threads < 2:
        return np.concatenate([evaluate(block) for block in blocks])
    with ThreadPoolExecutor(threads) as executor:
        return np.concatenate(list(executor.map(evaluate, blocks)))


def _blocks(arrays: Sequence[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    """Views of `size` parameters in all; small variables share a block."""
    pieces, room = [], size
    for array in arrays:
        rows = _as_rows(array)
        while len(rows):
            pieces.append(rows[:room])
            rows, room = rows[room:], room - len(pieces[-1])
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


def _map_on_device(statistic: Statistic, x: jax.Array) -> jax.Array:
    rows = _as_rows(x).astype(_float_type(x))
    size = max(1, VALUES_AT_ONCE // (x.shape[0] * x.shape[1]))
    if len(rows) <= size:
        return jax.jit(statistic)(rows)
    return jax.lax.map(lambda row: statistic(row[None])[0], rows, batch_size=size)


def _arrange(values: Array, shape: tuple[int, ...]) -> Array:
    return namespace(values).moveaxis(values, 0, -1).reshape(values.shape[1:] + shape)[()]


def _as_rows(x: Array) -> Array:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:])).transpose(2, 0, 1)


def _float_type(x: jax.Array) -> np.dtype:
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.promote_types(x.dtype, jnp.float32)
    return jnp.result_type(float)


def _is_in_host_memory(x: jax.Array) -> bool:
    return not isinstance(x, jax.core.Tracer) and all(d.platform == "cpu" for d in x.devices())
