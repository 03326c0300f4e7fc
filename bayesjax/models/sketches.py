"""Tracing a Model's own functions afresh, and the library's code around them only once.

A sketch is all that those functions return, as a value that can be compared. Most of the cost of a
trace lies in the densities, checks and draws that follow from it, so equal sketches share those.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import lax

from bayesjax.distributions.base import Distribution
from bayesjax.distributions.scalar_sets import Constraint
from bayesjax.models.batches import constants_for
from bayesjax.models.data import Data
from bayesjax.models.fingerprints import Unshareable, describe_array
from bayesjax.models.graph import Factor, Node, walk
from bayesjax.models.observations import Masked, as_argument
from bayesjax.models.precision import computing_in
from bayesjax.models.program import Trace, trace_program
from bayesjax.models.tracing import drop_locals, trace_with_data

_CAPACITY = 128
# A kept trace holds a copy of the numbers that the model closes over.
_MOST_CLOSED_OVER = 2**16

_kept: dict[Hashable, tuple[Trace, Hashable]] = {}
_lock = threading.Lock()


def take_sketch(model: Any, numbers: Data, dtype: np.dtype) -> Hashable:
    """Of the model as it is now, on data of these shapes. None if one cannot be sure of it."""
    sketcher = _Sketcher(model.nodes)

    def method(*arguments: Any) -> Trace:
        return trace_program(*arguments, rules_matter=True)

    with computing_in(dtype):
        trace = trace_with_data(method, sketcher, numbers, 0.0, dtype, code=model)
    if sketcher.results is None or not trace.program.is_shared or _closes_over_much(trace):
        return None
    pairs = zip(trace.labels, trace.constants, strict=True)
    return (
        trace.program,
        sketcher.results,
        tuple(describe_array(value) if path is None else path for path, value in pairs),
        tuple(model.variables),
        tuple((n.name, n.parents, n.inputs, callable(n.definition)) for n in model.nodes.values()),
        tuple((path, array.shape, array.dtype) for path, array in numbers.arrays.items()),
        dtype,
    )


def trace_once(
    sketch: Hashable,
    name: Hashable,
    numbers: Data,
    make: Callable[[], Trace],
    is_current: Callable[[], bool] = lambda: True,
) -> Trace:
    """`make()`, or an earlier one's result with the constants of `numbers`.

    `name` must tell apart all that `make` reads besides the model's functions and the data.
    `is_current` says whether the model still has this sketch.
    """
    if sketch is None or name is None:
        return make()
    with _lock:
        found = _kept.pop((sketch, name), None)
    if found is not None and found[1] == _concrete_values(found[0], numbers):
        trace = replace(found[0], constants=constants_for(found[0], numbers))
    else:
        trace = make()
        if not trace.program.is_shared or _closes_over_much(trace) or not is_current():
            return trace
        found = _without_data(trace), _concrete_values(trace, numbers)
    with _lock:
        _kept[sketch, name] = found
        if len(_kept) > _CAPACITY:
            del _kept[next(iter(_kept))]
    return trace


def _concrete_values(trace: Trace, numbers: Data) -> Hashable:
    return tuple(describe_array(x) for path, x in numbers.arrays.items() if path in trace.concrete)


def _closes_over_much(trace: Trace) -> bool:
    pairs = zip(trace.labels, trace.constants, strict=True)
    return sum(np.size(value) for path, value in pairs if path is None) > _MOST_CLOSED_OVER


def _without_data(trace: Trace) -> Trace:
    pairs = zip(trace.labels, trace.constants, strict=True)
    constants = [value if path is None else None for path, value in pairs]
    return replace(trace, constants=constants, whole=trace.whole and _without_data(trace.whole))


class _Sketcher:
    """A function to trace. It returns what is traced in the results, and describes the rest."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self._nodes = nodes
        self.results: Hashable = None

    def __call__(self, data: Any, unknown: jax.Array) -> list[jax.Array]:
        traced: list[jax.Array] = []
        laws = {}

        def settle(node: Node, law: Distribution) -> Any:
            laws[node.name], given = law, data.get(node.name)
            if given is not None and not isinstance(given, Masked):
                return as_argument(law, given)
            # The negation makes each value a variable of its own.
            shape = law.shape if given is None else given.shape
            return as_argument(law, lax.broadcast(lax.neg(unknown), shape))

        try:
            values = walk(self._nodes, data, settle)
            self.results = _describe([laws, _of_interest(values.items()), list(data)], traced)
        except Exception as error:
            # A fault recurs in the next trace, which explains it.
            drop_locals(error)
            self.results = None
            return []
        return traced


def _of_interest(values: Iterable[tuple[str, Any]]) -> list[Any]:
    """A private value may be any object. The library reads only its shape and its arrays."""
    return [
        value
        if isinstance(value, Factor) or not name.startswith("_")
        else [
            getattr(value, "shape", ()),
            *(x for x in jax.tree.leaves(value) if isinstance(x, jax.Array)),
        ]
        for name, value in values
    ]


def _describe(value: Any, traced: list[jax.Array]) -> Any:
    if isinstance(value, jax.core.Tracer):
        traced.append(value)
        return jax.core.Tracer
    if isinstance(value, np.ndarray | np.generic | jax.Array | float):
        if np.size(value) > _MOST_CLOSED_OVER:
            raise Unshareable
        return type(value), describe_array(value)
    if isinstance(value, tuple | list | dict):
        entries = value.items() if isinstance(value, dict) else value
        return tuple(_describe(entry, traced) for entry in entries)
    if value is None or isinstance(value, str | int):
        return value
    # The methods of a user's subclass are their code too, and may read anything.
    is_ours = type(value).__module__.startswith("bayesjax.")
    if is_ours and isinstance(value, Distribution | Constraint | Factor):
        return type(value), _describe(vars(value), traced)
    raise Unshareable
