"""A function of one point, over any number of points, in bounded memory."""

import math
import os
from typing import Any

import jax
import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.host import shared, tape_of
from bayesjax.models.lifted import Lifted
from bayesjax.models.precision import computing_in

_ENTRIES_PER_CHUNK = 2**21
_MOST_COMPILED_ROWS = 1024
# XLA fuses most intermediate arrays away, so its chunks can be this much longer.
_FUSION = 8
# Past this many entries in all, XLA's fused loops repay their compile.
_MOST_NUMPY_ENTRIES = 1e8


def map_points(function: Lifted, x: np.ndarray) -> Any:
    """`function` at each of the points (..., dimension), as a pytree of NumPy arrays.

    NumPy runs it where it can. Otherwise one program is compiled, whatever the number of points.
    """
    rows = x.reshape(-1, x.shape[-1]).astype(function.width, copy=False)
    results = _allocate(function, len(rows))
    tape = tape_of(function.program)
    in_numpy = tape.is_complete and tape.entries * len(rows) <= _MOST_NUMPY_ENTRIES
    size = max(1, _ENTRIES_PER_CHUNK // tape.entries)
    compiled_size = max(1, min(_FUSION * _ENTRIES_PER_CHUNK // tape.entries, _MOST_COMPILED_ROWS))
    constants = list(map(shared, function.constants))
    start = 0
    while start < len(rows):
        chunk = rows[start : start + (size if in_numpy else compiled_size)]
        if in_numpy:
            values = tape.run([*constants, chunk])
            if any(value is None for value in values):
                in_numpy = False
                continue
        else:
            values = _run_compiled(function, chunk, compiled_size)
        for result, value in zip(results, values, strict=True):
            result[start : start + len(chunk)] = value
        start += len(chunk)
    shaped = [result.reshape(x.shape[:-1] + result.shape[1:]) for result in results]
    return jax.tree.unflatten(function.outputs, shaped)


def bytes_per_point(function: Lifted) -> int:
    """The size of one result of `function`."""
    types: list[Any] = [variable.aval for variable in function.program.jaxpr.outvars]
    return sum(math.prod(kind.shape) * kind.dtype.itemsize for kind in types)


def _allocate(function: Lifted, count: int) -> list[np.ndarray]:
    needed = count * bytes_per_point(function)
    if hasattr(os, "sysconf"):
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > installed:
            raise ModelError(
                f"The values at {count:,} draws need {needed / 1e9:,.1f} GB, and this machine has "
                f"{installed / 1e9:,.1f} GB. Keep fewer draws, or begin the name of a large "
                "derived quantity with an underscore so that it is not recorded."
            )
    types: list[Any] = [variable.aval for variable in function.program.jaxpr.outvars]
    return [
        np.empty((count, *kind.shape), function.dtype if kind.dtype.kind == "f" else kind.dtype)
        for kind in types
    ]


def _run_compiled(function: Lifted, chunk: np.ndarray, size: int) -> list[np.ndarray]:
    padded = np.pad(chunk, ((0, size - len(chunk)), (0, 0)), mode="edge")
    with computing_in(function.dtype):
        values = compile_once(_over_rows, function, padded)(function, padded)
    return [np.asarray(value)[: len(chunk)] for value in values]


def _over_rows(function: Lifted, rows: jax.Array) -> list[jax.Array]:
    return jax.tree.leaves(jax.vmap(function)(rows))
