"""A statistic of draws whose chains are shared out over devices, on one host or on several.

Ranks need all the chains of a parameter in one place. So one collective trades each device's chains
for its share of the parameters, and another gathers the few numbers found of each.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# Fewer values take NumPy less time than a compile does. On a CPU, NumPy's sort always wins.
LEAST_VALUES = {"gpu": 2**26}
# A device works on this many values at a time, and needs room for about twenty times as many.
VALUES_PER_DEVICE = 2**22


def is_worthwhile(mesh: Mesh, num_values: int) -> bool:
    return num_values >= LEAST_VALUES.get(mesh.devices.flat[0].platform, np.inf)


def share_out(statistic: Callable[[Any], Any], rows: jax.Array, mesh: Mesh) -> jax.Array:
    """Traces `statistic` of (parameter, chain, draw) rows. Every device gets the whole result."""
    by_parameter = PartitionSpec(mesh.axis_names)
    padded = jnp.pad(rows, [(0, -len(rows) % mesh.size), (0, 0), (0, 0)])
    values = jax.shard_map(
        statistic, mesh=mesh, in_specs=by_parameter, out_specs=by_parameter, check_vma=False
    )(padded)
    whole = jax.lax.with_sharding_constraint(values, NamedSharding(mesh, PartitionSpec()))
    return whole[: len(rows)]


def evaluate_on(
    mesh: Mesh, statistic: Callable[..., Any], options: tuple, pieces: list[np.ndarray], size: int
) -> np.ndarray:
    """In float64, of host rows that add up to at most `size`. A host sends only its own chains."""
    count, (_, chains, draws) = sum(map(len, pieces)), pieces[0].shape

    def shard(index: Any) -> np.ndarray:
        # Zeros fill the spare places, so that all devices and all blocks have one shape.
        rows = np.zeros((size, -(-chains // mesh.size), draws))
        own = [piece[index] for piece in pieces]
        np.concatenate(own, out=rows[:count, : own[0].shape[1]], casting="unsafe")
        return rows

    shape = (size, chains + -chains % mesh.size, draws)
    by_chain = NamedSharding(mesh, PartitionSpec(None, mesh.axis_names))
    with jax.enable_x64(True):
        rows = jax.make_array_from_callback(shape, by_chain, shard)
        return np.asarray(_program(mesh, statistic, options, chains)(rows))[:count]


@functools.lru_cache(maxsize=16)
def _program(mesh: Mesh, statistic: Callable[..., Any], options: tuple, chains: int) -> Any:
    return jax.jit(
        lambda rows: share_out(lambda own: statistic(own[:, :chains], *options), rows, mesh)
    )
