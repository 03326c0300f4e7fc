"""Named arrays in .npz files, written whole or not at all."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bayesjax.errors import ModelError


class StorageError(ModelError):
    """What is stored does not suit the call. Unlike a bad data set, this stops a whole batch."""


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Adds to a full disk, or any other failed write, that nothing was lost."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        raise OSError(
            error.errno,
            f"Could not write {path}: {reason}. Whatever was last saved there is still good. "
            "Make room or fix the path, and repeat the call.",
        ) from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    draft = path.with_name(f"{path.name}.draft")
    with explaining_failure(path):
        try:
            with draft.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise StorageError(
            f"{path} is cut off, damaged or not written by bayesjax ({error}). It was left as it "
            "is. Use another copy or another path."
        ) from error
