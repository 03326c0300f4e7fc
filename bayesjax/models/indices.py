"""Finding indices that lie out of range, which JAX would clamp without a word."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.arrays import is_key
from bayesjax.errors import ModelError
from bayesjax.models.data import data_name
from bayesjax.models.host import Step, Tape, shared, tape_of
from bayesjax.models.host_rules import gather_limits
from bayesjax.models.program import Trace, trace_program
from bayesjax.trees import Path, entry_name

_IF_NEGATIVE = (
    "pandas codes a missing category as -1: drop those rows, or give them a code of their own. If "
    "counting from the end is meant, add the length."
)
_IF_TOO_LARGE = (
    "Subtract 1 from indices made for R, Stan or JAGS, or make the array longer. If clamping is "
    'meant, write array.at[index].get(mode="clip").'
)
_CARRYING = ("convert_element_type", "broadcast_in_dim", "reshape")
_COMPARISONS = ("le", "gt", "ge", "eq", "ne")
_indexed_lengths: weakref.WeakKeyDictionary[Tape, dict[int, int | None]] = (
    weakref.WeakKeyDictionary()
)


def index_faults(
    tape: Tape, inputs: list[Any], paths: Callable[[], list], count: int
) -> list[str | None]:
    """For each of a batch, its first bad index. `paths()` are those of the leading inputs."""
    has_indices = any(step.name in ("gather", "dynamic_slice") for step in tape.steps)
    found = _find(tape, inputs, count) if has_indices else {}
    faults: list[str | None] = [None] * count
    if not found:
        return faults
    sources: dict[int, Any] = {}
    for position, path in enumerate(paths()):
        if inputs[position] is not None and inputs[position].dtype.kind in "iu":
            without = _find(tape, [*inputs[:position], None, *inputs[position + 1 :]], count)
            for index in found:
                if without.get(index) != found[index]:
                    sources.setdefault(index, (path, inputs[position]))
    for index, (value, size) in found.items():
        origin = _origin(sources.get(index), index, value)
        faults[index] = (
            f"The model reads entry {value} of an axis of length {size}{origin}. "
            f"Indices run from 0 to {size - 1}: subtract 1 from those made for R, Stan or JAGS, or "
            'make the array longer. If clamping is meant, write array.at[index].get(mode="clip").'
        )
    return faults


def stray_label_faults(trace: Trace, data: dict[Path, np.ndarray]) -> Iterator[str]:
    """Vectors of labels that point outside what they index.

    A comparison or a mask may guard a deliberate -1, so labels that have one are let be.
    Closed-over ones may be the model's own, and so may count from the end.
    """
    paths: list[Any] = trace.labels
    for position, (path, constant) in enumerate(zip(paths, trace.constants, strict=True)):
        if constant.ndim != 1 or not _is_integer(constant):
            continue
        if (size := _indexed_length(tape_of(trace.program), position)) is None:
            continue
        labels = np.asarray(constant) if path is None else data[path]
        if path is None:
            path = matching_key({name: data[name] for name in trace.concrete}, labels)
        is_stray = (labels < (-size if path is None else 0)) | (labels >= size)
        if is_stray.any() and not _has_mask(trace, data, is_stray):
            first = int(is_stray.argmax())
            yield (
                f"{'A closed-over index' if path is None else data_name(path)} is {labels[first]} "
                f"at index [{first}] ({is_stray.sum()} of {labels.size} entries fail), and picks "
                f"from an axis that runs from 0 to {size - 1}, so JAX would quietly read another "
                f"entry. {_IF_NEGATIVE if labels[first] < 0 else _IF_TOO_LARGE}"
            )


def _has_mask(trace: Trace, data: dict[Path, np.ndarray], is_stray: np.ndarray) -> bool:
    """Whether an input marks just these entries, other than for JAX's own wrapping."""
    steps = tape_of(trace.program).steps
    wrapping = {s.inputs[0] for s in steps if s.name == "select_n" and _is_integer(s.output_type)}
    paths: list[Any] = trace.labels
    for position, (path, constant) in enumerate(zip(paths, trace.constants, strict=True)):
        if position not in wrapping and constant.size == is_stray.size and not is_key(constant):
            mask = np.ravel(constant if path is None else data[path])
            if np.array_equal(mask, is_stray) or np.array_equal(mask, ~is_stray):
                return True
    return False


def _is_integer(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer)


def _indexed_length(tape: Tape, number: int) -> int | None:
    known = _indexed_lengths.setdefault(tape, {})
    if number not in known:
        known[number] = _find_indexed_length(tape, number)
    return known[number]


