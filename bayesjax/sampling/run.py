"""Running any kernel: vmap over chains, scan over steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import streams
from bayesjax.arguments import as_key, in_width_of, whole_number
from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.base import Kernel, State, count_coordinates
from bayesjax.kernels.loops import block_length, loop_with_noise, write_row

_GROUP_SIZES = range(32, 15, -1)


def run(
    kernel: Callable[[Any, jax.Array], Any],
    states: PyTree,
    key: int | jax.Array,
    num_steps: int,
    *,
    keep: Callable[[Any], PyTree] | None = None,
) -> tuple[PyTree, PyTree]:
    """Advances every chain by `num_steps` transitions. Works under jit, vmap and scan.

    Args:
        kernel: Any function `(state, key) -> state`.
        states: From `jax.vmap(kernel.init)`. One chain's state from `kernel.init` works too, and
            then no result has a chain axis.
        key: An integer or a JAX key. Each transition's key depends only on this, the chain and
            the step, so a longer run begins with the draws of a shorter one.
        num_steps: The number of transitions.
        keep: What to record of each state. By default, its position, log density and info.

    Returns:
        The last states, and the records with leaves of shape (chain, draw, ...).
    """
    count = whole_number("num_steps", num_steps, 0)
    is_state = hasattr(states, "log_density")
    if isinstance(kernel, Kernel) and not is_state:
        raise ModelError(
            f"states is of type {type(states).__name__}; make it with jax.vmap(kernel.init)."
        )
    parts = _Parts.of(kernel, keep or _without_caches)
    with in_width_of(states):
        if is_state and jnp.ndim(states.log_density) == 0:
            keys = as_key(key)
        else:
            keys = jax.random.split(as_key(key), _count_chains(states))
            parts = _Parts(jax.vmap(parts.noise), _over_chains(parts.move), jax.vmap(parts.refresh))
        states, records = _run_in_blocks(parts, states, keys, count)
        by_chain = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, keys.ndim), records)
        return parts.refresh(states), by_chain


def _over_chains(move: Callable[[Any, PyTree], Any]) -> Callable[[Any, PyTree], Any]:
    """`vmap`, by groups on a CPU: a loop in the kernel then waits only for its group's slowest."""

    def move_all(states: Any, noise: PyTree) -> Any:
        count = _count_chains(states)
        size = next((size for size in _GROUP_SIZES if count % size == 0), count)
        if count < 4 * size or jax.default_backend() != "cpu" or jax.device_count() > 1:
            return jax.vmap(move)(states, noise)
        return jax.lax.map(lambda pair: move(*pair), (states, noise), batch_size=size)

    return move_all


class _Parts(NamedTuple):
    """A kernel taken apart, so that its noise can be drawn ahead of its steps."""

    noise: Callable[[Any, jax.Array, jax.Array], PyTree]
    move: Callable[[Any, PyTree], tuple[Any, PyTree]]
    refresh: Callable[[Any], Any]

    @classmethod
    def of(cls, kernel: Callable[..., Any], keep: Callable[[Any], PyTree]) -> "_Parts":
        if not isinstance(kernel, Kernel):

            def call(state: Any, key: jax.Array) -> tuple[Any, PyTree]:
                state = kernel(state, key)
                return state, keep(state)

            return cls(lambda _, key, step: jax.random.fold_in(key, step), call, lambda x: x)

        def move(state: Any, noise: PyTree) -> tuple[Any, PyTree]:
            state = kernel.move(state, noise)[0]
            # What `keep` does not read is never computed.
            return state, keep(kernel.refresh(state))

        return cls(
            lambda state, key, step: kernel.noise(state, streams.fold(key, step)),
            move,
            kernel.refresh,
        )


def _run_in_blocks(parts: _Parts, states: Any, keys: jax.Array, count: int) -> tuple[Any, PyTree]:
    """The last states and the records, with the draws on the first axis."""
    length = block_length(count_coordinates(getattr(states, "position", states)))

    def noise_at(step: Any) -> PyTree:
        return parts.noise(states, keys, jnp.full(keys.shape, step))

    # Traced once, for the shapes of the records and for the loop.
    move = jax.jit(parts.move)
    shapes = jax.eval_shape(lambda: move(states, noise_at(np.int32(0)))[1])
    records = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), shapes)

    def transition(step: jax.Array, carry: Any, noise: PyTree) -> Any:
        states, record = move(carry[0], noise)
        return states, write_row(carry[1], record, step)

    if count == 0:
        return states, records
    return loop_with_noise(transition, noise_at, (states, records), count, min(length, count))


def _without_caches(state: Any) -> Any:
    is_state = isinstance(state, tuple) and hasattr(state, "gradient") and hasattr(state, "info")
    return State(state.position, state.log_density, None, state.info) if is_state else state


def _count_chains(states: PyTree) -> int:
    leading = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(states)}
    if len(leading) != 1 or () in leading:
        raise ModelError(
            f"The leaves of states begin with the shapes {sorted(leading)}; they need one chain "
            "axis in common, as jax.vmap(kernel.init)(positions) gives."
        )
    return leading.pop()[0]
