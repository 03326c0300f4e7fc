"""Resuming inside warm-up: its costly results are written down, and a rerun reads them back.

Warm-up is a deterministic function of what its compiled calls return. So a rerun that is handed
the same results arrives in the same state, and no tuner needs a way to save itself.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bayesjax.sampling.hosts import failing_together, from_each
from bayesjax.sampling.storage.files import read_arrays, write_arrays


class Journal:
    """With no folder, it records nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._count = folder, 0

    @property
    def is_recording(self) -> bool:
        return self._folder is not None

    def recall(self, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """`compute()`, unless an earlier run recorded it. It must have no other lasting effect."""
        if self._folder is None:
            return compute()
        path = self._folder / f"journal-{self._count}.npz"
        # Hosts compute together, so a result counts only if they all have it.
        if from_each(path.exists()).all():
            with failing_together():
                arrays = read_arrays(path)
        else:
            arrays = compute()
            with failing_together():
                write_arrays(path, arrays)
        self._count += 1
        return arrays

    def close(self) -> None:
        """Deletes the record, once a snapshot has taken its place."""
        if self._folder is not None:
            for path in self._folder.glob("journal-*.npz"):
                path.unlink()
        self._folder = None
