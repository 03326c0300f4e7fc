"""The Targets of many data sets, from one trace."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.data import Data
from bayesjax.models.explanations import evaluate_at
from bayesjax.models.precision import cast_data
from bayesjax.models.program import Trace

if TYPE_CHECKING:
    from bayesjax.models.target import Target

# If this many data sets fail to trace before any succeeds, the fault is the model's.
_FAILURES_TO_GIVE_UP = 8


def build_in_groups(batch: Data, build: Callable[[Data], "Target"]) -> list[Any]:
    """`build` for one data set of each group that shares a trace, and copies for the others."""
    results: list[Any] = [None] * batch.count_sets()
    for first, members in trace_groups(batch, lambda index: build(batch.select(index)), results):
        has_gaps = sets_with_gaps(first.trace, batch)
        for index in members:
            target = sibling(first, batch, index, first.points)
            results[index] = refuse_if_nan(target) if has_gaps[index] else target
    return results


def trace_groups(
    batch: Data, build: Callable[[int], Any], results: list[Any], keys: Callable = lambda built: ()
) -> list[tuple[Any, list[int]]]:
    """Each `build(index)`, with the sets that agree with it on untraced data and `keys(built)`.

    Sets that already have a result are left out, and one that fails to trace gets its error.
    """
    groups: list[tuple[Any, list[int]]] = []
    waiting = np.array([result is None for result in results])
    failures = []
    while waiting.any():
        index = int(waiting.argmax())
        try:
            built = build(index)
        except ModelError as error:
            results[index], waiting[index] = error, False
            failures.append(error)
            if not groups and (len(failures) == _FAILURES_TO_GIVE_UP or not waiting.any()):
                raise failures[0] from failures[0].__cause__
            continue
        if len(results) == 1:
            return [(built, [index])]
        alike = waiting.copy()
        for array in [*(batch.arrays[path] for path in built.trace.concrete), *keys(built)]:
            if array.ndim:
                alike &= (array == array[index]).reshape(len(array), -1).all(axis=1)
        alike[index] = True
        groups.append((built, np.flatnonzero(alike).tolist()))
        waiting &= ~alike
    return groups


def sibling(first: "Target", batch: Data, index: int, points: np.ndarray) -> "Target":
    """The Target of another data set in the group of `first`."""
    numbers = batch.select(index)
    constants = constants_for(first.trace, numbers, first.density.constants)
    return dataclasses.replace(
        first,
        density=dataclasses.replace(first.density, constants=tuple(constants)),
        points=points,
        numbers=numbers,
        data=first.joint.as_given(numbers.rebuild(numbers.arrays)),
    )


def constants_for(trace: Trace, numbers: Data, closed_over: Any = None) -> list[Any]:
    """The constants of `trace`, with other data of the same shapes."""
    paths: list[Any] = trace.labels
    return [
        constant if path is None else cast_data(numbers.arrays[path], trace.width)
        for path, constant in zip(paths, closed_over or trace.constants, strict=True)
    ]


def sets_with_gaps(trace: Trace, batch: Data) -> np.ndarray:
    """Which data sets hold NaN or an infinity in an array that the program may read."""
    gaps = np.zeros(batch.count_sets(), bool)
    for path, array in batch.arrays.items():
        if array.dtype.kind == "f" and (path in trace.labels or path in trace.concrete):
            gaps |= ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    return gaps


def refuse_if_nan(target: "Target") -> "Target | ModelError":
    """An error if the gaps in the data reach the density. A model may well step around them."""
    value, _ = evaluate_at(target, target.points[0])
    return ModelError(target.explain_bad_start(target.points[0])) if np.isnan(value) else target
