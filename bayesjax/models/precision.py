"""Float widths: computing in the one asked for, whatever JAX's global flag says.

JAX converts a NumPy array once, to the width then in force, and hands out that same view for as
long as any trace holds it. So a caller's float32 `jit` can spoil our float64 trace of the same
array, and ours can break their next call. Only clearing JAX's caches releases a view that they
hold. That costs the caller a recompile, so it is done only when a view is seen to be held.
"""

import contextlib
import gc
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from bayesjax.arrays import is_floating
from bayesjax.errors import ModelError
from bayesjax.models.program import Trace

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

NARROWED_NOTE = (
    "The log density was computed in float32, because it mixes float widths where JAX needs "
    "one, as in the carry of a `scan` or the branches of a `cond`. For float64, pass its arrays "
    "in `data` as NumPy arrays and drop any explicit 32-bit dtype."
)

_PINNED_VIEW = (
    "The log density closes over a NumPy array that JAX still holds at another float width, as "
    "it does after a `jit` that failed. Pass the array in `data`, or replace it by its .copy()."
)

# Rounding matters once the grid of floats is this share of a posterior standard deviation.
_COARSE = 0.25
# Data that spread over fewer grid steps than this have lost their detail.
_FEW_STEPS = 20
# Noise of this size in the log density starts to distort the accept step.
_NOISY_LOG_DENSITY = 0.1

_callers_width: ContextVar[np.dtype | None] = ContextVar("callers_width", default=None)


@contextlib.contextmanager
def computing_in(dtype: DTypeLike) -> Iterator[None]:
    """Make `dtype` JAX's float width in this thread, with no TF32 in float32 matrix products."""
    width = float_width(dtype)
    outermost = _callers_width.get()
    with contextlib.ExitStack() as stack:
        if outermost is None:
            stack.callback(_callers_width.reset, _callers_width.set(_current_width()))
        stack.enter_context(jax.enable_x64(width == FLOAT64))
        # A CPU has no TF32, and asking it for precision takes a slower path.
        if width == FLOAT32 and jax.default_backend() != "cpu":
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


def float_width(dtype: DTypeLike) -> np.dtype:
    """`dtype` as NumPy's float32 or float64."""
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (FLOAT32, FLOAT64):
            return np.dtype(dtype)
    raise ModelError(f"`dtype` is {dtype!r}. Use np.float64 or np.float32.")


def require_width(dtype: np.dtype) -> None:
    """Raise if JAX would now round values of `dtype`."""
    if dtype.itemsize > _current_width().itemsize:
        raise ModelError(
            "This density computes in float64, which JAX has switched off here. Call it, and any "
            "kernel that holds it, inside `with jax.enable_x64(True):`, or fit with "
            "dtype=np.float32."
        )


def cast_data(array: np.ndarray, width: np.dtype) -> np.ndarray:
    """`array` at `width`. Integers follow too, since JAX takes the log of an int32 in float32."""
    if array.dtype == bool:
        return array
    with np.errstate(over="ignore"):
        if not is_floating(array):
            integers = array.astype(f"i{width.itemsize}", copy=False)
            if integers is array or np.array_equal(integers, array):
                return integers
        return array.astype(width, copy=False)


def is_width_clash(error: BaseException) -> bool:
    """Whether JAX refused to mix 32 and 64 bits."""
    widths = set(re.findall(r"\b(?:float|u?int|[fi])(32|64)\b", str(error)))
    return isinstance(error, TypeError | ValueError) and len(widths) == 2


def trace_at_best_width(trace: Callable[[np.dtype], Trace], dtype: np.dtype) -> Trace:
    """`trace(dtype)`, or `trace(float32)` for a function that cannot run in 64 bits."""
    # A clash may come from a stale view, which the first failure releases.
    for width in (dtype, dtype):
        try:
            return _trace_without_stale_views(trace, width)
        except Exception as error:
            if not is_width_clash(error):
                if width != _callers_width.get():
                    _release_views()
                raise
        _release_views()
    return _trace_without_stale_views(trace, FLOAT32)


def _trace_without_stale_views(trace: Callable[[np.dtype], Trace], width: np.dtype) -> Trace:
    # A view that only garbage holds needs no clearing of caches.
    remedies = (gc.collect, _release_views)
    with computing_in(width):
        result = trace(width)
        for release in remedies:
            if _may_be_stale(result, width):
                release()
                result = trace(width)
        if _may_be_stale(result, width) and not result.program.is_well_typed():
            raise ModelError(_PINNED_VIEW)
        for release in remedies:
            if width != _callers_width.get() and width.itemsize in _held_view_sizes(result):
                release()
    return result


def _may_be_stale(trace: Trace, width: np.dtype) -> bool:
    """A 64-bit view is the array itself. A 32-bit one may be a rounded or outdated copy."""
    return bool(_held_view_sizes(trace) - ({8} if width == FLOAT64 else set()))


def _held_view_sizes(trace: Trace) -> set[int]:
    """The item sizes of the views that outlive our trace, which holds none itself."""
    views = (reference() for reference in trace.seen)
    return {view.itemsize for view in views if view is not None} & {4, 8}


def _release_views() -> None:
    jax.clear_caches()
    gc.collect()


def _current_width() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(FLOAT64)


def rounded_data_problem(
    name: str, array: np.ndarray, width: np.dtype, centres: np.ndarray, spreads: np.ndarray
) -> str | None:
    """Say if `array` is too coarse for parameters of the given natural centres and spreads.

    Units are unknown, so a small spread alone proves nothing: the slope of a large covariate has
    one. The parameter must lie where the data do, or the data must span only a few grid steps.
    """
    if not is_floating(array) or min(array.itemsize, width.itemsize) == 8:
        return None
    values = array[np.isfinite(array)].astype(np.float64)
    if not values.size or not spreads.size:
        return None
    grid = array.dtype if array.itemsize < 8 else FLOAT32
    size = np.median(np.abs(values))
    spacing = float(np.spacing(grid.type(size)))
    rivals = spreads[np.abs(np.abs(centres) - size) <= size / 2]
    if values.size > 1 and values.std() < _FEW_STEPS * spacing:
        rivals = np.append(rivals, np.median(spreads))
    if not rivals.size or spacing < _COARSE * rivals.min():
        return None
    remedy = "Pass it as a float64 NumPy array, never through jnp.asarray"
    return (
        f"Rounding to {grid} has left {name} on a grid of {spacing:.2g} near {size:.7g}, while "
        f"the posterior's scale is {rivals.min():.2g}. "
        f"{remedy if width == FLOAT64 else 'Compute in float64'}, or subtract its mean first."
    )


def too_fine_for_float32(centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Which values vary by so little that float32 cannot follow them."""
    return np.spacing(np.abs(centres).astype(FLOAT32)) > _COARSE * spreads


def coarse_parameters_problem(names: list[str]) -> str:
    """The message for parameters that are `too_fine_for_float32`."""
    others = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return (
        f"The spacing of float32 numbers is too coarse for {', '.join(names[:3])}{others}: it is "
        "comparable to the posterior's scale. Compute in float64, or centre the parameter near 0."
    )


def noisy_density_problem(log_density: float) -> str | None:
    """Say if a float32 log density of this size is too rough for an accept step."""
    spacing = np.spacing(np.float32(abs(log_density)))
    if not spacing > _NOISY_LOG_DENSITY:
        return None
    return (
        f"The log density is about {log_density:.3g}, which float32 rounds to steps of "
        f"{spacing:.2g}. That distorts the accept step. Compute in float64."
    )
