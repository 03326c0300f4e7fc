"""Running an algorithm on the user's functions: compiled once in float64, or inside their trace."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax.arrays import even_length, is_traced
from bayesjax.models.compiled import compile_once
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.failures import as_scalar, check_signature
from bayesjax.models.lifted import Lifted
from bayesjax.models.precision import FLOAT64, computing_in
from bayesjax.models.program import trace_program
from bayesjax.models.tracing import trace_with_data

# Points are evaluated in batches of about this many multiply-adds, which bounds their memory.
_WORK_PER_BATCH = 2**24
_MIN_BATCH, _MAX_BATCH = 4, 8192


class Stage:
    """One call's data, and whether it or any of the `others` belongs to the caller's trace.

    Outside a trace the user's functions are traced afresh, so that an algorithm compiled for an
    earlier call serves this one and yet never sees stale data.
    """

    def __init__(self, data: Any, *others: Any) -> None:
        self.is_traced = is_traced((data, others))
        self._data = data
        self._numbers = Data(None if self.is_traced else data)

    def lift(self, function: Callable[..., Any], code: Any, *examples: Any) -> Callable[..., Any]:
        """`function(data, *args)` for arguments like `examples`. `code` is the user's part."""
        if self.is_traced:
            data = jax.tree.map(_in_jax, self._data)
            return Partial(functools.partial(function, data))
        with computing_in(FLOAT64):
            trace = trace_with_data(
                trace_program,
                lambda data, args: function(data, *args),
                self._numbers,
                examples,
                FLOAT64,
                code=getattr(code, "__code__", type(code)),
            )
        inputs, constants = jax.tree.structure(examples), tuple(trace.constants)
        return Lifted(constants, trace.program, FLOAT64, trace.width, inputs, trace.outputs)

    def lift_density(self, logdensity: Callable[..., Any], example: Any) -> Callable[..., Any]:
        """`logdensity(value)`, or `logdensity(value, data)` if there are data."""
        if isinstance(logdensity, jax.stages.Wrapped):
            logdensity = getattr(logdensity, "__wrapped__", logdensity)
        count = int(self._data is not None)
        check_signature(logdensity, bool(count))

        def call(data: Any, value: Any) -> jax.Array:
            return jnp.asarray(as_scalar(logdensity(value, *[data] * count)), float)

        return self.lift(call, logdensity, example)

    def output_shapes(self, lifted: Any) -> Any:
        """What a lifted function returns. Inside a trace nothing needs that, and it is None."""
        if self.is_traced:
            return None
        types = [variable.aval for variable in lifted.program.jaxpr.outvars]
        shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in types]
        return jax.tree.unflatten(lifted.outputs, shapes)

    def run(self, algorithm: Callable[..., Any], *args: Any) -> Any:
        """`algorithm(*args)`: NumPy results, unless it joins the caller's trace."""
        if self.is_traced:
            return algorithm(*jax.tree.map(_in_jax, args))
        with computing_in(FLOAT64):
            result = compile_once(algorithm, *args)(*args)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)

    def describe_gaps(self) -> str:
        """A sentence, with a space before it, on any data that are not finite."""
        arrays = self._numbers.arrays.items()
        gaps = [describe_non_finite(data_name(path), array) for path, array in arrays]
        found = "; ".join(filter(None, gaps))
        return f" The likely cause is that {found}." if found else ""


def evaluate(algorithm: Callable[..., Any], *args: Any) -> Any:
    """`Stage.run` for an algorithm that calls none of the user's functions."""
    return Stage(None, args).run(algorithm, *args)


def _in_jax(leaf: Any) -> Any:
    # A copy, or JAX would pin the caller's own array at the width of this trace.
    return jnp.asarray(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf


def batch_size(functions: Any, count: int) -> int:
    """How many of `count` points to give the lifted `functions` at once, in even batches."""
    nodes = jax.tree.leaves(functions, is_leaf=lambda node: isinstance(node, Lifted))
    work = sum(node.program.work for node in nodes if isinstance(node, Lifted))
    most = int(np.clip(_WORK_PER_BATCH / max(work, 1), _MIN_BATCH, _MAX_BATCH))
    return even_length(count, most)


@jax.tree_util.register_static
class Sizes(tuple):
    """Counts that set shapes, as an argument of a compiled program."""
