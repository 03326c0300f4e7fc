"""A folder that a run streams into, and resumes from after a kill at any moment.

`run.npz` is the one commit point, and is replaced atomically. It says how many draws of the column
files count, and holds the chains' state after exactly those.
"""

import json
import time
from pathlib import Path
from typing import Any, Self

from bayesjax.errors import ModelError
from bayesjax.sampling.storage.files import explaining_failure, write_arrays
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.storage.record import Record, describe, pack, record_from, unpack
from bayesjax.sampling.storage.stores import DiskStore

_RUN, _LOCK = "run.npz", "lock"
_LEAST_SECONDS_APART, _MAX_SHARE_OF_TIME = 1.0, 0.02


class Checkpoint:
    """`identity` is all that decides the draws. `plan` is what else decides the warm-up."""

    def __init__(self, folder: Path, identity: dict[str, Any], plan: Any) -> None:
        self._folder = folder
        self._identity, self._plan = json.loads(json.dumps([identity, plan]))
        self.store, self.journal = DiskStore(folder), Journal(folder)
        self.record: Record | None = None
        self.extras: dict[str, int] = {}
        self._next_commit = 0.0

    def __enter__(self) -> Self:
        import filelock

        folder = self._folder
        if folder.exists() and not (folder / _RUN).exists() and not _is_unused(folder):
            raise ModelError(
                f"checkpoint is {folder}, which exists and holds no run. Pass a new or empty "
                "folder. To go on from a file of fit.save, use bj.load and fit.extend."
            )
        with explaining_failure(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(folder / _LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ModelError(f"Another run is writing to {folder}. Wait, or stop it.") from None
        try:
            self._open()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _open(self) -> None:
        if (self._folder / _RUN).exists():
            description, groups = unpack(self._folder / _RUN)
            self._require_same(description.get("identity", {}))
            if "index" in description:
                self.store = _verified_store(self._folder, description)
                self.record = record_from(description, groups, self.store.columns())
                self.extras = description["extras"]
                self.journal.close()
                return
            if description["plan"] == self._plan:
                return
        Journal(self._folder).close()
        write_arrays(
            self._folder / _RUN, pack({"identity": self._identity, "plan": self._plan}, {})
        )

    def _require_same(self, stored: dict[str, Any]) -> None:
        for name, value in self._identity.items():
            if stored.get(name) != value:
                found = f"{name} {stored.get(name)!r}, and this call has {value!r}"
                if name == "fingerprint":
                    found = "another model, other data or starts, or another version of JAX"
                raise ModelError(
                    f"The run in {self._folder} was made with {found}. It was left as it is. "
                    "Repeat the first call, open it with bj.load, or use another folder."
                )

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_commit

    def commit(self, record: Record, extras: dict[str, int]) -> None:
        began = time.monotonic()
        self.store.sync()
        description, groups = describe(record)
        description |= {"identity": self._identity, "extras": extras}
        description |= {"index": self.store.index, "count": self.store.count}
        write_arrays(self._folder / _RUN, pack(description, groups))
        self.journal.close()
        spent = time.monotonic() - began
        self._next_commit = began + max(_LEAST_SECONDS_APART, spent / _MAX_SHARE_OF_TIME)


def read_folder(folder: Path) -> Record:
    if not (folder / _RUN).exists():
        raise ModelError(f"{folder} holds no run. Pass a checkpoint folder or a file of fit.save.")
    description, groups = unpack(folder / _RUN)
    if "index" not in description:
        raise ModelError(
            f"The run in {folder} has not got past warm-up. Repeat its call to resume it."
        )
    return record_from(description, groups, _verified_store(folder, description).columns())


def _verified_store(folder: Path, description: dict[str, Any]) -> DiskStore:
    store = DiskStore(folder, description["index"], description["count"])
    store.verify()
    return store


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and {path.name for path in folder.iterdir()} <= {_LOCK, f"{_RUN}.draft"}
