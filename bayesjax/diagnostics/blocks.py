"""Apply a statistic to many parameters, a cache-sized block at a time."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesjax.arrays import Array, even_length, is_tracer, namespace
from bayesjax.cores import usable_cores
from bayesjax.diagnostics import meshes
from bayesjax.diagnostics.mapped import every, is_mapped

# Maps float rows of shape (parameter, chain, draw) to (parameter, ...).
Statistic = Callable[[Array], Array]

HOST_BLOCK_VALUES = 100_000
# Bounds working memory, on a device and over all threads.
VALUES_AT_ONCE = 2_000_000
# Each block of a mapped file costs a pass over all of it.
VALUES_PER_PASS = 2**22
BLOCKS_PER_THREAD = 2
MAX_THREADS = 8


def map_parameters(statistic: Statistic, x: Array) -> Array:
    """Evaluate `statistic` on (chain, draw, ...) draws; the axes it adds come first."""
    if isinstance(x, np.ndarray):
        values: Array = map_scalars(statistic, [x])
    elif _is_sharded(x):
        return _map_sharded(statistic, x)
    elif is_tracer(x) and (mesh := jax.typeof(x).sharding.mesh).explicit_axes:
        with jax.sharding.use_abstract_mesh(mesh):  # reshapes then need no sharding of their own
            mapped = partial(map_parameters, statistic)
            return jax.sharding.auto_axes(mapped, out_sharding=PartitionSpec())(x)
    elif _is_in_host_memory(x):  # NumPy sorts faster than XLA, and compiles nothing
        values = map_scalars(statistic, [np.asarray(x)])
        values = values.astype(_float_type(x)) if values.dtype.kind == "f" else values
        return jax.device_put(_arrange(values, x.shape[2:]))
    else:
        values = _map_on_device(statistic, _as_rows(x).astype(_float_type(x)))
    return _arrange(values, x.shape[2:])


def map_scalars(
    statistic: Callable[..., Array],
    arrays: Sequence[np.ndarray],
    *options: Hashable,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """Evaluate `statistic(rows, *options)` in float64 on every scalar of `arrays`, in order.

    A job that is large enough runs on `mesh`, and every host of that must make the same call.
    """
    each, total = math.prod(arrays[0].shape[:2]), sum(x.size for x in arrays)

    def on_host(parts: Sequence[np.ndarray]) -> np.ndarray:
        return _map_on_host(lambda rows: statistic(rows, *options), parts)

    if mesh is not None and total and meshes.is_worthwhile(mesh, total):
        size = mesh.size * even_length(
            -(-total // each // mesh.size), max(1, meshes.VALUES_PER_DEVICE // each)
        )
        blocks = _blocks(arrays, size)
        return np.concat([meshes.evaluate_on(mesh, statistic, options, x, size) for x in blocks])
    if total > VALUES_PER_PASS and any(map(is_mapped, arrays)):
        blocks = _blocks(arrays, max(1, VALUES_PER_PASS // each))
        return np.concat([on_host([every(x.transpose(1, 2, 0)) for x in b]) for b in blocks])
    return on_host(arrays)


def _map_on_host(statistic: Statistic, arrays: Sequence[np.ndarray]) -> np.ndarray:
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


def _map_sharded(statistic: Statistic, x: Any) -> jax.Array:
    # With axes of the default type, the compiler works out the collectives.
    mesh = Mesh(x.sharding.mesh.devices, x.sharding.mesh.axis_names)

    def evaluate(x: jax.Array) -> jax.Array:
        rows = _as_rows(x).astype(_float_type(x))
        values = meshes.share_out(partial(_map_on_device, statistic), rows, mesh)
        return _arrange(values, x.shape[2:])

    with jax.set_mesh(mesh):
        return jax.jit(evaluate)(jax.device_put(x, NamedSharding(mesh, x.sharding.spec)))


def _map_on_device(statistic: Statistic, rows: jax.Array) -> jax.Array:
    size = max(1, VALUES_AT_ONCE // (rows.shape[1] * rows.shape[2]))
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


def _is_sharded(x: jax.Array) -> bool:
    if is_tracer(x) or not x.size:
        return False
    return isinstance(x.sharding, NamedSharding) and x.sharding.num_devices > 1


def _is_in_host_memory(x: jax.Array) -> bool:
    return not is_tracer(x) and all(d.platform == "cpu" for d in x.devices())
