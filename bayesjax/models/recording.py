"""A function of one point, over any number of points, in bounded memory."""

import math
import os
from typing import Any

import jax
import numpy as np

from bayesjax.cores import thread_pool
from bayesjax.errors import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.host import shared, tape_of
from bayesjax.models.lifted import Lifted
from bayesjax.models.precision import computing_in

# A chunk should fit a cache, but hold enough rows to outweigh NumPy's calls.
_ENTRIES_PER_CHUNK, _LEAST_NUMPY_ROWS, _MOST_ENTRIES = 2**19, 16, 2**21
_MOST_COMPILED_ROWS, _FUSION = 1024, 32
# Past this many entries in all, XLA's fused loops repay their compile.
_MOST_NUMPY_ENTRIES = 1e8


def map_points(function: Lifted, x: np.ndarray) -> Any:
    """`function` at each of the points (..., dimension), as a pytree of NumPy arrays.

    NumPy runs it where it can. Otherwise one program is compiled, whatever the number of points.
    """
    rows = x.reshape(-1, x.shape[-1]).astype(function.width, copy=False)
    results = _allocate(function, len(rows))
    if not _fill_in_numpy(function, rows, results):
        _fill_compiled(function, rows, results)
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


def _fill_in_numpy(function: Lifted, rows: np.ndarray, results: list[np.ndarray]) -> bool:
    """Whether NumPy was the one to do it."""
    tape, constants = tape_of(function.program), list(map(shared, function.constants))
    if len(rows) and not (tape.is_complete and tape.entries * len(rows) <= _MOST_NUMPY_ENTRIES):
        return False
    least = min(_LEAST_NUMPY_ROWS, _MOST_ENTRIES // tape.entries)
    size = max(1, least, _ENTRIES_PER_CHUNK // tape.entries)
    for start in range(0, len(rows), size):
        values = tape.run([*constants, rows[start : start + size]])
        if any(value is None for value in values):
            return False
        for result, value in zip(results, values, strict=True):
            result[start : start + size] = value
    return True


def _fill_compiled(function: Lifted, rows: np.ndarray, results: list[np.ndarray]) -> None:
    # XLA fuses most intermediate arrays away, so the results are what must fit a cache.
    by_results = _ENTRIES_PER_CHUNK * 8 // max(bytes_per_point(function), 1)
    by_memory = _FUSION * _MOST_ENTRIES // tape_of(function.program).entries
    size = max(1, min(by_results, by_memory, _MOST_COMPILED_ROWS))
    with computing_in(function.dtype):
        program = compile_once(_over_rows, function, np.resize(rows, (size, rows.shape[1])))

    def fill(start: int) -> None:
        chunk = rows[start : start + size]
        with computing_in(function.dtype):
            values = program(function, np.resize(chunk, (size, chunk.shape[1])))
        for result, value in zip(results, values, strict=True):
            result[start : start + size] = np.asarray(value)[: len(chunk)]

    with thread_pool() as pool:
        # The user's callbacks need not be safe on threads.
        run = pool.map if pool and function.program.is_shared else map
        list(run(fill, range(0, len(rows), size)))


def _over_rows(function: Lifted, rows: jax.Array) -> list[jax.Array]:
    return jax.tree.leaves(jax.vmap(function)(rows))
