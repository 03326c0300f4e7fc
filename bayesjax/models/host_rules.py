"""JAX's common operations in NumPy, on arrays with a leading batch axis."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

_BY_NAME = "abs ceil cos cosh exp exp2 expm1 floor log log1p sign sin sinh sqrt square tan tanh"
_BY_NAME += " acos asin atan acosh asinh atanh atan2 cbrt add pow nextafter"
_RENAMED = {
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "rem": "fmod",
    "add_any": "add",
    "max": "maximum",
    "min": "minimum",
    "is_finite": "isfinite",
    "not": "invert",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_SPECIAL = {"lgamma": "gammaln", "digamma": "digamma", "erf": "erf", "erfc": "erfc"}
_SPECIAL |= {"erf_inv": "erfinv", "igamma": "gammainc", "igammac": "gammaincc"}
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min}
_REDUCTIONS |= {"and": np.all, "or": np.any}


def _aligned(operands: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    rank = max(operand.ndim for operand in operands)
    return [x if x.ndim == rank else x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in operands]


def _elementwise(function: Callable) -> Callable:
    return lambda step, *operands: function(*_aligned(operands))


def _special(name: str, *operands: np.ndarray) -> np.ndarray:
    from scipy import special

    return getattr(special, name)(*operands)


def _shifted(axes: Any) -> tuple[int, ...]:
    return tuple(int(axis) + 1 for axis in axes)


def _reduction(function: Callable) -> Callable:
    def rule(step: Any, x: np.ndarray) -> np.ndarray:
        if not x.size and function in (np.max, np.min):
            raise NotImplementedError
        return function(x, axis=_shifted(step.params["axes"]))

    return rule


def _cumulative(function: Callable) -> Callable:
    def rule(step: Any, x: np.ndarray) -> np.ndarray:
        axis = step.params["axis"] + 1
        if step.params["reverse"]:
            return np.flip(function(np.flip(x, axis), axis), axis)
        return function(x, axis)

    return rule


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if which.dtype == bool:
        return np.where(which, cases[-1], cases[0])
    return np.choose(which, cases, mode="clip")


def _round(step: Any, x: np.ndarray) -> np.ndarray:
    to_even = np.rint(x)
    if int(step.params["rounding_method"]) == 1:
        return to_even
    return np.where(np.abs(x - to_even) == 0.5, x + np.copysign(0.5, x), to_even)


def _same(step: Any, x: np.ndarray) -> np.ndarray:
    return x


def _reshape(step: Any, x: np.ndarray) -> np.ndarray:
    if step.name == "reshape" and step.params["dimensions"] is not None:
        x = x.transpose(0, *_shifted(step.params["dimensions"]))
    return x.reshape(len(x), *step.output_type.shape)


def _spread(x: np.ndarray, axes: Any, shape: tuple[int, ...]) -> np.ndarray:
    sizes = [1] * len(shape)
    for axis, size in zip(axes, x.shape[1:], strict=True):
        sizes[axis] = size
    return np.broadcast_to(x.reshape(len(x), *sizes), (len(x), *shape))


def _iota(step: Any) -> np.ndarray:
    shape, axis = step.output_type.shape, step.params["dimension"]
    return _spread(np.arange(shape[axis])[None], [axis], shape)


def _slice(step: Any, x: np.ndarray) -> np.ndarray:
    strides = step.params["strides"] or [1] * (x.ndim - 1)
    return x[:, *map(slice, step.params["start_indices"], step.params["limit_indices"], strides)]


def _split(step: Any, x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, np.cumsum(step.params["sizes"])[:-1], step.params["axis"] + 1)


def _same_batch(operands: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    count = max(map(len, operands))
    return [np.broadcast_to(x, (count, *x.shape[1:])) for x in operands]


def _dot(step: Any, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    summed, paired = step.params["dimension_numbers"]
    stacks = []
    for side, x in enumerate((left, right)):
        inner, outer = _shifted(summed[side]), _shifted(paired[side])
        free = [axis for axis in range(1, x.ndim) if axis not in inner + outer]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (outer, free, inner)]
        stacks.append(x.transpose(0, *outer, *free, *inner).reshape(len(x), *sizes))
    left, right = stacks
    if len(left) == left.shape[1] == 1:
        # One large product is much faster than many small ones.
        product = np.tensordot(right[:, 0], left[0, 0], (2, 1)).mT
    else:
        product = left @ right.mT
    return product.reshape(len(product), *step.output_type.shape)


def _dynamic_slice(step: Any, x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    for axis, (start, size) in enumerate(zip(starts, step.params["slice_sizes"], strict=True), 1):
        places = np.clip(start, 0, x.shape[axis] - size)[:, None] + np.arange(size)
        shape = [len(places)] + [size if other == axis else 1 for other in range(1, x.ndim)]
        x = np.take_along_axis(x, places.reshape(shape), axis)
    return x


def gather_limits(step: Any) -> np.ndarray:
    """The largest start that each column of a gather's indices may hold."""
    axes = list(step.params["dimension_numbers"].start_index_map)
    return np.subtract(step.input_types[0].shape, step.params["slice_sizes"])[axes]


