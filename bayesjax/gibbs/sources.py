"""Which elements of a variable each entry of a traced value reads, followed through operations.

Sources are integers with the axes (slot, *entry), and -1 in an empty slot. None stands for "any".
They may name too many elements, and never too few.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesjax.models.host import Step
from bayesjax.models.host_rules import ELEMENTWISE, RULES

Sources = np.ndarray | None

_MAX_SLOTS, _MAX_SORTED = 8, 64
_REARRANGING = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split")
_REARRANGING += ("unstack", "concatenate", "stack")  # type: ignore[assignment]
_INDEXING = ("gather", "dynamic_slice")


def moved_operands(step: Step) -> Sequence[int]:
    """The operands whose entries `step` only copies. Its other operands say where to."""
    if step.name in _REARRANGING:
        return range(len(step.inputs))
    if step.name == "select_n":
        return range(1, len(step.inputs))
    return (0,) if step.name in _INDEXING else (0, 2) if _fills_a_vector(step) else ()


def follow(step: Step, read: dict[int, Sources], known: list[Any]) -> list[Sources]:
    """The sources of the results. `read` has those of the operands that depend on the variable,
    and `known` the value of each operand that follows from the data alone."""
    sources = {place: found for place, found in read.items() if found is not None}
    if len(sources) < len(read):
        return [None] * len(step.outputs)
    moved = moved_operands(step)
    if moved and all(known[p] is not None for p in range(len(known)) if p not in moved):
        return _moved(step, sources, known, moved)
    shape, parts = getattr(step.output_type, "shape", ()), []
    for place, found in sources.items():
        part = _spread(step, place, found)
        if part is None:
            return [None] * len(step.outputs)
        part = part.reshape(part.shape + (1,) * (1 + len(shape) - part.ndim))
        parts.append(np.broadcast_to(part, (len(part), *shape)))
    return [parts[0] if len(parts) == 1 else _distinct(np.concat(parts))]


def _distinct(slots: np.ndarray) -> Sources:
    highest = slots.max(axis=0, keepdims=True, initial=-1)
    if ((slots == highest) | (slots < 0)).all():
        return highest
    if len(slots) > _MAX_SORTED:
        return None
    slots = np.sort(slots, axis=0)
    slots[1:][slots[1:] == slots[:-1]] = -1
    count = int((slots >= 0).sum(axis=0).max())
    return np.sort(slots, axis=0)[-count:] if count <= _MAX_SLOTS else None


def _fills_a_vector(step: Step) -> bool:
    if step.name != "scatter" or not step.params["unique_indices"]:
        return False
    into, indices, updates = (kind.shape for kind in step.input_types)
    is_by_entry = step.params["dimension_numbers"].inserted_window_dims == (0,)
    return is_by_entry and len(into) == len(updates) == 1 and indices == (*updates, 1)


def _moved(
    step: Step, sources: dict[int, np.ndarray], known: list[Any], moved: Sequence[int]
) -> list[Sources]:
    count, operands = max(map(len, sources.values())), list(known)
    for place in moved:
        operands[place] = np.full((count, *step.input_types[place].shape), -1, np.int32)
        if place in sources:
            operands[place][: len(sources[place])] = sources[place]
    try:
        if step.name == "scatter":
            into, indices, updates = operands
            if (indices < 0).any():
                raise NotImplementedError
            into[:, indices[0, :, 0]] = updates
            return [into]
        results = RULES[step.name](step, *operands)
    except (NotImplementedError, IndexError):
        return [None] * len(step.outputs)
    return [_distinct(part) for part in (results if isinstance(results, list) else [results])]


def _mixed(sources: np.ndarray, axes: Sequence[int]) -> Sources:
    """The sources once the entries along `axes` are combined. Those axes keep a length of 1."""
    axes = [axis % (sources.ndim - 1) + 1 for axis in axes]
    kept = [1 if axis in axes else sources.shape[axis] for axis in range(1, sources.ndim)]
    count = len(sources) * math.prod(sources.shape[axis] for axis in axes)
    return _distinct(np.moveaxis(sources, axes, range(1, len(axes) + 1)).reshape(count, *kept))


def _spread(step: Step, place: int, sources: np.ndarray) -> Sources:
    """One operand's share of the sources of the result, in a shape that broadcasts to it."""
    name, params = step.name, step.params
    if name in ELEMENTWISE or (name == "dynamic_slice" and place):
        return sources
    if name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"):
        return _mixed(sources, [params["axis"]])
    if name == "cholesky" or (name == "triangular_solve" and not place):
        return _mixed(sources, [-2, -1])
    if name == "triangular_solve":
        return _mixed(sources, [-2 if params["left_side"] else -1])
    if name in RULES and name.startswith(("reduce_", "argm")):
        mixed = _mixed(sources, params["axes"])
        return None if mixed is None else mixed.reshape(len(mixed), *step.output_type.shape)
    if name == "gather" and place:
        mixed = _mixed(sources, [-1])
        offsets = tuple(axis + 1 for axis in params["dimension_numbers"].offset_dims)
        return None if mixed is None else np.expand_dims(mixed[..., 0], offsets)
    return _of_product(step, place, sources) if name == "dot_general" else None


def _of_product(step: Step, place: int, sources: np.ndarray) -> Sources:
    summed, paired = (list(axes[place]) for axes in step.params["dimension_numbers"])
    mixed = _mixed(sources, summed)
    if mixed is None:
        return None
    free = [axis for axis in range(sources.ndim - 1) if axis not in summed + paired]
    outer, own = ([sources.shape[axis + 1] for axis in axes] for axes in (paired, free))
    others = [1] * (len(step.output_type.shape) - len(outer) - len(own))
    ordered = mixed.transpose(0, *(axis + 1 for axis in paired + free + summed))
    return ordered.reshape(len(mixed), *outer, *(others + own if place else own + others))
