"""Private NumPy copies of the many things that users hold numbers in."""

import numbers
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.trees import map_leaves


def to_array(value: Any) -> np.ndarray | None:
    """A copy of `value` with NaN where entries are missing, or None if it is not like an array."""
    if is_key(value):
        return None
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biuf" and value.mask.any():
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan).copy()
    if not isinstance(value, numbers.Number | list | range) and not hasattr(value, "__array__"):
        return None
    try:
        array = np.asarray(value).copy()
    except (TypeError, ValueError):  # a ragged list, or a container of several arrays
        return None
    return _unbox(array) if array.dtype == object else array


def is_key(value: Any) -> bool:
    """Whether `value` is an array of JAX random keys, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_floating(array: Any) -> bool:
    """Whether `array` holds floats, JAX's own bfloat16 included."""
    return jnp.issubdtype(array.dtype, jnp.floating)


def is_real(array: Any) -> bool:
    """Whether `array` holds Booleans, integers or floats."""
    return array.dtype.kind in "biu" or is_floating(array)


def refuse_lazy(value: Any) -> None:
    if type(value).__name__ == "LazyFrame":
        raise ModelError("A Polars LazyFrame holds no values yet. Pass frame.collect().")


def open_frames(tree: Any, container: type) -> Any:
    """Replace each pandas or Polars data frame in `tree` by a `container` of its columns."""

    def open_frame(_: object, leaf: Any) -> Any:
        refuse_lazy(leaf)
        if not (hasattr(leaf, "columns") and hasattr(leaf, "__array__")):
            return leaf
        return container({name: leaf[name] for name in leaf.columns})

    return map_leaves(open_frame, tree)


@jax.tree_util.register_pytree_with_keys_class
class Table:
    """A data frame as a log density sees it: named columns that are arrays."""

    def __init__(self, columns: dict[Hashable, Any]) -> None:
        self._columns = columns

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return Table({column: self._columns[column] for column in name})
        return self._columns[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_columns", ()):
            raise AttributeError(f"The data frame has no column '{name}'", name=name, obj=self)
        return self._columns[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __matmul__(self, other: Any) -> jax.Array:
        return self.to_numpy() @ other

    @property
    def columns(self) -> list[Hashable]:
        return list(self._columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._columns)

    def to_numpy(self) -> jax.Array:
        """The columns side by side, under the name that pandas and Polars use."""
        return jnp.stack(list(self._columns.values()), axis=1)

    __jax_array__ = to_numpy
    values = property(to_numpy)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Hashable, ...]]:
        keyed = [(jax.tree_util.DictKey(name), column) for name, column in self._columns.items()]
        return keyed, tuple(self._columns)

    @classmethod
    def tree_unflatten(cls, names: tuple[Hashable, ...], columns: list[Any]) -> "Table":
        return cls(dict(zip(names, columns, strict=True)))


def _unbox(array: np.ndarray) -> np.ndarray:
    """Numbers that are held as Python objects, as they are beside None or pandas' NA."""
    entries: list[Any] = []
    for entry in array.flat:
        if entry is None or type(entry).__name__ == "NAType":
            entries.append(np.nan)
        elif isinstance(entry, numbers.Number | np.bool_):
            entries.append(entry)
        else:
            return array
    unboxed = np.array(entries).reshape(array.shape)
    return unboxed.astype(np.float64) if unboxed.dtype == object else unboxed
