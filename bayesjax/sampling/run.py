"""Running any kernel: vmap over chains, scan over steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arguments import as_key, in_width_of, whole_number
from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.base import State
from bayesjax.kernels.hamiltonian import Hamiltonian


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
        keep: What to record of each state. By default, all but the gradient.

    Returns:
        The last states, and the records with leaves of shape (chain, draw, ...).
    """
    steps = np.arange(whole_number("num_steps", num_steps, 0), dtype=np.uint32)
    if isinstance(kernel, Hamiltonian) and not isinstance(states, State):
        raise ModelError(
            f"states is of type {type(states).__name__}; make it with jax.vmap(kernel.init)."
        )
    record = keep or _without_gradient

    def run_chain(state: Any, chain_key: jax.Array) -> tuple[Any, PyTree]:
        def transition(state: Any, step: Any) -> tuple[Any, PyTree]:
            state = kernel(state, jax.random.fold_in(chain_key, step))
            return state, record(state)

        return lax.scan(transition, state, steps)

    with in_width_of(states):
        if isinstance(states, State) and jnp.ndim(states.log_density) == 0:
            return run_chain(states, as_key(key))
        return jax.vmap(run_chain)(states, jax.random.split(as_key(key), _count_chains(states)))


def _without_gradient(state: Any) -> Any:
    return state._replace(gradient=None) if isinstance(state, State) else state


def _count_chains(states: PyTree) -> int:
    leading = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(states)}
    if len(leading) != 1 or () in leading:
        raise ModelError(
            f"The leaves of states begin with the shapes {sorted(leading)}; they need one chain "
            "axis in common, as jax.vmap(kernel.init)(positions) gives."
        )
    return leading.pop()[0]
