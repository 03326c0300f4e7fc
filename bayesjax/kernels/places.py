"""Where a Gibbs block lives in the position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError

_WHERE = (
    "Give a name or several names of a dict position, or an index, slice, list of indices or "
    "boolean mask along the first axis of an array position."
)


@dataclass(frozen=True)
class Place:
    """Entries of a dict, named tuple or sequence, or rows of an array."""

    entries: tuple[Any, ...]
    is_single: bool = False
    """The block's value is the one entry itself."""
    is_slice: bool = False
    """`entries` holds a start, a stop and a step."""

    @classmethod
    def of(cls, where: Any) -> "Place":
        if isinstance(where, str | int | np.integer) and not isinstance(where, bool):
            return cls((where if isinstance(where, str) else int(where),), is_single=True)
        if isinstance(where, slice):
            return cls((where.start, where.stop, where.step), is_slice=True)
        array = np.asarray(where)
        entries = np.flatnonzero(array) if array.dtype.kind == "b" else array
        is_valid = array.ndim == 1 and entries.size and array.dtype.kind in "biuU"
        if not is_valid or np.unique(entries).size < entries.size:
            raise ModelError(f"where is {where!r}. {_WHERE} No entry may come twice.")
        return cls(tuple(entries.tolist()))

    @property
    def name(self) -> str:
        if self.is_slice:
            return ":".join("" if end is None else str(end) for end in self.entries).rstrip(":")
        shown = (
            self.entries if len(self.entries) <= 4 else (self.entries[0], "...", self.entries[-1])
        )
        return ", ".join(map(str, shown))

    def members(self, position: PyTree) -> Sequence[Any]:
        """Those of `all_members(position)` that are here."""
        known = all_members(position)
        if self.is_slice and isinstance(known, range) and known[slice(*self.entries)]:
            return known[slice(*self.entries)]
        wraps = isinstance(known, range)
        members = [
            e + len(known) if wraps and isinstance(e, int) and e < 0 else e for e in self.entries
        ]
        if self.is_slice or not all(member in known for member in members):
            has = f"{len(known)} entries" if wraps else f"the names {list(known)}"
            raise ModelError(f"A block is at {self.name!r}, and the position has {has}. {_WHERE}")
        return members

    def get(self, position: PyTree) -> PyTree:
        if _is_array(position):
            return position[self._index(position)]
        entries = _as_dict(position)
        found = {member: entries[member] for member in self.members(position)}
        return next(iter(found.values())) if self.is_single else found

    def put(self, position: PyTree, value: PyTree) -> PyTree:
        if _is_array(position):
            index = self._index(position)
            if isinstance(index, np.ndarray):
                return position.at[index].set(value, unique_indices=True)
            start = index.start if isinstance(index, slice) else index
            rows = value[None] if self.is_single else value
            return jax.lax.dynamic_update_slice_in_dim(position, rows, start, 0)
        changes = {self.members(position)[0]: value} if self.is_single else value
        entries = _as_dict(position) | changes
        if isinstance(position, Mapping):
            return type(position)(entries)  # type: ignore[call-arg]
        return getattr(type(position), "_make", type(position))(entries.values())

    def _index(self, position: Any) -> Any:
        """A slice where one will do, since that is cheaper than a gather."""
        members = np.asarray(self.members(position))
        if self.is_single:
            return int(members[0])
        is_run = np.all(np.diff(members) == 1)
        return slice(int(members[0]), int(members[-1]) + 1) if is_run else members


def all_members(position: PyTree) -> Sequence[Any]:
    """The names or indices that blocks can refer to."""
    if isinstance(position, Mapping) or hasattr(position, "_fields"):
        return list(_as_dict(position))
    if isinstance(position, list | tuple) or (_is_array(position) and position.ndim):
        return range(len(position))
    raise ModelError(
        f"The position is {position!r}; Gibbs needs a dict, a sequence or an array with an axis."
    )


def _is_array(position: PyTree) -> bool:
    return isinstance(position, np.ndarray | jax.Array)


def _as_dict(position: PyTree) -> dict[Any, Any]:
    if isinstance(position, Mapping):
        return dict(position)
    return position._asdict() if hasattr(position, "_fields") else dict(enumerate(position))