def _gather(step: Any, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    numbers, shape = step.params["dimension_numbers"], step.output_type.shape
    starts = np.clip(indices, 0, gather_limits(step))
    if step.params["mode"].name == "FILL_OR_DROP" and (starts != indices).any():
        raise NotImplementedError

    def counter(axis: int) -> np.ndarray:
        return np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))

    index_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    paired = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    places: list[Any] = [0] * (x.ndim - 1)
    for column, axis in enumerate(numbers.start_index_map):
        places[axis] = np.expand_dims(starts[..., column], _shifted(numbers.offset_dims))
    offsets = iter(numbers.offset_dims)
    for axis in range(x.ndim - 1):
        if axis in paired:
            places[axis] = counter(index_axes[paired[axis]])
        elif axis not in numbers.collapsed_slice_dims:
            places[axis] = places[axis] + counter(next(offsets))
    result = x[np.arange(len(x)).reshape(-1, *[1] * len(shape)), *places]
    return np.broadcast_to(result, (len(result), *shape))


RULES: dict[str, Callable] = {
    **{name: _elementwise(getattr(np, name)) for name in _BY_NAME.split()},
    **{name: _elementwise(getattr(np, other)) for name, other in _RENAMED.items()},
    **{name: _elementwise(functools.partial(_special, other)) for name, other in _SPECIAL.items()},
    **{f"reduce_{name}": _reduction(function) for name, function in _REDUCTIONS.items()},
    **dict.fromkeys(("convert_element_type", "copy", "stop_gradient"), _same),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "div": _elementwise(_divide),
    "rsqrt": _elementwise(lambda x: 1 / np.sqrt(x)),
    "logistic": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "clamp": _elementwise(lambda low, x, high: np.clip(x, low, high)),
    "select_n": _elementwise(_select),
    "integer_pow": lambda step, x: x ** step.params["y"],
    "round": _round,
    "argmax": lambda step, x: np.argmax(x, step.params["axes"][0] + 1),
    "argmin": lambda step, x: np.argmin(x, step.params["axes"][0] + 1),
    "cumsum": _cumulative(np.cumsum),
    "cumprod": _cumulative(np.cumprod),
    "broadcast_in_dim": lambda step, x: _spread(
        x, step.params["broadcast_dimensions"], step.output_type.shape
    ),
    "iota": _iota,
    "transpose": lambda step, x: x.transpose(0, *_shifted(step.params["permutation"])),
    "rev": lambda step, x: np.flip(x, _shifted(step.params["dimensions"])),
    "slice": _slice,
    "split": _split,
    "unstack": lambda step, x: list(np.moveaxis(x, step.params["axis"] + 1, 0)),
    "concatenate": lambda step, *xs: np.concat(_same_batch(xs), axis=step.params["dimension"] + 1),
    "stack": lambda step, *xs: np.stack(_same_batch(xs), step.params["axis"] + 1),
    "dot_general": _dot,
    "cholesky": lambda step, x: np.linalg.cholesky(x),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
}

_OTHERS = "div rsqrt logistic clamp select_n integer_pow round copy stop_gradient"
ELEMENTWISE = {*_BY_NAME.split(), *_RENAMED, *_SPECIAL, *_OTHERS.split(), "convert_element_type"}
