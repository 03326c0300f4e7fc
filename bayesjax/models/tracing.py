"""Tracing a user's log density and its gradient, with as much of the data as possible traced."""

import contextlib
import functools
import operator
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.data import Data
from bayesjax.models.failures import as_scalar, check_signature, explain_failure, not_differentiable
from bayesjax.models.gradients import trace_value_and_grad
from bayesjax.models.layout import Layout
from bayesjax.models.precision import cast_data, is_width_clash, trace_at_best_width
from bayesjax.models.program import Trace, trace_jaxpr
from bayesjax.models.trees import Path

Paths = frozenset[Path]

# The data that each piece of code last needed as concrete values. It only saves a search.
_concrete_before: weakref.WeakKeyDictionary[Any, Paths] = weakref.WeakKeyDictionary()


def trace_density(logdensity: Callable, layout: Layout, data: Data, dtype: np.dtype) -> Trace:
    """The program for the log density and gradient of the unconstrained vector."""
    if isinstance(logdensity, jax.stages.Wrapped):
        # A `jit` around it all would only freeze what the function closes over.
        logdensity = getattr(logdensity, "__wrapped__", logdensity)
    check_signature(logdensity, data.is_given)
    try:
        return trace_at_best_width(
            lambda width: _Tracing(logdensity, layout, data, width).run(), dtype
        )
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(explain_failure(error, layout, data)) from error


class _Tracing:
    """One density at one float width.

    A size, a mask or an argument of NumPy must be concrete. Nothing says beforehand which data
    are used so, and so they are found by trial. Concrete arrays still end up as arguments.
    """

    def __init__(self, logdensity: Callable, layout: Layout, data: Data, width: np.dtype) -> None:
        self.logdensity = logdensity
        self.layout = layout
        self.data = data
        self.arrays = {path: cast_data(array, width) for path, array in data.arrays.items()}
        self.x = jax.ShapeDtypeStruct((layout.dimension,), width)

    def run(self) -> Trace:
        function = getattr(self.logdensity, "func", self.logdensity)
        code = getattr(function, "__code__", type(function))
        trace = self._try(trace_value_and_grad, _concrete_before.get(code, frozenset()))
        # The value alone is quick to try and shows the user's own faults. The gradient can need
        # more, such as the bounds of a `fori_loop`.
        for probe in (trace_jaxpr, trace_value_and_grad):
            if isinstance(trace, Trace):
                return trace
            found = self._find_concrete(probe)
            if isinstance(found, frozenset):
                _concrete_before[code] = found
                trace = self._try(trace_value_and_grad, found)
            elif probe is trace_jaxpr:
                raise found
        if isinstance(trace, Exception):
            raise ModelError(not_differentiable(trace)) from trace
        return trace

    def _try(self, trace: Callable, concrete: Paths) -> Any:
        """The result of a trace, or its error if other concrete data might avoid that."""
        traced = {path: array for path, array in self.arrays.items() if path not in concrete}
        try:
            return trace(self._log_density, traced, self.x)
        except Exception as error:
            _drop_locals(error)
            if isinstance(error, ModelError) or is_width_clash(error):
                raise
            return error

    def _log_density(self, traced: dict[Path, Any], x: jax.Array) -> jax.Array:
        parts = self.layout.split(x)
        arguments = [self.layout.constrain(parts)]
        if self.data.is_given:
            values = {
                path: traced[path] if path in traced else _concrete_value(array)
                for path, array in self.arrays.items()
            }
            arguments.append(self.data.rebuild(values))
        value = jnp.asarray(as_scalar(self.logdensity(*arguments)), x.dtype)
        return functools.reduce(operator.add, self.layout.log_jacobians(parts), value)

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
        return max(reversed(errors), key=_lines_reached)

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


def _lines_reached(error: Exception) -> int:
    """The line of the user's function at which `error` arose."""
    frames = list(traceback.walk_tb(error.__traceback__))
    codes = [frame.f_code for frame, _ in frames]
    ours = _Tracing._log_density.__code__
    return frames[codes.index(ours) + 1][1] if ours in codes[:-1] else 0


def _drop_locals(error: Exception) -> None:
    """Free the failed trace, whose views of the user's arrays would spoil the next one."""
    cause: BaseException | None = error
    while cause is not None:
        for innermost, _ in traceback.walk_tb(cause.__traceback__):
            # JAX's frames are callers that the traceback omits. A running frame ends the climb.
            with contextlib.suppress(RuntimeError):
                for frame, _ in list(traceback.walk_stack(innermost)):
                    frame.clear()
        cause = cause.__cause__ or cause.__context__
