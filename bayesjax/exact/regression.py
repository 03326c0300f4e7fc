"""The arithmetic of a normal-inverse-gamma update, in NumPy or JAX. It checks nothing."""

import functools
import importlib
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import Array
from bayesjax.cores import usable_cores
from bayesjax.distributions import matrices, ops

_LOG_ROOT_TAU = math.log(math.tau) / 2
# A block of the design stays in a core's cache between its two products.
_ENTRIES_PER_BLOCK, _LEAST_ROWS_PER_COLUMN = 2**16, 32
# A fixed number, so that the cores do not decide the order of a sum.
_SHARES = 8
# A sum of squares may come from a difference if that loses no more than this factor of precision.
_MOST_CANCELLATION = 1e3


def regress(
    loc: Array, precision: Array, count: Array, rate: Array, design: Array, y: Array
) -> tuple[tuple[Array, ...], Array]:
    """The four parameters of the posterior, and the log evidence."""
    is_long = not ops.in_jax(design, y) and design.size > _SHARES * _ENTRIES_PER_BLOCK
    gram, moments = _products_by_block(design, y) if is_long else (design.T @ design, y @ design)
    total = precision + gram
    factor = _cholesky(total)
    shift = _solve(factor, moments - gram @ loc)
    fitted = loc + shift
    squares = _squares_by_difference(gram, moments, y @ y, fitted) if is_long else None
    if squares is None:
        errors = y - design @ fitted
        squares = errors @ errors
    new_count, new_rate = count + len(y) / 2, rate + (squares + shift @ precision @ shift) / 2
    narrowing = ops.log(_cholesky(precision).diagonal() / factor.diagonal()).sum()
    volumes = _log_volume(new_count, new_rate) - _log_volume(count, rate)
    return (fitted, total, new_count, new_rate), volumes + narrowing - len(y) * _LOG_ROOT_TAU


def _log_volume(count: Array, rate: Array) -> Array:
    log_rate = math.log(rate) if isinstance(rate, float) and rate > 0 else ops.log(rate)
    return ops.gammaln(count) - count * log_rate


def _cholesky(matrix: Array) -> Array:
    """LAPACK's own routines, since NumPy's wrappers would be most of a small update."""
    if ops.in_jax(matrix):
        return matrices.cholesky(matrix)
    factor, failed = _lapack().dpotrf(matrix, lower=1)
    return factor * np.nan if failed else factor


def _solve(factor: Array, vector: Array) -> Array:
    if ops.in_jax(factor, vector):
        return jax.scipy.linalg.cho_solve((factor, True), vector)
    return _lapack().dpotrs(factor, vector, lower=1)[0]


@functools.cache
def _lapack() -> Any:
    return importlib.import_module("scipy.linalg.lapack")


def _products_by_block(design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """designᵀ design and designᵀ y, in one pass on all cores."""
    width = design.shape[1]
    size = max(_ENTRIES_PER_BLOCK // width, _LEAST_ROWS_PER_COLUMN * width)

    def products(share: int) -> tuple[np.ndarray, np.ndarray]:
        gram, moments = np.zeros((width, width)), np.zeros(width)
        with np.errstate(all="ignore"):
            for start in range(share * size, len(y), _SHARES * size):
                block = design[start : start + size]
                gram += block.T @ block
                moments += y[start : start + size] @ block
        return gram, moments

    with ThreadPoolExecutor(usable_cores()) as pool:
        grams, moments = zip(*pool.map(products, range(_SHARES)), strict=True)
    return np.sum(grams, axis=0), np.sum(moments, axis=0)


def _squares_by_difference(gram: Array, moments: Array, total: float, fitted: Array) -> Array:
    """The squared errors with no second pass, or None where a close fit would lose them."""
    if ops.in_jax(fitted):
        return None
    squares = total - fitted @ (2 * moments - gram @ fitted)
    size = total + abs(fitted) @ abs(gram) @ abs(fitted)
    return squares if squares * _MOST_CANCELLATION > size else None
