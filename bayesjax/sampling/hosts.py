"""Several hosts under `jax.distributed`. Each makes the same call and gets the whole fit."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bayesjax.errors import ModelError
from bayesjax.sampling.storage.files import StorageError


def is_alone() -> bool:
    return jax.process_count() == 1


def mesh_of(num_devices: int, is_local: bool = False) -> Mesh | None:
    """The devices that share a run's chains, or those of them that need no other host."""
    if not num_devices:
        return None
    devices = jax.local_devices() if is_local else jax.devices()
    return Mesh(np.array(devices[:num_devices]), ("chains",))


def from_each(values: Any) -> np.ndarray:
    """Every host's small array of 32-bit values, along a new first axis. All must call it."""
    if is_alone():
        return np.asarray(values)[None]
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(np.asarray(values))


@contextmanager
def failing_together() -> Iterator[None]:
    """Around work on files: if it fails on one host, the others raise too, and do not hang."""
    try:
        yield
    except Exception as error:
        from_each(1 + isinstance(error, OSError))
        raise
    if (failures := from_each(0)).any():
        kind = OSError if failures.max() == 2 else StorageError
        raise kind(f"Process {failures.argmax()} could not go on. See the error that it raised.")


def gather(array: jax.Array) -> np.ndarray:
    """The whole of an array that is split along its first axis, by a collective if need be."""
    if array.is_fully_addressable:
        return np.asarray(array)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array, tiled=True)


def require_agreement(description: str) -> None:
    """Hosts that differ would hang in a collective, or blend two posteriors."""
    digest = np.frombuffer(hashlib.sha256(description.encode()).digest(), np.uint8)
    digests = from_each(digest)
    if (differing := np.flatnonzero((digests != digests[0]).any(axis=1))).size:
        raise ModelError(
            f"Process {differing[0]} was given another model, data, key or settings than process "
            "0. Make the same call on every host, with the whole of the data."
        )
