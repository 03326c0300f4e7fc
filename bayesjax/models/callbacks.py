"""Keeping float64 across `jax.pure_callback`.

XLA may run a callback on a thread of its own, where JAX's x64 flag is off, and JAX then rounds the
arguments and refuses the results. So 64-bit values cross as pairs of 32-bit words.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


def needs_rewriting(equation: Any) -> bool:
    """Also true of a callback that cannot be vmapped, which is made to run in turn."""
    if equation.primitive.name != "pure_callback":
        return False
    is_wide = any(_is_wide(atom.aval) for atom in (*equation.invars, *equation.outvars))
    return is_wide or equation.params["vmap_method"] is None


def rewritten(equation: Any) -> Any:
    """One equation that does the work of a `pure_callback`, on any thread."""
    inputs = [atom.aval for atom in equation.invars]
    outputs = [atom.aval for atom in equation.outvars]
    on_host = _on_words(equation.params["callback"], inputs, outputs)
    method = equation.params["vmap_method"] or "sequential"

    @jax.custom_jvp
    def call(*arguments: jax.Array) -> list[jax.Array]:
        shapes = jax.eval_shape(_as_words, outputs)
        results = jax.pure_callback(on_host, shapes, *_as_words(arguments), vmap_method=method)
        pairs = zip(results, outputs, strict=True)
        return [jax.lax.bitcast_convert_type(x, t.dtype) if _is_wide(t) else x for x, t in pairs]

    call.defjvp(_refuse_derivative)
    (wrapped,) = jax.make_jaxpr(jax.jit(call))(*inputs).eqns
    return wrapped.replace(invars=equation.invars, outvars=equation.outvars)


def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    """JAX would take the derivative of the words for zero."""
    raise ValueError("A pure_callback has no derivative. Give it one with jax.custom_jvp.")


def _is_wide(array: Any) -> bool:
    return array.dtype in (np.float64, np.int64, np.uint64)


def _as_words(arrays: Sequence[Any]) -> list[jax.Array]:
    return [jax.lax.bitcast_convert_type(x, np.uint32) if _is_wide(x) else x for x in arrays]


def _on_words(callback: Callable, inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable:
    is_wide = any(map(_is_wide, (*inputs, *outputs)))

    def on_host(*words: Any) -> list[np.ndarray]:
        arguments = [
            np.ascontiguousarray(x).view(kind.dtype)[..., 0] if _is_wide(kind) else x
            for x, kind in zip(words, inputs, strict=True)
        ]
        with jax.enable_x64(is_wide):
            results = callback(*jax.device_put(arguments))
        return [
            np.array(x, kind.dtype, order="C")[..., None].view(np.uint32) if _is_wide(kind) else x
            for x, kind in zip(results, outputs, strict=True)
        ]

    return on_host
