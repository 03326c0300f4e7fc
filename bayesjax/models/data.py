"""The user's data, split into the numbers that JAX can trace and everything else."""

import copy
from typing import Any

import numpy as np

from bayesjax.arrays import is_real, to_array
from bayesjax.errors import ModelError
from bayesjax.models.frames import Table, open_frames
from bayesjax.trees import Path, display_name, entry_name, map_leaves


class Data:
    """Private copies of the numbers in `tree`. Text, flags and other objects pass through."""

    def __init__(self, tree: Any) -> None:
        self.arrays: dict[Path, np.ndarray] = {}
        self.paths: list[Path] = []
        self._index: int | None = None
        self._template = map_leaves(self._take, open_frames(tree, Table))

    def rebuild(self, values: dict[Path, Any]) -> Any:
        """The user's structure, with `values` in place of the numbers."""

        def fill(path: Path, leaf: Any) -> Any:
            if path in values:
                return values[path]
            is_batched = self._index is not None and isinstance(leaf, np.ndarray)
            return select(leaf, self._index) if is_batched else leaf

        return map_leaves(fill, self._template)

    def count_sets(self) -> int:
        """The length of the leading axis of a batch of data sets. Scalars are common to all."""
        lengths = {path: len(array) for path, array in self.arrays.items() if array.ndim}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            found = ", ".join(f"{data_name(p)} has {length}" for p, length in lengths.items())
            raise ModelError(
                "Every array in `data` needs a leading axis with one entry for each data set, but "
                f"{found or 'there is no array'}. Repeat a common array with np.broadcast_to."
            )
        return next(iter(lengths.values()))

    def select(self, index: int) -> "Data":
        """One data set of a batch, as views."""
        one = copy.copy(self)
        one.arrays = {path: select(array, index) for path, array in self.arrays.items()}
        one._index = index
        return one

    def _take(self, path: Path, leaf: Any) -> Any:
        self.paths.append(path)
        array = None if isinstance(leaf, bool | str) else to_array(leaf)
        if array is None or not (array.ndim or is_real(array)):
            return leaf
        if is_real(array):
            self.arrays[path] = array
        return array


def select(array: np.ndarray, index: Any) -> np.ndarray:
    """The part of a batched array that belongs to some data sets."""
    return array[index, ...] if array.ndim else array


def data_name(path: Path) -> str:
    """How messages refer to one array of the data."""
    name = display_name(path, root="data")
    return f"data '{name}'" if path and isinstance(path[0], str) else name


def describe_non_finite(name: str, array: np.ndarray) -> str | None:
    """Where `array` first holds NaN or, failing that, an infinity."""
    if np.isfinite(array).all():
        return None
    for what, mask in (("NaN or missing", np.isnan(array)), ("infinite", np.isinf(array))):
        if mask.any():
            index = entry_name("", np.argwhere(mask)[0])
            where = f" at index {index} ({mask.sum()} of {mask.size} entries)" if index else ""
            return f"{name} is {what}{where}"
    return None
