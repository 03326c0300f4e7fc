"""Reading draws that are mapped from a file, without leaving the file in memory."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

_BYTES_AT_ONCE = 2**23


def is_mapped(x: np.ndarray) -> bool:
    return _mapping_of(x) is not None


def stretches(x: np.ndarray, stride: int = 1) -> Iterator[np.ndarray]:
    """`x[:, ::stride]` in views of a few megabytes. A file's pages are given back after each."""
    mapping, draw_bytes = _mapping_of(x), max(x[:, :1].nbytes, x.strides[1], 1)
    span = stride * (1 + _BYTES_AT_ONCE // (stride * draw_bytes))
    for start in range(0, x.shape[1], span):
        yield x[:, start : start + span : stride]
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def every(x: np.ndarray, stride: int = 1) -> np.ndarray:
    """`x[:, ::stride]`, as a copy if it is mapped."""
    if not is_mapped(x):
        return x[:, ::stride]
    return np.concat([stretch.copy() for stretch in stretches(x, stride)], axis=1)


def _mapping_of(x: np.ndarray) -> mmap.mmap | None:
    source: Any = x
    while isinstance(source, np.ndarray):
        source = source.base
    # Giving back the pages of a copy-on-write map would undo its changes.
    is_read_only = isinstance(source, mmap.mmap) and memoryview(source).readonly
    return source if is_read_only and hasattr(mmap, "MADV_DONTNEED") else None
