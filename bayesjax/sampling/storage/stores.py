"""Where kept draws go: named columns of shape (chain, draw, ...), in memory or on disk."""

import io
import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax.sampling.sampler import Arrays
from bayesjax.sampling.storage.files import StorageError, explaining_failure

_BYTES_AT_ONCE = 2**23


class MemoryStore:
    def __init__(self, columns: Arrays | None = None) -> None:
        self._columns = dict(columns or {})
        self.count = self._capacity = num_draws_in(self._columns)

    def reserve(self, total: int) -> None:
        if total > self._capacity:
            old, self._columns, self._capacity = self.columns(), {}, total
            for name, values in old.items():
                self._column(name, values)[:, : self.count] = values

    def room(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """The place of the next draws of a column. Filling it spares `append` a copy."""
        like = np.empty((shape[0], 0, *shape[2:]), dtype)
        return self._column(name, like)[:, self.count : self.count + shape[1]]

    def append(self, stretch: Arrays) -> None:
        for name, values in stretch.items():
            # NumPy skips the copy of an array onto itself.
            self.room(name, values.shape, values.dtype)[...] = values
        self.count += num_draws_in(stretch)

    def clear(self) -> None:
        self.count = 0

    def columns(self) -> Arrays:
        return {name: column[:, : self.count] for name, column in self._columns.items()}

    def _column(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.empty((len(like), self._capacity, *like.shape[2:]), like.dtype)
        return self._columns[name]


class DiskStore:
    """One growing .npy file a column, draw by draw. Bytes past the last commit count for nothing.

    `index` says of each column its file, its type, the shape of one draw and a checksum.
    """

    def __init__(self, folder: Path, index: dict[str, Any] | None = None, count: int = 0) -> None:
        self._folder, self.index, self.count = folder, dict(index or {}), count

    def reserve(self, total: int) -> None:
        """Files grow as they are written."""

    def room(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    def append(self, stretch: Arrays) -> None:
        index = {}
        for number, (name, values) in enumerate(stretch.items()):
            by_draw = np.ascontiguousarray(values.swapaxes(0, 1))
            entry = self.index.get(name) or self._create(f"column-{number}.npy", by_draw)
            path = self._folder / entry["file"]
            with explaining_failure(path), path.open("r+b") as file:
                file.seek(entry["offset"] + self.count * _bytes_per_draw(entry))
                file.write(by_draw.data)
            index[name] = {**entry, "crc32": zlib.crc32(by_draw.data, entry["crc32"])}
        self.index, self.count = index, self.count + num_draws_in(stretch)

    def clear(self) -> None:
        self.index, self.count = {}, 0

    def sync(self) -> None:
        """Makes each file a whole .npy, and durable."""
        for entry in self.index.values():
            path = self._folder / entry["file"]
            with explaining_failure(path), path.open("r+b") as file:
                file.write(_header(entry, self.count))
                file.flush()
                os.fsync(file.fileno())

    def verify(self) -> None:
        for entry in self.index.values():
            path = self._folder / entry["file"]
            if not path.is_file() or self._checksum(path, entry) != entry["crc32"]:
                raise StorageError(
                    f"{path} is missing, cut off or changed. The folder was left as it is. "
                    "Restore the file from a copy, or start again in another folder."
                )

    def columns(self) -> Arrays:
        """Read-only maps of the files, which take memory only as they are read."""
        return {name: self._mapped(entry).swapaxes(0, 1) for name, entry in self.index.items()}

    def _mapped(self, entry: dict[str, Any]) -> np.ndarray:
        path, shape = self._folder / entry["file"], (self.count, *entry["shape"])
        return np.asarray(np.memmap(path, entry["dtype"], "r", entry["offset"], shape))

    def _create(self, name: str, like: np.ndarray) -> dict[str, Any]:
        entry = {"file": name, "dtype": like.dtype.str, "shape": like.shape[1:], "crc32": 0}
        path, header = self._folder / name, _header(entry, 0)
        with explaining_failure(path):
            # An earlier fit may still map the old file, which must not shrink under it.
            path.unlink(missing_ok=True)
            path.write_bytes(header)
        return {**entry, "offset": len(header)}

    def _checksum(self, path: Path, entry: dict[str, Any]) -> int:
        checksum, size = 0, self.count * _bytes_per_draw(entry)
        with path.open("rb") as file:
            file.seek(entry["offset"])
            for done in range(0, size, _BYTES_AT_ONCE):
                checksum = zlib.crc32(file.read(min(_BYTES_AT_ONCE, size - done)), checksum)
        return checksum


Store = MemoryStore | DiskStore


def num_draws_in(columns: Arrays) -> int:
    return next((column.shape[1] for column in columns.values()), 0)


def _bytes_per_draw(entry: dict[str, Any]) -> int:
    return math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize


def _header(entry: dict[str, Any], count: int) -> bytes:
    """NumPy pads a header so that its length stays the same as the first axis grows."""
    stream, shape = io.BytesIO(), (count, *entry["shape"])
    fields = {"descr": entry["dtype"], "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()
