"""The values of named discrete variables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.numerics.inputs import require_room

TOO_LARGE = "Take marginals earlier, or pass the tables to sum_product"


def merged_variables(tables: Iterable[Any]) -> dict[str, tuple[Any, ...]]:
    variables: dict[str, tuple[Any, ...]] = {}
    for table in tables:
        for name, values in table.variables.items():
            if variables.setdefault(name, values) != values:
                raise ModelError(
                    f"'{name}' has the values {variables[name]!r:.60} in one table and "
                    f"{values!r:.60} in another. List the same values in the same order."
                )
    return variables


def place_of(name: str, values: Sequence[Any], value: Any) -> int:
    if np.ndim(value) == 0:
        for candidate in (value, _rounded(np.asarray(value)).item()):
            if candidate in values:
                return values.index(candidate)
    raise ModelError(f"'{name}' has no value {value!r}. Use one of {values!r:.200}.")


def as_values(name: Any, values: Any) -> tuple[Any, ...]:
    if isinstance(values, int | np.integer):
        require_room("The table", int(values), TOO_LARGE)
        values = range(values)
    is_list = np.ndim(values) == 1 and isinstance(name, str)
    listed = tuple(x.item() if hasattr(x, "item") else x for x in values) if is_list else ()
    if not listed or len(set(listed)) < len(listed):
        raise ModelError(
            f"The variable {name!r} has the values {values!r:.60}. Give a string name a list of "
            "distinct values, or their number."
        )
    return listed


def distinct(array: np.ndarray) -> tuple[tuple[Any, ...], np.ndarray]:
    values, places = np.unique(_rounded(array), return_inverse=True)
    return tuple(values.tolist()), places.reshape(array.shape)


def _rounded(array: np.ndarray) -> np.ndarray:
    """To 14 digits, so that 0.1 + 0.2 and 0.3 are one value."""
    if array.dtype.kind != "f":
        return array
    values, places = np.unique(array, return_inverse=True)
    return np.array([float(f"{value:.14g}") for value in values])[places].reshape(array.shape)