def _find_indexed_length(tape: Tape, number: int) -> int | None:
    """The shortest axis that input `number` indexes, or None if it may be guarded.

    JAX reads `a[i]` as a gather at `select(i < 0, i + len(a), i)`.
    """
    uses: Counter[str] = Counter()
    carriers, sizes = {number}, []
    wrapped: set[int] = set()
    for step in tape.steps:
        if not carriers.isdisjoint(step.inputs):
            uses[step.name] += 1
            if step.name == "convert_element_type" and _is_integer(step.output_type):
                carriers.update(step.outputs)
            elif step.name == "select_n":
                wrapped.update(step.outputs)
        elif step.name in _CARRYING and not wrapped.isdisjoint(step.inputs):
            wrapped.update(step.outputs)
        elif step.name == "gather" and step.inputs[1] in wrapped:
            axes = step.params["dimension_numbers"].start_index_map
            if len(axes) == 1 and not _is_deliberate(step.params):
                sizes.append(step.input_types[0].shape[axes[0]])
    is_guarded = uses["lt"] > uses["select_n"] or any(uses[name] for name in _COMPARISONS)
    return None if is_guarded else min(sizes, default=None)


def require_valid_indices(function: Callable, arguments: dict[str, Any]) -> None:
    """Raise if `function(arguments)` reads past an end by one of its NumPy integer arguments."""
    known = {
        n: x for n, x in arguments.items() if isinstance(x, np.ndarray) and x.dtype.kind in "iu"
    }
    if not known:
        return
    shapes = {
        name: jax.ShapeDtypeStruct(x.shape, x.dtype)
        for name, x in arguments.items()
        if isinstance(x, jax.Array)
    }

    def results(_: Any, traced: dict[str, Any]) -> list[jax.Array]:
        leaves = jax.tree.leaves(function(arguments | traced))
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    try:
        trace = trace_program(results, {}, shapes)
    except Exception:
        return  # The call itself will show any real fault.

    def paths() -> list[Any]:
        return [matching_key({(n,): x for n, x in known.items()}, c) for c in trace.constants]

    inputs = [*map(shared, trace.constants), *[None] * len(shapes)]
    if fault := index_faults(tape_of(trace.program), inputs, paths, 1)[0]:
        raise ModelError(fault)


def matching_key(arrays: dict[Any, np.ndarray], constant: Any) -> Any:
    """The key of the array that a trace took in as `constant`, or None."""
    return next((key for key, array in arrays.items() if np.array_equal(array, constant)), None)


def _origin(source: Any, index: int, value: int) -> str:
    if source is None:
        return ""
    path, batch = source
    if path is None:
        return ", by a closed-over index"
    places = np.argwhere(batch[index % len(batch)] == value)
    place = f" at index {entry_name('', places[0])}" if places.size else ""
    return f", by {data_name(path)}{place}"


def _find(tape: Tape, inputs: list[Any], count: int) -> dict[int, tuple[int, int]]:
    found: dict[int, tuple[int, int]] = {}

    def watch(step: Step, operands: list[Any]) -> None:
        for starts, limit, size in _starts(step, operands):
            rows = starts.reshape(len(starts), -1)
            outside = (rows < 0) | (rows > limit)
            for index in np.flatnonzero(np.broadcast_to(outside.any(axis=1), count)).tolist():
                value = int(rows[index % len(rows)][outside[index % len(rows)]][0])
                # JAX has already added the length to a negative index.
                found.setdefault(index, (value - size if value < 0 else value, size))

    tape.run(inputs, watch=watch)
    return found


def _starts(step: Step, operands: list[Any]) -> list[tuple[np.ndarray, int, int]]:
    """The known indices of a step, each with its largest valid value and its axis's length."""
    if step.name == "dynamic_slice":
        axes = zip(operands[1:], step.input_types[0].shape, step.params["slice_sizes"], strict=True)
        return [(at, size - 1, size) for at, size, width in axes if at is not None and width == 1]
    if step.name != "gather" or operands[1] is None or _is_deliberate(step.params):
        return []
    columns = zip(
        step.params["dimension_numbers"].start_index_map, gather_limits(step), strict=True
    )
    return [
        (operands[1][..., column], limit, step.input_types[0].shape[axis])
        for column, (axis, limit) in enumerate(columns)
    ]


def _is_deliberate(params: dict[str, Any]) -> bool:
    """Whether the user asked for clipping, or chose a value to fill with."""
    fill = params["fill_value"]
    has_fill = params["mode"].name == "FILL_OR_DROP" and fill is not None and abs(fill) < 2**31
    return params["mode"].name == "CLIP" or has_fill
