"""pandas and Polars data frames as pytrees of their columns."""

from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from bayesjax.errors import ModelError
from bayesjax.trees import map_leaves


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
