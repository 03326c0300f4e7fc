"""The user's data, split into the numbers that JAX can trace and everything else."""

from typing import Any

import numpy as np

from bayesjax.models.arrays import Table, is_real, open_frames, to_array
from bayesjax.models.trees import Path, display_name, entry_name, map_leaves


class Data:
    """Private copies of the numbers in `tree`. Text, flags and other objects pass through."""

    def __init__(self, tree: Any) -> None:
        self.is_given = tree is not None
        self.arrays: dict[Path, np.ndarray] = {}
        self.paths: list[Path] = []
        self._template = map_leaves(self._take, open_frames(tree, Table))

    def rebuild(self, values: dict[Path, Any]) -> Any:
        """The user's structure, with `values` in place of the numbers."""
        return map_leaves(values.get, self._template)

    def _take(self, path: Path, leaf: Any) -> Any:
        self.paths.append(path)
        array = None if isinstance(leaf, bool | str) else to_array(leaf)
        if array is None or not (array.ndim or is_real(array)):
            return leaf
        if is_real(array):
            self.arrays[path] = array
        return array


def data_name(path: Path) -> str:
    """How messages refer to one array of the data."""
    name = display_name(path, root="data")
    return f"data '{name}'" if path and isinstance(path[0], str) else name


def describe_non_finite(name: str, array: np.ndarray) -> str | None:
    """Where `array` first holds NaN or, failing that, an infinity."""
    for what, mask in (("NaN or missing", np.isnan(array)), ("infinite", np.isinf(array))):
        if mask.any():
            index = entry_name("", np.argwhere(mask)[0])
            where = f" at index {index} ({mask.sum()} of {mask.size} entries)" if index else ""
            return f"{name} is {what}{where}"
    return None
