"""Chains side by side, one gradient a trip, each with its own count of draws.

Under a plain `vmap` every chain waits for the longest path of each transition. Here a chain that
finishes a path opens its next on the same trip, and chains wait only at the end of a block
(Dance, Glaser, Orbanz and Adams 2025).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.adaptation.step_size import Reflex
from bayesjax.kernels.accept import select
from bayesjax.kernels.base import State
from bayesjax.kernels.hamiltonian import Hamiltonian, Path
from bayesjax.kernels.noise import Noise
from bayesjax.sampling.hamiltonian.rows import Row


class _Chain(NamedTuple):
    state: State
    step_size: jax.Array
    path: Path
    num_done: Any


def run_side_by_side(
    kernel: Hamiltonian,
    reflex: Reflex,
    starts: jax.Array,
    noise: Noise,
    count: jax.Array,
    axes: tuple[Any, Any] | None = None,
) -> tuple[Row, jax.Array]:
    """`count` transitions of each chain, and the trips that they took.

    The noise is (chain, length, ...), and so are the rows, with one spare row at the end for
    chains that have finished. `count` and the metric may have a chain axis. If more than the metric
    has, `axes` gives `jax.vmap` those of the kernel and the reflex.
    """
    num_chains, length = noise.uniforms.shape[:2]
    if axes is None:
        shared = jax.tree.map(lambda _: None, kernel)
        axes = shared.replace(metric=0) if np.ndim(kernel.metric.scale) == 2 else shared, None
    trip = jax.vmap(_trip, (*axes, 0, 0))

    def write(carry: tuple[_Chain, Row, jax.Array]) -> tuple[_Chain, Row, jax.Array]:
        chains, rows, trips = carry
        # A row is written on every trip, and so for the last time when its path is done.
        slots = np.arange(num_chains), jnp.where(chains.num_done < count, chains.num_done, length)
        chains, row = trip(kernel, reflex, noise, chains)
        written = (
            part.at[slots].set(new, unique_indices=True, indices_are_sorted=True)
            for part, new in zip(rows, row, strict=True)
        )
        return chains, Row(*written), trips + 1

    chains = jax.vmap(_open, (axes[0], 0, 0))(kernel, noise, starts)
    rows = Row.of(jnp.zeros((num_chains, length + 1, starts.shape[-1]), starts.dtype))
    carry = (chains, rows, jnp.int32(0))
    return lax.while_loop(lambda carry: jnp.any(carry[0].num_done < count), write, carry)[1:]


def _open(kernel: Hamiltonian, noise: Noise, start: jax.Array) -> _Chain:
    state, step_size = Row.of(start).resume()
    kernel = kernel.replace(step_size=step_size)
    path = kernel.open_leg(kernel.begin(state, _at(noise, 0)))
    return _Chain(state, step_size, path, np.int32(0))


def _trip(kernel: Hamiltonian, reflex: Reflex, noise: Noise, chain: _Chain) -> tuple[_Chain, Row]:
    path = kernel.advance(chain.state, chain.path)
    closed = kernel.close_leg(path)
    is_done = path.paused & closed.done
    finished = kernel.finish(chain.state, closed)
    next_step_size = reflex.respond(chain.step_size, finished.info.acceptance)
    state, step_size = select(is_done, (finished, next_step_size), (chain.state, chain.step_size))
    num_done = chain.num_done + is_done

    kernel = kernel.replace(step_size=step_size)
    following = select(is_done, kernel.begin(state, _at(noise, num_done)), closed)
    path = select(path.paused, kernel.open_leg(following)._replace(paused=np.False_), path)
    row = Row.pack(finished, next_step_size, chain.step_size)
    return _Chain(state, step_size, path, num_done), row


def _at(noise: Noise, index: Any) -> Noise:
    return jax.tree.map(lambda block: lax.dynamic_index_in_dim(block, index, 0, False), noise)
