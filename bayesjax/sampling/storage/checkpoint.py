"""A folder that a run streams into, and resumes from after a kill at any moment.

`run.npz` is the one commit point, and is replaced atomically. It says how many draws of the column
files count, and holds the chains' state after exactly those.

Several hosts each keep the whole run in a subfolder, so they need no shared disk. Each writes a
commit as `next.npz`, and renames it once all have. So some commit is always held by every host.
"""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from bayesjax.sampling import hosts
from bayesjax.sampling.storage.files import StorageError, explaining_failure, write_arrays
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.storage.record import Record, describe, pack, record_from, unpack
from bayesjax.sampling.storage.stores import DiskStore

_RUN, _NEXT, _LOCK, _HOST = "run.npz", "next.npz", "lock", "host-"
_LEAST_SECONDS_APART, _MAX_SHARE_OF_TIME = 1.0, 0.02


class Checkpoint:
    """`identity` is all that decides the draws. `plan` is what else decides the warm-up."""

    def __init__(self, folder: Path, identity: dict[str, Any], plan: Any) -> None:
        self._given = folder
        self._folder = folder = (
            folder if hosts.is_alone() else folder / f"{_HOST}{jax.process_index()}"
        )
        self._identity, self._plan = json.loads(json.dumps([identity, plan]))
        self.store, self.journal = DiskStore(folder), Journal(folder)
        self.record: Record | None = None
        self.extras: dict[str, int] = {}
        self._next_commit, self._number = 0.0, 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with hosts.failing_together():
                stack.callback(self._lock().release)
                commits = self._stored_commits()
            self._open(commits)
            self._release = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def _lock(self) -> Any:
        import filelock

        given, folder = self._given, self._folder
        is_own = (folder / _RUN).exists() or _holds_only(folder, _LOCK, f"{_RUN}.draft")
        if not (is_own and (hosts.is_alone() or _holds_only(given, f"{_HOST}*"))):
            raise StorageError(
                f"checkpoint is {given}, which exists and holds no run of "
                f"{'one host' if hosts.is_alone() else 'several hosts'}. Pass a new or empty "
                "folder. To go on from a file of fit.save, use bj.load and fit.extend."
            )
        with explaining_failure(folder):
            folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StorageError(f"Another run is writing to {folder}. Wait, or stop it.") from None
        return lock

    def _stored_commits(self) -> dict[str, tuple[dict[str, Any], Any]]:
        paths = [self._folder / name for name in (_RUN, _NEXT)]
        commits = {path.name: unpack(path) for path in paths if path.exists()}
        for description, _ in commits.values():
            self._require_same(description.get("identity", {}))
        return commits

    def _open(self, commits: dict[str, tuple[dict[str, Any], Any]]) -> None:
        name = self._latest_in_common(commits)
        description, groups = commits.get(name, ({}, {}))
        with hosts.failing_together():
            if "index" in description:
                self.store = _verified_store(self._folder, description)
                self.record = record_from(description, groups, self.store.columns())
                self.extras = description["extras"]
        with hosts.failing_together():
            if name == _NEXT:
                self._promote()
            (self._folder / _NEXT).unlink(missing_ok=True)
            if "index" in description:
                self.journal.close()
            elif description.get("plan") != self._plan:
                Journal(self._folder).close()
                begun = {"identity": self._identity, "plan": self._plan}
                write_arrays(self._folder / _RUN, pack(begun, {}))

    def _latest_in_common(self, commits: dict[str, tuple[dict[str, Any], Any]]) -> str:
        """The file of the latest commit that every host holds. They are numbered from 1."""
        run, following = (commits.get(name, ({},))[0].get("number", 0) for name in (_RUN, _NEXT))
        held = hosts.from_each(np.array([run, following or run], np.int32))
        self._number = int(held[:, 1].min())
        if held[:, 0].max() > self._number:
            raise StorageError(
                f"The checkpoint of process {held[:, 1].argmin()} in {self._given} is missing, or "
                "older than another's. All were left as they are. Give each process the folder "
                "that it had, or copy another's subfolder in place of that one."
            )
        return _RUN if run == self._number else _NEXT

    def _promote(self) -> None:
        with explaining_failure(self._folder / _RUN):
            (self._folder / _NEXT).replace(self._folder / _RUN)

    def _require_same(self, stored: dict[str, Any]) -> None:
        for name, value in self._identity.items():
            if stored.get(name) != value:
                found = f"{name} {stored.get(name)!r}, and this call has {value!r}"
                if name == "fingerprint":
                    found = "another model, other data or starts, or another version of JAX"
                raise StorageError(
                    f"The run in {self._folder} was made with {found}. It was left as it is. "
                    "Repeat the first call, open it with bj.load, or use another folder."
                )

    @property
    def is_due(self) -> bool:
        return bool(hosts.from_each(time.monotonic() >= self._next_commit).all())

    def commit(self, record: Record, extras: dict[str, int]) -> None:
        if extras == self.extras:
            return
        began = time.monotonic()
        description, groups = describe(record)
        description |= {"identity": self._identity, "extras": extras, "number": self._number + 1}
        description |= {"index": self.store.index, "count": self.store.count}
        with hosts.failing_together():
            self.store.sync()
            write_arrays(self._folder / _NEXT, pack(description, groups))
        with hosts.failing_together():
            self._promote()
            self.journal.close()
        self._number, self.extras = self._number + 1, extras
        spent = time.monotonic() - began
        self._next_commit = began + max(_LEAST_SECONDS_APART, spent / _MAX_SHARE_OF_TIME)


def require_batch_folder(folder: Path) -> None:
    """It holds a subfolder for each data set, named by its index."""
    with hosts.failing_together():
        if not _holds_only(folder, "[0-9]*") or not all(map(Path.is_dir, folder.glob("*"))):
            raise StorageError(
                f"checkpoint is {folder}, which exists and holds no batch. Pass a new or empty "
                "folder."
            )


def read_folder(folder: Path) -> Record:
    folder = min((path.parent for path in folder.glob(f"{_HOST}*/{_RUN}")), default=folder)
    if not (folder / _RUN).exists():
        raise StorageError(
            f"{folder} holds no run. Pass a checkpoint folder or a file of fit.save."
        )
    description, groups = unpack(folder / _RUN)
    if "index" not in description:
        raise StorageError(
            f"The run in {folder} has not got past warm-up. Repeat its call to resume it."
        )
    return record_from(description, groups, _verified_store(folder, description).columns())


def _verified_store(folder: Path, description: dict[str, Any]) -> DiskStore:
    store = DiskStore(folder, description["index"], description["count"])
    store.verify()
    return store


def _holds_only(folder: Path, *patterns: str) -> bool:
    """Also true of one that does not exist."""
    if not folder.is_dir():
        return not folder.exists()
    return all(any(map(path.match, patterns)) for path in folder.iterdir())
