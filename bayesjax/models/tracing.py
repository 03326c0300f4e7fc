"""Tracing the user's code, with as much of the data as possible traced."""

import contextlib
import dataclasses
import os
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import is_floating
from bayesjax.errors import ModelError
from bayesjax.models.data import Data
from bayesjax.models.failures import VariableFailure, explain_failure, not_differentiable
from bayesjax.models.precision import cast_data, is_width_clash, trace_at_best_width
from bayesjax.models.program import Trace, trace_jaxpr
from bayesjax.trees import Path

Paths = frozenset[Path]

_LIBRARIES = (os.path.dirname(__file__), os.path.dirname(jax.__file__))

# The data that each piece of code last needed as concrete values. It only saves a search.
_concrete_before: weakref.WeakKeyDictionary[Any, Paths] = weakref.WeakKeyDictionary()


def trace_with_data(
    method: Callable,
    function: Callable,
    data: Data,
    example: Any,
    dtype: np.dtype,
    *,
    code: Any = None,
    concrete: Paths = frozenset(),
    parameters: Sequence[Path] = (),
) -> Trace:
    """The program of `function(data, x)` for a pytree `x` with the shapes of `example`.

    `method` is `trace_program` or one like it. `code` is any object that stands for the user's
    code from one call to the next. Without it, the first guess of the data that cannot be traced
    is `concrete`. `parameters` serve error messages.
    """
    guess = concrete if code is None else _concrete_before.get(code, concrete)

    def attempt(width: np.dtype) -> Trace:
        nonlocal guess
        trace = _Tracing(function, data, example, width).run(method, guess)
        guess = trace.concrete
        return trace

    try:
        trace = trace_at_best_width(attempt, dtype)
    except ModelError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, VariableFailure) else error
        raise ModelError(explain_failure(error, list(parameters), data)) from cause
    if code is not None:
        _concrete_before[code] = trace.concrete
    return trace


class _Tracing:
    """One function at one float width.

    A size, a mask or an argument of NumPy must be concrete. Nothing says beforehand which data
    are used so, and so they are found by trial. Concrete arrays still end up as arguments.
    """

    def __init__(self, function: Callable, data: Data, example: Any, width: np.dtype) -> None:
        self.function = function
        self.data = data
        self.width = width
        self.arrays = {path: cast_data(array, width) for path, array in data.arrays.items()}
        self.x = jax.tree.map(lambda leaf: _abstract(leaf, width), example)

    def run(self, method: Callable, concrete: Paths) -> Trace:
        trace = self._try(method, concrete)
        # The value alone is quick to try and shows the user's own faults. The gradient can need
        # more, such as the bounds of a `fori_loop`.
        for probe in (trace_jaxpr, method):
            if isinstance(trace, Trace):
                break
            found = self._find_concrete(probe)
            if isinstance(found, frozenset):
                concrete = found
                trace = self._try(method, found)
            elif probe is trace_jaxpr:
                raise found
        if isinstance(trace, Exception):
            raise ModelError(not_differentiable(trace)) from trace
        concrete = concrete.intersection(self.arrays)
        return dataclasses.replace(trace, concrete=concrete, width=self.width)

    def _try(self, trace: Callable, concrete: Paths) -> Any:
        """The result of a trace, or its error if other concrete data might avoid that."""
        traced = {path: array for path, array in self.arrays.items() if path not in concrete}
        try:
            return trace(self._call, traced, self.x)
        except Exception as error:
            drop_locals(error)
            if isinstance(error, ModelError) or is_width_clash(error):
                raise
            return error

    def _call(self, traced: dict[Path, Any], x: Any) -> Any:
        values = {
            path: traced[path] if path in traced else _concrete_value(array)
            for path, array in self.arrays.items()
        }
        return self.function(self.data.rebuild(values), x)

    def _find_concrete(self, probe: Callable) -> Paths | Exception:
        """The fewest data that `probe` needs concrete, or its error if none would help."""
        scalars = [path for path, array in self.arrays.items() if not array.ndim]
        masks = [path for path, array in self.arrays.items() if array.dtype == bool]
        integers = [path for path, array in self.arrays.items() if array.dtype.kind == "i"]
        stages = [[], scalars, scalars + masks, scalars + masks + integers, list(self.arrays)]
        errors: list[Exception] = []
        for concrete in dict.fromkeys(map(frozenset, stages)):
            outcome = self._try(probe, concrete)
            if not isinstance(outcome, Exception):
                errors.clear()  # they refer back to this frame, and keep their traces cached
                return self._release(probe, concrete, [p for p in self.arrays if p in concrete])
            errors.append(outcome)
        # The attempt that came furthest met the user's real fault.
        return max(reversed(errors), key=_progress)

    def _release(self, probe: Callable, concrete: Paths, group: list[Path]) -> Paths:
        """`concrete` without the members of `group` that can be traced after all."""
        rest = concrete.difference(group)
        if not group or (rest and not isinstance(self._try(probe, rest), Exception)):
            return rest
        if len(group) == 1:
            return concrete
        half = len(group) // 2
        return self._release(probe, self._release(probe, concrete, group[:half]), group[half:])


def _concrete_value(array: np.ndarray) -> Any:
    return array.copy() if array.ndim else array.item()


def _abstract(example: Any, width: np.dtype) -> jax.ShapeDtypeStruct:
    leaf = example if hasattr(example, "dtype") else np.asarray(example)
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(leaf.shape, width if is_floating(leaf) else dtype)


def _progress(error: Any) -> tuple[int, int]:
    """The variable of a `Model`, and the line of the user's function, at which `error` arose."""
    position = 0
    if isinstance(error, VariableFailure):
        position, error = error.position, error.__cause__
    frames = traceback.walk_tb(error.__traceback__)
    lines = (line for frame, line in frames if not frame.f_code.co_filename.startswith(_LIBRARIES))
    return position, next(lines, 0)


def drop_locals(error: Exception) -> None:
    """Free the failed trace, whose views of the user's arrays would spoil the next one."""
    cause: BaseException | None = error
    while cause is not None:
        for innermost, _ in traceback.walk_tb(cause.__traceback__):
            # JAX's frames are callers that the traceback omits. A running frame ends the climb.
            with contextlib.suppress(RuntimeError):
                for frame, _ in list(traceback.walk_stack(innermost)):
                    frame.clear()
        cause = cause.__cause__ or cause.__context__
